// Package workload defines the throughput workloads, and drives caches with them.
// The comparison command and the Go benchmarks both run these.
package workload

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/shardcache/shardcache/bench/internal/contender"
)

// A Mix says which calls a workload makes.
type Mix string

// The mixes. Under all but Evict, the cache holds every key.
const (
	Read   Mix = "read"
	Mixed  Mix = "mixed" // every fourth call is a Set
	Write  Mix = "write"
	Evict  Mix = "evict" // Get, and Set on a miss, in a cache for a tenth of the keys
	Direct Mix = "get"   // Read without the indirect call, for shardcache's own types
)

// Mixes lists the mixes of the matrix.
var Mixes = []Mix{Read, Mixed, Write, Evict}

// A KeyType says what the keys look like.
type KeyType string

// The key types.
const (
	String KeyType = "string" // such as "user:2654435761"
	Uint64 KeyType = "uint64"
	Struct KeyType = "struct" // an integer and a string
	Long   KeyType = "long"   // a string of about 200 bytes that differs only at its end
)

// A Pattern says how often each key is asked for.
type Pattern string

// The patterns.
const (
	Zipf    Pattern = ""
	Uniform Pattern = "uniform"
	Hot     Pattern = "hot" // every request is for the same key
)

// A ValueType says what the values look like.
type ValueType string

// The value types. Each pair with a key type compiles every cache once more, so the
// large ones go with one key type each.
const (
	Word     ValueType = ""     // a uint64
	Bytes200 ValueType = "200B" // a struct, with String keys
	Bytes2K  ValueType = "2KB"  // a struct, with Uint64 keys
)

// TTL is long enough that nothing expires during a run.
const TTL = time.Hour

// A Cell is one workload.
type Cell struct {
	Mix        Mix
	Key        KeyType
	Keys       int
	TTL        bool
	MixedTTL   bool // see [contender.Config.MixedTTL]
	Pattern    Pattern
	Value      ValueType
	Goroutines int // zero means GOMAXPROCS
}

// String returns a name such as "read/string/16k/no-ttl".
func (c Cell) String() string {
	ttl, callers := "no-ttl", ""
	if c.MixedTTL {
		ttl = "mixed-ttl"
	} else if c.TTL {
		ttl = "ttl"
	}
	if c.Goroutines == 1 {
		callers = "serial"
	} else if c.Goroutines > 1 {
		callers = fmt.Sprintf("%dg", c.Goroutines)
	}
	parts := []string{string(c.Mix), string(c.Key), Size(c.Keys), ttl, string(c.Pattern), string(c.Value), callers}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "/")
}

// Size writes a count as it stands in the name of a row, such as "16k".
func Size(n int) string {
	switch {
	case n%1_000_000 == 0:
		return fmt.Sprintf("%dM", n/1_000_000)
	case n%1000 == 0:
		return fmt.Sprintf("%dk", n/1000)
	}
	return fmt.Sprint(n)
}

// SharesCache reports whether two cells can take their turns on one filled cache.
func (c Cell) SharesCache(other Cell) bool {
	if c.Mix != Evict && other.Mix != Evict {
		other.Mix = c.Mix
	}
	return c == other
}

func (c Cell) goroutines() int { return cmp.Or(c.Goroutines, runtime.GOMAXPROCS(0)) }

func (c Cell) config() contender.Config {
	// Some peers split their capacity evenly over shards, and need room to spare.
	cfg := contender.Config{Capacity: c.Keys + c.Keys/4}
	if c.Mix == Evict {
		cfg.Capacity = c.Keys / 10
	}
	if c.TTL || c.MixedTTL {
		cfg.TTL, cfg.MixedTTL = TTL, c.MixedTTL
	}
	return cfg
}

// The sizes of the key space: one fits the processor's caches, and one does not.
const (
	Small = 16_000
	Large = 1_000_000
)

// Matrix returns the 32 main workloads.
func Matrix() []Cell { return cross(Mixes, 0) }

// Calls returns the workloads that compare Cache.Get with Local.Get.
func Calls() []Cell {
	return append(cross([]Mix{Direct}, 0), cross([]Mix{Direct}, 1)...)
}

func cross(mixes []Mix, goroutines int) []Cell {
	var cells []Cell
	for _, mix := range mixes {
		for _, key := range []KeyType{String, Uint64} {
			for _, keys := range []int{Small, Large} {
				for _, ttl := range []bool{false, true} {
					cells = append(cells, Cell{Mix: mix, Key: key, Keys: keys, TTL: ttl, Goroutines: goroutines})
				}
			}
		}
	}
	return cells
}

// Shapes returns workloads off the matrix: one goroutine, a struct key, and a
// large value.
func Shapes() []Cell {
	var cells []Cell
	for _, shape := range []Cell{
		{Key: String, Goroutines: 1},
		{Key: Uint64, Goroutines: 1},
		{Key: Struct},
		{Key: String, Value: Bytes200},
	} {
		for _, shape.Mix = range Mixes {
			shape.Keys = Small
			if shape.Mix == Evict {
				shape.Keys = Large
			}
			cells = append(cells, shape)
		}
	}
	return cells
}

// Extremes returns workloads that each take one trait far from the matrix. Huge is
// the number of keys in the largest.
func Extremes(huge int) []Cell {
	var cells []Cell
	add := func(cell Cell, mixes ...Mix) {
		for _, cell.Mix = range mixes {
			cells = append(cells, cell)
		}
	}
	add(Cell{Key: Uint64, Keys: Small, Pattern: Uniform}, Read, Write)
	add(Cell{Key: String, Keys: Large, Pattern: Uniform}, Read, Write, Evict)
	add(Cell{Key: String, Keys: Small, Pattern: Hot}, Read, Mixed, Write)
	add(Cell{Key: Long, Keys: Small}, Read, Write, Evict)
	add(Cell{Key: Uint64, Keys: Small, Value: Bytes2K}, Read, Write, Evict)
	add(Cell{Key: Uint64, Keys: Small, MixedTTL: true}, Mixed, Write)
	add(Cell{Key: Uint64, Keys: Large, MixedTTL: true}, Evict)
	add(Cell{Key: String, Keys: Small, Goroutines: 1000}, Read, Write, Evict)
	add(Cell{Key: Uint64, Keys: huge, Pattern: Uniform}, Mixed)
	return cells
}

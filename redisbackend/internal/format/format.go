// Package format says how caches are stored in Redis: the names of their keys, the
// bytes of their entries, and the commands and scripts that read and write them.
// It does not know who owns a key, or what a lost server means.
//
// [Enveloped] puts a header before each value. [Raw] stores values as they are, so
// that other clients can share them. Both are pinned by golden tests: what one
// release has stored, every later one must read.
package format

import (
	"cmp"
	"math"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// MaxNameSize bounds the name of a cache or a fleet.
const MaxNameSize = 1024

// A Format is one way to store caches. It is safe for concurrent use.
type Format interface {
	link.Encoder

	// Open says how a cache is stored, or why it cannot be.
	Open(spec store.Spec) (*Cache, error)
	// Prefix returns what the keys of the cache with this name start with.
	Prefix(name string) string
	// Split undoes the joining of a key, as far as the format can tell its prefix.
	Split(stored string) wire.Key
	// MaxHiddenPrefix returns the size of the longest prefix that Split cannot tell.
	MaxHiddenPrefix() int

	// Life returns the argument of PX, [link.Forever], or zero for a TTL too short to store.
	Life(ttl time.Duration) (millis int64)

	// Marker returns the key that every write of k must delete on a server of the
	// given kind, or "" if there is none.
	Marker(kind wire.Kind, k wire.Key) string
	// PriorityKey returns the key by which the Updates of k's hash tag take turns.
	PriorityKey(k wire.Key) string
	// Placeholder returns new random bytes that read as a miss, or nil if no bytes do.
	Placeholder() []byte
	// ClearFilters returns the arguments of each SCAN that Clear makes, in order. They
	// may match more than the cache's keys and their markers.
	ClearFilters(prefix string) [][]string
	// IsEntry reports whether a key with a cache's prefix is one of its entries.
	IsEntry(stored string) bool
}

// A Cache is what a format knows of one cache.
type Cache struct {
	Prefix string
	// Raw says that entries have no header, and so no stamp.
	Raw        bool
	MaxKeySize int

	Shape       uint64
	GraceMillis int64 // by which a key outlives its value
	Ages        bool

	ValueSize SizeEstimate
}

// Encode returns the bytes for an entry, if there are any, and the life of its key.
//
// It and Decode run for every key. Behind an interface their arguments would escape
// to the heap, or else have to be copied.
func (c *Cache) Encode(room *link.Arena, e *Entry) (stored []byte, millis int64) {
	if c.Raw {
		return c.encodeRaw(room, e), e.Millis
	}
	return c.encodeEnveloped(room, e)
}

// Decode fills in a zero Result from the reply for one key. The error says why the key
// is unreachable, if the reply tells.
func (c *Cache) Decode(reply *rueidis.RedisMessage, q *Query, r *Result) error {
	if c.Raw {
		return c.decodeRaw(reply, q, r)
	}
	c.decodeEnveloped(reply, q, r)
	return nil
}

// An Entry is a value to store, or the record that a loader found none.
type Entry struct {
	Value        []byte
	NotFound     bool
	Millis       int64 // from Life
	Stamp, Epoch uint64
}

// A Query describes the read that a reply belongs to.
type Query struct {
	Key    string // without its prefix
	Stamp  uint64 // any other is a miss
	Floors Floors
	Timed  bool // the read also asked how long the key has left
	Claims bool // the caller wants to know of a claim
}

// Floors says from which epoch on an entry with its key's present stamp counts.
type Floors interface {
	Floor(key string, stamp uint64) (epoch uint64)
	// Accepts reports whether epoch is at least the Floor. It is quick for a recent one.
	Accepts(key string, stamp, epoch uint64) bool
}

// A Result is what a reply amounts to.
type Result struct {
	store.Found
	// Again says that it takes a timed read to tell.
	Again bool
	// Untracked says that the server has not read all that Found depends on, and so
	// may send no notice when that changes.
	Untracked bool
}

// A SizeEstimate errs on the large side of the values lately seen. Reads are
// merged by it, since one reply of many large values would hold up the server.
type SizeEstimate struct{ bytes atomic.Int64 }

const (
	firstSizeEstimate = 16 << 10
	// minSizeEstimate is too small to limit a batch. Below it nothing is noted, so
	// that callers share no written word.
	minSizeEstimate = 1 << 10
)

// Get returns the estimate, in bytes.
func (e *SizeEstimate) Get() int { return int(cmp.Or(e.bytes.Load(), firstSizeEstimate)) }

func (e *SizeEstimate) note(size int) {
	if old := e.Get(); size > old {
		e.bytes.Store(int64(size))
	} else if size < old/2 && old > minSizeEstimate {
		e.bytes.Store(int64(old - old/16))
	}
}

// lifeMillis rounds down, as Redis keeps a key through the whole of its last millisecond.
func lifeMillis(ttl time.Duration) int64 { return max(0, ttl.Milliseconds()-1) }

func duration(millis int64) time.Duration {
	return time.Duration(min(max(millis, 0), int64(math.MaxInt64/time.Millisecond))) * time.Millisecond
}

func priorityKey(kind wire.Kind, prefix string, k wire.Key) string {
	key := kind.AppendTag(append(append(make([]byte, 0, 64), prefix...), ':'), k)
	return string(strconv.AppendUint(key, xxhash.Sum64String(k.HashTag()), 16))
}

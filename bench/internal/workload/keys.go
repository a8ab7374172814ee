package workload

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"

	"github.com/shardcache/shardcache/internal/toolkit/zipf"
)

// sequences returns n sequences of ranks, of equal length, that follow the pattern.
func (p Pattern) sequences(keys, n int) [][]uint32 {
	if p == Zipf {
		return zipf.Sequences(keys, n)
	}
	sequences := make([][]uint32, n)
	for i := range sequences {
		if p == Hot {
			sequences[i] = make([]uint32, batchSize)
			continue
		}
		// Independent draws, as a repeated permutation would be a loop that LRU never hits in.
		random := rand.New(rand.NewPCG(1, uint64(i)))
		sequences[i] = make([]uint32, max(1<<17, min(4*keys, 1<<24)))
		for j := range sequences[i] {
			sequences[i][j] = random.Uint32N(uint32(keys))
		}
	}
	return sequences
}

// A keyspace makes keys of one type from their ranks.
type keyspace[K comparable] struct {
	key    func(rank uint32) K // with text of its own, to fill a cache with
	stream func(ranks []uint32) stream[K]
}

// A stream yields one goroutine's requests, a batch at a time. It may use buffer
// for the result.
//
// Streams are laid out in the order of use and hold few pointers. So fetching a
// key costs no cache miss, and the garbage collector has little to scan that
// would be charged to the caches that allocate.
type stream[K comparable] func(batch int, buffer []K) []K

var uint64Keys = keyspace[uint64]{
	key: uint64Key,
	stream: func(ranks []uint32) stream[uint64] {
		keys := make([]uint64, len(ranks))
		for i, rank := range ranks {
			keys[i] = uint64Key(rank)
		}
		return func(batch int, _ []uint64) []uint64 { return keys[batch*batchSize:][:batchSize] }
	},
}

func uint64Key(rank uint32) uint64 { return zipf.Scramble(uint64(rank)) }

var (
	stringKeys = textKeys("user:")
	longKeys   = textKeys("https://example.com/" + strings.Repeat("catalogue/", 17))
)

func textKeys(prefix string) keyspace[string] {
	return keyspace[string]{
		key:    func(rank uint32) string { return string(appendKey(nil, prefix, rank)) },
		stream: func(ranks []uint32) stream[string] { return textStream(prefix, ranks) },
	}
}

// appendKey scrambles with an odd multiplier, which is one-to-one.
func appendKey(text []byte, prefix string, rank uint32) []byte {
	return strconv.AppendUint(append(text, prefix...), uint64((rank+1)*2654435761), 10)
}

// textStream gives each request its own copy of the key's text, as a server
// would. No cache can then skip the comparison on seeing equal pointers.
func textStream(prefix string, ranks []uint32) stream[string] {
	texts := make([]string, len(ranks)/batchSize)
	lengths := make([]uint8, len(ranks))
	var text []byte
	for batch := range texts {
		text = text[:0]
		for i := batch * batchSize; i < (batch+1)*batchSize; i++ {
			start := len(text)
			text = appendKey(text, prefix, ranks[i])
			lengths[i] = uint8(len(text) - start)
		}
		texts[batch] = string(text)
	}
	return func(batch int, buffer []string) []string {
		rest := texts[batch]
		for i, length := range lengths[batch*batchSize:][:batchSize] {
			buffer[i], rest = rest[:length], rest[length:]
		}
		return buffer
	}
}

type structKey struct {
	Tenant int64
	Name   string
}

func tenantOf(name string) int64 { return int64(name[len(name)-1]) }

var structKeys = keyspace[structKey]{
	key: func(rank uint32) structKey {
		name := stringKeys.key(rank)
		return structKey{tenantOf(name), name}
	},
	stream: func(ranks []uint32) stream[structKey] {
		names, scratch := stringKeys.stream(ranks), make([]string, batchSize)
		var mu sync.Mutex // guards scratch while caches warm side by side
		return func(batch int, buffer []structKey) []structKey {
			mu.Lock()
			defer mu.Unlock()
			for i, name := range names(batch, scratch) {
				buffer[i] = structKey{tenantOf(name), name}
			}
			return buffer
		}
	},
}

type value200 struct {
	ID      uint64
	Payload [200 - 8]byte
}

type value2K struct {
	ID      uint64
	Payload [2048 - 8]byte
}

package table

import (
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"unsafe"
)

// Each use of a hash has bits of its own:
//
//	0-6    the tag
//	7-9    the favourite slot and the overflow class
//	10-25  the home group
//	26-41  the shard
//	42-63  the directory index
//
// The eviction policy's sampling stride is matched to this layout.
const (
	classShift = 7
	homeShift  = 10
	shardShift = 26
	maxDepth   = 22
)

// ShardOf returns which of n tables a hash belongs in.
func ShardOf(hash uint64, n int) int { return int(uint64(uint16(hash>>shardShift)) * uint64(n) >> 16) }

// keyKind says how keys are hashed.
type keyKind uint8

const (
	integerKeys keyKind = iota
	stringKeys
	otherKeys
)

// Hasher hashes keys with a seed, so that outsiders cannot choose keys that
// collide. The zero Hasher gives all keys the same hash.
//
// Integers and short strings are mixed here, as the runtime does where it has no AES
// instructions. The way to its own code through maphash costs a fifth of a hit.
type Hasher[K comparable] struct {
	kind keyKind
	seeds
	// fields is set for those other keys that it can hash.
	fields *fieldHasher
}

// seeds is the part of a Hasher that is the same for every type of key.
type seeds struct {
	multiplier uint64
	salts      [4]uint64
	seed       maphash.Seed
}

// NewHasher returns a Hasher with a random seed.
func NewHasher[K comparable]() Hasher[K] {
	h := Hasher[K]{kind: otherKeys, seeds: seeds{multiplier: 0x9e3779b97f4a7c15, seed: maphash.MakeSeed()}}
	if kind := reflect.TypeFor[K]().Kind(); kind == reflect.String {
		h.kind = stringKeys
	} else if kind >= reflect.Int && kind <= reflect.Uintptr {
		h.kind = integerKeys
	} else {
		h.fields = newFieldHasher(reflect.TypeFor[K]())
	}
	for i := range h.salts {
		h.salts[i] = rand.Uint64()
	}
	return h
}

// Hash returns the hash of key. Like a map, it panics if key holds an
// interface whose dynamic type is not comparable.
func (h *Hasher[K]) Hash(key K) uint64 {
	switch {
	case h.kind == integerKeys:
		return h.integer(key)
	case h.strings():
		return h.text(asText(key))
	case h.fields != nil:
		return h.fields.hash(&h.seeds, unsafe.Pointer(&key), unsafe.Sizeof(key))
	default:
		return maphash.Comparable(h.seed, key)
	}
}

func (h *Hasher[K]) strings() bool {
	return unsafe.Sizeof(*new(K)) == unsafe.Sizeof("") && h.kind == stringKeys
}

func (s *seeds) text(text string) uint64 {
	if len(text) < 8 || len(text) > 32 {
		return maphash.String(s.seed, text)
	}
	// Four words cover the text. They overlap, unless it has the full length.
	last, step := len(text)-8, (len(text)-1)>>4<<3
	front := mix(wordAt(text, 0)^s.salts[0], wordAt(text, step)^s.salts[1])
	back := mix(wordAt(text, last-step)^s.salts[2], wordAt(text, last)^s.salts[3])
	return mix(front^back^uint64(last), s.multiplier)
}

// integers reports whether the keys are integers. For wider ones the compiler knows that.
func (h *Hasher[K]) integers() bool { return unsafe.Sizeof(*new(K)) <= 8 && h.kind == integerKeys }

// integer takes two rounds, since one leaves patterns in the middle bits of strided keys.
func (h *Hasher[K]) integer(key K) uint64 {
	return mix(mix(integerBits(key)^h.salts[0], h.multiplier), h.multiplier)
}

func mix(a, b uint64) uint64 {
	a, b = bits.Mul64(a, b)
	return a ^ b
}

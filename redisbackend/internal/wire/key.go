package wire

import (
	"strconv"
	"strings"
	"sync"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/strategies"
)

const (
	// Keyspace starts every key that the backend keeps for itself.
	Keyspace = "sc1:"
	// AbsentKey is a key that never exists.
	AbsentKey = Keyspace + ":check"

	// SlotCount is the number of slots of a Redis Cluster.
	SlotCount = 16384
	// StackKeySize is the longest key that is hashed without an allocation.
	StackKeySize = 128
)

// A Key is a key as Redis knows it: a cache's prefix, and the cache's own text for
// the key. The parts are joined only on the wire, so that a call need not allocate.
type Key struct{ Prefix, Text string }

// Size returns the length of the whole key.
func (k Key) Size() int { return len(k.Prefix) + len(k.Text) }

// AppendTo appends the whole key.
func (k Key) AppendTo(dst []byte) []byte { return append(append(dst, k.Prefix...), k.Text...) }

// String returns the whole key.
func (k Key) String() string { return k.Prefix + k.Text }

// Slot returns the key's slot in a Redis Cluster.
func (k Key) Slot() int {
	var room [StackKeySize]byte
	return slotter().Locate(rueidis.BinaryString(k.AppendTo(room[:0]))).Partition
}

// HashTag returns what is between the key's first braces, or else the whole key.
func (k Key) HashTag() string { return slotter().Locate(k.String()).Hashed }

// HasSlots reports whether the keys of a script must be in one slot.
func (k Kind) HasSlots() bool { return k == Cluster || k == Sharded }

// AppendTag appends the braces that put another key on the same server as key.
// They are empty, but where there are slots hold a number that leads to the key's slot.
func (k Kind) AppendTag(dst []byte, key Key) []byte {
	if dst = append(dst, '{'); k.HasSlots() {
		dst = strconv.AppendUint(dst, uint64(slotTags()[key.Slot()]), 10)
	}
	return append(dst, '}')
}

// SlotTag returns the braces that put a key in a slot of a Cluster.
func SlotTag(slot int) string { return "{" + strconv.FormatUint(uint64(slotTags()[slot]), 10) + "}" }

// slotter is a placement that serves only to find slots.
var slotter = sync.OnceValue(func() *strategies.Placement {
	p, _ := strategies.New(strategies.ClusterSlots(), []strategies.Node{{Name: "any"}}) // it is valid
	return p
})

// slotTags holds for each slot the least number that hashes to it. Marker keys
// are named by them, so they are part of the stored format.
var slotTags = sync.OnceValue(func() *[SlotCount]uint32 {
	var tags [SlotCount]uint32
	for n, left := uint32(1), SlotCount; left > 0; n++ {
		if tag := &tags[Key{Text: strconv.Itoa(int(n))}.Slot()]; *tag == 0 {
			*tag = n
			left--
		}
	}
	return &tags
})

var patternEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// PatternFor returns the pattern that matches the keys with a prefix.
func PatternFor(prefix string) string { return patternEscaper.Replace(prefix) + "*" }

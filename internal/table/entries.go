package table

import (
	"github.com/shardcache/shardcache/internal/eviction"
	"github.com/shardcache/shardcache/internal/prefetch"
)

// A Table is the eviction policy's view of its shard.
var _ eviction.Entries = (*Table[int, int])(nil)

// A Ref is a directory position above a slot index.
func refOf(position int, index uint) eviction.Ref {
	return eviction.Ref(position)<<32 | eviction.Ref(index)
}

// segmentFor returns the segment for a hash, and the one position that its Refs use.
func (t *Table[K, V]) segmentFor(hash uint64) (*segment, int) {
	if s := t.only.Load(); s != nil {
		return s, 0
	}
	d := t.directory.Load()
	s := d.segment(hash)
	start, _ := d.run(d.position(hash), s.depth)
	return s, start
}

func (t *Table[K, V]) resolve(ref eviction.Ref) (*segment, uint) {
	return t.directory.Load().segments[ref>>32].Load(), uint(uint32(ref))
}

// hashAt needs no check of the version, since keys change only under the shard's mutex.
func (t *Table[K, V]) hashAt(s *segment, index uint) uint64 {
	return t.config.Hasher.Hash(t.layout.key(t.layout.slot(s.slots, index)).v)
}

// RefOf returns the entry for a key, or NoRef.
func (t *Table[K, V]) RefOf(key K, hash uint64) eviction.Ref {
	at := t.locate(key, hash)
	if at.slot == nil {
		return eviction.NoRef
	}
	_, position := t.segmentFor(hash)
	return refOf(position, at.index)
}

// Evict removes the entry that the policy chose, and copies it to old.
func (t *Table[K, V]) Evict(ref eviction.Ref, hash uint64, old *Entry[K, V]) {
	s, index := t.resolve(ref)
	t.remove(s, index, hash, old)
}

// Weighted implements [eviction.Entries].
func (t *Table[K, V]) Weighted() bool { return t.config.Weighted }

// Trend implements [eviction.Entries].
func (t *Table[K, V]) Trend() *eviction.Trend { return t.config.Trend }

// Find implements [eviction.Entries].
func (t *Table[K, V]) Find(hash uint64) (eviction.Ref, eviction.Mark) {
	s, position := t.segmentFor(hash)
	g := s.home(hash)
	for range s.groups {
		for set := s.groups[g].matching(hash); set != 0; set = set.rest() {
			if index := g*groupSlots + set.first(); t.hashAt(s, index) == hash {
				return refOf(position, index), t.layout.slot(s.slots, index).state().mark()
			}
		}
		if !s.groups[g].overflowed(hash) {
			break
		}
		g = s.next(g)
	}
	return eviction.NoRef, 0
}

// Sample implements [eviction.Entries].
func (t *Table[K, V]) Sample(at uint64, into *[eviction.SampleSize]eviction.Candidate) (n int) {
	t.prefetchSample(at + eviction.Stride)
	s, position := t.segmentFor(at)
	g := s.home(at)
	for set := s.groups[g].used(); set != 0; set = set.rest() {
		index := g*groupSlots + set.first()
		into[n] = eviction.Candidate{Ref: refOf(position, index), Mark: t.layout.slot(s.slots, index).state().mark(), Weight: float32(s.weight(index))}
		n++
	}
	return n
}

// prefetchSample starts to load what Sample reads, which in a large table is three misses in a row.
func (t *Table[K, V]) prefetchSample(at uint64) {
	s := t.segment(at)
	g := s.home(at)
	lines := [2 + groupSlots]prefetch.Line{prefetch.At(&s.groups[g]), prefetch.At(&s.groups[g])}
	if s.weights != nil {
		lines[1] = prefetch.At(&s.weights[g*groupSlots])
	}
	for i := range uint(groupSlots) {
		lines[2+i] = prefetch.At(t.layout.slot(s.slots, g*groupSlots+i))
	}
	prefetch.Read(lines[:]...)
}

// Hash implements [eviction.Entries].
func (t *Table[K, V]) Hash(ref eviction.Ref) uint64 { return t.hashAt(t.resolve(ref)) }

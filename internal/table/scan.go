package table

import (
	"slices"

	"github.com/shardcache/shardcache/internal/eviction"
	"github.com/shardcache/shardcache/internal/expiry"
)

// Scanned is an entry with all else that its slot holds.
type Scanned[K comparable, V any] struct {
	Entry[K, V]
	Limit     expiry.Time
	refreshAt expiry.Time
	slot      *head
	state     state
}

// Mark returns the entry's eviction mark.
func (e *Scanned[K, V]) Mark() eviction.Mark { return e.state.mark() }

// A Batch is copies of some of one segment's entries.
type Batch[K comparable, V any] struct {
	Entries []Scanned[K, V]
	from    uint64
	segment *segment
}

// Scan fills batch with a bounded number of entries, expired or not: those whose
// hashes lie between from and the end of its segment. It returns the from for the
// next batch, which is zero after the last. A scan goes by hash, not by slot, so that
// it meets no key twice and misses none that stays, however the table is rebuilt
// between batches.
func (t *Table[K, V]) Scan(from uint64, batch *Batch[K, V]) (next uint64) {
	s := t.segment(from)
	entries, n := slices.Grow(batch.Entries[:0], t.sizeOf(s))[:t.sizeOf(s)], 0
	for index := range s.used() {
		if t.unscanned(s, index, from) {
			t.copyOut(s, index, &entries[n])
			n++
		}
	}
	*batch = Batch[K, V]{entries[:n], from, s}
	return s.after(from)
}

// unscanned reports whether a scan that has come as far as from has yet to meet an
// entry. from lies inside a segment only if that was merged during the scan.
func (t *Table[K, V]) unscanned(s *segment, index uint, from uint64) bool {
	return from&s.span() == 0 || t.hashAt(s, index) >= from
}

// copyOut copies a slot as it was at one moment, which may be after its entry has gone.
func (t *Table[K, V]) copyOut(s *segment, index uint, e *Scanned[K, V]) {
	// A large value that is written without pause would never stand still for a copy.
	const attemptsUnlocked = 4
	e.slot = t.layout.slot(s.slots, index)
	for attempts := 0; ; attempts++ {
		e.state = e.slot.settled()
		locked := attempts >= attemptsUnlocked && e.state&live != 0 && e.slot.tryBeginWrite(e.state)
		t.copyEntry(s, index, &e.Entry)
		e.refreshAt = s.refreshAt(index)
		if e.Limit = e.Deadline; s.limits != nil {
			e.Limit = expiry.Time(s.limits[index].Load())
		}
		if locked {
			e.slot.endWrite(e.state.mark())
			e.state += versionStep
			return
		}
		if e.slot.unchanged(e.state) {
			return
		}
	}
}

// Current reports whether the table still holds an entry of a batch just as it
// was copied. It needs no lock.
func (t *Table[K, V]) Current(batch *Batch[K, V], e *Scanned[K, V]) bool {
	return t.segment(batch.from) == batch.segment && e.slot.unchanged(e.state)
}

// Thin goes through one segment as Scan does. It removes the entries that takes
// picks by their marks and weights, and passes each to removed.
func (t *Table[K, V]) Thin(from uint64, takes func(eviction.Mark, int64) bool, removed func(Entry[K, V])) (next uint64) {
	s := t.segment(from)
	for index := range s.used() {
		slot := t.layout.slot(s.slots, index)
		if t.unscanned(s, index, from) && takes(slot.state().mark(), s.weight(index)) {
			slot.update(live|held, versionStep)
			t.buryFor(removed, s, index)
		}
	}
	t.shrinkIfSparse(s, from)
	return s.after(from)
}

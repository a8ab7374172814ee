package table

import (
	"iter"

	"github.com/shardcache/shardcache/internal/eviction"
	"github.com/shardcache/shardcache/internal/expiry"
)

// Overwrite replaces a key's value without the shard's mutex, if nothing but
// the slot has to change: the key is present, its deadline is after now and not
// after the new one, its weight stays, and it has no meta and no refresh to call off. It copies
// the previous value to old unless that is nil, and reports whether it did the write.
func (t *Table[K, V]) Overwrite(key K, hash uint64, value *V, spec *EntrySpec, now expiry.Time, old *V) bool {
	var packed *box[K, V]
	for {
		at := t.locate(key, hash)
		if at.slot == nil || at.state&(held|frozen) != 0 {
			return false
		}
		if packed == nil {
			packed = t.layout.pack(at.slot, key, value)
		}
		if !at.slot.tryBeginWrite(at.state) {
			standBack()
			continue
		}
		deadline := at.slot.deadline()
		if t.config.Clock.Passed(deadline, now) || deadline > spec.Deadline ||
			t.extras && (at.segment.weight(at.index) != spec.Weight || at.segment.meta(at.index) != nil || t.config.Refreshes) {
			at.slot.endWrite(at.state.mark())
			return false
		}
		if old != nil {
			t.layout.loadValue(at.slot, old)
		}
		// This is fill without the call.
		t.layout.storeValue(at.slot, value, packed)
		at.slot.setDeadline(spec.Deadline)
		if t.extras {
			at.segment.setExtras(at.index, spec)
		}
		at.slot.endWrite(t.Recency.Touch(at.state.mark()))
		return true
	}
}

// Replace gives a key, expired or not, a new value and spec, and copies what it had to old.
func (t *Table[K, V]) Replace(key K, hash uint64, value *V, spec *EntrySpec, old *Entry[K, V]) (found bool) {
	at := t.locate(key, hash)
	if at.slot == nil {
		return false
	}
	packed := t.layout.pack(at.slot, key, value)
	at.state = at.slot.update(0, versionStep|writing)
	t.copyEntry(at.segment, at.index, old)
	t.fill(at.segment, at.index, value, packed, spec)
	at.slot.endWrite(t.Recency.Touch(at.state.mark()))
	t.expect(hash, at.segment, at.index, spec.Deadline)
	return true
}

// Insert adds a key that is absent.
func (t *Table[K, V]) Insert(key K, hash uint64, value *V, spec *EntrySpec, mark eviction.Mark) {
	s := t.segment(hash)
	if t.sizeOf(s) >= s.full {
		t.grow(hash)
		s = t.segment(hash)
	}
	index := s.claim(hash)
	slot := t.layout.slot(s.slots, index)
	t.layout.storeKey(slot, key, &t.spare)
	t.fill(s, index, value, t.layout.pack(slot, key, value), spec)
	slot.enliven(mark)
	t.expect(hash, s, index, spec.Deadline)
	t.addToSize(s, 1)
}

// fill writes the value and spec of a slot that is not live, or is locked for writing.
func (t *Table[K, V]) fill(s *segment, index uint, value *V, packed *box[K, V], spec *EntrySpec) {
	slot := t.layout.slot(s.slots, index)
	t.layout.storeValue(slot, value, packed)
	slot.setDeadline(spec.Deadline)
	if t.extras {
		s.setExtras(index, spec)
	}
}

// Delete removes a key, expired or not, and copies what it had to old.
func (t *Table[K, V]) Delete(key K, hash uint64, old *Entry[K, V]) (found bool) {
	at := t.locate(key, hash)
	if at.slot != nil {
		t.remove(at.segment, at.index, hash, old)
	}
	return at.slot != nil
}

func (t *Table[K, V]) remove(s *segment, index uint, hash uint64, old *Entry[K, V]) {
	t.layout.slot(s.slots, index).update(live|held, versionStep)
	t.bury(s, index, hash, old)
	t.shrinkIfSparse(s, hash)
}

// bury frees a slot that has just died, and copies what it held to old.
func (t *Table[K, V]) bury(s *segment, index uint, hash uint64, old *Entry[K, V]) {
	t.copyEntry(s, index, old)
	t.layout.release(t.layout.slot(s.slots, index), &t.spare)
	s.setMeta(index, nil)
	s.vacate(hash, index)
	t.addToSize(s, -1)
}

// buryFor is bury for a caller that has no hash, and passes the entry on.
func (t *Table[K, V]) buryFor(removed func(Entry[K, V]), s *segment, index uint) {
	var old Entry[K, V]
	t.bury(s, index, t.hashAt(s, index), &old)
	removed(old)
}

// copyEntry copies a slot. The caller shuts overwrites out, or checks the version afterwards.
func (t *Table[K, V]) copyEntry(s *segment, index uint, to *Entry[K, V]) {
	slot := t.layout.slot(s.slots, index)
	to.Key, to.Deadline, to.Weight, to.Meta = t.layout.key(slot).v, slot.deadline(), s.weight(index), s.meta(index)
	t.layout.loadValue(slot, &to.Value)
}

// Hold makes Overwrite refuse a key, if it is present, until Release. Readers go on.
func (t *Table[K, V]) Hold(key K, hash uint64) { t.setHeld(key, hash, held) }

// Release undoes Hold.
func (t *Table[K, V]) Release(key K, hash uint64) { t.setHeld(key, hash, 0) }

func (t *Table[K, V]) setHeld(key K, hash uint64, flag state) {
	if at := t.locate(key, hash); at.slot != nil {
		at.slot.update(held, flag)
	}
}

// Clear empties the table at once, and returns what it held. The sequence needs
// no lock, and can be used once or not at all.
func (t *Table[K, V]) Clear() iter.Seq[Entry[K, V]] {
	old := t.directory.Load()
	t.publish(func() { t.directory.Store(emptyDirectory) })
	t.count = 0
	return func(yield func(Entry[K, V]) bool) {
		var e Entry[K, V]
		for _, s := range old.all() {
			for index := range s.used() {
				// An overwrite that began before the swap may still be on its way.
				t.layout.slot(s.slots, index).update(0, frozen)
				if t.copyEntry(s, index, &e); !yield(e) {
					return
				}
			}
		}
	}
}

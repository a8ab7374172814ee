package table

import (
	"github.com/shardcache/shardcache/internal/expiry"
)

// idleGrains limits how often hits write to an entry under an idle TTL: its
// deadline moves only in steps of at least this fraction of the TTL.
const idleGrains = 1024

// place is where a key was found. Its slot is nil if the key was not.
type place struct {
	slot    *head
	segment *segment
	index   uint
	// state is live and not writing. The slot holds the key as long as it is unchanged.
	state state
}

// prefetch starts to load the slot that a key most likely has, so that in a large
// table the cache misses for tags and slot overlap.
func (t *Table[K, V]) prefetch(s *segment, g uint, hash uint64) {
	t.layout.slot(s.slots, g*groupSlots+favouriteOf(hash)).state()
}

// locate finds a key, expired or not, with no lock.
func (t *Table[K, V]) locate(key K, hash uint64) place {
	s := t.segment(hash)
	g := s.home(hash)
	t.prefetch(s, g, hash)
	for range s.groups {
		group := &s.groups[g]
		for set := group.matching(hash); set != 0; {
			index := g*groupSlots + set.first()
			slot := t.layout.slot(s.slots, index)
			state := slot.settled()
			candidate := t.layout.key(slot).v
			if !slot.unchanged(state) {
				continue
			}
			if state&live != 0 && candidate == key {
				return place{slot, s, index, state}
			}
			set = set.rest()
		}
		if !group.overflowed(hash) {
			break
		}
		g = s.next(g)
	}
	return place{}
}

// Get returns the value of a key that has not expired, and notes the use. now
// may be expiry.Unread.
//
// It settles the usual cases itself: the first slot that the tags point to is the
// key's and at rest, or the home group shows that the key is absent. With no
// loop and no call to keep registers for, that is faster than read.
func (t *Table[K, V]) Get(key K, hash uint64, now expiry.Time) (none V, found bool) {
	s := t.segment(hash)
	g := s.home(hash)
	set := s.groups[g].matching(hash)
	t.prefetch(s, g, hash)
	if set == 0 {
		if !s.groups[g].overflowed(hash) {
			return none, false
		}
		value, _, found := t.read(key, hash, now, true)
		return value, found
	}
	slot := t.layout.slot(s.slots, g*groupSlots+set.first())
	state := slot.state()
	candidate, value, deadline := t.layout.key(slot).v, t.layout.value(slot).v, slot.deadline()
	if state&(live|writing) != live || !slot.unchanged(state) || candidate != key ||
		t.config.Idle > 0 || deadline <= now && t.config.Clock.Now() >= deadline {
		value, _, found = t.read(key, hash, now, true)
		return value, found
	}
	slot.remark(state, t.Recency.Touch(state.mark()))
	return value, true
}

// Read is Get that also returns the entry's Meta.
func (t *Table[K, V]) Read(key K, hash uint64, now expiry.Time) (V, *Meta, bool) {
	s := t.segment(hash)
	g := s.home(hash)
	set := s.groups[g].matching(hash)
	t.prefetch(s, g, hash)
	if set == 0 {
		return t.read(key, hash, now, true)
	}
	index := g*groupSlots + set.first()
	slot := t.layout.slot(s.slots, index)
	state := slot.state()
	candidate, value, deadline, meta := t.layout.key(slot).v, t.layout.value(slot).v, slot.deadline(), s.meta(index)
	if state&(live|writing) != live || !slot.unchanged(state) || candidate != key || t.config.Idle > 0 || deadline <= now {
		return t.read(key, hash, now, true)
	}
	slot.remark(state, t.Recency.Touch(state.mark()))
	return value, meta, true
}

// Inspect returns all that the table holds for a key, expired or not, without noting a use.
func (t *Table[K, V]) Inspect(key K, hash uint64) (e Scanned[K, V], found bool) {
	for {
		at := t.locate(key, hash)
		if at.slot == nil {
			return Scanned[K, V]{}, false
		}
		if t.copyOut(at.segment, at.index, &e); at.slot.unchanged(at.state) {
			return e, true
		}
	}
}

// Peek is Read as of now, which may be expiry.Unread, without noting a use.
func (t *Table[K, V]) Peek(key K, hash uint64, now expiry.Time) (V, *Meta, bool) {
	return t.read(key, hash, now, false)
}

func (t *Table[K, V]) read(key K, hash uint64, now expiry.Time, use bool) (none V, _ *Meta, found bool) {
	for {
		at := t.locate(key, hash)
		if at.slot == nil {
			return none, nil, false
		}
		value, meta := t.layout.value(at.slot).v, at.segment.meta(at.index)
		expired := t.config.Clock.Passed(at.slot.deadline(), &now)
		switch {
		case !at.slot.unchanged(at.state):
		case expired:
			return none, nil, false
		case !use:
			return value, meta, true
		case t.config.Idle == 0 || t.extend(at, hash, now.Add(t.config.Idle)):
			at.slot.remark(at.state, t.Recency.Touch(at.state.mark()))
			return value, meta, true
		}
	}
}

// extend pushes an entry's deadline out to target, or as far as its limit
// allows. It reports false if the caller must locate the entry again and retry.
func (t *Table[K, V]) extend(at place, hash uint64, target expiry.Time) bool {
	deadline := at.slot.deadline()
	if target <= deadline.Add(t.config.Idle/idleGrains) {
		return true
	}
	target = min(target, expiry.Time(at.segment.limits[at.index].Load()))
	if target <= deadline {
		return true
	}
	if !at.slot.tryBeginWrite(at.state) {
		return false
	}
	at.slot.setDeadline(target)
	at.slot.endWrite(at.state, t.Recency.Touch(at.state.mark()))
	if at.state&frozen == 0 {
		return true
	}
	// The slot may have been copied already. If its successor is not yet published,
	// the rebuild will see this flag and carry the deadline over.
	at.segment.extended.Store(true)
	return t.segment(hash) == at.segment
}

package table

import (
	"time"

	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/prefetch"
)

// idleGrains limits how often hits write to an entry under an idle TTL: its
// deadline moves only in steps of at least this fraction of the TTL. With the lag
// of the clock, an entry ends at most 0.1% early.
const idleGrains = 2048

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

// Lines returns what adding or removing an entry most likely writes. It needs no lock.
func (t *Table[K, V]) Lines(hash uint64) (group, slot prefetch.Line) {
	s := t.segment(hash)
	g := s.home(hash)
	return prefetch.At(&s.groups[g]), prefetch.At(t.layout.slot(s.slots, g*groupSlots+favouriteOf(hash)))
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

// find copies out a key's entry, expired or not, with no lock.
func (t *Table[K, V]) find(key K, hash uint64, e *Scanned[K, V]) place {
	for {
		at := t.locate(key, hash)
		if at.slot == nil {
			return at
		}
		if t.copyOut(at.segment, at.index, e); e.state^at.state < versionStep || e.state&live != 0 && e.Key == key {
			at.state = e.state
			return at
		}
	}
}

// Inspect returns all that the table holds for a key, expired or not, without noting a use.
func (t *Table[K, V]) Inspect(key K, hash uint64) (e Scanned[K, V], found bool) {
	if t.find(key, hash, &e).slot == nil {
		return Scanned[K, V]{}, false
	}
	return e, true
}

// Peek returns the value of a key that has not expired, without noting a use.
func (t *Table[K, V]) Peek(key K, hash uint64) (none V, _ *Meta, found bool) {
	var e Scanned[K, V]
	if t.find(key, hash, &e).slot == nil || t.config.Clock.Passed(e.Deadline, expiry.Unread) {
		return none, nil, false
	}
	return e.Value, e.Meta, true
}

// Read copies out the value of a key that has not expired, and notes the use.
func (t *Table[K, V]) Read(key K, hash uint64, value *V) (_ *Meta, found bool) {
	var e Scanned[K, V]
	if _, found = t.read(key, hash, &e); !found {
		return nil, false
	}
	*value = e.Value
	return e.Meta, true
}

// read is Read for the whole entry. now is a recent time, or expiry.Unread if the entry
// has no need of one.
func (t *Table[K, V]) read(key K, hash uint64, e *Scanned[K, V]) (now expiry.Time, found bool) {
	for now = expiry.Unread; ; {
		at := t.find(key, hash, e)
		if at.slot == nil {
			return now, false
		}
		if min(e.Deadline, e.refreshAt) != expiry.Never || e.Meta != nil {
			now = t.config.Clock.Start(t.config.Idle)
		}
		if t.config.Clock.Passed(e.Deadline, now) {
			return now, false
		}
		if !t.config.lags(e.Deadline, now) || t.extend(at, hash, now.Add(t.config.Idle)) {
			at.slot.remark(at.state, t.Recency.Touch(at.state.mark()))
			return now, true
		}
	}
}

// Postpone puts off the refresh of a key that is due. Of many calls at once, one reports true.
// Beside a rebuild a second may.
func (t *Table[K, V]) Postpone(key K, hash uint64, by time.Duration) bool {
	at := t.locate(key, hash)
	if at.slot == nil {
		return false
	}
	due, now := at.segment.refreshAt(at.index), t.config.Clock.Now()
	return due <= now && at.segment.refreshes[at.index].CompareAndSwap(int64(due), int64(now.Add(by)))
}

// lags reports whether a hit must push out a deadline, under an idle TTL.
func (c *Config[K]) lags(deadline, now expiry.Time) bool {
	return c.Idle > 0 && deadline.Sub(now) < c.Idle-c.Idle/idleGrains
}

// extend pushes an entry's deadline out to target, or as far as its limit
// allows. It reports false if the caller must locate the entry again and retry.
func (t *Table[K, V]) extend(at place, hash uint64, target expiry.Time) bool {
	deadline := at.slot.deadline()
	target = min(target, expiry.Time(at.segment.limits[at.index].Load()))
	if target <= deadline {
		return true
	}
	if !at.slot.tryBeginWrite(at.state) {
		return false
	}
	at.slot.setDeadline(target)
	at.slot.endWrite(t.Recency.Touch(at.state.mark()))
	if at.state&frozen == 0 {
		return true
	}
	// The slot may have been copied already. If its successor is not yet published,
	// the rebuild will see this flag and carry the deadline over.
	at.segment.extended.Store(true)
	return t.segment(hash) == at.segment
}

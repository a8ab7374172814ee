package table

import "github.com/shardcache/shardcache/internal/expiry"

// NextExpiry returns a time before which no entry expires.
func (t *Table[K, V]) NextExpiry() expiry.Time { return t.directory.Load().deadlines.Min() }

// expect notes the deadline that a slot was just given.
func (t *Table[K, V]) expect(hash uint64, s *segment, index uint, deadline expiry.Time) {
	if deadline != expiry.Never && s.deadlines.Lower(int(index/groupSlots), deadline) {
		d := t.directory.Load()
		start, _ := d.run(d.position(hash), s.depth)
		d.deadlines.Lower(start, deadline)
	}
}

// Expire removes the expired entries of one group that is due, and passes each
// to removed. NextExpiry must not be after now. The group may turn out to have
// none, if the entry that made it due was since renewed or removed.
func (t *Table[K, V]) Expire(now expiry.Time, removed func(Entry[K, V])) {
	d := t.directory.Load()
	position := d.deadlines.Due(now)
	s := d.segments[position].Load()
	g := s.deadlines.Due(now)

	next := expiry.Never
	for set := s.groups[g].used(); set != 0; {
		index := uint(g)*groupSlots + set.first()
		slot := t.layout.slot(s.slots, index)
		state := slot.settled()
		if deadline := slot.deadline(); deadline > now {
			next = min(next, deadline)
		} else if slot.swapState(state, state&^(live|held)+versionStep) {
			t.buryFor(removed, s, index)
		} else {
			continue
		}
		set = set.rest()
	}
	s.deadlines.Set(g, next)
	d.deadlines.Set(position, s.deadlines.Min())
	// Halfway through, one end of the segment is empty and a shrink would crowd the other.
	if s.deadlines.Min() > now {
		t.shrinkIfSparse(s, uint64(position)<<(64-d.depth))
	}
}

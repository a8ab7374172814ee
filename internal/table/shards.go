package table

import (
	"sync/atomic"

	"github.com/shardcache/shardcache/internal/counter"
	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/prefetch"
)

// Shards is the tables of one cache. It finds the table for a key, and serves the
// cache's reads. It must not be copied once a table has been added.
type Shards[K comparable, V any] struct {
	tables []*Table[K, V]
	// Place, if not nil, chooses a key's table in place of the one that its hash gives.
	Place func(key K, byHash int) int
	Reads counter.Reads
	// Closed makes every read miss, and go uncounted.
	Closed atomic.Bool
	Config[K]
}

// Add prepares an empty table as the next shard.
func (ss *Shards[K, V]) Add(t *Table[K, V]) {
	t.Init(&ss.Config)
	ss.tables = append(ss.tables, t)
}

// Route returns the number of a key's table, and its hash.
func (ss *Shards[K, V]) Route(key K) (index int, hash uint64) {
	if ss.Hasher.integers() {
		hash = ss.Hasher.integer(key)
	} else if ss.Hasher.strings() {
		hash = ss.Hasher.text(asText(key))
	} else {
		hash = ss.Hasher.Hash(key)
	}
	if index = ShardOf(hash, len(ss.tables)); ss.Place != nil {
		index = ss.Place(key, index)
	}
	return index, hash
}

// Prefetch starts to load what the lookups of the first few keys will read, so that their
// cache misses overlap. It returns how many keys that covers.
func (ss *Shards[K, V]) Prefetch(keys []K) int {
	if ss.Place != nil {
		return len(keys) // asking it twice would cost more
	}
	var lines [32]prefetch.Line // about as many as a core fetches at once
	keys = keys[:min(len(keys), len(lines)/2)]
	for i, key := range keys {
		index, hash := ss.Route(key)
		lines[2*i], lines[2*i+1] = ss.tables[index].Lines(hash)
	}
	prefetch.Read(lines[:2*len(keys)]...)
	return len(keys)
}

// Lookup is [Table.Read] on the key's table, and counts the outcome. It finds no entry
// whose Meta has lapsed. After a miss *value is zero, if it was before. due says that the
// entry's time for a refresh has come.
//
// This is the hit path. It is one function because each call on it costs a tenth of
// a hit, and it leaves all that is rare to lookup.
func (ss *Shards[K, V]) Lookup(key K, value *V) (_ *Meta, due, found bool) {
	if ss.Place != nil || ss.Closed.Load() {
		return ss.lookup(key, value)
	}
	var hash uint64
	if ss.Hasher.integers() {
		hash = ss.Hasher.integer(key)
	} else if ss.Hasher.strings() {
		hash = ss.Hasher.text(asText(key))
	} else {
		hash = ss.Hasher.Hash(key)
	}
	t := ss.tables[ShardOf(hash, len(ss.tables))]
	s := t.segment(hash)
	g := s.home(hash)
	set := s.groups[g].matching(hash)
	t.prefetch(s, g, hash)
	if t.checked {
		s.prefetchChecked(g)
	}
	for probes := 1; set == 0; probes++ {
		if !s.groups[g].overflowed(hash) || probes == len(s.groups) {
			ss.Reads.Count(counter.Miss)
			return nil, false, false
		}
		g = s.next(g)
		set = s.groups[g].matching(hash)
	}
	index := g*groupSlots + set.firstFrom(favouriteOf(hash)) // from there, another key's tag seldom comes first
	slot := t.layout.slot(s.slots, index)
	state := slot.state()
	if state&(live|writing) != live {
		return ss.lookup(key, value)
	}
	candidate, deadline := t.layout.key(slot).v, slot.deadline()
	t.layout.loadValue(slot, value)
	if !slot.unchanged(state) || candidate != key {
		return ss.lookup(key, value)
	}
	var meta *Meta
	if t.checked {
		var sure bool
		if meta, due, sure = t.check(place{slot, s, index, state}, hash); !sure {
			return ss.lookup(key, value)
		}
	} else if deadline != expiry.Never && expiry.Near(deadline, ss.Clock.Recent()) {
		return ss.lookup(key, value)
	}
	slot.remark(state, t.Recency.Touch(state.mark()))
	ss.Reads.Count(counter.Hit)
	return meta, due, true
}

// check is the part of a hit for what is kept beside a slot. It is sure unless the entry
// is changing, or may have ended.
func (t *Table[K, V]) check(at place, hash uint64) (meta *Meta, due, sure bool) {
	c := t.config
	deadline, meta, refreshAt := at.slot.deadline(), at.segment.meta(at.index), at.segment.refreshAt(at.index)
	if !at.slot.unchanged(at.state) {
		return nil, false, false
	}
	now, end := expiry.Unread, deadline
	if min(deadline, refreshAt) != expiry.Never || meta != nil && meta.Lease != nil {
		now = c.Clock.Start(c.Idle) // before the tags, whose cache misses it then overlaps
	}
	if meta != nil {
		end = min(end, meta.leaseDeadline(&c.Clock), meta.tagsDeadline(&c.Clock))
	}
	if now == expiry.Unread && end != expiry.Never {
		now = c.Clock.Recent()
	}
	sure = !expiry.Near(end, now) && (!c.lags(deadline, now) || t.extend(at, hash, now.Add(c.Idle)))
	return meta, refreshAt <= now, sure
}

// lookup is Lookup for every case.
func (ss *Shards[K, V]) lookup(key K, value *V) (_ *Meta, due, found bool) {
	if !ss.Closed.Load() {
		index, hash := ss.Route(key)
		var e Scanned[K, V]
		if now, found := ss.tables[index].read(key, hash, &e); found && (e.Meta == nil || !e.Meta.Lapsed(&ss.Clock, now)) {
			ss.Reads.Count(counter.Hit)
			*value = e.Value
			return e.Meta, e.refreshAt <= now, true
		}
		ss.Reads.Count(counter.Miss)
	}
	*value = *new(V)
	return nil, false, false
}

package table

import (
	"sync/atomic"

	"github.com/shardcache/shardcache/internal/counter"
	"github.com/shardcache/shardcache/internal/expiry"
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
	if ss.Hasher.kind == integerKeys {
		hash = ss.Hasher.integer(key)
	} else {
		hash = ss.Hasher.Hash(key)
	}
	if index = ShardOf(hash, len(ss.tables)); ss.Place != nil {
		index = ss.Place(key, index)
	}
	return index, hash
}

// Lookup is [Table.Read] on the key's table, and counts the outcome. It finds no entry
// whose Meta has lapsed. After a miss *value is zero, if it was before.
//
// This is the hit path. It is one function because each call on it costs a tenth of
// a hit, and it leaves all that is rare to lookup.
func (ss *Shards[K, V]) Lookup(key K, value *V) (*Meta, expiry.Time, bool) {
	if ss.Place != nil || ss.Closed.Load() {
		return ss.lookup(key, value)
	}
	var hash uint64
	if ss.Hasher.kind == integerKeys {
		hash = ss.Hasher.integer(key)
	} else {
		hash = ss.Hasher.Hash(key)
	}
	t := ss.tables[ShardOf(hash, len(ss.tables))]
	s := t.segment(hash)
	g := s.home(hash)
	set := s.groups[g].matching(hash)
	t.prefetch(s, g, hash)
	for probes := 1; set == 0; probes++ {
		if !s.groups[g].overflowed(hash) || probes == len(s.groups) {
			ss.Reads.Count(counter.Miss)
			return nil, expiry.Unread, false
		}
		g = s.next(g)
		set = s.groups[g].matching(hash)
	}
	index := g*groupSlots + set.first()
	slot := t.layout.slot(s.slots, index)
	state := slot.state()
	candidate, deadline, meta := t.layout.key(slot).v, slot.deadline(), s.meta(index)
	t.layout.loadValue(slot, value)
	if state&(live|writing) != live || !slot.unchanged(state) || candidate != key {
		return ss.lookup(key, value)
	}
	now := expiry.Unread
	if deadline != expiry.Never || meta != nil && meta.timed() {
		now = ss.Clock.Start(ss.Idle)
		if expiry.Near(deadline, now) || ss.lags(deadline, now) && !t.extend(place{slot, s, index, state}, hash, now.Add(ss.Idle)) {
			return ss.lookup(key, value)
		}
	}
	// This is Meta.Lapsed, which is too large to inline.
	if meta != nil && (meta.Lease != nil && !ss.Clock.Covers(meta.Lease, now) || meta.Invalidated(&ss.Clock, now)) {
		return ss.lookup(key, value)
	}
	slot.remark(state, t.Recency.Touch(state.mark()))
	ss.Reads.Count(counter.Hit)
	return meta, now, true
}

// lookup is Lookup for every case.
func (ss *Shards[K, V]) lookup(key K, value *V) (*Meta, expiry.Time, bool) {
	if !ss.Closed.Load() {
		index, hash := ss.Route(key)
		if meta, now, found := ss.tables[index].Read(key, hash, value); found && (meta == nil || !meta.Lapsed(&ss.Clock, now)) {
			ss.Reads.Count(counter.Hit)
			return meta, now, true
		}
		ss.Reads.Count(counter.Miss)
	}
	*value = *new(V)
	return nil, expiry.Unread, false
}

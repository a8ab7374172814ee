package engine

import (
	"time"

	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/table"
)

// Meta is what the layers above keep with an entry.
type Meta = table.Meta

// A Tag is shared by entries, and ends them all when it stops holding.
type Tag = table.Tag

// Forever is the lease of a Tag that holds until it is suspended.
var Forever = table.Forever

// invalidated reports whether a tag has ended an entry. It keeps its place until it
// expires, is evicted or is written over.
func (m *Map[K, V]) invalidated(meta *Meta) bool { return meta.Invalidated(m.Clock(), expiry.Unread) }

// isValue reports whether an entry that has not expired has a value to serve.
func (m *Map[K, V]) isValue(meta *Meta) bool { return !meta.IsAbsent() && !m.invalidated(meta) }

// LookupWithTTL is Lookup that tells how long the entry lasts if nothing touches it.
func (m *Map[K, V]) LookupWithTTL(key K) (none V, _ *Meta, left time.Duration, found bool) {
	if _, found := m.Get(key); !found {
		return none, nil, 0, false
	}
	e, found := m.Inspect(key)
	if left = e.Deadline.Sub(m.tables.Clock.Now()); !found || left <= 0 || m.invalidated(e.Meta) {
		return none, nil, 0, false
	}
	return e.Value, e.Meta, left, true
}

// Inspect returns a key's entry, whatever its deadline and its lease. It counts as no use.
func (m *Map[K, V]) Inspect(key K) (table.Entry[K, V], bool) {
	s, hash := m.route(key)
	e, found := s.table.Inspect(key, hash)
	return e.Entry, found
}

// Postpone puts off the refresh of a key that is due. Of many calls at once, one reports true.
func (m *Map[K, V]) Postpone(key K, by time.Duration) bool {
	s, hash := m.route(key)
	return s.table.Postpone(key, hash, by)
}

// Stale returns a key's value, even if it expired within the grace period.
func (m *Map[K, V]) Stale(key K) (V, *Meta, bool) {
	e, found := m.Inspect(key)
	if !found || !m.isValue(e.Meta) || m.tables.Clock.Passed(e.Deadline.Add(m.grace), expiry.Unread) {
		return *new(V), nil, false
	}
	return e.Value, e.Meta, true
}

// usable is Lookup with no counting and no effect on eviction.
func (m *Map[K, V]) usable(s *shard[K, V], key K, hash uint64) (V, *Meta, bool) {
	value, meta, found := s.table.Peek(key, hash)
	return value, meta, found && (meta == nil || !meta.Lapsed(m.Clock(), expiry.Unread))
}

// A Draft is a write that is worked out before any lock is taken, as that calls users' functions.
type Draft struct {
	spec table.EntrySpec
	now  expiry.Time // or expiry.Unread
}

// Draft prepares the write of a value.
func (m *Map[K, V]) Draft(key K, value *V, ttl time.Duration) (d Draft) {
	m.draft(&d, key, value, ttl)
	return d
}

// DraftAbsent prepares a record that a key has no value. Users' functions never see one.
func (m *Map[K, V]) DraftAbsent(key K, ttl time.Duration) (d Draft) {
	d.now = m.tables.Clock.Now()
	d.spec = table.EntrySpec{Deadline: d.now.Add(ttl), Limit: d.now.Add(ttl), RefreshAt: expiry.Never}
	d.spec.Weight, d.spec.Meta = m.heap.weighAbsence(key), &Meta{Absent: true}
	return d
}

// Lease gives the entry the lease of a Meta that has nothing else. It shares that Meta,
// unless it has one of its own.
func (d *Draft) Lease(shared *Meta) {
	if d.spec.Meta == nil {
		d.spec.Meta = shared
	} else {
		d.spec.Meta.Lease = shared.Lease
	}
}

// RefreshAt sets when the entry is due, in a map with Config.Refreshes.
func (d *Draft) RefreshAt(due expiry.Time) { d.spec.RefreshAt = due }

// Tag gives a draft that has no tags these, in a Meta of its own.
func (m *Map[K, V]) Tag(d *Draft, tags []*Tag) {
	d.spec.Meta = d.spec.Meta.WithTags(tags)
	m.heap.addTags(&d.spec)
}

// Store is Set for a draft.
func (m *Map[K, V]) Store(key K, value *V, d Draft) error {
	s, hash := m.route(key)
	return m.setUnderLock(s, key, hash, value, &d)
}

// EndBy makes sure that a draft's entry is gone at deadline.
func (m *Map[K, V]) EndBy(d *Draft, deadline expiry.Time) {
	if d.now == expiry.Unread {
		d.now = m.tables.Clock.Now()
	}
	d.spec.Deadline, d.spec.Limit = min(d.spec.Deadline, deadline), min(d.spec.Limit, deadline)
}

// StoreIf writes a key if allowed, which runs under the shard's lock, says so.
func (m *Map[K, V]) StoreIf(key K, value *V, d Draft, removed *Removals[K, V], allowed func() bool) {
	m.storeIf(key, value, d, removed, func(*shard[K, V], uint64) bool { return allowed() })
}

func (m *Map[K, V]) storeIf(key K, value *V, d Draft, removed *Removals[K, V], allowed func(*shard[K, V], uint64) bool) {
	s, hash := m.route(key)
	overdrawn := false
	s.lock()
	if allowed(s, hash) {
		overdrawn, _ = m.storeLocked(s, key, hash, value, &d, removed) // a refusal counts as an eviction
	}
	m.unlock(s)
	if overdrawn {
		m.evictToBound(s, key, hash, removed)
	}
}

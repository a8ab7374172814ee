package engine

import (
	"iter"
	"time"

	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/prefetch"
	"github.com/shardcache/shardcache/internal/table"
)

// TTLOf returns the default TTL for an entry.
func (m *Map[K, V]) TTLOf(key K, value *V) time.Duration {
	if m.ttlFunc != nil {
		return m.ttlFunc(key, *value)
	}
	return m.ttl
}

func (m *Map[K, V]) weigh(key K, value *V) int64 {
	if m.weigher == nil {
		return 1
	}
	return max(m.weigher(key, *value), 1)
}

// plain is the draft of every value that has no times and no weight. Nobody changes it.
var plain = Draft{table.EntrySpec{Deadline: expiry.Never, Limit: expiry.Never, RefreshAt: expiry.Never, Weight: 1}, expiry.Unread}

func (m *Map[K, V]) timed(ttl time.Duration) bool {
	return ttl != NoExpiry || m.Idle > 0 || m.refreshAfter > 0
}

// draft fills in an empty draft. It does so in place, as copying one costs a fifth of an overwrite.
func (m *Map[K, V]) draft(d *Draft, key K, value *V, ttl time.Duration) {
	weight, now, refreshAt, limit, deadline := int64(1), expiry.Unread, expiry.Never, expiry.Never, expiry.Never
	if m.weigher != nil {
		weight = m.weigh(key, value)
	}
	if m.timed(ttl) {
		now = m.tables.Clock.Start(min(ttl, m.idle))
		limit = now.Add(max(ttl, 0))
		if deadline = limit; m.Idle > 0 {
			deadline = min(limit, now.Add(m.Idle))
		}
		if m.refreshAfter > 0 {
			refreshAt = now.Add(m.refreshAfter)
		}
	}
	d.spec.Deadline, d.spec.Limit, d.spec.RefreshAt, d.spec.Weight, d.now = deadline, limit, refreshAt, weight, now
}

// Set is every unconditional write. A TTL of zero or less removes the key. So does
// a value that cannot be stored, and the error says why.
func (m *Map[K, V]) Set(key K, value *V, ttl time.Duration) error {
	if m.Closed.Load() {
		return m.errClosed
	}
	d := &plain
	if m.timed(ttl) || m.weigher != nil {
		d = new(Draft)
		m.draft(d, key, value, ttl)
	}
	index, hash := m.Route(key)
	s := &m.shards[index]
	if m.onRemove == nil {
		if s.table.Overwrite(key, hash, value, &d.spec, d.now, nil) {
			return nil
		}
	} else if old := new(V); s.table.Overwrite(key, hash, value, &d.spec, d.now, old) {
		m.notify(key, *old, Replaced)
		return nil
	}
	return m.setUnderLock(s, key, hash, value, d)
}

func (m *Map[K, V]) setUnderLock(s *shard[K, V], key K, hash uint64, value *V, d *Draft) error {
	var removed Removals[K, V]
	group, slot := s.table.Lines(hash)
	prefetch.Write(slot, group, s.policy.Line(), prefetch.At(&s.mu))
	s.lock()
	overdrawn, err := m.storeLocked(s, key, hash, value, d, &removed)
	m.unlock(s)
	if overdrawn {
		m.evictToBound(s, key, hash, &removed)
	}
	m.Notify(&removed)
	return err
}

// storeLocked makes value the key's value, or removes the key if the spec does
// not allow that. If it reports overdrawn, the caller must unlock and evictToBound.
func (m *Map[K, V]) storeLocked(s *shard[K, V], key K, hash uint64, value *V, d *Draft, removed *Removals[K, V]) (overdrawn bool, err error) {
	spec, now := &d.spec, d.now
	switch {
	case key != key: // true of NaN, which could never be found or removed
		return false, ErrUnequalKey
	case spec.Deadline <= now:
		m.deleteLocked(s, key, hash, now, removed)
		return false, nil
	case m.tooHeavy(spec.Weight):
		m.deleteLocked(s, key, hash, now, removed)
		m.record(s, removed, &table.Entry[K, V]{Key: key, Value: *value}, Evicted)
		return false, m.weightError(key, value, spec.Weight)
	}

	s.reserved.written(key)
	need := spec.Weight
	var old table.Entry[K, V]
	if s.table.Replace(key, hash, value, spec, &old) {
		need -= m.dropped(s, removed, &old, m.causeOf(old.Deadline, now, Replaced))
	} else {
		if s.nextVictim != 0 {
			prefetch.Write(s.table.Lines(s.nextVictim))
			s.policy.Prefetch(hash, s.nextVictim)
		}
		need -= m.makeRoomLocked(s, need, now, removed)
		s.table.Insert(key, hash, value, spec, s.policy.Admit(hash, spec.Weight))
	}
	s.weight += spec.Weight
	s.nextVictim = s.policy.Next()
	return need != 0 && m.room.Add(-need) < 0, nil
}

func (m *Map[K, V]) tooHeavy(weight int64) bool {
	return weight > min(m.capacity.Load(), maxEntryWeight)
}

// Delete removes key, and reports whether it had a value that had not expired.
func (m *Map[K, V]) Delete(key K) bool {
	var removed Removals[K, V]
	deleted := m.Remove(key, &removed)
	m.Notify(&removed)
	return deleted
}

// Remove is Delete for a caller that must put off the call of OnRemove.
func (m *Map[K, V]) Remove(key K, removed *Removals[K, V]) bool {
	s, hash := m.route(key)
	s.lock()
	deleted := m.deleteLocked(s, key, hash, expiry.Unread, removed)
	m.unlock(s)
	return deleted
}

func (m *Map[K, V]) deleteLocked(s *shard[K, V], key K, hash uint64, now expiry.Time, removed *Removals[K, V]) bool {
	s.reserved.written(key)
	var old table.Entry[K, V]
	if !s.table.Delete(key, hash, &old) {
		return false
	}
	cause := m.causeOf(old.Deadline, now, Deleted)
	m.room.Add(m.dropped(s, removed, &old, cause))
	s.policy.Trim()
	return cause == Deleted && !m.invalidated(old.Meta)
}

// Clear removes every entry that was stored before the call. It empties one
// shard at a time, so writes made during the call may stay.
func (m *Map[K, V]) Clear() {
	if notify, _ := m.clear(); m.onRemove != nil {
		notify()
	}
}

// clear empties the cache, and returns the function that tells OnRemove, and of
// how many entries.
func (m *Map[K, V]) clear() (notify func(), count int) {
	cleared := make([]iter.Seq[table.Entry[K, V]], len(m.shards))
	for i := range m.shards {
		s := &m.shards[i]
		s.lock()
		count += s.table.Len()
		cleared[i] = m.clearLocked(s)
		m.unlock(s)
	}
	now := m.tables.Clock.Now()
	return func() {
		for _, entries := range cleared {
			for old := range entries {
				if !old.Meta.IsAbsent() {
					m.notify(old.Key, old.Value, m.causeOf(old.Deadline, now, Deleted))
				}
			}
		}
	}, count
}

func (m *Map[K, V]) clearLocked(s *shard[K, V]) iter.Seq[table.Entry[K, V]] {
	entries := s.table.Clear()
	s.policy.Init(&s.table, &s.table.Recency)
	m.room.Add(s.weight)
	s.weight, s.reserved = 0, reservations[K]{}
	return entries
}

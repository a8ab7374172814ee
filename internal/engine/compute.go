package engine

import (
	"fmt"

	"github.com/shardcache/shardcache/internal/expiry"
)

// Op is what [Map.Compute] does with a key. It is numbered as shardcache.Op is.
type Op int

const (
	// Keep leaves the key as it is, present or not.
	Keep Op = iota
	// Store sets the returned value as Set would, with a fresh TTL.
	Store
	// Remove deletes the key.
	Remove
)

// Compute calls fn with the key's value under the shard's lock, and applies the
// result. It returns what the key has afterwards.
func (m *Map[K, V]) Compute(key K, fn func(old V, found bool) (V, Op)) (value V, found bool) {
	return m.ComputeTagged(key, fn, nil)
}

// ComputeTagged is Compute, with a function that gives a new value its tags or refuses it.
func (m *Map[K, V]) ComputeTagged(key K, fn func(V, bool) (V, Op), tag func(V) ([]*Tag, error)) (value V, found bool) {
	if m.Closed.Load() {
		return value, false
	}
	s, hash := m.route(key)
	var removed Removals[K, V]
	value, found, overdrawn := m.compute(s, key, hash, fn, tag, &removed)
	if overdrawn {
		m.evictToBound(s, key, hash, &removed)
	}
	m.Notify(&removed)
	return value, found
}

func (m *Map[K, V]) compute(
	s *shard[K, V], key K, hash uint64, fn func(V, bool) (V, Op), tag func(V) ([]*Tag, error), removed *Removals[K, V],
) (none V, found, overdrawn bool) {
	s.lock()
	defer m.unlock(s)
	// The mutex alone does not stop an overwrite.
	s.table.Hold(key, hash)
	defer s.releaseLocked(key, hash)

	var old V
	meta, found := s.table.Read(key, hash, &old)
	if found && m.invalidated(meta) {
		old, found = none, false
	}
	switch value, op := fn(old, found); op {
	case Keep:
		return old, found, false
	case Remove:
		m.deleteLocked(s, key, hash, expiry.Unread, removed)
		return none, false, false
	case Store:
		var d Draft
		m.draft(&d, key, &value, m.TTLOf(key, &value))
		if tag != nil {
			tags, err := tag(value)
			if err != nil {
				m.deleteLocked(s, key, hash, d.now, removed)
				return none, false, false
			}
			m.Tag(&d, tags)
		}
		overdrawn, err := m.storeLocked(s, key, hash, &value, &d, removed)
		if err != nil || d.spec.Deadline <= d.now {
			return none, false, false
		}
		return value, true, overdrawn
	default:
		panic(fmt.Sprintf("shardcache: Compute's function returned the unknown Op %d", op))
	}
}

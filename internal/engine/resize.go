package engine

import (
	"fmt"
	"math"

	"github.com/shardcache/shardcache/internal/eviction"
	"github.com/shardcache/shardcache/internal/table"
)

const (
	// A pass over a shard pays if it takes one entry for this many that stay.
	minCullShare = 8
	// A shard smaller than this is in the processor's cache anyway.
	minCullEntries = 256
)

// Resize changes the bound, and evicts what no longer fits before it returns.
// The number of shards stays as it is.
func (m *Map[K, V]) Resize(bound int64) error {
	if m.heap != nil {
		if bound < m.heap.perValue {
			return fmt.Errorf("shardcache: cannot resize to %d bytes; one entry takes at least %d", bound, m.heap.perValue)
		}
		bound = m.heap.toWeight(bound)
	}
	if bound <= 0 || m.weigher == nil && bound > math.MaxInt {
		return fmt.Errorf("shardcache: cannot resize to %d; a bound is positive, and a count fits an int", bound)
	}
	m.setCapacity(bound)
	m.sweep(m.Notify)
	if debt := -m.room.Load(); debt > bound/minCullShare {
		share := float64(debt) / (float64(debt) + float64(bound))
		for i := range m.shards {
			m.cull(&m.shards[i], share)
		}
	}
	var removed Removals[K, V]
	m.evictToBound(nil, *new(K), 0, &removed)
	m.Notify(&removed)
	return m.Err()
}

// cull evicts about this share of a shard's weight, while the cache is overdrawn.
// It lets go of the lock after each segment.
func (m *Map[K, V]) cull(s *shard[K, V], share float64) {
	s.lock()
	if s.table.Len() < minCullEntries {
		m.unlock(s)
		return
	}
	cull := s.policy.Cull(share)
	m.unlock(s)
	for from, more := uint64(0), true; more; more = from != 0 {
		var removed Removals[K, V]
		s.lock()
		from = s.table.Thin(from,
			func(mark eviction.Mark, weight int64) bool { return cull.Takes(mark, weight) && m.claimDebt() },
			func(old table.Entry[K, V]) { m.room.Add(m.evicted(s, &removed, &old) - 1) })
		s.policy.Trim()
		m.unlock(s)
		m.Notify(&removed)
	}
}

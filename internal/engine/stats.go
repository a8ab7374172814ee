package engine

import (
	"fmt"

	"github.com/shardcache/shardcache/internal/counter"
	"github.com/shardcache/shardcache/internal/expiry"
)

// Stats is what a map has done, and what it holds.
type Stats struct {
	Hits, Misses, Evictions, Expirations uint64
	Entries                              int
	Weight                               int64
	Shards                               []ShardStats
}

// ShardStats is what one shard holds.
type ShardStats struct {
	Entries int
	Weight  int64
}

// Stats locks each shard briefly.
func (m *Map[K, V]) Stats() Stats {
	stats := Stats{
		Hits:   m.Reads.Total(counter.Hit),
		Misses: m.Reads.Total(counter.Miss),
		Shards: make([]ShardStats, len(m.shards)),
	}
	for i := range m.shards {
		s := &m.shards[i]
		s.lock()
		stats.Shards[i] = ShardStats{Entries: s.table.Len(), Weight: m.heap.fromWeight(s.weight)}
		stats.Entries += s.table.Len()
		stats.Weight += stats.Shards[i].Weight
		stats.Evictions += s.evictions
		stats.Expirations += s.expirations
		m.unlock(s)
	}
	return stats
}

// Audit checks that the accounts of a map at rest agree with its tables. It is for
// the tests of this package and of those that build on it.
func (m *Map[K, V]) Audit() error {
	var total int64
	for i := range m.shards {
		s := &m.shards[i]
		if !s.mu.TryLock() {
			return fmt.Errorf("shard %d is locked", i)
		}
		entries, weight := s.table.Len(), s.weight
		s.mu.Unlock()
		total += weight
		for _, batch := range m.batches(m.shards[i : i+1]) {
			for _, e := range batch.Entries {
				if home, _ := m.route(e.Key); home != s || e.Deadline.Add(m.grace) < max(m.janitor.Due(), expiry.Time(s.nextExpiry.Load())) {
					return fmt.Errorf("shard %d should not hold %v, or would not reclaim it in time", i, e)
				}
				entries, weight = entries-1, weight-e.Weight
			}
		}
		if entries != 0 || weight != 0 {
			return fmt.Errorf("shard %d counts %d entries and a weight of %d more than it holds", i, entries, weight)
		}
	}
	if capacity, room := m.capacity.Load(), m.room.Load(); room < 0 || total+room != capacity {
		return fmt.Errorf("a weight of %d and room for %d do not make a capacity of %d", total, room, capacity)
	}
	return nil
}

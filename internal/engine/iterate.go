package engine

import (
	"iter"

	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/table"
)

// Visit yields the entries of the shards from first up to end, without counting as a
// use of them. An entry that is present throughout is yielded exactly once, with
// the value that it has at that moment. No lock is held during yield.
func (m *Map[K, V]) Visit(first, end int, yield func(K, V) bool) {
	for s, batch := range m.batches(m.shards[first:end]) {
		// In the table's order, a loop that deletes would empty one end of it, and a
		// shrink would then crowd the rest into the other. So it takes several passes.
		const passes = 16
		for pass := range passes {
			for i := pass; i < len(batch.Entries); i += passes {
				e := &batch.Entries[i]
				found := s.table.Current(batch, e) && !m.tables.Clock.Passed(e.Deadline, expiry.Unread)
				if !found {
					e.Value, e.Meta, found = s.table.Peek(e.Key, m.Hasher.Hash(e.Key))
				}
				if found && m.isValue(e.Meta) && !yield(e.Key, e.Value) {
					return
				}
			}
		}
	}
}

// batches yields copies of the shards' entries, a part of a shard at a time, with no lock held.
func (m *Map[K, V]) batches(shards []shard[K, V]) iter.Seq2[*shard[K, V], *table.Batch[K, V]] {
	return func(yield func(*shard[K, V], *table.Batch[K, V]) bool) {
		var batch table.Batch[K, V]
		for i := range shards {
			s := &shards[i]
			for from, more := uint64(0), true; more; more = from != 0 {
				s.lock()
				from = s.table.Scan(from, &batch)
				m.unlock(s)
				if !yield(s, &batch) {
					return
				}
			}
		}
	}
}

// Len returns the number of entries. It counts an expired entry until that is
// reclaimed, which is within about a tenth of a second.
func (m *Map[K, V]) Len() int {
	if m.weigher != nil {
		return m.Stats().Entries
	}
	return int(max(m.capacity.Load()-max(m.room.Load(), 0), 0))
}

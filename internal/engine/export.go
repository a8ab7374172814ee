package engine

import (
	"context"
	"runtime"

	"github.com/shardcache/shardcache/internal/eviction"
	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/fanout"
	"github.com/shardcache/shardcache/internal/table"
)

const (
	// chunkSize is the step by which a list of exported entries grows, so that it is never copied.
	chunkSize = 512
	// maxExporters leaves most of a large machine to the service.
	maxExporters = 4
)

// Exported is an entry on its way out of a map, or into one.
type Exported[K comparable, V any] struct {
	Key   K
	Value V
	// Deadline is when it expires, and Limit the latest that hits may push that to.
	Deadline, Limit expiry.Time
}

// A Chunk is entries that the eviction policy rates alike.
type Chunk[K comparable, V any] struct {
	Heat    uint8
	Entries []Exported[K, V]
}

// Export copies the values that have not expired at now, hottest first.
func (m *Map[K, V]) Export(now expiry.Time) (chunks []Chunk[K, V], count uint64) {
	n := min(runtime.GOMAXPROCS(0), maxExporters, len(m.shards))
	parts := make([][eviction.HeatLevels][][]Exported[K, V], n)
	fanout.Each(context.Background(), n, n, func(i int) error {
		parts[i] = m.byHeat(m.shards[i*len(m.shards)/n:(i+1)*len(m.shards)/n], now)
		return nil
	})
	for heat := eviction.HeatLevels - 1; heat >= 0; heat-- {
		for i := range parts {
			for _, entries := range parts[i][heat] {
				chunks, count = append(chunks, Chunk[K, V]{uint8(heat), entries}), count+uint64(len(entries))
			}
		}
	}
	return chunks, count
}

func (m *Map[K, V]) byHeat(shards []shard[K, V], now expiry.Time) (levels [eviction.HeatLevels][][]Exported[K, V]) {
	for s, batch := range m.batches(shards) {
		for i := range batch.Entries {
			e := &batch.Entries[i]
			if e.Deadline <= now || !m.isValue(e.Meta) {
				continue
			}
			level := &levels[s.table.Recency.Heat(e.Mark())]
			if n := len(*level); n == 0 || len((*level)[n-1]) == chunkSize {
				// A level's first chunk grows with its entries, which may be few.
				*level = append(*level, make([]Exported[K, V], 0, min(n, 1)*chunkSize))
			}
			last := &(*level)[len(*level)-1]
			*last = append(*last, Exported[K, V]{e.Key, e.Value, e.Deadline, e.Limit})
		}
	}
	return levels
}

// ExpectImports lets the tables grow towards this many entries in a few large steps. Zero ends that.
func (m *Map[K, V]) ExpectImports(entries uint64) {
	if m.heap != nil && !m.heap.uniform {
		return // far fewer may fit, and empty slots would take the map over its bound
	}
	m.Incoming.Store(int64(min(entries, uint64(m.capacity.Load()))) / int64(len(m.shards)))
}

// Full reports whether a new entry would have to evict another.
func (m *Map[K, V]) Full() bool { return m.room.Load() <= 0 }

// Import inserts an entry if its key is free and there is room. The entry lasts no
// longer than if it were written at now, and is due for a refresh at once.
func (m *Map[K, V]) Import(e *Exported[K, V], heat uint8, tags []*Tag, now expiry.Time) {
	limit := min(e.Limit, now.Add(max(m.TTLOf(e.Key, &e.Value), 0)))
	spec := table.EntrySpec{Deadline: min(e.Deadline, limit), Limit: limit, RefreshAt: now, Weight: m.weigh(e.Key, &e.Value)}
	if m.Idle > 0 {
		spec.Deadline = min(spec.Deadline, now.Add(m.Idle))
	}
	spec.Meta = spec.Meta.WithTags(tags)
	m.heap.addTags(&spec)
	s, hash := m.route(e.Key)
	s.lock()
	defer m.unlock(s)
	if key := e.Key; key != e.Key || spec.Deadline <= now || spec.Weight > maxEntryWeight || s.table.RefOf(key, hash) != eviction.NoRef {
		return
	}
	for room := m.room.Load(); room >= spec.Weight; room = m.room.Load() {
		if m.room.CompareAndSwap(room, room-spec.Weight) {
			s.reserved.written(e.Key) // a later overwrite of the entry would cancel nothing
			s.table.Insert(e.Key, hash, &e.Value, &spec, s.policy.Adopt(heat))
			s.weight += spec.Weight
			return
		}
	}
}

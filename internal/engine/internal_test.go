package engine

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/table"
)

// CollideHashes gives all the integer keys of an empty map the same hash.
func (m *Map[K, V]) CollideHashes() { m.Hasher = table.Hasher[K]{} }

func newMap(bound int64) *Map[int, int] {
	m := new(Map[int, int])
	m.Init(&Config[int, int]{Shards: 1, Bound: bound, TTL: NoExpiry})
	return m
}

func TestComputeLetsOverwritesPassAgain(t *testing.T) {
	m := newMap(1)
	require.NoError(t, m.Set(0, new(0), NoExpiry))
	m.Compute(0, func(int, bool) (int, Op) { return 0, Keep })
	s, hash := m.route(0)
	require.True(t, s.table.Overwrite(0, hash, new(5), &plain.spec, plain.now, nil))
}

func TestTwoWritersPayOneDebtOnce(t *testing.T) {
	m := newMap(10)
	for key := range 10 {
		require.NoError(t, m.Set(key, &key, NoExpiry))
	}
	s, hash := m.route(0)
	s.lock()
	m.room.Add(-1)
	var writers sync.WaitGroup
	for range 2 {
		writers.Go(func() { m.evictToBound(s, 0, hash, new(Removals[int, int])) })
	}
	time.Sleep(10 * time.Millisecond) // for both to reach the lock, which a fake clock would not wait for
	m.unlock(s)
	writers.Wait()
	require.EqualValues(t, 1, m.Stats().Evictions)
}

func TestLookupWithTTLHeedsTheTagsOfAnEntryThatArrivesMeanwhile(t *testing.T) {
	m, routed := new(Map[int, int]), 0
	m.Init(&Config[int, int]{Shards: 1, Bound: 1, HasMeta: true, Place: func(int, int) int {
		if routed++; routed == 3 { // after the Set, and the first of the two reads
			d := m.Draft(0, new(2), NoExpiry)
			m.Tag(&d, []*Tag{new(Tag)})
			require.NoError(t, m.Store(0, new(2), d))
		}
		return 0
	}})
	require.NoError(t, m.Set(0, new(1), NoExpiry))
	value, _, _, _ := m.LookupWithTTL(0)
	require.NotEqual(t, 2, value)
}

package engine_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/cachetest"
)

func TestResizeOfALargeCacheKeepsItsHotEntries(t *testing.T) {
	const n, hot = 20_000, 2000
	for _, bound := range []int{n / 2, n / 5} {
		var log removalLog
		l := cachetest.NewLocal(t, intOptions{MaxEntries: n, Shards: 2, OnRemove: log.Add})
		cachetest.Replay(l, 4*n, func(i int) int { return []int{i / 2 % hot, n + i}[i%2] })
		log.Take()
		require.NoError(t, l.Resize(int64(bound)))
		assert.Equal(t, bound, l.Stats().Entries)
		assert.Len(t, log.Take(), n-bound)
		assert.Greater(t, cachetest.Replay(l, hot, func(i int) int { return i }), 0.9)
		cachetest.Audit(t, l)
	}
}

func TestResizeRemovesExpiredEntriesBeforeLiveOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := cachetest.NewLocal(t, intOptions{MaxEntries: 2000, Shards: 1})
		fill(l, 0, 1000)
		for key := 1000; key < 2000; key++ {
			l.SetWithTTL(key, key, time.Millisecond)
		}
		time.Sleep(time.Millisecond)
		require.NoError(t, l.Resize(1000))
		assert.Equal(t, 1.0, cachetest.Replay(l, 1000, func(i int) int { return i }))
	})
}

func TestResizeOfALargeCacheBesideOtherCalls(t *testing.T) {
	l := cachetest.NewLocal(t, intOptions{MaxWeight: 100_000, Weigher: weighByValue, Shards: 2})
	var wg sync.WaitGroup
	for range 2 {
		wg.Go(func() {
			for round := range 5 {
				assert.NoError(t, l.Resize(100_000))
				for key := range 5000 {
					l.Set(key, 1+(key+round)%9)
				}
				assert.NoError(t, l.Resize(3000))
			}
		})
	}
	wg.Wait()
	assert.LessOrEqual(t, l.Stats().Weight, int64(3000))
	cachetest.Audit(t, l)
}

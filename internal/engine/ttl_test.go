package engine_test

import (
	"cmp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
)

func TestGetWithTTLTellsTheTimeLeft(t *testing.T) {
	inEveryPlace(t, intOptions{TTL: time.Minute, StaleIfError: time.Hour, NotFoundTTL: time.Hour}, func(t *testing.T, c *intCache) {
		left := func(key int) []any {
			value, ttl, found, err := c.GetWithTTL(t.Context(), key)
			assert.NoError(t, err)
			return []any{value, ttl, found}
		}
		miss := []any{0, time.Duration(0), false}
		require.NoError(t, c.Set(t.Context(), 1, 50))
		require.NoError(t, c.SetWithTTL(t.Context(), 2, 60, shardcache.NoExpiry))
		cachetest.GetOrLoad(t, c, -1, new(cachetest.Database))
		elapse(20 * time.Second)
		assert.Equal(t, []any{50, 40 * time.Second, true}, left(1))
		assert.Equal(t, []any{60, shardcache.NoExpiry, true}, left(2))
		assert.Equal(t, miss, left(-1))
		elapse(40 * time.Second)
		assert.Equal(t, miss, left(1))
		stats := c.Stats()
		assert.Equal(t, []uint64{3, 2}, []uint64{stats.Hits, stats.Misses})
	})
}

func TestGetWithTTLUnderIdleTTLTellsTheNearerEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := cachetest.NewLocal(t, intOptions{MaxEntries: 1, TTL: time.Minute, IdleTTL: 30 * time.Second})
		l.Set(1, 1)
		for _, want := range []time.Duration{30 * time.Second, 20 * time.Second, 0} {
			elapse(20 * time.Second)
			_, ttl, _ := l.GetWithTTL(1)
			assert.Equal(t, want, ttl)
		}
	})
}

func TestCounterInAFixedWindowEndsOnTimeHoweverSlowItsUpdates(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		var counts []int
		for range 8 {
			require.NoError(t, c.Update(t.Context(), []int{1}, func(tx *intTx) error {
				n, _ := tx.Get(1)
				ttl := cmp.Or(tx.TTL(1), time.Minute)
				time.Sleep(5 * time.Second)
				tx.SetWithTTL(1, n+1, ttl)
				assert.Equal(t, ttl, tx.TTL(1))
				return nil
			}))
			counts = append(counts, cached(t, c, 1))
			elapse(11 * time.Second)
		}
		assert.Equal(t, []int{1, 2, 3, 4, 1, 2, 3, 4}, counts)
		_, ttl, _, _ := c.GetWithTTL(t.Context(), 1)
		assert.Equal(t, time.Second, ttl)
	})
}

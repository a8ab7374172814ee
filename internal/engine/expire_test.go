package engine_test

import (
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
)

const century = 100 * 365 * 24 * time.Hour

func TestEntryExpiresExactlyAtItsTTL(t *testing.T) {
	for _, ttl := range []time.Duration{time.Microsecond, time.Second, 2 * century} {
		synctest.Test(t, func(t *testing.T) {
			byDefault := cachetest.NewLocal(t, intOptions{MaxEntries: 10, TTL: ttl})
			byEntry := cachetest.NewLocal(t, intOptions{MaxEntries: 10})
			byValue := cachetest.NewLocal(t, intOptions{MaxEntries: 10, TTLFunc: func(_, v int) time.Duration { return time.Duration(v) * ttl }})
			elapse(time.Hour)
			byDefault.Set(1, 1)
			byEntry.Set(1, 0)
			byEntry.SetWithTTL(1, 1, ttl)
			byValue.Compute(1, func(int, bool) (int, shardcache.Op) { return 1, shardcache.Store })
			byValue.Set(2, 0)
			assert.False(t, cachetest.Has(byValue, 2))

			elapse(ttl - 1)
			assert.Equal(t, []bool{true, true, true}, []bool{cachetest.Has(byDefault, 1), cachetest.Has(byEntry, 1), cachetest.Has(byValue, 1)})
			elapse(1)
			assert.Equal(t, []bool{false, false, false}, []bool{cachetest.Has(byDefault, 1), cachetest.Has(byEntry, 1), cachetest.Has(byValue, 1)})
		})
	}
}

func TestHugeTTLsDoNotOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := cachetest.NewLocal(t, intOptions{MaxEntries: 10, TTL: time.Second, IdleTTL: math.MaxInt64 - 1})
		elapse(century)
		l.SetWithTTL(1, 1, math.MaxInt64-1)
		l.SetWithTTL(2, 2, shardcache.NoExpiry)
		elapse(century)
		assert.True(t, cachetest.Has(l, 1))
		assert.True(t, cachetest.Has(l, 2))
	})
}

func TestExpiredEntryIsHiddenFromEveryCallBeforeTheSweep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log removalLog
		l := cachetest.NewLocal(t, intOptions{MaxEntries: 10, TTL: time.Millisecond, OnRemove: log.Add})
		fill(l, 0, 4)
		elapse(time.Millisecond)
		require.Equal(t, 4, l.Len())

		for range l.All() {
			assert.Fail(t, "All yielded an expired entry")
		}
		l.Compute(0, func(_ int, found bool) (int, shardcache.Op) {
			assert.False(t, found)
			return 0, shardcache.Keep
		})
		assert.False(t, l.Delete(1))
		l.SetWithTTL(2, 20, shardcache.NoExpiry)
		l.Clear()
		assert.ElementsMatch(t, []string{"0=0 expired", "1=1 expired", "2=2 expired", "3=3 expired", "2=20 deleted"}, log.Take())
	})
}

func TestIdleTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := cachetest.NewLocal(t, intOptions{MaxEntries: 10, TTL: 10 * time.Second, IdleTTL: 3 * time.Second})
		fill(l, 0, 3)
		for second := 1; second <= 10; second++ {
			elapse(time.Second)
			assert.Equal(t, second < 10, cachetest.Has(l, 0), "reads keep an entry only until its TTL")
			l.Set(1, 1)
			for key := range l.All() {
				assert.True(t, key != 2 || second < 3, "iterating is not a use")
			}
		}
		elapse(3*time.Second - 1)
		assert.True(t, cachetest.Has(l, 1))
		elapse(3 * time.Second)
		assert.Zero(t, l.Len())
	})
}

func TestExpiredEntriesAreReclaimedWithoutBeingRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const perSecond = 5000
		var log removalLog
		l := cachetest.NewLocal(t, intOptions{MaxEntries: 1 << 20, Shards: 2, OnRemove: log.Add})
		for key := range 5 * perSecond {
			l.SetWithTTL(key, key, time.Duration(1+key%5)*time.Second)
		}
		for left := 4; left >= 0; left-- {
			elapse(time.Second)
			assert.Equal(t, left*perSecond, l.Len())
			assert.Len(t, log.Take(), perSecond)
		}
		assert.EqualValues(t, 5*perSecond, l.Stats().Expirations)
		cachetest.Audit(t, l)
	})
}

func TestExpiredEntriesGoBeforeLiveOnesInAnyShard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n, expired = 1000, 20
		l := cachetest.NewLocal(t, intOptions{MaxEntries: n, Shards: 64})
		fill(l, expired, n)
		for key := range expired {
			l.SetWithTTL(key, key, time.Millisecond)
		}
		elapse(time.Millisecond)
		require.Equal(t, n, l.Len())
		fill(l, n, n+expired)
		assert.Zero(t, l.Stats().Evictions)
		l.Set(-1, 0)
		assert.EqualValues(t, 1, l.Stats().Evictions)
		cachetest.Audit(t, l)
	})
}

func TestReclaimingDoesNotWaitForOnRemoveWithinABoundedQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const few, many = 1000, 70_000
		var calls atomic.Int64
		blocked := make(chan struct{})
		l := cachetest.NewLocal(t, intOptions{MaxEntries: few + many, TTL: time.Second, OnRemove: func(int, int, shardcache.Cause) {
			<-blocked
			calls.Add(1)
		}})
		fill(l, 0, few)
		elapse(2 * time.Second)
		assert.Zero(t, l.Len())

		fill(l, few, few+many)
		elapse(2 * time.Second)
		assert.InDelta(t, few+many-65_536, l.Len(), 500, "the rest wait in the cache")
		close(blocked)
		elapse(time.Second)
		assert.Zero(t, l.Len())
		assert.EqualValues(t, few+many, calls.Load())
	})
}

package load_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/cachetest"
	"github.com/shardcache/shardcache/store/storetest"
)

// withStaleValues runs a test on a cache in which the keys 1 to 3 have just expired, with the value 50.
func withStaleValues(t *testing.T, options intOptions, test func(t *testing.T, c *intCache)) {
	options.TTL, options.StaleIfError = time.Minute, time.Hour
	inEveryPlace(t, options, func(t *testing.T, c *intCache) {
		require.NoError(t, c.SetMany(t.Context(), map[int]int{1: 50, 2: 50, 3: 50}))
		elapse(time.Minute + time.Second)
		test(t, c)
	})
}

func within(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func TestStaleValueComesShortlyBeforeTheDeadlineWhileTheLoadGoesOn(t *testing.T) {
	withStaleValues(t, intOptions{}, func(t *testing.T, c *intCache) {
		db := &database{Delay: 10 * time.Second}
		for range 30 {
			start := time.Now()
			assert.Equal(t, answer(50, nil), answer(c.GetOrLoad(within(t, 200*time.Millisecond), 1, db.Load)))
			assert.Equal(t, 180*time.Millisecond, time.Since(start))
		}
		elapse(10 * time.Second)
		assert.Len(t, db.Calls(), 1)
		assert.Equal(t, 1, cached(t, c, 1))
		assert.EqualValues(t, 30, c.Stats().StaleAnswers)

		assert.Equal(t, answer(2, nil), answer(c.GetOrLoad(within(t, time.Minute), 2, db.Load)), "a loader that is in time comes first")
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := begin(ctx, c, 3, db.Load)
		cancel()
		assert.Equal(t, context.Canceled, (<-cancelled).Err)
	})
}

func TestStaleIfSlowCutsShortOnlyTheWaitsThatHaveAStaleValue(t *testing.T) {
	withStaleValues(t, intOptions{StaleIfSlow: 50 * time.Millisecond}, func(t *testing.T, c *intCache) {
		db, start := &database{Delay: time.Second}, time.Now()
		assert.Equal(t, answer(50, nil), getOrLoad(t, c, 1, db))
		assert.Equal(t, 50*time.Millisecond, time.Since(start))

		values, err := c.GetOrLoadMany(t.Context(), []int{2, 9}, db.LoadMany)
		assert.NoError(t, err)
		assert.Equal(t, map[int]int{2: 2, 9: 9}, values, "it had to wait for 9 anyway")

		values, err = c.GetOrLoadMany(within(t, 200*time.Millisecond), []int{3, 8}, db.LoadMany)
		assert.Equal(t, map[int]int{3: 50}, values)
		assert.Equal(t, []int{8}, cachetest.FailedKeys[int](t, err))
	})
}

func TestValueThatIsDeletedDuringASlowLoadNeverComesBack(t *testing.T) {
	withStaleValues(t, intOptions{StaleIfSlow: 50 * time.Millisecond}, func(t *testing.T, c *intCache) {
		db := &database{Delay: time.Second}
		patient, hurried := begin(t.Context(), c, 1, db.Load), begin(within(t, 200*time.Millisecond), c, 2, db.Load)
		require.NoError(t, c.DeleteMany(t.Context(), []int{1, 2}))
		assert.ErrorIs(t, (<-hurried).Err, context.DeadlineExceeded)
		assert.Equal(t, answer(1, nil), <-patient)
	})
}

func TestStaleValueStandsInForAnotherProcesssSlowLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := intOptions{Remote: storetest.NewMemory(), TTL: time.Minute, StaleIfError: time.Hour}
		loading, waiting := newCache(t, options), newCache(t, options)
		require.NoError(t, loading.Set(t.Context(), 1, 50))
		elapse(2 * time.Minute)
		db := &database{Delay: 10 * time.Second}
		begin(t.Context(), loading, 1, db.Load)
		start := time.Now()
		assert.Equal(t, answer(50, nil), answer(waiting.GetOrLoad(within(t, 200*time.Millisecond), 1, db.Load)))
		assert.Equal(t, 180*time.Millisecond, time.Since(start))
		assert.Len(t, db.Calls(), 1)
	})
}

func TestFailingLoaderRestsForAGrowingTime(t *testing.T) {
	withStaleValues(t, intOptions{}, func(t *testing.T, c *intCache) {
		var calls []time.Time
		failing := func(context.Context, int) (int, error) {
			calls = append(calls, time.Now())
			return 0, errDatabase
		}
		for range 1000 {
			require.Equal(t, answer(50, nil), answer(c.GetOrLoad(t.Context(), 1, failing)))
			elapse(40 * time.Millisecond)
		}
		require.Greater(t, len(calls), 6)
		for i := range calls[1:] {
			longest := min(500*time.Millisecond<<i, 8*time.Second)
			assert.WithinRange(t, calls[i+1], calls[i].Add(longest/2), calls[i].Add(longest+40*time.Millisecond))
		}
		elapse(8 * time.Second)
		assert.Equal(t, answer(1, nil), getOrLoad(t, c, 1, new(database)))

		assert.Equal(t, answer(50, nil), answer(c.GetOrLoad(t.Context(), 2, failing)))
		require.NoError(t, c.Delete(t.Context(), 2))
		assert.Equal(t, answer(2, nil), getOrLoad(t, c, 2, new(database)), "without a stale value there is no rest")
	})
}

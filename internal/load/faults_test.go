package load_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
	"github.com/shardcache/shardcache/store/storetest"
)

func TestBatchLoadersErrorIsAFailureEvenIfItWrapsNotFound(t *testing.T) {
	for _, failure := range []error{errors.Join(shardcache.ErrNotFound, errDatabase), fmt.Errorf("%w: %w", errDatabase, shardcache.ErrNotFound)} {
		inEveryPlace(t, intOptions{TTL: time.Hour, NotFoundTTL: time.Hour, RefreshAfter: time.Minute}, func(t *testing.T, c *intCache) {
			require.NoError(t, c.Set(t.Context(), 1, 50))
			elapse(time.Minute)
			var batch sync.WaitGroup
			batch.Go(func() {
				values, err := c.GetOrLoadMany(t.Context(), []int{1, 2, 3}, func(context.Context, []int) (map[int]int, error) {
					time.Sleep(time.Second)
					return map[int]int{2: 99}, failure
				})
				assert.Equal(t, map[int]int{1: 50}, values)
				assert.ErrorIs(t, err, errDatabase)
				assert.NotErrorIs(t, err, shardcache.ErrNotFound)
			})
			synctest.Wait()
			assert.NotErrorIs(t, getOrLoad(t, c, 3, new(database)).Err, shardcache.ErrNotFound, "a caller that shared the load")
			batch.Wait()
			synctest.Wait()
			assert.Equal(t, 50, cached(t, c, 1), "the refresh failed")
			assert.Equal(t, answer(2, nil), getOrLoad(t, c, 2, new(database)))
			assert.Equal(t, answer(3, nil), getOrLoad(t, c, 3, new(database)))
			assert.EqualValues(t, 2, c.Stats().LoadFailures)
		})
	}
}

func TestNotFoundThatIsJoinedToAFailureIsNotRemembered(t *testing.T) {
	inEveryPlace(t, intOptions{NotFoundTTL: time.Hour}, func(t *testing.T, c *intCache) {
		for key, test := range []struct {
			err    error
			absent bool
		}{
			{errors.Join(shardcache.ErrNotFound, errDatabase), false},
			{fmt.Errorf("user: %w", errors.Join(errDatabase, shardcache.ErrNotFound)), false},
			{errors.Join(shardcache.ErrNotFound, nil), true},
			{fmt.Errorf("%w: %w", shardcache.ErrNotFound, errors.New("no rows")), true},
		} {
			_, err := c.GetOrLoad(t.Context(), key, func(context.Context, int) (int, error) { return 0, test.err })
			assert.Equal(t, test.absent, errors.Is(err, shardcache.ErrNotFound), test.err)
			assert.Equal(t, test.absent, getOrLoad(t, c, key, new(database)).Err != nil, test.err)
		}
	})
}

func TestHungRefreshesCountAsFailuresAndFreeTheirPlaces(t *testing.T) {
	inEveryPlace(t, intOptions{RefreshAfter: time.Minute, LoadTimeout: time.Second}, func(t *testing.T, c *intCache) {
		for key := range 33 {
			require.NoError(t, c.Set(t.Context(), key, 50))
		}
		elapse(time.Minute)
		hung := &database{Delay: 30 * time.Minute}
		for key := range 32 {
			getOrLoad(t, c, key, hung)
		}
		elapse(2 * time.Second)
		assert.EqualValues(t, 32, c.Stats().LoadFailures)
		getOrLoad(t, c, 32, new(database))
		synctest.Wait()
		assert.Equal(t, 32, cached(t, c, 32))

		assert.ErrorIs(t, getOrLoad(t, c, 100, hung).Err, context.DeadlineExceeded)
		assert.EqualValues(t, 33, c.Stats().LoadFailures)
		hung.Down.Store(true)
		elapse(time.Hour)
		assert.EqualValues(t, 33, c.Stats().LoadFailures, "each counts once")
	})
}

func TestStaleAnswerAfterAFailedRefreshComesAtOnce(t *testing.T) {
	options := intOptions{TTL: time.Minute, RefreshAfter: 50 * time.Second, StaleIfError: time.Hour}
	inEveryPlace(t, options, func(t *testing.T, c *intCache) {
		db := new(database)
		db.Down.Store(true)
		require.NoError(t, c.Set(t.Context(), 1, 50))
		elapse(time.Minute - time.Millisecond)
		getOrLoad(t, c, 1, db)
		elapse(600 * time.Millisecond)
		start := time.Now()
		assert.Equal(t, answer(50, nil), getOrLoad(t, c, 1, db))
		assert.Zero(t, time.Since(start))
	})
}

// askFor returns a loader that waits, and then loads the key that next gives from c.
func askFor(c *intCache, wait time.Duration, next func(int) int) (loader func(context.Context, int) (int, error)) {
	return func(ctx context.Context, key int) (int, error) {
		time.Sleep(wait)
		return c.GetOrLoad(ctx, next(key), askFor(c, wait, next))
	}
}

func assertPromptCycle(t *testing.T, start time.Time, err error, steps ...string) {
	t.Helper()
	assert.ErrorIs(t, err, shardcache.ErrLoadCycle)
	for _, step := range steps { // any of the loaders may be the one that closes the cycle
		assert.ErrorContains(t, err, step)
	}
	assert.Less(t, time.Since(start), 5*time.Second)
}

func TestALoadNeverWaitsForItself(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		start := time.Now()
		_, err := c.GetOrLoad(t.Context(), 1, askFor(c, 0, func(key int) int { return key }))
		assertPromptCycle(t, start, err, "1 -> 1")

		_, err = c.GetOrLoad(t.Context(), 0, askFor(c, 0, func(key int) int { return (key + 1) % 3 }))
		assertPromptCycle(t, start, err, "0 -> 1", "1 -> 2", "2 -> 0")

		other := askFor(c, time.Second, func(key int) int { return 1 - key })
		first, second := begin(t.Context(), c, 0, other), begin(t.Context(), c, 1, other)
		assertPromptCycle(t, start, (<-first).Err)
		assertPromptCycle(t, start, (<-second).Err)

		_, err = c.GetOrLoadMany(t.Context(), []int{4, 5}, func(ctx context.Context, _ []int) (map[int]int, error) {
			return c.GetOrLoadMany(ctx, []int{5, 6}, new(database).LoadMany)
		})
		assertPromptCycle(t, start, err, "5 -> 5")

		names, err := shardcache.New(shardcache.Options[string, int]{MaxEntries: 10})
		require.NoError(t, err)
		_, err = c.GetOrLoad(t.Context(), 7, func(ctx context.Context, _ int) (int, error) {
			return names.GetOrLoad(ctx, "ann", func(ctx context.Context, _ string) (int, error) {
				return c.GetOrLoad(ctx, 7, new(database).Load)
			})
		})
		assertPromptCycle(t, start, err, "7 -> ann", "ann -> 7")
	})
}

func TestACycleThroughTwoProcessesEndsPromptly(t *testing.T) {
	for _, unreachable := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			remote, start := storetest.NewMemory(), time.Now()
			remote.SetUnreachable(unreachable)
			var answers []<-chan cachetest.Answer
			for key := range 2 {
				c := newCache(t, intOptions{Remote: remote})
				answers = append(answers, begin(t.Context(), c, key, askFor(c, time.Second, func(key int) int { return 1 - key })))
			}
			for _, done := range answers {
				assertPromptCycle(t, start, (<-done).Err)
			}
		})
	}
}

func TestLoadersThatShareADependencyAreNoCycle(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		var calls atomic.Int64
		var fibonacci func(context.Context, int) (int, error)
		fibonacci = func(ctx context.Context, n int) (int, error) {
			if calls.Add(1); n < 2 {
				time.Sleep(3 * time.Second)
				return n, nil
			}
			var a int
			var aErr error
			var parallel sync.WaitGroup
			parallel.Go(func() { a, aErr = c.GetOrLoad(ctx, n-1, fibonacci) })
			b, bErr := c.GetOrLoad(ctx, n-2, fibonacci)
			parallel.Wait()
			return a + b, errors.Join(aErr, bErr)
		}
		assert.Equal(t, answer(6765, nil), answer(c.GetOrLoad(t.Context(), 20, fibonacci)))
		assert.EqualValues(t, 21, calls.Load())
	})
}

func TestACacheOutlivesTheBubblesThatUseIt(t *testing.T) {
	for _, madeInBubble := range []bool{false, true} {
		var c *intCache
		var expired atomic.Int64
		create := func(t *testing.T) {
			var err error
			c, err = shardcache.New(intOptions{MaxEntries: 100, Shards: 1, TTL: time.Hour, OnRemove: func(key, _ int, _ shardcache.Cause) {
				if key == 50 {
					expired.Add(1)
				}
			}})
			require.NoError(t, err)
		}
		if madeInBubble {
			synctest.Test(t, create)
		} else {
			create(t)
		}
		for round := range 2 {
			synctest.Test(t, func(t *testing.T) {
				assert.Equal(t, answer(round, nil), getOrLoad(t, c, round, new(database)))
				assert.Equal(t, round, cached(t, c, round))
				assert.ErrorContains(t, getOrLoad(t, c, 20, &database{Delay: time.Minute}).Err, "LoadTimeout")
				elapse(time.Minute)
			})
			assert.Equal(t, answer(10+round, nil), getOrLoad(t, c, 10+round, new(database)))
		}
		require.NoError(t, c.SetWithTTL(t.Context(), 50, 50, time.Millisecond))
		assert.Eventually(t, func() bool { return expired.Load() == 1 }, time.Minute, 10*time.Millisecond, "entries are still reclaimed")
		assert.NoError(t, c.Close())
	}
}

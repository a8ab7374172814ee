package load_test

import (
	"context"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
)

func TestConcurrentCallersShareOneLoadAndItsError(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		db := &database{Delay: 5 * time.Second} // longer than a claim lasts without renewal
		for round, want := range []cachetest.Answer{answer(0, errDatabase), answer(7, nil), answer(7, nil)} {
			db.Down.Store(round == 0)
			var callers sync.WaitGroup
			for range 100 {
				callers.Go(func() { assert.Equal(t, want, getOrLoad(t, c, 7, db)) })
			}
			callers.Wait()
			assert.Len(t, db.Calls(), min(round+1, 2))
		}
		assert.Equal(t, 7, cached(t, c, 7))
		stats := c.Stats()
		assert.Equal(t, []uint64{101, 200, 2, 1}, []uint64{stats.Hits, stats.Misses, stats.Loads, stats.LoadFailures})
	})
}

func TestBatchLoadsOnlyWhatIsNeitherCachedNorLoading(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		db := &database{Delay: time.Second}
		require.NoError(t, c.Set(t.Context(), 1, 100))
		single := begin(t.Context(), c, 2, db.Load)
		var batch sync.WaitGroup
		batch.Go(func() {
			values, err := c.GetOrLoadMany(t.Context(), []int{1, 2, 3, 4, 3, -5}, db.LoadMany)
			assert.NoError(t, err)
			assert.Equal(t, map[int]int{1: 100, 2: 2, 3: 3, 4: 4}, values)
		})
		synctest.Wait()
		joined := begin(t.Context(), c, -5, db.Load)
		assert.Equal(t, answer(4, nil), getOrLoad(t, c, 4, db))
		assert.Equal(t, answer(2, nil), <-single)
		assert.ErrorIs(t, (<-joined).Err, shardcache.ErrNotFound)
		batch.Wait()
		assert.Equal(t, [][]int{{2}, {-5, 3, 4}}, db.Calls())

		db.Down.Store(true)
		values, err := c.GetOrLoadMany(t.Context(), []int{3, 9}, db.LoadMany)
		assert.Equal(t, map[int]int{3: 3}, values)
		assert.Equal(t, []int{9}, cachetest.FailedKeys[int](t, err))
		assert.ErrorIs(t, err, errDatabase)
	})
}

func TestSharedLoadOutlivesItsFirstCaller(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		type traceKey struct{}
		ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), traceKey{}, 42), time.Millisecond)
		defer cancel()
		first := begin(ctx, c, 1, func(ctx context.Context, _ int) (int, error) {
			time.Sleep(time.Second)
			return ctx.Value(traceKey{}).(int), ctx.Err()
		})
		second := begin(t.Context(), c, 1, new(database).Load)
		elapse(time.Millisecond)
		require.Len(t, first, 1)
		assert.ErrorIs(t, (<-first).Err, context.DeadlineExceeded)
		assert.Equal(t, answer(42, nil), <-second)

		db := new(database)
		assert.ErrorIs(t, (<-begin(ctx, c, 2, db.Load)).Err, context.DeadlineExceeded)
		assert.Empty(t, db.Calls(), "a caller that has gone starts no load")
	})
}

func TestLoadTimeoutFreesTheKeyFromALoaderThatHangs(t *testing.T) {
	inEveryPlace(t, intOptions{LoadTimeout: time.Second}, func(t *testing.T, c *intCache) {
		start := time.Now()
		err := getOrLoad(t, c, 1, &database{Delay: time.Minute}).Err
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "LoadTimeout")
		assert.Equal(t, time.Second, time.Since(start))

		db := new(database)
		db.Version.Store(10)
		assert.Equal(t, answer(11, nil), getOrLoad(t, c, 1, db))
		assert.Less(t, time.Since(start), 1100*time.Millisecond)
		elapse(2 * time.Minute)
		assert.Equal(t, 11, cached(t, c, 1), "the late value was stored")
	})
}

func TestPanicAndGoexitReleaseTheKey(t *testing.T) {
	options := intOptions{TTLFunc: func(_, value int) time.Duration { return time.Hour / time.Duration(value) }}
	inEveryPlace(t, options, func(t *testing.T, c *intCache) {
		start := time.Now()
		for want, loader := range map[string]func(context.Context, int) (int, error){
			"broken loader":  func(context.Context, int) (int, error) { panic("broken loader") },
			"Goexit":         func(context.Context, int) (int, error) { runtime.Goexit(); return 1, nil },
			"divide by zero": func(context.Context, int) (int, error) { return 0, nil },
			"nil":            nil,
		} {
			_, err := c.GetOrLoad(t.Context(), 1, loader)
			assert.ErrorContains(t, err, want)
		}
		assert.Equal(t, answer(1, nil), getOrLoad(t, c, 1, new(database)))
		assert.Less(t, time.Since(start), 100*time.Millisecond)
		assert.Zero(t, c.Stats().LoadsRunning)
	})
}

func TestSlowLoaderBlocksNoOtherCall(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		slow := begin(t.Context(), c, 200, (&database{Delay: time.Second}).Load)
		for key := 201; key < 300; key++ {
			require.NoError(t, c.Set(t.Context(), key, key))
			require.Equal(t, key, cached(t, c, key))
		}
		require.Empty(t, slow)

		value, err := c.GetOrLoad(t.Context(), 0, func(ctx context.Context, _ int) (sum int, err error) {
			for key := 1; key <= 100; key++ {
				sum += getOrLoad(t, c, key, new(database)).Value
			}
			return sum, c.Delete(ctx, 1)
		})
		assert.Equal(t, answer(5050, nil), answer(value, err))
	})
}

func TestWriteDuringALoadWins(t *testing.T) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
				slow := begin(t.Context(), c, 1, (&database{Delay: time.Second}).Load)
				waiter := begin(t.Context(), c, 1, new(database).Load)
				require.Empty(t, waiter)
				require.NoError(t, write.Do(t.Context(), c))
				assert.Equal(t, []cachetest.Answer{answer(1, nil), answer(1, nil)}, []cachetest.Answer{<-slow, <-waiter}, "its callers still get a real value")
				assert.Equal(t, write.Want, cached(t, c, 1))
			})
		})
	}
}

func TestLoadAfterADeleteDoesNotJoinOrLoseToTheOneBefore(t *testing.T) {
	for _, delay := range []time.Duration{time.Millisecond, time.Second} {
		inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
			before := begin(t.Context(), c, 1, (&database{Delay: 100 * time.Millisecond}).Load)
			require.NoError(t, c.Delete(t.Context(), 1))
			db := &database{Delay: delay}
			db.Version.Store(10)
			assert.Equal(t, answer(11, nil), getOrLoad(t, c, 1, db))
			assert.Equal(t, answer(1, nil), <-before)
			assert.Equal(t, 11, cached(t, c, 1))
		})
	}
}

func TestCloseCancelsLoadersAndDoesNotWaitForThem(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		start, cancelled := time.Now(), make(chan error, 1)
		waiting := begin(t.Context(), c, 1, func(ctx context.Context, _ int) (int, error) {
			<-ctx.Done()
			cancelled <- ctx.Err()
			time.Sleep(time.Minute)
			return 1, nil
		})
		require.NoError(t, c.Close())
		assert.ErrorIs(t, (<-waiting).Err, shardcache.ErrClosed)
		assert.Equal(t, context.Canceled, <-cancelled)
		assert.Zero(t, time.Since(start))

		db := new(database)
		assert.ErrorIs(t, getOrLoad(t, c, 2, db).Err, shardcache.ErrClosed)
		_, err := c.GetOrLoadMany(t.Context(), []int{2}, db.LoadMany)
		assert.ErrorIs(t, err, shardcache.ErrClosed)
		assert.Empty(t, db.Calls())
	})
}

func TestLoadRefusesAKeyThatIsNotEqualToItself(t *testing.T) {
	c, err := shardcache.New(shardcache.Options[float64, int]{MaxEntries: 10})
	require.NoError(t, err)
	_, err = c.GetOrLoad(t.Context(), math.NaN(), func(context.Context, float64) (int, error) { return 1, nil })
	assert.ErrorContains(t, err, "NaN")
}

func TestUnhashableKeyWedgesNoLoad(t *testing.T) {
	c, err := shardcache.New(shardcache.Options[any, int]{MaxEntries: 10, Shards: 1})
	require.NoError(t, err)
	defer c.Close()
	load := func(context.Context, any) (int, error) { return 1, nil }
	assert.Panics(t, func() { _, _ = c.GetOrLoad(t.Context(), []int{1}, load) })
	assert.Panics(t, func() { _, _ = c.GetOrLoadMany(t.Context(), []any{"k", []int{1}}, nil) })
	assert.Panics(t, func() { _ = c.Update(t.Context(), []any{"k", []int{1}}, nil) })

	value, err := c.GetOrLoad(t.Context(), "k", load)
	assert.Equal(t, answer(1, nil), answer(value, err))
	assert.NoError(t, c.Update(t.Context(), []any{"k"}, func(*shardcache.Tx[any, int]) error { return nil }))
}

// Each version is written to the database and then announced by a Delete or a Set.
// A read that starts afterwards must not see an earlier one.
func TestRacingLoadsNeverBringBackAnOldValue(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		var version, announced atomic.Int64
		loader := func(context.Context, int) (int, error) {
			read := version.Load()
			runtime.Gosched()
			return int(read), nil
		}
		var readers sync.WaitGroup
		for range 4 {
			readers.Go(func() {
				for range 3000 {
					floor := announced.Load()
					if got, err := c.GetOrLoad(t.Context(), 1, loader); err != nil || int64(got) < floor {
						t.Errorf("got %d, %v after %d was announced", got, err, floor)
						return
					}
					runtime.Gosched()
				}
			})
		}
		for i := range 3000 {
			if v := version.Add(1); i%4 == 0 {
				assert.NoError(t, c.Set(t.Context(), 1, int(v)))
			} else {
				assert.NoError(t, c.Delete(t.Context(), 1))
			}
			announced.Store(version.Load())
			runtime.Gosched()
		}
		readers.Wait()
	})
}

func TestLocalHitOfGetOrLoadAllocatesNothing(t *testing.T) {
	inEveryPlace(t, intOptions{RefreshAfter: time.Hour}, func(t *testing.T, c *intCache) {
		load := new(database).Load
		hit := func() { _, _ = c.GetOrLoad(t.Context(), 1, load) }
		hit()
		if hit(); c.Stats().Entries == 1 {
			assert.Zero(t, testing.AllocsPerRun(100, hit))
		}
	})
}

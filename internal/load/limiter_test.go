package load_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
)

// A gauge counts the loaders that are at work.
type gauge struct {
	mu        sync.Mutex
	now, peak int
}

func (g *gauge) add(delta int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now += delta
	g.peak = max(g.peak, g.now)
}

func (g *gauge) work(d time.Duration) {
	g.add(1)
	defer g.add(-1)
	time.Sleep(d)
}

func (g *gauge) load(_ context.Context, key int) (int, error) {
	g.work(time.Second)
	return key, nil
}

func stalled(ctx context.Context, _ int) (int, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

func TestLoadsThatNobodyWaitsForAreBounded(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		db := &database{Delay: 10 * time.Second}
		patient := begin(t.Context(), c, 5000, db.Load)
		var callers sync.WaitGroup
		for key := range 400 {
			callers.Go(func() { _, _ = c.GetOrLoad(within(t, 100*time.Millisecond), key, stalled) })
		}
		callers.Wait()
		_, _ = c.GetOrLoad(within(t, 100*time.Millisecond), 5000, db.Load)
		synctest.Wait()
		stats := c.Stats()
		assert.Equal(t, 256+1, stats.LoadsRunning)
		assert.EqualValues(t, 400-256, stats.LoadsCancelled)
		assert.Zero(t, stats.LoadFailures)
		assert.Equal(t, answer(5000, nil), <-patient, "a load that has a caller is never cancelled")

		elapse(time.Minute)
		_, _ = c.GetOrLoad(within(t, 100*time.Millisecond), 1, db.Load)
		elapse(10 * time.Second)
		assert.Equal(t, 1, cached(t, c, 1), "there is room again")
	})
}

func TestMaxLoadsBoundsLoadersAndTheWaitIsNoPartOfLoadTimeout(t *testing.T) {
	inEveryPlace(t, intOptions{MaxLoads: 3, LoadTimeout: 2 * time.Second}, func(t *testing.T, c *intCache) {
		var g gauge
		var answers []<-chan cachetest.Answer
		for i := range 60 {
			answers = append(answers, begin(t.Context(), c, i/2, g.load))
		}
		stats := c.Stats()
		assert.Equal(t, []int{3, 27}, []int{stats.LoadsRunning, stats.LoadsWaiting})

		_, err := c.GetOrLoad(within(t, time.Millisecond), 100, g.load)
		assert.Equal(t, context.DeadlineExceeded, err)
		for i, done := range answers {
			assert.Equal(t, answer(i/2, nil), <-done)
		}
		synctest.Wait()
		stats = c.Stats()
		assert.Equal(t, []int{3, 0, 0}, []int{g.peak, stats.LoadsRunning, stats.LoadsWaiting})
		assert.Equal(t, []uint64{30, 1}, []uint64{stats.Loads, stats.LoadsCancelled}, "the load whose caller left never ran")
	})
}

func TestAtMaxLoadsAStaleValueAnswersAtOnce(t *testing.T) {
	withStaleValues(t, intOptions{MaxLoads: 1}, func(t *testing.T, c *intCache) {
		db, start := &database{Delay: time.Second}, time.Now()
		slow := begin(t.Context(), c, 9, db.Load)
		assert.Equal(t, answer(50, nil), getOrLoad(t, c, 1, db))
		assert.Zero(t, time.Since(start))
		<-slow
		assert.Equal(t, answer(1, nil), getOrLoad(t, c, 1, db))
	})
}

func TestRefreshesCountTowardsMaxLoads(t *testing.T) {
	inEveryPlace(t, intOptions{MaxLoads: 2, RefreshAfter: time.Minute}, func(t *testing.T, c *intCache) {
		var g gauge
		require.NoError(t, c.SetMany(t.Context(), map[int]int{0: 50, 1: 50, 2: 50, 3: 50}))
		elapse(time.Minute)
		for key := range 5 {
			_, err := c.GetOrLoad(t.Context(), key, g.load)
			assert.NoError(t, err)
		}
		assert.Equal(t, 2, g.peak)
	})
}

func TestNestedLoadsCannotDeadlockOnMaxLoads(t *testing.T) {
	for _, limit := range []int{1, 3} {
		inEveryPlace(t, intOptions{MaxLoads: limit, LoadTimeout: time.Hour}, func(t *testing.T, c *intCache) {
			caches := []*intCache{c, newCache(t, intOptions{MaxEntries: 100, MaxLoads: limit, LoadTimeout: time.Hour})}
			var gauges [2]gauge
			// Each key needs two smaller ones, one of each cache, which other callers have queued for.
			var get func(ctx context.Context, cache, key int) error
			get = func(ctx context.Context, cache, key int) error {
				_, err := caches[cache].GetOrLoad(ctx, key, func(ctx context.Context, _ int) (int, error) {
					var errs [2]error
					var parallel sync.WaitGroup
					gauges[cache].work(time.Second)
					for i := 0; i < 2 && key > 1; i++ {
						parallel.Go(func() { errs[i] = get(ctx, i, key-1-(i+cache)%2) })
					}
					parallel.Wait()
					gauges[cache].work(time.Second)
					return key, errors.Join(errs[:]...)
				})
				return err
			}
			var callers sync.WaitGroup
			for i := 39; i >= 0; i-- {
				callers.Go(func() { assert.NoError(t, get(t.Context(), i%2, i/2)) })
				synctest.Wait()
			}
			callers.Wait()
			assert.Equal(t, limit, max(gauges[0].peak, gauges[1].peak))
		})
	}
}

func TestWaitForHungLoadersNamesMaxLoads(t *testing.T) {
	inEveryPlace(t, intOptions{MaxLoads: 1, LoadTimeout: time.Second}, func(t *testing.T, c *intCache) {
		db := &database{Delay: time.Minute}
		assert.ErrorContains(t, getOrLoad(t, c, 1, db).Err, "LoadTimeout")
		assert.ErrorContains(t, getOrLoad(t, c, 2, db).Err, "MaxLoads")
		assert.Len(t, db.Calls(), 1)

		queued := begin(t.Context(), c, 3, db.Load)
		require.NoError(t, c.Close())
		assert.ErrorIs(t, (<-queued).Err, shardcache.ErrClosed)
	})
}

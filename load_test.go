package shardcache_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/store/storetest"
)

type intCache = shardcache.Cache[int, int]

var (
	errDatabase = errors.New("the database is down")
	discardLog  = slog.New(slog.DiscardHandler)
)

func newCache(t *testing.T, options intOptions) *intCache {
	t.Helper()
	options.Logger = discardLog
	c, err := shardcache.New(options)
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = c.Close()
		elapse(time.Hour) // Close does not wait for loaders, but the bubble must
	})
	return c
}

// inEveryPlace runs a test under fake time with entries local, remote and both.
func inEveryPlace(t *testing.T, options intOptions, test func(t *testing.T, c *intCache)) {
	for _, place := range []string{"local", "remote", "both"} {
		t.Run(place, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				options := options
				if place != "remote" {
					options.MaxEntries = 1000
				}
				if place != "local" {
					options.Remote = storetest.NewMemory()
				}
				test(t, newCache(t, options))
			})
		})
	}
}

// A database answers with key+version after a delay, and has no negative keys.
type database struct {
	delay   time.Duration
	version atomic.Int64
	down    atomic.Bool

	mu    sync.Mutex
	asked [][]int
}

func (db *database) loadMany(_ context.Context, keys []int) (map[int]int, error) {
	db.mu.Lock()
	db.asked = append(db.asked, slices.Sorted(slices.Values(keys)))
	db.mu.Unlock()
	values := map[int]int{}
	for _, key := range keys {
		if key >= 0 {
			values[key] = key + int(db.version.Load())
		}
	}
	time.Sleep(db.delay)
	if db.down.Load() {
		return nil, errDatabase
	}
	return values, nil
}

func (db *database) load(ctx context.Context, key int) (int, error) {
	values, err := db.loadMany(ctx, []int{key})
	if _, found := values[key]; err == nil && !found {
		err = fmt.Errorf("no row: %w", shardcache.ErrNotFound)
	}
	return values[key], err
}

func (db *database) calls() [][]int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return slices.Clone(db.asked)
}

type answer struct {
	value int
	err   error
}

func getOrLoad(t *testing.T, c *intCache, key int, db *database) answer {
	value, err := c.GetOrLoad(t.Context(), key, db.load)
	return answer{value, err}
}

// begin starts a GetOrLoad, and returns once that is waiting or done.
func begin(ctx context.Context, c *intCache, key int, loader func(context.Context, int) (int, error)) <-chan answer {
	done := make(chan answer, 1)
	go func() {
		value, err := c.GetOrLoad(ctx, key, loader)
		done <- answer{value, err}
	}()
	synctest.Wait()
	return done
}

// cached returns what Get gives, or -1 for a miss.
func cached(t *testing.T, c *intCache, key int) int {
	value, found, err := c.Get(t.Context(), key)
	assert.NoError(t, err)
	if !found {
		return -1
	}
	return value
}

func TestConcurrentCallersShareOneLoadAndItsError(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		db := &database{delay: 5 * time.Second} // longer than a claim lasts without renewal
		for round, want := range []answer{{0, errDatabase}, {7, nil}, {7, nil}} {
			db.down.Store(round == 0)
			var callers sync.WaitGroup
			for range 100 {
				callers.Go(func() { assert.Equal(t, want, getOrLoad(t, c, 7, db)) })
			}
			callers.Wait()
			assert.Len(t, db.calls(), min(round+1, 2))
		}
		assert.Equal(t, 7, cached(t, c, 7))
		stats := c.Stats()
		assert.Equal(t, []uint64{101, 200, 2, 1}, []uint64{stats.Hits, stats.Misses, stats.Loads, stats.LoadFailures})
	})
}

func TestBatchLoadsOnlyWhatIsNeitherCachedNorLoading(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		db := &database{delay: time.Second}
		require.NoError(t, c.Set(t.Context(), 1, 100))
		single := begin(t.Context(), c, 2, db.load)
		var batch sync.WaitGroup
		batch.Go(func() {
			values, err := c.GetOrLoadMany(t.Context(), []int{1, 2, 3, 4, 3, -5}, db.loadMany)
			assert.NoError(t, err)
			assert.Equal(t, map[int]int{1: 100, 2: 2, 3: 3, 4: 4}, values)
		})
		synctest.Wait()
		joined := begin(t.Context(), c, -5, db.load)
		assert.Equal(t, answer{4, nil}, getOrLoad(t, c, 4, db))
		assert.Equal(t, answer{2, nil}, <-single)
		assert.ErrorIs(t, (<-joined).err, shardcache.ErrNotFound)
		batch.Wait()
		assert.Equal(t, [][]int{{2}, {-5, 3, 4}}, db.calls())

		db.down.Store(true)
		values, err := c.GetOrLoadMany(t.Context(), []int{3, 9}, db.loadMany)
		assert.Equal(t, map[int]int{3: 3}, values)
		assert.Equal(t, []int{9}, failedKeys[int](t, err))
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
		second := begin(t.Context(), c, 1, new(database).load)
		elapse(time.Millisecond)
		require.Len(t, first, 1)
		assert.ErrorIs(t, (<-first).err, context.DeadlineExceeded)
		assert.Equal(t, answer{42, nil}, <-second)

		db := new(database)
		assert.ErrorIs(t, (<-begin(ctx, c, 2, db.load)).err, context.DeadlineExceeded)
		assert.Empty(t, db.calls(), "a caller that has gone starts no load")
	})
}

func TestLoadTimeoutFreesTheKeyFromALoaderThatHangs(t *testing.T) {
	inEveryPlace(t, intOptions{LoadTimeout: time.Second}, func(t *testing.T, c *intCache) {
		start := time.Now()
		err := getOrLoad(t, c, 1, &database{delay: time.Minute}).err
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "LoadTimeout")
		assert.Equal(t, time.Second, time.Since(start))

		db := new(database)
		db.version.Store(10)
		assert.Equal(t, answer{11, nil}, getOrLoad(t, c, 1, db))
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
		assert.Equal(t, answer{1, nil}, getOrLoad(t, c, 1, new(database)))
		assert.Less(t, time.Since(start), 100*time.Millisecond)
	})
}

func TestSlowLoaderBlocksNoOtherCall(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		slow := begin(t.Context(), c, 200, (&database{delay: time.Second}).load)
		for key := 201; key < 300; key++ {
			require.NoError(t, c.Set(t.Context(), key, key))
			require.Equal(t, key, cached(t, c, key))
		}
		require.Empty(t, slow)

		value, err := c.GetOrLoad(t.Context(), 0, func(ctx context.Context, _ int) (sum int, err error) {
			for key := 1; key <= 100; key++ {
				sum += getOrLoad(t, c, key, new(database)).value
			}
			return sum, c.Delete(ctx, 1)
		})
		assert.Equal(t, answer{5050, nil}, answer{value, err})
	})
}

// writes are the ways to overtake a load of key 1, with what Get gives afterwards.
var writes = map[string]struct {
	do   func(context.Context, *intCache) error
	want int
}{
	"Set":        {func(ctx context.Context, c *intCache) error { return c.Set(ctx, 1, 50) }, 50},
	"SetMany":    {func(ctx context.Context, c *intCache) error { return c.SetMany(ctx, map[int]int{1: 50}) }, 50},
	"spent TTL":  {func(ctx context.Context, c *intCache) error { return c.SetWithTTL(ctx, 1, 50, 0) }, -1},
	"Delete":     {func(ctx context.Context, c *intCache) error { return c.Delete(ctx, 1) }, -1},
	"DeleteMany": {func(ctx context.Context, c *intCache) error { return c.DeleteMany(ctx, []int{1}) }, -1},
	"Clear":      {func(ctx context.Context, c *intCache) error { return c.Clear(ctx) }, -1},
}

func TestWriteDuringALoadWins(t *testing.T) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
				slow := begin(t.Context(), c, 1, (&database{delay: time.Second}).load)
				waiter := begin(t.Context(), c, 1, new(database).load)
				require.Empty(t, waiter)
				require.NoError(t, write.do(t.Context(), c))
				assert.Equal(t, []answer{{1, nil}, {1, nil}}, []answer{<-slow, <-waiter}, "its callers still get a real value")
				assert.Equal(t, write.want, cached(t, c, 1))
			})
		})
	}
}

func TestLoadAfterADeleteDoesNotJoinOrLoseToTheOneBefore(t *testing.T) {
	for _, delay := range []time.Duration{time.Millisecond, time.Second} {
		inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
			before := begin(t.Context(), c, 1, (&database{delay: 100 * time.Millisecond}).load)
			require.NoError(t, c.Delete(t.Context(), 1))
			db := &database{delay: delay}
			db.version.Store(10)
			assert.Equal(t, answer{11, nil}, getOrLoad(t, c, 1, db))
			assert.Equal(t, answer{1, nil}, <-before)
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
		assert.ErrorIs(t, (<-waiting).err, shardcache.ErrClosed)
		assert.Equal(t, context.Canceled, <-cancelled)
		assert.Zero(t, time.Since(start))

		db := new(database)
		assert.ErrorIs(t, getOrLoad(t, c, 2, db).err, shardcache.ErrClosed)
		_, err := c.GetOrLoadMany(t.Context(), []int{2}, db.loadMany)
		assert.ErrorIs(t, err, shardcache.ErrClosed)
		assert.Empty(t, db.calls())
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
	assert.Equal(t, answer{1, nil}, answer{value, err})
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

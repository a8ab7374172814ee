package shardcache_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
	"github.com/shardcache/shardcache/strategies"
)

type (
	intOptions  = shardcache.Options[int, int]
	user        = cachetest.User
	userOptions = shardcache.Options[string, user]
)

var (
	weighByValue         = cachetest.WeighByValue
	parseStrategy        = cachetest.ParseStrategy
	forEachConfiguration = cachetest.ForEachConfiguration
	assertHit            = cachetest.AssertHit
	assertMiss           = cachetest.AssertMiss
	everyCall            = cachetest.EveryCall
)

func TestCacheWriteIsVisibleWhenItReturns(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, c *shardcache.Cache[string, user]) {
		for i := range 200 {
			key := fmt.Sprint("key", i%50)
			require.NoError(t, c.Set(t.Context(), key, user{Name: "ann", Age: i}))
			assertHit(t, c, key, user{Name: "ann", Age: i})
			if i%3 == 0 {
				require.NoError(t, c.Delete(t.Context(), key))
				assertMiss(t, c, key)
			}
		}
		assert.NoError(t, c.Delete(t.Context(), "absent"))
	})
}

func TestCacheKeepsZeroKeysAndValues(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, c *shardcache.Cache[string, user]) {
		assertMiss(t, c, "")
		require.NoError(t, c.Set(t.Context(), "", user{}))
		assertHit(t, c, "", user{})
	})
}

func TestCacheTTLPerEntry(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, c *shardcache.Cache[string, user]) {
		ann := user{Name: "ann", Age: 30}
		for _, spent := range []time.Duration{0, -time.Second} {
			require.NoError(t, c.SetWithTTL(t.Context(), "k", ann, shardcache.NoExpiry))
			assertHit(t, c, "k", ann)
			require.NoError(t, c.SetWithTTL(t.Context(), "k", ann, spent))
			assertMiss(t, c, "k")
		}
		require.NoError(t, c.SetWithTTL(t.Context(), "k", ann, time.Microsecond))
		assert.Eventually(t, func() bool {
			_, found, _ := c.Get(t.Context(), "k")
			return !found
		}, 5*time.Second, time.Millisecond)
	})
}

func TestCacheBatchEqualsItsSingleCalls(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, c *shardcache.Cache[string, user]) {
		entries := map[string]user{}
		var keys []string
		for i := range 1000 {
			keys = append(keys, fmt.Sprint("key", i))
			entries[keys[i]] = user{Name: "ann", Age: i}
		}
		require.NoError(t, c.SetMany(t.Context(), entries))
		assertHit(t, c, "key999", user{Name: "ann", Age: 999})

		require.NoError(t, c.DeleteMany(t.Context(), keys[:400]))
		for _, key := range keys[:400] {
			delete(entries, key)
		}
		got, err := c.GetMany(t.Context(), append(keys, "absent", "key999"))
		require.NoError(t, err)
		assert.Equal(t, entries, got)

		got, err = c.GetMany(t.Context(), nil)
		assert.NoError(t, err)
		assert.Empty(t, got)
		assert.NoError(t, c.SetMany(t.Context(), nil))
		assert.NoError(t, c.DeleteMany(t.Context(), nil))
	})
}

func TestCacheClear(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, c *shardcache.Cache[string, user]) {
		require.NoError(t, c.SetMany(t.Context(), map[string]user{"a": {}, "b": {}}))
		require.NoError(t, c.Clear(t.Context()))
		assertMiss(t, c, "a")
		assertMiss(t, c, "b")
		require.NoError(t, c.Set(t.Context(), "a", user{Age: 1}))
		assertHit(t, c, "a", user{Age: 1})
	})
}

func TestCacheCountsHitsAndMisses(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, c *shardcache.Cache[string, user]) {
		assert.Zero(t, c.Stats().HitRatio())
		require.NoError(t, c.Set(t.Context(), "a", user{}))
		assertHit(t, c, "a", user{})
		assertMiss(t, c, "b")
		_, err := c.GetMany(t.Context(), []string{"a", "b", "c"})
		require.NoError(t, err)
		stats := c.Stats()
		assert.Equal(t, [2]uint64{2, 3}, [2]uint64{stats.Hits, stats.Misses})
		assert.InDelta(t, 0.4, stats.HitRatio(), 1e-9)
	})
}

func TestCacheCloseIsSafeBesideAnyCall(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, c *shardcache.Cache[string, user]) {
		var callers sync.WaitGroup
		for g := range 4 {
			callers.Go(func() {
				for i := range 40 {
					for _, err := range everyCall(t.Context(), c, fmt.Sprint(i)) {
						if err != nil {
							assert.ErrorIs(t, err, shardcache.ErrClosed)
						}
					}
					c.Stats()
					if i == 20+g {
						assert.NoError(t, c.Close())
					}
				}
			})
		}
		callers.Wait()
		for _, err := range everyCall(t.Context(), c, "k") {
			assert.ErrorIs(t, err, shardcache.ErrClosed)
		}
		assert.Zero(t, c.Stats().Entries)
	})
}

func TestCacheRefusesAnEntryOverMaxWeight(t *testing.T) {
	c, err := shardcache.New(userOptions{MaxWeight: 10, Weigher: func(_ string, u user) int64 { return int64(u.Age) }})
	require.NoError(t, err)
	defer c.Close()

	require.NoError(t, c.Set(t.Context(), "a", user{Age: 1}))
	assert.ErrorContains(t, c.Set(t.Context(), "a", user{Age: 11}), "MaxWeight")
	assertMiss(t, c, "a")

	var failed *shardcache.BatchError[string]
	require.ErrorAs(t, c.SetMany(t.Context(), map[string]user{"light": {Age: 1}, "heavy": {Age: 11}}), &failed)
	assert.Equal(t, []string{"heavy"}, failed.Keys)
	assert.ErrorContains(t, failed, "MaxWeight")
	assertHit(t, c, "light", user{Age: 1})
}

func TestNoGoroutineOutlivesClose(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	forEachConfiguration(t, func(t *testing.T, c *shardcache.Cache[string, user]) {
		for _, err := range everyCall(t.Context(), c, "k") {
			require.NoError(t, err)
		}
		loading := make(chan struct{})
		var caller sync.WaitGroup
		caller.Go(func() {
			_, err := c.GetOrLoad(context.Background(), "slow", func(ctx context.Context, _ string) (user, error) {
				close(loading)
				<-ctx.Done()
				return user{}, ctx.Err()
			})
			assert.ErrorIs(t, err, shardcache.ErrClosed)
		})
		<-loading
		require.NoError(t, c.Close())
		caller.Wait()
	})
}

func TestBadOptionsNameTheField(t *testing.T) {
	for want, options := range map[string]intOptions{
		"MaxEntries or MaxWeight":   {},
		"MaxEntries is negative":    {MaxEntries: -1},
		"MaxBytes is negative":      {MaxBytes: -1},
		"MaxBytes is set beside":    {MaxBytes: 1000, MaxEntries: 1},
		"MaxBytes is 10, and one":   {MaxBytes: 10},
		"MaxWeight is negative":     {MaxWeight: -1},
		"MaxEntries and MaxWeight":  {MaxEntries: 1, MaxWeight: 1, Weigher: weighByValue},
		"MaxWeight needs a Weigher": {MaxWeight: 1},
		"Weigher needs MaxWeight":   {MaxEntries: 1, Weigher: weighByValue},
		"Options.TTL is negative":   {MaxEntries: 1, TTL: -1},
		"TTL and TTLFunc":           {MaxEntries: 1, TTL: 1, TTLFunc: func(int, int) time.Duration { return 1 }},
		"IdleTTL is negative":       {MaxEntries: 1, IdleTTL: -1},
		"Shards is -1":              {MaxEntries: 1, Shards: -1},
		"Shards is 5000":            {MaxEntries: 1, Shards: 5000},
		"TTLJitter is 1":            {MaxEntries: 1, TTL: 1, TTLJitter: 1},
		"TTLJitter is NaN":          {MaxEntries: 1, TTL: 1, TTLJitter: math.NaN()},
		"TTLJitter has no use":      {MaxEntries: 1, TTLJitter: 0.1},
		"LoadTimeout":               {MaxEntries: 1, LoadTimeout: -1},
		"MaxLoads":                  {MaxEntries: 1, MaxLoads: -1},
		"StaleIfSlow":               {MaxEntries: 1, StaleIfSlow: 1},
		"StaleIfOffline":            {MaxEntries: 1, StaleIfOffline: -1},
		"NotFoundTTL":               {MaxEntries: 1, NotFoundTTL: -1},
		"RefreshAfter":              {MaxEntries: 1, TTL: 5, RefreshAfter: 5},
		"StaleIfError":              {MaxEntries: 1, StaleIfError: 5},
		"Strategy":                  {MaxEntries: 1, Shards: 4096, Strategy: parseStrategy(t, "presharded")},
	} {
		_, err := shardcache.NewLocal(options)
		assert.ErrorContains(t, err, want)
		_, err = shardcache.New(options)
		assert.ErrorContains(t, err, want)
	}

	_, err := shardcache.NewLocal(intOptions{MaxEntries: 1, NotFoundTTL: 1})
	assert.ErrorContains(t, err, "NotFoundTTL needs New")
	_, err = shardcache.New(shardcache.Options[*int, int]{MaxEntries: 1, Strategy: strategies.Rendezvous()})
	assert.ErrorContains(t, err, "KeyCodec")
}

func TestShardCountFollowsProcessorsAndCapacity(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, c := range []struct{ processors, entries, shards int }{
		{2, 100, 1}, {2, 1100, 4}, {2, math.MaxInt, 16}, {64, 10_000, 32}, {64, math.MaxInt, 128},
	} {
		runtime.GOMAXPROCS(c.processors)
		assert.Len(t, cachetest.NewLocal(t, intOptions{MaxEntries: c.entries}).Stats().Shards, c.shards, "%+v", c)
	}
}

func TestOneOptionsValueWorksWithAnyRemoteOrNone(t *testing.T) {
	options := shardcache.Options[string, user]{
		Name: "users", MaxEntries: 100, Codec: store.JSON[user](), MaxLoads: 10,
		TTL: time.Hour, NotFoundTTL: time.Minute, RefreshAfter: time.Minute,
		StaleIfError: time.Hour, StaleIfSlow: time.Second, StaleIfOffline: time.Minute,
	}
	for name, remote := range map[string]func(*testing.T) store.Store{
		"none":   func(*testing.T) store.Store { return nil },
		"memory": func(*testing.T) store.Store { return storetest.NewMemory() },
		"redis": func(t *testing.T) store.Store {
			return redistest.Steady(cachetest.StartBackend(t, redistest.StartMany(t, 1)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			options.Remote = remote(t)
			c, err := shardcache.New(options)
			require.NoError(t, err)
			defer c.Close()
			assert.NoError(t, errors.Join(everyCall(t.Context(), c, "k")...))
			assertHit(t, c, "k", user{})
		})
	}
}

func TestUpdatesThatKeepTheTimeLeftDoNotMoveTheExpiry(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, c *shardcache.Cache[string, user]) {
		const window, updates = 50 * time.Second, 300
		beforeSet := time.Now()
		require.NoError(t, c.SetWithTTL(t.Context(), "k", user{}, window))
		afterSet := time.Now()
		for range updates {
			require.NoError(t, c.Update(t.Context(), []string{"k"}, func(tx *shardcache.Tx[string, user]) error {
				u, _ := tx.Get("k")
				u.Age++
				tx.SetWithTTL("k", u, tx.TTL("k"))
				return nil
			}))
		}
		beforeGet := time.Now()
		u, left, _, err := c.GetWithTTL(t.Context(), "k")
		require.NoError(t, err)
		assert.Equal(t, updates, u.Age)
		const rounding = 5 * time.Millisecond
		assert.LessOrEqual(t, left, window-beforeGet.Sub(afterSet)+rounding)
		assert.GreaterOrEqual(t, left, window-time.Since(beforeSet)-rounding)
	})
}

func TestTimeLeftIsKeptByACacheWithAnotherGracePeriod(t *testing.T) {
	backend := redistest.Steady(cachetest.StartBackend(t, redistest.StartMany(t, 1)))
	var caches []*shardcache.Cache[int, int]
	for _, grace := range []time.Duration{0, 24 * time.Hour} {
		caches = append(caches, cachetest.NewRealTimeCache(t, intOptions{Remote: backend, Name: "n", TTL: time.Hour, StaleIfError: grace}))
	}
	require.NoError(t, caches[0].Set(t.Context(), 1, 0))
	for i := range 4 {
		require.NoError(t, caches[i%2].Update(t.Context(), []int{1}, func(tx *shardcache.Tx[int, int]) error {
			tx.SetWithTTL(1, i, tx.TTL(1))
			return nil
		}))
		value, left, _, err := caches[1].GetWithTTL(t.Context(), 1)
		assert.NoError(t, err)
		assert.Equal(t, i, value)
		assert.InDelta(t, time.Hour, left, float64(time.Minute))
	}
}

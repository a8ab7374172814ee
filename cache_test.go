package shardcache_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
	"github.com/shardcache/shardcache/strategies"
)

type user struct {
	Name string
	Age  int
}

type userOptions = shardcache.Options[string, user]

// configurations are the ways to set up a Cache, all of which must behave alike.
var configurations = map[string]func(t *testing.T) userOptions{
	"count":     func(*testing.T) userOptions { return userOptions{MaxEntries: 100_000} },
	"one shard": func(*testing.T) userOptions { return userOptions{MaxEntries: 100_000, Shards: 1} },
	"weight": func(*testing.T) userOptions {
		return userOptions{MaxWeight: 1 << 20, Weigher: func(_ string, u user) int64 { return int64(len(u.Name)) }}
	},
	"ttl": func(*testing.T) userOptions {
		return userOptions{MaxEntries: 100_000, TTL: time.Hour, IdleTTL: time.Minute}
	},
	"strategy": func(*testing.T) userOptions {
		return userOptions{MaxEntries: 100_000, Shards: 5, Strategy: strategies.Rendezvous()}
	},
	"remote in memory": func(*testing.T) userOptions {
		return userOptions{Remote: storetest.NewMemory(), Codec: store.JSON[user]()}
	},
	"two tiers in memory": func(*testing.T) userOptions {
		return userOptions{Remote: storetest.NewMemory(), MaxEntries: 500}
	},
	"loading options": func(*testing.T) userOptions {
		return userOptions{MaxEntries: 100_000, TTL: time.Hour, TTLJitter: 0.1, RefreshAfter: time.Minute, StaleIfError: time.Hour}
	},
	"redis": func(t *testing.T) userOptions {
		return userOptions{Remote: redistest.Steady(startBackend(t, redistest.StartMany(t, 3))), Name: "users", TTL: time.Hour}
	},
	"fixed": func(t *testing.T) userOptions {
		return userOptions{Remote: startBackendIn(t, redisbackend.Fixed, redistest.StartMany(t, 2)), Name: "users"}
	},
	"two tiers, fixed": func(t *testing.T) userOptions {
		return userOptions{Remote: startBackendIn(t, redisbackend.Fixed, redistest.StartMany(t, 2)), Name: "users", TTL: time.Hour, MaxEntries: 500}
	},
}

// startBackend returns a backend over the servers, which is closed with the test.
func startBackend(t *testing.T, servers []*redistest.Server) *redisbackend.Backend {
	t.Helper()
	return startBackendIn(t, redisbackend.Remap, servers)
}

func startBackendIn(t *testing.T, mode redisbackend.Mode, servers []*redistest.Server) *redisbackend.Backend {
	t.Helper()
	var nodes []redisbackend.Node
	for _, server := range servers {
		nodes = append(nodes, redisbackend.Node{URL: server.URL()})
	}
	backend, err := redisbackend.New(t.Context(), redisbackend.Options{Nodes: nodes, Mode: mode, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, backend.Close()) })
	return backend
}

func forEachConfiguration(t *testing.T, test func(t *testing.T, c *shardcache.Cache[string, user])) {
	for name, options := range configurations {
		t.Run(name, func(t *testing.T) {
			c, err := shardcache.New(options(t))
			require.NoError(t, err)
			defer c.Close()
			test(t, c)
		})
	}
}

func assertHit(t *testing.T, c *shardcache.Cache[string, user], key string, want user) {
	t.Helper()
	got, found, err := c.Get(t.Context(), key)
	assert.NoError(t, err)
	assert.True(t, found, "%q is missing", key)
	assert.Equal(t, want, got)
}

func assertMiss(t *testing.T, c *shardcache.Cache[string, user], key string) {
	t.Helper()
	got, found, err := c.Get(t.Context(), key)
	assert.NoError(t, err)
	assert.False(t, found, "%q is present", key)
	assert.Zero(t, got)
}

func TestCacheWriteIsVisibleWhenItReturns(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, c *shardcache.Cache[string, user]) {
		for i := range 200 {
			key := fmt.Sprint("key", i%50)
			require.NoError(t, c.Set(t.Context(), key, user{"ann", i}))
			assertHit(t, c, key, user{"ann", i})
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
		ann := user{"ann", 30}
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
			entries[keys[i]] = user{"ann", i}
		}
		require.NoError(t, c.SetMany(t.Context(), entries))
		assertHit(t, c, "key999", user{"ann", 999})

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

// everyCall makes each call that can fail, and returns their errors.
func everyCall(ctx context.Context, c *shardcache.Cache[string, user], key string) []error {
	_, _, getErr := c.Get(ctx, key)
	_, getManyErr := c.GetMany(ctx, []string{key})
	_, loadErr := c.GetOrLoad(ctx, key, func(context.Context, string) (user, error) { return user{}, nil })
	_, loadManyErr := c.GetOrLoadMany(ctx, []string{"absent"}, func(context.Context, []string) (map[string]user, error) { return nil, nil })
	return []error{
		getErr, getManyErr, loadErr, loadManyErr,
		c.Update(ctx, []string{key}, func(tx *userTx) error { tx.Set(key, user{}); return nil }),
		c.Delete(ctx, key), c.DeleteMany(ctx, []string{key}), c.Clear(ctx),
		c.SetWithTTL(ctx, key, user{}, time.Minute), c.SetMany(ctx, map[string]user{key: {}}), c.Set(ctx, key, user{}),
	}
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

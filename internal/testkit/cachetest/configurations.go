package cachetest

import (
	"context"
	"log/slog"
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

// A User is a value that needs a codec.
type User struct {
	Name string
	Age  int
}

type userOptions = shardcache.Options[string, User]

// configurations are the ways to set up a Cache, all of which must behave alike.
var configurations = map[string]func(t *testing.T) userOptions{
	"count":     func(*testing.T) userOptions { return userOptions{MaxEntries: 100_000} },
	"one shard": func(*testing.T) userOptions { return userOptions{MaxEntries: 100_000, Shards: 1} },
	"bytes":     func(*testing.T) userOptions { return userOptions{MaxBytes: 16 << 20} },
	"weight": func(*testing.T) userOptions {
		return userOptions{MaxWeight: 1 << 20, Weigher: func(_ string, u User) int64 { return int64(len(u.Name)) }}
	},
	"ttl": func(*testing.T) userOptions {
		return userOptions{MaxEntries: 100_000, TTL: time.Hour, IdleTTL: time.Minute}
	},
	"strategy": func(*testing.T) userOptions {
		return userOptions{MaxEntries: 100_000, Shards: 5, Strategy: strategies.Rendezvous()}
	},
	"remote in memory": func(*testing.T) userOptions {
		return userOptions{Remote: storetest.NewMemory(), Codec: store.JSON[User]()}
	},
	"two tiers in memory": func(*testing.T) userOptions {
		return userOptions{Remote: storetest.NewMemory(), MaxEntries: 500}
	},
	"loading options": func(*testing.T) userOptions {
		return userOptions{MaxEntries: 100_000, TTL: time.Hour, TTLJitter: 0.1, RefreshAfter: time.Minute, StaleIfError: time.Hour}
	},
	"redis": func(t *testing.T) userOptions {
		return userOptions{Remote: redistest.Steady(StartBackend(t, redistest.StartMany(t, 3))), Name: "users", TTL: time.Hour}
	},
	"fixed": func(t *testing.T) userOptions {
		return userOptions{Remote: StartBackendIn(t, redisbackend.Fixed, redistest.StartMany(t, 2)), Name: "users"}
	},
	"two tiers, fixed": func(t *testing.T) userOptions {
		return userOptions{Remote: StartBackendIn(t, redisbackend.Fixed, redistest.StartMany(t, 2)), Name: "users", TTL: time.Hour, MaxEntries: 500}
	},
	"one endpoint": func(t *testing.T) userOptions { return atURL(t, redistest.StartService(t, redistest.Endpoint).URL()) },
	"sentinel": func(t *testing.T) userOptions {
		sentinel := redistest.StartSentinels(t, 1, redistest.StartService(t, redistest.Endpoint).Primary)[0]
		return atURL(t, sentinel.URL()+"?master_name="+redistest.MasterName)
	},
	"cluster by URL": func(t *testing.T) userOptions { return atURL(t, redistest.StartCluster(t, 2, 2)[0].URL()) },
}

func atURL(t *testing.T, url string) userOptions {
	t.Helper()
	return userOptions{Remote: redistest.Steady(connect(t, redisbackend.Options{URL: url})), Name: "users", TTL: time.Hour}
}

// StartBackend returns a backend over the servers, which is closed with the test.
func StartBackend(t *testing.T, servers []*redistest.Server) *redisbackend.Backend {
	t.Helper()
	return StartBackendIn(t, redisbackend.Remap, servers)
}

// StartBackendIn is StartBackend in a given mode.
func StartBackendIn(t *testing.T, mode redisbackend.Mode, servers []*redistest.Server) *redisbackend.Backend {
	t.Helper()
	var nodes []redisbackend.Node
	for _, server := range servers {
		nodes = append(nodes, redisbackend.Node{URL: server.URL()})
	}
	return connect(t, redisbackend.Options{Nodes: nodes, Mode: mode})
}

func connect(t *testing.T, options redisbackend.Options) *redisbackend.Backend {
	t.Helper()
	options.Logger = slog.New(slog.DiscardHandler)
	backend, err := redisbackend.New(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, backend.Close()) })
	return backend
}

// ForEachConfiguration runs a test on every way to set up a Cache.
func ForEachConfiguration(t *testing.T, test func(t *testing.T, c *shardcache.Cache[string, User])) {
	for name, options := range configurations {
		t.Run(name, func(t *testing.T) {
			c, err := shardcache.New(options(t))
			require.NoError(t, err)
			defer c.Close()
			test(t, c)
		})
	}
}

// AssertHit checks that Get gives want.
func AssertHit(t *testing.T, c *shardcache.Cache[string, User], key string, want User) {
	t.Helper()
	got, found, err := c.Get(t.Context(), key)
	assert.NoError(t, err)
	assert.True(t, found, "%q is missing", key)
	assert.Equal(t, want, got)
}

// AssertMiss checks that Get finds nothing.
func AssertMiss(t *testing.T, c *shardcache.Cache[string, User], key string) {
	t.Helper()
	got, found, err := c.Get(t.Context(), key)
	assert.NoError(t, err)
	assert.False(t, found, "%q is present", key)
	assert.Zero(t, got)
}

// EveryCall makes each call that can fail, and returns their errors.
func EveryCall(ctx context.Context, c *shardcache.Cache[string, User], key string) []error {
	_, _, getErr := c.Get(ctx, key)
	_, getManyErr := c.GetMany(ctx, []string{key})
	_, loadErr := c.GetOrLoad(ctx, key, func(context.Context, string) (User, error) { return User{}, nil })
	_, loadManyErr := c.GetOrLoadMany(ctx, []string{"absent"}, func(context.Context, []string) (map[string]User, error) { return nil, nil })
	return []error{
		getErr, getManyErr, loadErr, loadManyErr,
		c.Update(ctx, []string{key}, func(tx *shardcache.Tx[string, User]) error { tx.Set(key, User{}); return nil }),
		c.Delete(ctx, key), c.DeleteMany(ctx, []string{key}), c.Clear(ctx),
		c.SetWithTTL(ctx, key, User{}, time.Minute), c.SetMany(ctx, map[string]User{key: {}}), c.Set(ctx, key, User{}),
	}
}

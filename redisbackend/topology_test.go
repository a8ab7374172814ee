package redisbackend_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

var bareModes = []redisbackend.Mode{redisbackend.Fixed, redisbackend.Cluster, redisbackend.Proxy}

// startTopology starts three servers, and returns the options that lead to them.
func startTopology(t *testing.T, mode redisbackend.Mode) (*fleet, redisbackend.Options) {
	t.Helper()
	options := redisbackend.Options{Mode: mode}
	if mode == redisbackend.Cluster {
		f := &fleet{t, redistest.StartCluster(t, 3, 3, "cluster-require-full-coverage no")}
		options.Nodes = []redisbackend.Node{{URL: f.servers[0].Addr()}}
		return f, options
	}
	f := startFleet(t, 3)
	if options.Nodes = f.nodes(); mode == redisbackend.Proxy {
		options.Nodes = []redisbackend.Node{{URL: redistest.StartProxy(t, f.servers, "hash: md5", `hash_tag: "{}"`).Addr()}}
	}
	return f, options
}

func cacheOn[V any](t *testing.T, c *client, options shardcache.Options[string, V]) *shardcache.Cache[string, V] {
	t.Helper()
	options.Remote, options.Logger = c.Backend, slog.New(slog.DiscardHandler)
	cache, err := shardcache.New(options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cache.Close()) })
	return cache
}

// holder returns the server that has a key, or nil.
func (f *fleet) holder(stored string) *redistest.Server {
	for _, server := range f.servers {
		for _, key := range server.Do("KEYS", "*").([]any) {
			if key == stored {
				return server
			}
		}
	}
	return nil
}

func TestBareModes(t *testing.T) {
	t.Parallel()
	for _, mode := range bareModes {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			f, options := startTopology(t, mode)
			b := bareFixture{f, mode, connect(t, options), connect(t, options)}
			t.Run("StoreKeysAndValuesAsTheyAre", b.storeAsTheyAre)
			t.Run("LeaveUndecodableDataAlone", b.leaveUndecodable)
			t.Run("HideLoadsFromOtherClients", b.hideLoads)
			t.Run("KeepTiersFresh", b.keepTiersFresh)
			t.Run("KeepDataWithNoTTLThroughFailedWrites", b.keepDurable)
			t.Run("RefuseWhatTheyCannotKeep", b.refuse)
			t.Run("GiveErrorsForALostServer", b.loseServer) // last, as the server stays down
		})
	}
}

// A bareFixture has two clients, as two processes would.
type bareFixture struct {
	*fleet
	mode         redisbackend.Mode
	first, other *client
}

func (b bareFixture) storeAsTheyAre(t *testing.T) {
	ctx := t.Context()
	users := cacheOn(t, b.first, shardcache.Options[string, string]{Name: "users"})
	all := cacheOn(t, b.other, shardcache.Options[string, string]{})
	require.NoError(t, users.Set(ctx, "1", "ann"))
	require.NoError(t, all.SetWithTTL(ctx, "users:2", "bob", time.Hour))
	require.NoError(t, all.SetMany(ctx, map[string]string{"": "empty", "plain": ""}))

	assert.Equal(t, "ann", b.holder("users:1").Do("GET", "users:1"))
	assert.EqualValues(t, -1, b.holder("users:1").Do("PTTL", "users:1"))
	assert.InDelta(t, 3600, b.holder("users:2").Do("TTL", "users:2"), 60)
	got, err := users.GetMany(ctx, []string{"1", "2", "3"})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"1": "ann", "2": "bob"}, got)

	assert.ErrorContains(t, all.Clear(ctx), "Options.Name")
	got, err = all.GetMany(ctx, []string{"users:1", "", "plain"})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"users:1": "ann", "": "empty", "plain": ""}, got)
}

func (b bareFixture) leaveUndecodable(t *testing.T) {
	ctx := t.Context()
	text := cacheOn(t, b.first, shardcache.Options[string, string]{Name: "numbers"})
	require.NoError(t, text.SetMany(ctx, map[string]string{"good": "1", "bad": "one", "list": ""}))
	list := b.holder("numbers:list")
	list.Do("DEL", "numbers:list")
	list.Do("RPUSH", "numbers:list", "item")
	for _, bound := range []int{0, 10} {
		numbers := cacheOn(t, b.first, shardcache.Options[string, int]{Name: "numbers", Codec: store.JSON[int](), MaxEntries: bound})
		load := func(context.Context, string) (int, error) { return 7, nil }
		_, _, err := numbers.Get(ctx, "bad")
		assert.ErrorContains(t, err, "does not decode")
		got, err := numbers.GetMany(ctx, []string{"good", "bad"})
		assert.Equal(t, map[string]int{"good": 1}, got)
		var failed *shardcache.BatchError[string]
		require.ErrorAs(t, err, &failed)
		assert.Equal(t, []string{"bad"}, failed.Keys)

		for _, key := range []string{"bad", "list"} {
			loaded, err := numbers.GetOrLoad(ctx, key, load)
			require.NoError(t, err)
			assert.Equal(t, 7, loaded)
		}
	}
	assert.Equal(t, "one", b.holder("numbers:bad").Do("GET", "numbers:bad"))
	assert.Equal(t, "list", list.Do("TYPE", "numbers:list"))
}

func (b bareFixture) hideLoads(t *testing.T) {
	ctx, options := t.Context(), shardcache.Options[string, string]{Name: "loads", NotFoundTTL: time.Hour}
	cache, other := cacheOn(t, b.first, options), cacheOn(t, b.other, options)
	require.NoError(t, cache.Set(ctx, "k", "v"))
	server := b.holder("loads:k")
	for _, during := range []struct {
		write func()
		want  any
	}{
		{func() {}, "loaded"},
		{func() { assert.NoError(t, other.Delete(ctx, "k")) }, nil},
		{func() { server.Do("SET", "loads:k", "foreign") }, "foreign"},
	} {
		require.NoError(t, cache.Delete(ctx, "k"))
		_, err := cache.GetOrLoad(ctx, "k", func(context.Context, string) (string, error) {
			assert.Nil(t, server.Do("GET", "loads:k"))
			during.write()
			return "loaded", nil
		})
		require.NoError(t, err)
		assert.Equal(t, during.want, server.Do("GET", "loads:k"))
	}

	require.NoError(t, cache.Delete(ctx, "k"))
	loads := 0
	for _, c := range []*shardcache.Cache[string, string]{cache, other} {
		_, err := c.GetOrLoad(ctx, "k", func(context.Context, string) (string, error) { loads++; return "", shardcache.ErrNotFound })
		assert.ErrorIs(t, err, shardcache.ErrNotFound)
	}
	assert.Equal(t, 1, loads)
	assert.Nil(t, server.Do("GET", "loads:k"))
	// The names of markers are part of the stored format.
	marker := map[bool]string{false: "sc1::{}loads:k", true: "sc1::{41291}loads:k"}[b.mode == redisbackend.Cluster]
	assert.Equal(t, []any{marker}, server.Do("KEYS", "*loads:*"))
}

func (b bareFixture) keepTiersFresh(t *testing.T) {
	ctx := t.Context()
	named := cacheOn(t, b.first, shardcache.Options[string, string]{Name: "tier", MaxEntries: 10})
	all := cacheOn(t, b.first, shardcache.Options[string, string]{MaxEntries: 10})
	sees := func(want string) bool {
		byName, _, err := named.Get(ctx, "k")
		whole, _, otherErr := all.Get(ctx, "tier:k")
		require.NoError(t, errors.Join(err, otherErr))
		return byName == want && whole == want
	}
	for i := range 10 {
		require.NoError(t, named.Set(ctx, "k", "named"))
		assert.True(t, sees("named"), i)
		require.NoError(t, all.Set(ctx, "tier:k", "whole"))
		assert.True(t, sees("whole"), i)
	}
	b.holder("tier:k").Do("SET", "tier:k", "foreign")
	time.Sleep(store.MaxLag)
	assert.True(t, sees("foreign"))
}

func (b bareFixture) keepDurable(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	cache := cacheOn(t, b.first, shardcache.Options[string, string]{Name: "durable"})
	require.NoError(t, cache.Set(t.Context(), "k", "kept"))
	require.ErrorIs(t, cache.Set(ended, "k", "new"), context.Canceled)
	require.ErrorIs(t, cache.Set(t.Context(), "k", strings.Repeat("x", store.MaxValueSize+1)), shardcache.ErrTooLarge)

	server := b.holder("durable:k")
	server.Do("CONFIG", "SET", "maxmemory", "1")
	err := cache.Set(t.Context(), "k", "new")
	server.Do("CONFIG", "SET", "maxmemory", "0")
	assert.ErrorIs(t, err, redisbackend.ErrUnavailable)
	if b.mode != redisbackend.Proxy { // which has words of its own
		assert.ErrorContains(t, err, "OOM")
	}
	eventually(t, "the backlog is empty", func() bool { return b.first.BacklogBytes() == 0 })
	assert.Equal(t, "kept", server.Do("GET", "durable:k"))
}

func (b bareFixture) refuse(t *testing.T) {
	cacheOn(t, b.first, shardcache.Options[string, string]{Name: "app:users"})
	cacheOn(t, b.first, shardcache.Options[string, string]{Name: "app:posts"})
	for cause, options := range map[string]shardcache.Options[string, string]{
		"StaleIfError":      {TTL: time.Hour, StaleIfError: time.Hour},
		"RefreshAfter":      {RefreshAfter: time.Hour},
		"reserved":          {Name: "sc1"},
		`"app" would share`: {Name: "app"},
		`cache "app:users"`: {Name: "app:users:1"},
	} {
		options.Remote = b.first.Backend
		_, err := shardcache.New(options)
		assert.ErrorContains(t, err, cause)
	}
	if b.mode == redisbackend.Proxy {
		cache := cacheOn(t, b.first, shardcache.Options[string, string]{})
		assert.ErrorIs(t, cache.Set(t.Context(), strings.Repeat("k", 16<<10), ""), shardcache.ErrTooLarge)
	}
}

func (b bareFixture) loseServer(t *testing.T) {
	ctx, keys := t.Context(), someKeys(60)
	b.first.fill(keys, "v")
	victim := b.servers[1]
	lost, kept := partition(keys, func(key string) bool { return len(victim.Do("KEYS", "test:"+key).([]any)) > 0 })
	victim.Kill()
	// A proxy does not say which of its servers has failed.
	culprit := victim.Addr()
	if b.mode == redisbackend.Proxy {
		culprit = b.first.Status().Nodes[0].Addr
	}
	for _, bound := range []int{0, 100} {
		cache := cacheOn(t, b.first, shardcache.Options[string, string]{Name: "test", MaxEntries: bound})
		_, _, err := cache.Get(ctx, lost[0])
		assert.ErrorIs(t, err, redisbackend.ErrUnavailable)
		assert.ErrorContains(t, err, culprit)
		assert.ErrorContains(t, cache.Set(ctx, lost[0], "new"), culprit)

		got, err := cache.GetMany(ctx, keys)
		assert.Len(t, got, len(kept))
		var failed *shardcache.BatchError[string]
		require.ErrorAs(t, err, &failed)
		assert.ElementsMatch(t, lost, failed.Keys)

		loaded, err := cache.GetOrLoad(ctx, lost[0], func(context.Context, string) (string, error) { return "loaded", nil })
		require.NoError(t, err)
		assert.Equal(t, "loaded", loaded)
	}
	if b.mode == redisbackend.Fixed {
		assert.ErrorContains(t, b.first.Clear(ctx), culprit)
		assert.Equal(t, len(kept), b.first.count(kept, "v"))
	}
}

// A churn has clients write rising numbers to keys and read them, and checks that
// no call fails, and that no read is older than a write acknowledged before it.
type churn struct {
	stop    func()
	rounds  atomic.Int64
	slowest atomic.Int64
}

func startChurn(t *testing.T, keys []string, clients ...*client) *churn {
	c, acknowledged := new(churn), make([]atomic.Int64, len(keys))
	var stopped atomic.Bool
	var callers sync.WaitGroup
	timed := func(call func() error) bool {
		start := time.Now()
		err := call()
		c.slowest.Store(max(c.slowest.Load(), int64(time.Since(start))))
		return assert.NoError(t, err)
	}
	check := func(cache *shardcache.Cache[string, string]) bool {
		floors := make([]int64, len(keys))
		for i := range keys {
			floors[i] = acknowledged[i].Load()
		}
		var got map[string]string
		ok := timed(func() (err error) { got, err = cache.GetMany(context.Background(), keys); return err })
		for i, key := range keys {
			version, _ := strconv.ParseInt(got[key], 10, 64)
			ok = ok && assert.GreaterOrEqual(t, version, floors[i], "a stale read or a lost write of %s", key)
		}
		return ok
	}
	options := shardcache.Options[string, string]{Name: "churn"}
	for n, client := range clients {
		cache := cacheOn(t, client, options)
		callers.Go(func() {
			for i := n; !stopped.Load(); i = (i + len(clients)) % len(keys) {
				version := acknowledged[i].Load() + 1
				if !timed(func() error { return cache.Set(context.Background(), keys[i], strconv.FormatInt(version, 10)) }) {
					return
				}
				acknowledged[i].Store(version)
				c.rounds.Add(1)
				time.Sleep(100 * time.Microsecond)
			}
		})
		callers.Go(func() {
			for !stopped.Load() && check(cache) {
				time.Sleep(time.Millisecond)
			}
		})
	}
	last := cacheOn(t, clients[0], options)
	c.stop = sync.OnceFunc(func() {
		stopped.Store(true)
		callers.Wait()
		check(last)
		t.Logf("%d writes; the slowest call took %v", c.rounds.Load(), time.Duration(c.slowest.Load()))
	})
	t.Cleanup(c.stop)
	return c
}

// advance waits for some more writes.
func (c *churn) advance(t *testing.T, writes int64) {
	t.Helper()
	goal := c.rounds.Load() + writes
	eventually(t, "the writers go on", func() bool { return c.rounds.Load() >= goal || t.Failed() })
}

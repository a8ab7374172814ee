package redisbackend_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/strategies"
)

// openAs opens a cache on a backend of its own, as another process would.
func openAs(t *testing.T, name string, options redisbackend.Options) (*shardcache.Cache[string, string], error) {
	t.Helper()
	options.Logger = slog.New(slog.DiscardHandler)
	backend, err := redisbackend.New(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, backend.Close()) })
	cache, err := shardcache.New(shardcache.Options[string, string]{Remote: backend, Name: name, TTL: time.Hour, Logger: options.Logger})
	if err == nil {
		t.Cleanup(func() { assert.NoError(t, cache.Close()) })
	}
	return cache, err
}

func mustOpenAs(t *testing.T, name string, options redisbackend.Options) *shardcache.Cache[string, string] {
	t.Helper()
	cache, err := openAs(t, name, options)
	require.NoError(t, err)
	return cache
}

func fixedOn(nodes ...redisbackend.Node) redisbackend.Options {
	return redisbackend.Options{Mode: redisbackend.Fixed, Nodes: nodes}
}

func TestClearSparesACacheWhoseNameStartsWithItsOwn(t *testing.T) {
	t.Parallel()
	for _, mode := range bareModes {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			f, inner := startTopology(t, mode)
			outer, keys := inner, someKeys(50)
			if mode == redisbackend.Proxy { // which cannot clear, but shares its servers with a client that can
				outer = fixedOn(f.nodes()...)
			}
			for name, nested := range map[string]string{"app": "app:users", "a:b": "a:b:c:d", "[x]*": "[x]*:{y}", "e": "e:"} {
				app, users := mustOpenAs(t, name, outer), mustOpenAs(t, nested, inner)
				own := append(someKeys(20), "user:1", "users2:1", "c:1")
				storeAll(t, app, own)
				require.NoError(t, app.Clear(t.Context()), "the other cache has no keys yet")

				storeAll(t, app, own)
				storeAll(t, users, keys)
				assert.ErrorContains(t, app.Clear(t.Context()), nested)
				assert.Equal(t, len(keys), countIn(t, users, keys))
				assert.Zero(t, countIn(t, app, own))
				if mode != redisbackend.Proxy {
					require.NoError(t, users.Clear(t.Context()))
					assert.Zero(t, countIn(t, users, keys))
				}
			}
		})
	}
}

func TestFixedRefusesAClientThatPlacesKeysDifferently(t *testing.T) {
	t.Parallel()
	f, keys := startFleet(t, 4), someKeys(50)
	three := f.nodes(0, 1, 2)
	edited := func(edit func(nodes []redisbackend.Node)) []redisbackend.Node {
		nodes := slices.Clone(three)
		edit(nodes)
		return nodes
	}
	unnamed := func(host string) redisbackend.Options {
		return fixedOn(edited(func(nodes []redisbackend.Node) {
			for i := range nodes {
				nodes[i] = redisbackend.Node{URL: strings.Replace(nodes[i].URL, "127.0.0.1", host, 1)}
			}
		})...)
	}
	placedBy := func(s strategies.Strategy) redisbackend.Options {
		return redisbackend.Options{Mode: redisbackend.Fixed, Nodes: three, Strategy: s}
	}
	for name, c := range map[string]struct {
		first, second redisbackend.Options
		difference    string
	}{
		"more":     {fixedOn(three...), fixedOn(f.nodes()...), `only this client has "d"`},
		"":         {fixedOn(three...), fixedOn(f.nodes(0)...), `only they have "b", "c"`},
		"spelling": {unnamed("127.0.0.1"), unnamed("localhost"), `only this client has "localhost:`},
		"weight":   {fixedOn(three...), fixedOn(edited(func(n []redisbackend.Node) { n[1].Weight = 3 })...), `weight of "b"`},
		"swapped":  {fixedOn(three...), fixedOn(edited(func(n []redisbackend.Node) { n[0].URL, n[1].URL = n[1].URL, n[0].URL })...), `node "b"`},
		"strategy": {fixedOn(three...), placedBy(strategies.Jump()), "jump"},
		"tags":     {placedBy(strategies.WithTags(strategies.Jump(), strategies.RedisTags())), placedBy(strategies.WithTags(strategies.Jump(), strategies.Tags{})), "strategy"},
	} {
		first := mustOpenAs(t, name, c.first)
		storeAll(t, first, keys)
		_, err := openAs(t, name, c.second)
		assert.ErrorContains(t, err, c.difference, name)
		assert.Equal(t, len(keys), countIn(t, first, keys), name)
		assert.Equal(t, len(keys), countIn(t, mustOpenAs(t, name, c.first), keys), name)
	}
	assert.EqualValues(t, 0, f.servers[3].Do("DBSIZE"), "a refused client leaves nothing behind")
}

func TestFixedAdmitsClientsThatPlaceKeysAlike(t *testing.T) {
	t.Parallel()
	f, keys := startFleet(t, 3), someKeys(50)
	reversed, renamed := f.nodes(), f.nodes()
	slices.Reverse(reversed)
	for i := range renamed {
		renamed[i].Name = ""
	}
	doubled := append(f.nodes(), redisbackend.Node{Name: "d", URL: "localhost" + strings.TrimPrefix(f.servers[0].Addr(), "127.0.0.1")})
	for name, pair := range map[string][2]redisbackend.Options{
		"order":             {fixedOn(f.nodes()...), fixedOn(reversed...)},
		"one node":          {fixedOn(f.nodes(0)...), fixedOn(renamed[0])},
		"by position":       {{Mode: redisbackend.Fixed, Nodes: f.nodes(), Strategy: strategies.Jump()}, {Mode: redisbackend.Fixed, Nodes: renamed, Strategy: strategies.Jump()}},
		"two on one server": {fixedOn(doubled...), fixedOn(doubled...)},
	} {
		storeAll(t, mustOpenAs(t, name, pair[0]), keys)
		assert.Equal(t, len(keys), countIn(t, mustOpenAs(t, name, pair[1]), keys), name)
	}
}

func TestFixedRefusesAClientThatStartedOutOfReach(t *testing.T) {
	t.Parallel()
	f, keys := startFleet(t, 3), someKeys(50)
	first := mustOpenAs(t, "app", fixedOn(f.nodes(0, 1)...))
	storeAll(t, first, keys)

	// It reaches only the server that the first client does not use.
	nodes := f.nodes()
	links := []interface{ Heal() }{}
	for i := range 2 {
		link := redistest.StartRelay(t, f.servers[i].Addr())
		link.Cut()
		nodes[i].URL, links = link.Addr(), append(links, link)
	}
	second := mustOpenAs(t, "app", fixedOn(nodes...))
	for _, link := range links {
		link.Heal()
	}
	eventually(t, "the second client is refused", func() bool {
		_, err := second.GetMany(t.Context(), keys)
		return err != nil && strings.Contains(err.Error(), `only this client has "c"`)
	})
	assert.ErrorContains(t, second.Set(t.Context(), keys[0], "other"), "Options.NodesVersion")
	assert.ErrorContains(t, second.Clear(t.Context()), "Options.NodesVersion")
	assert.Equal(t, len(keys), countIn(t, first, keys))
}

func TestFixedReportsNoSuccessAtANodeBeforeItHasReadItsRecord(t *testing.T) {
	t.Parallel()
	f, ctx := startFleet(t, 2), t.Context()
	mustOpenAs(t, "app", fixedOn(f.nodes()...))

	link := redistest.StartRelay(t, f.servers[1].Addr())
	link.Cut()
	wrong := mustOpenAs(t, "app", fixedOn(redisbackend.Node{Name: "b", URL: link.Addr()}))
	var callers sync.WaitGroup
	for _, call := range []func() error{
		func() error { return wrong.Set(ctx, "a", "misplaced") },
		func() error { return wrong.Delete(ctx, "b") },
		func() error { _, _, err := wrong.Get(ctx, "c"); return err },
		func() error { _, err := wrong.GetMany(ctx, someKeys(5)); return err },
	} {
		callers.Go(func() {
			eventually(t, "the call is refused", func() bool {
				err := call()
				return !assert.Error(t, err) || strings.Contains(err.Error(), `only they have "a"`)
			})
		})
	}
	time.Sleep(100 * time.Millisecond) // for the calls to wait for the node
	link.Heal()
	callers.Wait()
}

func TestFixedUsesANodeThatWasDownWhenItsCacheWasOpened(t *testing.T) {
	t.Parallel()
	f, ctx := startFleet(t, 2), t.Context()
	link, nodes := redistest.StartRelay(t, f.servers[1].Addr()), f.nodes()
	nodes[1].URL = link.Addr()
	link.Refuse()
	cache, keys := mustOpenAs(t, "app", fixedOn(nodes...)), someKeys(20)
	assert.True(t, slices.ContainsFunc(keys, func(key string) bool { return cache.Set(ctx, key, "v") == nil }), "the other node serves")
	require.NoError(t, link.Listen())
	for _, key := range keys {
		eventually(t, "a write succeeds", func() bool { return cache.Set(ctx, key, "v") == nil })
	}
}

func TestFixedPutsBackALostRecord(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 2, "user app on >pw ~sc1:* ~app:* "+redisbackend.RequiredCommands)
	nodes := f.nodes()
	for i := range nodes {
		nodes[i].URL = "redis://app:pw@" + f.servers[i].Addr()
	}
	first := mustOpenAs(t, "app", fixedOn(nodes...))
	f.servers[0].Do("FLUSHALL")
	eventually(t, "the record is back", func() bool { return f.servers[0].Do("DBSIZE") == int64(1) })
	_, err := openAs(t, "app", fixedOn(nodes[0]))
	assert.ErrorContains(t, err, `only they have "b"`)
	storeAll(t, first, someKeys(10))
}

func TestFixedTakesAChangeOfNodesUnderAHigherVersion(t *testing.T) {
	t.Parallel()
	f, ctx, keys := startFleet(t, 3), t.Context(), someKeys(50)
	before, after := fixedOn(f.nodes(0, 1)...), fixedOn(f.nodes()...)
	old := cacheOn(t, connect(t, before), shardcache.Options[string, string]{Name: "app", MaxEntries: 100})
	storeAll(t, old, keys)
	require.Equal(t, len(keys), countIn(t, old, keys)) // which makes local copies

	after.NodesVersion = 1
	storeAll(t, mustOpenAs(t, "app", after), keys)
	eventually(t, "the old client serves nothing", func() bool {
		found, err := old.GetMany(ctx, keys)
		return len(found) == 0 && err != nil
	})
	assert.ErrorContains(t, old.Delete(ctx, "k"), `only they have "c"`)
	loaded, err := old.GetOrLoad(ctx, keys[0], func(context.Context, string) (string, error) { return "loaded", nil })
	require.NoError(t, err)
	assert.Equal(t, "loaded", loaded)
	_, err = openAs(t, "app", before)
	assert.ErrorContains(t, err, `only they have "c"`)

	after.NodesVersion = 0
	assert.Equal(t, len(keys), countIn(t, mustOpenAs(t, "app", after), keys), "the version matters only to a change")
	before.NodesVersion = 2
	mustOpenAs(t, "app", before)
	eventually(t, "the old client is admitted again", func() bool { return old.Set(ctx, "k", "v") == nil })
}

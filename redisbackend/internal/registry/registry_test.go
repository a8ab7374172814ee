package registry_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend/internal/registry"
	"github.com/shardcache/shardcache/strategies"
)

func layoutOf(t *testing.T, strategy strategies.Strategy, version uint, names ...string) *registry.Layout {
	t.Helper()
	var nodes []strategies.Node
	for _, name := range names {
		nodes = append(nodes, strategies.Node{Name: name})
	}
	placement, err := strategies.New(strategy, nodes)
	require.NoError(t, err)
	return registry.NewLayout(placement, strategy, version)
}

// reach returns servers as the nodes a, b, c and so on.
func reach(servers ...*redistest.Server) (reached []registry.Server) {
	for i, server := range servers {
		reached = append(reached, registry.Server{
			Node: string(rune('a' + i)), ID: uint64(i + 1),
			Eval: func(_ context.Context, script, key string, args ...string) (any, error) {
				return server.Do(append([]string{"EVAL", script, "1", key}, args...)...), nil
			},
		})
	}
	return reached
}

func over(layout *registry.Layout, servers []registry.Server) *registry.Registry {
	return registry.New(registry.Config{Layout: layout, Servers: func() []registry.Server { return servers }, Refused: func(string, error) {}})
}

func TestTheStoredFormatIsPinned(t *testing.T) {
	t.Parallel()
	servers := redistest.StartMany(t, 2)
	_, err := over(layoutOf(t, nil, 7, "a", "b"), reach(servers...)).Register(t.Context(), "app", false)
	require.NoError(t, err)
	assert.Equal(t, `{"format":1,"version":7,"digest":"22f7811db27bc29a","share":1,"node":"b","strategy":"rendezvous",`+
		`"nodes":[{"name":"a","weight":1},{"name":"b","weight":1}]}`, servers[1].Do("GET", "sc1::cache:app"))

	_, err = over(nil, reach(servers[0])).Register(t.Context(), "app:users", false)
	require.NoError(t, err)
	assert.Equal(t, `{"format":1}`, servers[0].Do("GET", "sc1::cache:app:users"))
}

func TestWhatBecomesOfTheRecordThatAServerHolds(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for held, conflict := range map[string]string{
		"damaged":                               "",
		`{"format":1}`:                          "",
		`{"format":1,"digest":"0"}`:             "",
		`{"format":1,"digest":"0","version":1}`: `only this client has "a"`,
		`{"format":1,"digest":"0","version":2}`: `only this client has "a"`,
		`{"format":2,"digest":[]}`:              "later release",
	} {
		server.Do("SET", registry.Key("app"), held)
		_, err := over(layoutOf(t, nil, 1, "a"), reach(server)).Register(t.Context(), "app", false)
		if conflict == "" {
			require.NoError(t, err, held)
			assert.Contains(t, server.Do("GET", registry.Key("app")), `"version":1`)
		} else {
			assert.ErrorContains(t, err, conflict)
			assert.Equal(t, held, server.Do("GET", registry.Key("app")))
		}
	}
}

func TestARecordLastsAsLongAsItsCachesKeysMay(t *testing.T) {
	t.Parallel()
	const month = 30 * 24 * 60 * 60
	server, key := redistest.Start(t), registry.Key("app:users")
	lifeAfter := func(expires bool) any {
		_, err := over(nil, reach(server)).Register(t.Context(), "app:users", expires)
		require.NoError(t, err)
		return server.Do("TTL", key)
	}
	assert.InDelta(t, month, lifeAfter(true), 60)
	server.Do("EXPIRE", key, "1000")
	assert.InDelta(t, month, lifeAfter(true), 60)
	assert.EqualValues(t, -1, lifeAfter(false))
	assert.EqualValues(t, -1, lifeAfter(true))
}

func TestTheLoserOfARaceTakesItsRecordsBack(t *testing.T) {
	t.Parallel()
	servers := redistest.StartMany(t, 2)
	const rival = `{"format":1,"digest":"0"}`
	reached := reach(servers...)
	eval := reached[1].Eval
	reached[1].Eval = func(ctx context.Context, script, key string, args ...string) (any, error) {
		defer servers[1].Do("SET", key, rival, "NX")
		return eval(ctx, script, key, args...)
	}
	_, err := over(layoutOf(t, nil, 0, "a", "b"), reached).Register(t.Context(), "app", false)
	require.Error(t, err)
	assert.Nil(t, servers[0].Do("GET", registry.Key("app")))
	assert.Equal(t, rival, servers[1].Do("GET", registry.Key("app")))
}

func TestOnlyCachesInUseAreKeptOnRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int32
		r := over(nil, []registry.Server{{ID: 1, Eval: func(context.Context, string, string, ...string) (any, error) {
			asked.Add(1)
			return []any{`{"format":1}`, int64(-1)}, nil
		}}})
		go r.Run(t.Context())
		entry, err := r.Register(t.Context(), "app:users", true)
		require.NoError(t, err)
		time.Sleep(time.Minute)
		synctest.Wait()
		assert.InDelta(t, 30, asked.Swap(0), 2)

		runtime.KeepAlive(entry)
		runtime.GC()
		time.Sleep(time.Minute)
		assert.Zero(t, asked.Load())
	})
}

func TestACacheThatWasRefusedAtOnceNeverWritesItsRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var held atomic.Value
		held.Store(`{"format":1,"digest":"0"}`)
		r := over(layoutOf(t, nil, 0, "a"), []registry.Server{{Node: "a", ID: 1, Eval: func(_ context.Context, _, _ string, swap ...string) (any, error) {
			assert.Empty(t, swap)
			return []any{held.Load(), int64(-1)}, nil
		}}})
		go r.Run(t.Context())
		entry, err := r.Register(t.Context(), "app", true)
		require.Error(t, err)
		held.Store("") // the server has restarted
		time.Sleep(5 * time.Second)
		runtime.KeepAlive(entry)
	})
}

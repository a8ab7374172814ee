package promredis_test

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/contrib/prometheus/internal/scrapetest"
	"github.com/shardcache/shardcache/contrib/prometheus/promcache"
	"github.com/shardcache/shardcache/contrib/prometheus/promredis"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
)

const fenced = `shardcache_redis_fenced{backend="main"}`

func ofNode(metric, node string) string {
	return fmt.Sprintf(`shardcache_redis_node_%s{backend="main",node=%q}`, metric, node)
}

func inState(node, state string) string {
	return fmt.Sprintf(`shardcache_redis_node_state{backend="main",node=%q,state=%q}`, node, state)
}

func TestAScrapeShowsANodeFailAndReturn(t *testing.T) {
	a, b := redistest.Start(t), redistest.Start(t)
	backend, err := redisbackend.New(t.Context(), redisbackend.Options{
		Nodes:  []redisbackend.Node{{Name: "a", URL: a.URL()}, {Name: "b", URL: b.URL()}},
		Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	defer backend.Close()
	cache, err := shardcache.New(shardcache.Options[string, int]{Remote: backend, Name: "users", TTL: time.Hour})
	require.NoError(t, err)
	defer cache.Close()
	scrape := scrapetest.Register(t, promredis.NewCollector("main", backend), promcache.NewCollector("users", cache))

	read := func() {
		keys := make([]string, 32)
		for i := range keys {
			keys[i] = fmt.Sprint("secret", i)
		}
		_, err := cache.GetOrLoadMany(t.Context(), keys, func(context.Context, []string) (map[string]int, error) { return nil, nil })
		require.NoError(t, err)
	}
	await := func(series string) map[string]float64 {
		for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(10 * time.Millisecond) {
			if page := scrape(); page[series] > 0 {
				return page
			}
			require.True(t, time.Now().Before(deadline), "%s stays zero", series)
		}
	}

	read()
	page := await(inState("b", "up"))
	assert.Subset(t, page, map[string]float64{fenced: 0, inState("b", "down"): 0, ofNode("ejections_total", "b"): 0})
	assert.Positive(t, page[ofNode("request_duration_seconds_count", "b")])
	assert.Positive(t, page[ofNode("request_duration_seconds_sum", "b")])

	require.NoError(t, b.Pause())
	read()
	await(ofNode("request_failures_total", "b"))
	page = await(inState("b", "down"))
	assert.Subset(t, page, map[string]float64{
		inState("b", "up"): 0, ofNode("ejections_total", "b"): 1,
		inState("a", "down"): 0, ofNode("ejections_total", "a"): 0,
	})
	assert.Positive(t, page[`shardcache_remote_faults_total{cache="users",cause="unreachable"}`])
	assert.NotContains(t, fmt.Sprint(page), "secret")

	require.NoError(t, b.Resume())
	page = await(inState("b", "up"))
	assert.Subset(t, page, map[string]float64{inState("b", "down"): 0, ofNode("ejections_total", "b"): 1})

	a.Kill()
	b.Kill()
	await(fenced)
}

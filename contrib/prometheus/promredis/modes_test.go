package promredis_test

import (
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/contrib/prometheus/internal/scrapetest"
	"github.com/shardcache/shardcache/contrib/prometheus/promredis"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
)

func TestAScrapeShowsANodeFailInTheBareModes(t *testing.T) {
	for _, mode := range []redisbackend.Mode{redisbackend.Fixed, redisbackend.Cluster, redisbackend.Proxy} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			addrs, killFirst := redistest.StartPair(t, mode.String())
			lost, kept := addrs[0], addrs[1]
			backend, err := redisbackend.New(t.Context(), redisbackend.Options{
				Mode: mode, Nodes: []redisbackend.Node{{URL: lost}, {URL: kept}}, Logger: slog.New(slog.DiscardHandler),
			})
			require.NoError(t, err)
			defer backend.Close()
			cache, err := shardcache.New(shardcache.Options[string, int]{Remote: backend, Name: "users"})
			require.NoError(t, err)
			defer cache.Close()
			scrape := scrapetest.Register(t, promredis.NewCollector("main", backend))
			await := func(series string) (page map[string]float64) {
				for start := time.Now(); page[series] == 0; page = scrape() {
					require.Less(t, time.Since(start), 20*time.Second, "%s stays zero in %v", series, page)
					time.Sleep(10 * time.Millisecond)
				}
				return page
			}

			for i := range 64 {
				require.NoError(t, cache.Set(t.Context(), strconv.Itoa(i), i))
			}
			page := await(inState(lost, "up"))
			assert.Subset(t, page, map[string]float64{fenced: 0, ofNode("ejections_total", lost): 0})
			assert.Positive(t, page[ofNode("request_duration_seconds_count", lost)])

			killFirst()
			page = await(inState(lost, "down"))
			assert.Subset(t, page, map[string]float64{
				fenced: 0, inState(lost, "up"): 0, ofNode("ejections_total", lost): 1,
				inState(kept, "down"): 0, ofNode("ejections_total", kept): 0,
			})
		})
	}
}

func TestAScrapeCountsFailovers(t *testing.T) {
	t.Parallel()
	for outcome, trusting := range map[string]bool{"warm": true, "cold": false} {
		s := redistest.StartService(t, redistest.Endpoint, "user default on nopass ~* +@all -wait")
		backend, err := redisbackend.New(t.Context(), redisbackend.Options{URL: s.URL(), TrustFailover: trusting, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		defer backend.Close()
		collect := scrapetest.Register(t, promredis.NewCollector("main", backend))
		series := func(outcome string) string {
			return `shardcache_redis_failovers_total{backend="main",outcome="` + outcome + `"}`
		}

		require.NoError(t, s.Replica.Await("EXISTS sc1:default:failover", ":1"))
		assert.Subset(t, collect(), map[string]float64{series("warm"): 0, series("cold"): 0})
		s.Crash()
		require.Eventually(t, func() bool { return collect()[series(outcome)] == 1 }, 30*time.Second, 20*time.Millisecond, outcome)
		assert.EqualValues(t, 1, collect()[series("warm")]+collect()[series("cold")])
	}
}

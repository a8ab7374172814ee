package otelredis_test

import (
	"fmt"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/contrib/otel/internal/oteltest"
	"github.com/shardcache/shardcache/contrib/otel/otelredis"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
)

func TestMetricsAndSpansShowANodeFailInTheBareModes(t *testing.T) {
	t.Parallel()
	for _, mode := range []redisbackend.Mode{redisbackend.Fixed, redisbackend.Cluster, redisbackend.Proxy} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			addrs, killFirst := redistest.StartPair(t, mode.String())
			backend, err := redisbackend.New(t.Context(), redisbackend.Options{
				Mode: mode, Nodes: []redisbackend.Node{{URL: addrs[0]}, {URL: addrs[1]}}, Logger: slog.New(slog.DiscardHandler),
			})
			require.NoError(t, err)
			defer backend.Close()
			meters, collect := oteltest.Metrics(t)
			tracers, recorder := oteltest.Spans()
			cache := newCache(t, otelredis.Trace(tracers, backend), 0)
			_, err = otelredis.RegisterMetrics(meters, "main", backend)
			require.NoError(t, err)
			series := func(name, more string) string {
				return fmt.Sprintf("shardcache.redis.node.%s{shardcache.redis.backend.name=main,shardcache.redis.node.name=%s%s}", name, addrs[0], more)
			}

			var keys []string
			for i := range 64 {
				keys = append(keys, strconv.Itoa(i))
				require.NoError(t, cache.Set(t.Context(), keys[i], i))
			}
			assert.Positive(t, collect()[series("requests", "")])

			killFirst()
			var values map[string]float64
			for start := time.Now(); values[series("status", ",shardcache.redis.node.state=down")] == 0; values = collect() {
				require.Less(t, time.Since(start), 20*time.Second, "the node stays up in %v", values)
				time.Sleep(10 * time.Millisecond)
			}
			assert.EqualValues(t, 1, values[series("ejections", "")])

			_, _ = cache.GetMany(t.Context(), keys)
			failure := "unavailable"
			if mode == redisbackend.Proxy {
				failure = "" // the other proxy takes the call
			}
			assert.Contains(t, oteltest.Describe(recorder.Ended()), span("GetMany", len(keys), failure))
		})
	}
}

func TestMetricsCountFailovers(t *testing.T) {
	t.Parallel()
	for outcome, trusting := range map[string]bool{"warm": true, "cold": false} {
		s := redistest.StartService(t, redistest.Endpoint, "user default on nopass ~* +@all -wait")
		backend, err := redisbackend.New(t.Context(), redisbackend.Options{URL: s.URL(), TrustFailover: trusting, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		defer backend.Close()
		meters, collect := oteltest.Metrics(t)
		_, err = otelredis.RegisterMetrics(meters, "main", backend)
		require.NoError(t, err)
		series := func(outcome string) string {
			return "shardcache.redis.failovers{shardcache.redis.backend.name=main,shardcache.redis.failover.outcome=" + outcome + "}"
		}

		require.NoError(t, s.Replica.Await("EXISTS sc1:default:failover", ":1"))
		assert.Subset(t, collect(), map[string]float64{series("warm"): 0, series("cold"): 0})
		s.Crash()
		require.Eventually(t, func() bool { return collect()[series(outcome)] == 1 }, 30*time.Second, 20*time.Millisecond, outcome)
		assert.EqualValues(t, 1, collect()[series("warm")]+collect()[series("cold")])
	}
}

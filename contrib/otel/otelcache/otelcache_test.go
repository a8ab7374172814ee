package otelcache_test

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/contrib/otel/internal/oteltest"
	"github.com/shardcache/shardcache/contrib/otel/otelcache"
)

type fixed shardcache.Stats

func (f fixed) Stats() shardcache.Stats { return shardcache.Stats(f) }

func TestEachStatisticHasItsInstrument(t *testing.T) {
	provider, collect := oteltest.Metrics(t)
	_, err := otelcache.RegisterMetrics(provider, "users", fixed{
		Hits: 100, RemoteHits: 1, Misses: 2, Entries: 3, Weight: 4, Evictions: 5, Expirations: 6,
		Unreachable: 7, Undecodable: 8, Unstorable: 9,
		Loads: 10, LoadTime: 1500 * time.Millisecond, LoadFailures: 11, Refreshes: 12, StaleAnswers: 13,
		LoadsRunning: 14, LoadsWaiting: 15, LoadsCancelled: 16,
	})
	require.NoError(t, err)
	assert.Equal(t, map[string]float64{
		"shardcache.hits{shardcache.cache.name=users,shardcache.tier=local}":                              99,
		"shardcache.hits{shardcache.cache.name=users,shardcache.tier=remote}":                             1,
		"shardcache.misses{shardcache.cache.name=users}":                                                  2,
		"shardcache.local.entry.count{shardcache.cache.name=users}":                                       3,
		"shardcache.local.weight{shardcache.cache.name=users}":                                            4,
		"shardcache.local.evictions{shardcache.cache.name=users}":                                         5,
		"shardcache.local.expirations{shardcache.cache.name=users}":                                       6,
		"shardcache.remote.faults{shardcache.cache.name=users,shardcache.remote.fault.cause=unreachable}": 7,
		"shardcache.remote.faults{shardcache.cache.name=users,shardcache.remote.fault.cause=undecodable}": 8,
		"shardcache.remote.faults{shardcache.cache.name=users,shardcache.remote.fault.cause=unstorable}":  9,
		"shardcache.loads{shardcache.cache.name=users}":                                                   10,
		"shardcache.load.time{shardcache.cache.name=users}":                                               1.5,
		"shardcache.load.failures{shardcache.cache.name=users}":                                           11,
		"shardcache.load.refreshes{shardcache.cache.name=users}":                                          12,
		"shardcache.load.stale_answers{shardcache.cache.name=users}":                                      13,
		"shardcache.load.running{shardcache.cache.name=users}":                                            14,
		"shardcache.load.waiting{shardcache.cache.name=users}":                                            15,
		"shardcache.load.cancelled{shardcache.cache.name=users}":                                          16,
	}, collect())
}

func TestCachesShareAProviderUntilUnregistered(t *testing.T) {
	const first, second = "shardcache.misses{shardcache.cache.name=first}", "shardcache.misses{shardcache.cache.name=second}"
	provider, collect := oteltest.Metrics(t)
	registration, err := otelcache.RegisterMetrics(provider, "first", fixed{Misses: 1})
	require.NoError(t, err)
	_, err = otelcache.RegisterMetrics(provider, "second", fixed{Misses: 2})
	require.NoError(t, err)
	assert.Subset(t, collect(), map[string]float64{first: 1, second: 2})

	require.NoError(t, registration.Unregister())
	assert.NotContains(t, collect(), first)
	assert.Contains(t, collect(), second)
}

func newCache(t *testing.T) *shardcache.Cache[string, int] {
	cache, err := shardcache.New(shardcache.Options[string, int]{MaxEntries: 10, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = cache.Close() })
	return cache
}

func TestALoadIsAChildOfItsCallerAndAHitCostsNothing(t *testing.T) {
	provider, recorder := oteltest.Spans()
	var inLoader trace.SpanContext
	cache, loader := newCache(t), otelcache.TraceLoader(provider, "users", func(ctx context.Context, _ string) (int, error) {
		inLoader = trace.SpanContextFromContext(ctx)
		return 7, nil
	})
	ctx, request := provider.Tracer("test").Start(t.Context(), "request")
	value, err := cache.GetOrLoad(ctx, "secret", loader)
	require.NoError(t, err)
	assert.Equal(t, 7, value)
	assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = cache.GetOrLoad(ctx, "secret", loader) }))

	spans := recorder.Ended()
	require.Equal(t, []string{"load users{shardcache.cache.name=users,shardcache.load.key.count=1} Unset"}, oteltest.Describe(spans))
	assert.Equal(t, request.SpanContext(), spans[0].Parent())
	assert.Equal(t, inLoader, spans[0].SpanContext())
}

func TestABatchSpanCountsTheMissingKeys(t *testing.T) {
	provider, recorder := oteltest.Spans()
	cache := newCache(t)
	require.NoError(t, cache.Set(t.Context(), "a", 1))
	values, err := cache.GetOrLoadMany(t.Context(), []string{"a", "b", "c"}, otelcache.TraceBatchLoader(provider, "users",
		func(context.Context, []string) (map[string]int, error) { return map[string]int{"b": 2}, nil }))
	require.NoError(t, err)
	assert.Equal(t, map[string]int{"a": 1, "b": 2}, values)
	assert.Equal(t, []string{"load users{shardcache.cache.name=users,shardcache.load.key.count=2} Unset"}, oteltest.Describe(recorder.Ended()))
}

func TestAFailedLoadGivesItsClassAndNotItsText(t *testing.T) {
	const common = "shardcache.cache.name=users,shardcache.load.key.count=1"
	for want, cause := range map[string]error{
		common + ",shardcache.load.not_found=true} Unset": shardcache.ErrNotFound,
		"error.type=timeout," + common + "} Error":        context.DeadlineExceeded,
		"error.type=canceled," + common + "} Error":       context.Canceled,
		"error.type=closed," + common + "} Error":         shardcache.ErrClosed,
		"error.type=syscall.Errno," + common + "} Error":  &fs.PathError{Err: syscall.EINVAL},
		"error.type=panic," + common + "} Error":          nil,
	} {
		provider, recorder := oteltest.Spans()
		_, err := newCache(t).GetOrLoad(t.Context(), "secret", otelcache.TraceLoader(provider, "users",
			func(_ context.Context, key string) (int, error) {
				if cause == nil {
					panic(key)
				}
				return 0, fmt.Errorf("%s: %w", key, cause)
			}))
		assert.ErrorContains(t, err, "secret", "the caller gets the whole error")
		assert.Equal(t, []string{"load users{" + want}, oteltest.Describe(recorder.Ended()))
	}
}

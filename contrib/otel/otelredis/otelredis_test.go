package otelredis_test

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/contrib/otel/internal/oteltest"
	"github.com/shardcache/shardcache/contrib/otel/otelcache"
	"github.com/shardcache/shardcache/contrib/otel/otelredis"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

// startBackend names its nodes "a", "b" and so on.
func startBackend(t *testing.T, servers ...*redistest.Server) *redisbackend.Backend {
	options := redisbackend.Options{Logger: slog.New(slog.DiscardHandler)}
	for i, server := range servers {
		options.Nodes = append(options.Nodes, redisbackend.Node{Name: string(rune('a' + i)), URL: server.URL()})
	}
	backend, err := redisbackend.New(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { _ = backend.Close() })
	return backend
}

func newCache(t *testing.T, remote store.Store, maxEntries int) *shardcache.Cache[string, int] {
	cache, err := shardcache.New(shardcache.Options[string, int]{Remote: remote, Name: "users", TTL: time.Hour, MaxEntries: maxEntries})
	require.NoError(t, err)
	t.Cleanup(func() { _ = cache.Close() })
	return cache
}

// span describes a span of the cache "users", given its attributes that vary.
func span(operation string, batchSize int, errorType string) string {
	batch, failure, status := "", "", "Unset"
	if batchSize > 0 {
		batch = fmt.Sprintf("db.operation.batch.size=%d,", batchSize)
	}
	if errorType != "" {
		failure, status = "error.type="+errorType+",", "Error"
	}
	return fmt.Sprintf("%s users{%sdb.operation.name=%[1]s,db.system.name=redis,%[3]sshardcache.cache.name=users} %s",
		operation, batch, failure, status)
}

func TestMetricsAndSpansShowANodeFail(t *testing.T) {
	t.Parallel()
	const (
		fenced = "shardcache.redis.fenced{shardcache.redis.backend.name=main}"
		faults = "shardcache.remote.faults{shardcache.cache.name=users,shardcache.remote.fault.cause=unreachable}"
		ofNode = "shardcache.redis.node.%s{shardcache.redis.backend.name=main,shardcache.redis.node.name=%s%s}"
	)
	counter := func(name, node string) string { return fmt.Sprintf(ofNode, name, node, "") }
	status := func(node, state string) string {
		return fmt.Sprintf(ofNode, "status", node, ",shardcache.redis.node.state="+state)
	}
	servers := redistest.StartMany(t, 2)
	backend := startBackend(t, servers...)
	meters, collect := oteltest.Metrics(t)
	tracers, recorder := oteltest.Spans()
	cache := newCache(t, otelredis.Trace(tracers, backend), 0)
	_, err := otelredis.RegisterMetrics(meters, "main", backend)
	require.NoError(t, err)
	_, err = otelcache.RegisterMetrics(meters, "users", cache)
	require.NoError(t, err)

	await := func(series string) (values map[string]float64) {
		for start := time.Now(); values[series] == 0; values = collect() {
			require.Less(t, time.Since(start), 20*time.Second, "%s stays zero", series)
			time.Sleep(10 * time.Millisecond)
		}
		return values
	}
	var keys []string
	for i := range 32 {
		keys = append(keys, fmt.Sprint("secret", i))
	}
	_, err = cache.GetMany(t.Context(), keys)
	require.NoError(t, err)
	values := await(status("b", "up"))
	assert.Subset(t, values, map[string]float64{fenced: 0, faults: 0, status("b", "down"): 0, counter("ejections", "b"): 0})
	assert.Positive(t, values[counter("requests", "b")])
	assert.Positive(t, values[counter("request.time", "b")])

	require.NoError(t, servers[1].Pause())
	_, err = cache.GetOrLoadMany(t.Context(), keys, func(context.Context, []string) (map[string]int, error) { return nil, nil })
	require.NoError(t, err)
	assert.Contains(t, oteltest.Describe(recorder.Ended()), span("Look", len(keys), "unavailable"))
	await(counter("request.failures", "b"))
	values = await(status("b", "down"))
	assert.Subset(t, values, map[string]float64{status("b", "up"): 0, counter("ejections", "b"): 1, counter("ejections", "a"): 0})
	assert.Positive(t, values[faults])

	for _, server := range servers {
		server.Kill()
	}
	values = await(fenced)
	require.ErrorIs(t, cache.Set(t.Context(), keys[0], 1), redisbackend.ErrUnavailable)
	spans := oteltest.Describe(recorder.Ended())
	assert.Contains(t, spans, span("Set", 0, "unavailable"))
	assert.NotContains(t, fmt.Sprint(values, spans), "secret")
}

func TestEachCallToTheBackendHasASpan(t *testing.T) {
	t.Parallel()
	provider, recorder := oteltest.Spans()
	cache := newCache(t, otelredis.Trace(provider, startBackend(t, redistest.Start(t))), 0)
	ctx, request := provider.Tracer("test").Start(t.Context(), "request")

	require.NoError(t, cache.Set(ctx, "a", 1))
	value, _, err := cache.Get(ctx, "a")
	require.NoError(t, err)
	assert.Equal(t, 1, value)
	require.NoError(t, cache.SetMany(ctx, map[string]int{"b": 2, "c": 3, "d": 4, "e": 5}))
	require.NoError(t, cache.Delete(ctx, "a"))
	require.NoError(t, cache.DeleteMany(ctx, []string{"b", "c"}))
	values, err := cache.GetMany(ctx, []string{"a", "b", "d"})
	require.NoError(t, err)
	assert.Equal(t, map[string]int{"d": 4}, values)
	require.ErrorIs(t, cache.Update(ctx, []string{"d"}, func(*shardcache.Tx[string, int]) error { return assert.AnError }), assert.AnError)
	require.NoError(t, cache.Range(ctx, func(string, int) bool { return true }))
	require.NoError(t, cache.Clear(ctx))
	value, err = cache.GetOrLoad(ctx, "d", func(context.Context, string) (int, error) { return 6, nil })
	require.NoError(t, err)
	assert.Equal(t, 6, value)
	_, err = cache.GetOrLoad(ctx, "e", func(context.Context, string) (int, error) {
		for start := time.Now(); time.Since(start) < 20*time.Second; time.Sleep(10 * time.Millisecond) {
			if spans := recorder.Ended(); spans[len(spans)-1].Name() == "Renew users" {
				break
			}
		}
		return 0, assert.AnError
	})
	require.ErrorIs(t, err, assert.AnError)

	want := []string{span("SetMany", 4, ""), span("DeleteMany", 2, ""), span("GetMany", 3, "")}
	for _, operation := range []string{"Set", "Get", "Delete", "Update", "Scan", "Clear", "Look", "Claim", "Fill", "Renew", "Release"} {
		want = append(want, span(operation, 0, ""))
	}
	got := oteltest.Describe(recorder.Ended())
	assert.Subset(t, got, want)
	assert.Subset(t, want, got)
	for _, s := range recorder.Ended() {
		assert.Equal(t, trace.SpanKindClient, s.SpanKind())
		assert.Equal(t, request.SpanContext(), s.Parent(), s.Name())
	}
}

func TestALocalTierWorksThroughTheWrapper(t *testing.T) {
	t.Parallel()
	provider, recorder := oteltest.Spans()
	backend := startBackend(t, redistest.Start(t))
	reader, writer := newCache(t, otelredis.Trace(provider, backend), 10), newCache(t, backend, 0)
	// read reports whether it was served without a span.
	read := func(want int) bool {
		recorder.Reset()
		got, _, err := reader.Get(t.Context(), "key")
		require.NoError(t, err)
		require.Equal(t, want, got)
		return len(recorder.Started()) == 0
	}
	for version := 1; version <= 2; version++ {
		require.NoError(t, writer.Set(t.Context(), "key", version))
		for start := time.Now(); !read(version); {
			require.Less(t, time.Since(start), 20*time.Second, "no read was a local hit")
		}
	}
}

// Embedding an interface forwards only that interface's methods.
func TestTheWrapperHidesNoOptionalMethod(t *testing.T) {
	t.Parallel()
	backend, spec := startBackend(t, redistest.Start(t)), store.Spec{Name: "users", Expires: true}
	traced := otelredis.Trace(noop.NewTracerProvider(), backend)
	plain, err := backend.Open(spec)
	require.NoError(t, err)
	wrapped, err := traced.Open(spec)
	require.NoError(t, err)
	for method := range reflect.TypeOf(plain).Methods() {
		_, found := reflect.TypeOf(wrapped).MethodByName(method.Name)
		assert.True(t, found, "tracedNamespace must forward %s", method.Name)
	}

	_, err = traced.Open(store.Spec{})
	assert.ErrorContains(t, err, "Options.Name")
}

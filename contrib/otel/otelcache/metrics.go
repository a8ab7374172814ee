// Package otelcache gives a cache OpenTelemetry metrics, and its loaders spans.
// Neither adds any cost to a hit, and no key or value is ever recorded.
//
// Package otelredis does the same for a Redis backend.
package otelcache

import (
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/contrib/otel/internal/telemetry"
)

const (
	tierKey  = attribute.Key("shardcache.tier")
	causeKey = attribute.Key("shardcache.remote.fault.cause")
)

// A Cache is a [shardcache.Cache] or a [shardcache.Local], of any types.
type Cache interface {
	Stats() shardcache.Stats
}

// RegisterMetrics reports the cache's statistics at each collection, with the
// attribute shardcache.cache.name=name. Each cache of a provider needs a name of
// its own. The provider keeps the cache in memory until it is unregistered.
func RegisterMetrics(provider metric.MeterProvider, name string, cache Cache) (metric.Registration, error) {
	var (
		in     = telemetry.NewInstruments(provider)
		hits   = in.Counter("shardcache.hits", "{hit}", "Keys that reads found, by the tier that had them.")
		misses = in.Counter("shardcache.misses", "{miss}", "Keys that reads found in no tier.")

		entries     = in.Amount("shardcache.local.entry.count", "{entry}", "Entries in this process.")
		weight      = in.Amount("shardcache.local.weight", "{weight}", "Total weight of the entries in this process.")
		evictions   = in.Counter("shardcache.local.evictions", "{entry}", "Entries removed to keep within the bound.")
		expirations = in.Counter("shardcache.local.expirations", "{entry}", "Entries removed after their TTL.")

		faults = in.Counter("shardcache.remote.faults", "{fault}", "Keys for which the cache did without the remote store, by cause.")

		loads     = in.Counter("shardcache.loads", "{load}", "Calls of loaders that have returned.")
		loadTime  = in.Seconds("shardcache.load.time", "Time that those calls took together.")
		failures  = in.Counter("shardcache.load.failures", "{load}", "Loads that panicked, timed out, or gave an error other than ErrNotFound.")
		refreshes = in.Counter("shardcache.load.refreshes", "{load}", "Loads in the background.")
		stale     = in.Counter("shardcache.load.stale_answers", "{answer}", "Values served under StaleIfError or StaleIfOffline.")
		running   = in.Amount("shardcache.load.running", "{load}", "Calls of loaders that are under way.")
		waiting   = in.Amount("shardcache.load.waiting", "{load}", "Loads that MaxLoads holds back.")
		cancelled = in.Counter("shardcache.load.cancelled", "{load}", "Loads cancelled because all their callers had left.")
	)
	named := metric.WithAttributes(telemetry.CacheName.String(name))
	return in.Register(func(o metric.Observer) {
		count := func(instrument metric.Int64Observable, n uint64, more ...attribute.KeyValue) {
			o.ObserveInt64(instrument, int64(n), named, metric.WithAttributes(more...))
		}
		stats := cache.Stats()
		count(hits, stats.Hits-stats.RemoteHits, tierKey.String("local"))
		count(hits, stats.RemoteHits, tierKey.String("remote"))
		count(misses, stats.Misses)

		o.ObserveInt64(entries, int64(stats.Entries), named)
		o.ObserveInt64(weight, stats.Weight, named)
		count(evictions, stats.Evictions)
		count(expirations, stats.Expirations)

		count(faults, stats.Unreachable, causeKey.String("unreachable"))
		count(faults, stats.Undecodable, causeKey.String("undecodable"))
		count(faults, stats.Unstorable, causeKey.String("unstorable"))

		count(loads, stats.Loads)
		o.ObserveFloat64(loadTime, stats.LoadTime.Seconds(), named)
		count(failures, stats.LoadFailures)
		count(refreshes, stats.Refreshes)
		count(stale, stats.StaleAnswers)
		o.ObserveInt64(running, int64(stats.LoadsRunning), named)
		o.ObserveInt64(waiting, int64(stats.LoadsWaiting), named)
		count(cancelled, stats.LoadsCancelled)
	})
}

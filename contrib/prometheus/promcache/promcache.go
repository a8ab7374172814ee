// Package promcache exports a cache's statistics to Prometheus. They are read at
// each scrape, so the cache's calls cost no more than before.
//
// Package promredis does the same for a Redis backend.
package promcache

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/contrib/prometheus/internal/scrape"
)

// A Cache is a [shardcache.Cache] or a [shardcache.Local], of any types.
type Cache interface {
	Stats() shardcache.Stats
}

// NewCollector returns a collector whose series have the label cache=name. One
// registry takes any number of them, if their names differ.
func NewCollector(name string, cache Cache) prometheus.Collector {
	return scrape.NewCollector(prometheus.Labels{"cache": name}, func(s scrape.Scrape) {
		stats := cache.Stats()

		hits := s.Family("shardcache_hits_total", "Keys that reads found, by the tier that had them.", "tier")
		hits.Counter(stats.Hits-stats.RemoteHits, "local")
		hits.Counter(stats.RemoteHits, "remote")
		s.Family("shardcache_misses_total", "Keys that reads found in no tier.").Counter(stats.Misses)

		s.Family("shardcache_local_entries", "Entries in this process.").Gauge(int64(stats.Entries))
		s.Family("shardcache_local_weight", "Total weight of the entries in this process.").Gauge(stats.Weight)
		s.Family("shardcache_local_evictions_total", "Entries removed to keep within the bound.").Counter(stats.Evictions)
		s.Family("shardcache_local_expirations_total", "Entries removed after their TTL.").Counter(stats.Expirations)

		faults := s.Family("shardcache_remote_faults_total", "Keys for which the cache did without the remote store, by cause.", "cause")
		faults.Counter(stats.Unreachable, "unreachable")
		faults.Counter(stats.Undecodable, "undecodable")
		faults.Counter(stats.Unstorable, "unstorable")

		s.Family("shardcache_load_duration_seconds", "Calls of loaders that have returned.").Durations(stats.Loads, stats.LoadTime)
		s.Family("shardcache_load_failures_total", "Loads that panicked, timed out, or gave an error other than ErrNotFound.").Counter(stats.LoadFailures)
		s.Family("shardcache_load_refreshes_total", "Loads in the background.").Counter(stats.Refreshes)
		s.Family("shardcache_load_stale_answers_total", "Values served under StaleIfError or StaleIfOffline.").Counter(stats.StaleAnswers)
		s.Family("shardcache_loads_running", "Calls of loaders that are under way.").Gauge(int64(stats.LoadsRunning))
		s.Family("shardcache_loads_waiting", "Loads that MaxLoads holds back.").Gauge(int64(stats.LoadsWaiting))
		s.Family("shardcache_loads_cancelled_total", "Loads cancelled because all their callers had left.").Counter(stats.LoadsCancelled)
	})
}

package promcache_test

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/contrib/prometheus/internal/scrapetest"
	"github.com/shardcache/shardcache/contrib/prometheus/promcache"
)

type fixed shardcache.Stats

func (f fixed) Stats() shardcache.Stats { return shardcache.Stats(f) }

func TestEachStatisticHasItsSeries(t *testing.T) {
	scrape := scrapetest.Register(t, promcache.NewCollector("users", fixed{
		Hits: 100, RemoteHits: 1, Misses: 2, Entries: 3, Weight: 4, Evictions: 5, Expirations: 6,
		Unreachable: 7, Undecodable: 8, Unstorable: 9,
		Loads: 10, LoadTime: 1500 * time.Millisecond, LoadFailures: 11, Refreshes: 12, StaleAnswers: 13,
		LoadsRunning: 14, LoadsWaiting: 15, LoadsCancelled: 16,
	}))
	assert.Equal(t, map[string]float64{
		`shardcache_hits_total{cache="users",tier="local"}`:                 99,
		`shardcache_hits_total{cache="users",tier="remote"}`:                1,
		`shardcache_misses_total{cache="users"}`:                            2,
		`shardcache_local_entries{cache="users"}`:                           3,
		`shardcache_local_weight{cache="users"}`:                            4,
		`shardcache_local_evictions_total{cache="users"}`:                   5,
		`shardcache_local_expirations_total{cache="users"}`:                 6,
		`shardcache_remote_faults_total{cache="users",cause="unreachable"}`: 7,
		`shardcache_remote_faults_total{cache="users",cause="undecodable"}`: 8,
		`shardcache_remote_faults_total{cache="users",cause="unstorable"}`:  9,
		`shardcache_load_duration_seconds_count{cache="users"}`:             10,
		`shardcache_load_duration_seconds_sum{cache="users"}`:               1.5,
		`shardcache_load_failures_total{cache="users"}`:                     11,
		`shardcache_load_refreshes_total{cache="users"}`:                    12,
		`shardcache_load_stale_answers_total{cache="users"}`:                13,
		`shardcache_loads_running{cache="users"}`:                           14,
		`shardcache_loads_waiting{cache="users"}`:                           15,
		`shardcache_loads_cancelled_total{cache="users"}`:                   16,
	}, scrape())
}

func TestCachesShareARegistryByName(t *testing.T) {
	scrape := scrapetest.Register(t,
		promcache.NewCollector("users", fixed{Misses: 1}),
		promcache.NewCollector(`a "b"`+"\n", fixed{Misses: 2}))
	assert.Subset(t, scrape(), map[string]float64{
		`shardcache_misses_total{cache="users"}`:     1,
		`shardcache_misses_total{cache="a \"b\"\n"}`: 2,
	})
}

func TestABadNameFailsAtRegistration(t *testing.T) {
	registry := prometheus.NewRegistry()
	assert.NoError(t, registry.Register(promcache.NewCollector("users", fixed{})))
	assert.ErrorAs(t, registry.Register(promcache.NewCollector("users", fixed{})), new(prometheus.AlreadyRegisteredError))
	assert.ErrorContains(t, registry.Register(promcache.NewCollector("\xff", fixed{})), "UTF-8")
}

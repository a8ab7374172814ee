// Package promredis exports a Redis backend's view of its nodes to Prometheus. A
// scrape reads [redisbackend.Backend.Status], which does no I/O.
//
// It stands apart from package promcache so that a program with only local
// caches links no Redis client.
package promredis

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardcache/shardcache/contrib/prometheus/internal/scrape"
	"github.com/shardcache/shardcache/redisbackend"
)

var states = []redisbackend.State{redisbackend.Up, redisbackend.Joining, redisbackend.Suspect, redisbackend.Down}

// NewCollector returns a collector whose series have the label backend=name. One
// registry takes any number of them, if their names differ.
func NewCollector(name string, backend *redisbackend.Backend) prometheus.Collector {
	return scrape.NewCollector(prometheus.Labels{"backend": name}, func(s scrape.Scrape) {
		status := backend.Status()
		s.Family("shardcache_redis_fenced", "1 while too few nodes answer, so that reads miss and writes fail.").Flag(status.Fenced)
		s.Family("shardcache_redis_rollout", "1 while clients with another node list or strategy are running.").Flag(status.Rollout)
		failovers := s.Family("shardcache_redis_failovers_total", "New primaries behind a URL, which kept the values (warm) or did not (cold).", "outcome")
		failovers.Counter(status.WarmFailovers, "warm")
		failovers.Counter(status.ColdFailovers, "cold")

		var (
			state     = s.Family("shardcache_redis_node_state", "1 for the state that the node is in, and 0 for the others.", "node", "state")
			ejections = s.Family("shardcache_redis_node_ejections_total", "Times that the node went down.", "node")
			requests  = s.Family("shardcache_redis_node_request_duration_seconds", "Round trips with data, each for any number of calls.", "node")
			failures  = s.Family("shardcache_redis_node_request_failures_total", "Round trips that failed.", "node")
			refusals  = s.Family("shardcache_redis_node_refused_writes_total", "Values that the node had no memory for.", "node")
		)
		for _, node := range status.Nodes {
			for _, candidate := range states {
				state.Flag(node.State == candidate, node.Name, candidate.String())
			}
			ejections.Counter(node.Ejections, node.Name)
			requests.Durations(node.Requests, node.RequestTime, node.Name)
			failures.Counter(node.FailedRequests, node.Name)
			refusals.Counter(node.RefusedWrites, node.Name)
		}
	})
}

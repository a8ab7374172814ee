// Package otelredis gives a Redis backend OpenTelemetry metrics for its nodes, and
// spans for its calls. No key or value is ever recorded.
//
// It stands apart from package otelcache so that a program with only local caches
// links no Redis client.
package otelredis

import (
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/shardcache/shardcache/contrib/otel/internal/telemetry"
	"github.com/shardcache/shardcache/redisbackend"
)

const (
	backendKey = attribute.Key("shardcache.redis.backend.name")
	nodeKey    = attribute.Key("shardcache.redis.node.name")
	stateKey   = attribute.Key("shardcache.redis.node.state")
	outcomeKey = attribute.Key("shardcache.redis.failover.outcome")
)

var states = []redisbackend.State{redisbackend.Up, redisbackend.Joining, redisbackend.Suspect, redisbackend.Down}

// RegisterMetrics reports [redisbackend.Backend.Status] at each collection, with
// the attribute shardcache.redis.backend.name=name. Each backend of a provider
// needs a name of its own.
func RegisterMetrics(provider metric.MeterProvider, name string, backend *redisbackend.Backend) (metric.Registration, error) {
	var (
		in        = telemetry.NewInstruments(provider)
		fenced    = in.Amount("shardcache.redis.fenced", "{backend}", "1 while too few nodes answer, so that reads miss and writes fail.")
		rollout   = in.Amount("shardcache.redis.rollout", "{backend}", "1 while clients with another node list or strategy are running.")
		failovers = in.Counter("shardcache.redis.failovers", "{failover}", "New primaries behind a URL, which kept the values (warm) or did not (cold).")

		state       = in.Amount("shardcache.redis.node.status", "{node}", "1 for the state that the node is in, and 0 for the others.")
		ejections   = in.Counter("shardcache.redis.node.ejections", "{ejection}", "Times that the node went down.")
		requests    = in.Counter("shardcache.redis.node.requests", "{request}", "Round trips with data, each for any number of calls.")
		requestTime = in.Seconds("shardcache.redis.node.request.time", "Time that those round trips took together.")
		failures    = in.Counter("shardcache.redis.node.request.failures", "{request}", "Round trips that failed.")
		refusals    = in.Counter("shardcache.redis.node.refused_writes", "{write}", "Values that the node had no memory for.")
	)
	named := metric.WithAttributes(backendKey.String(name))
	return in.Register(func(o metric.Observer) {
		status := backend.Status()
		o.ObserveInt64(fenced, oneIf(status.Fenced), named)
		o.ObserveInt64(rollout, oneIf(status.Rollout), named)
		o.ObserveInt64(failovers, int64(status.WarmFailovers), named, metric.WithAttributes(outcomeKey.String("warm")))
		o.ObserveInt64(failovers, int64(status.ColdFailovers), named, metric.WithAttributes(outcomeKey.String("cold")))
		for _, node := range status.Nodes {
			ofNode := metric.WithAttributes(backendKey.String(name), nodeKey.String(node.Name))
			for _, candidate := range states {
				o.ObserveInt64(state, oneIf(node.State == candidate), ofNode, metric.WithAttributes(stateKey.String(candidate.String())))
			}
			o.ObserveInt64(ejections, int64(node.Ejections), ofNode)
			o.ObserveInt64(requests, int64(node.Requests), ofNode)
			o.ObserveFloat64(requestTime, node.RequestTime.Seconds(), ofNode)
			o.ObserveInt64(failures, int64(node.FailedRequests), ofNode)
			o.ObserveInt64(refusals, int64(node.RefusedWrites), ofNode)
		}
	})
}

func oneIf(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

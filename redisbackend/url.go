package redisbackend

import (
	"context"
	"fmt"

	"github.com/shardcache/shardcache/redisbackend/internal/failover"
	"github.com/shardcache/shardcache/redisbackend/internal/format"
	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/ops"
	"github.com/shardcache/shardcache/redisbackend/internal/redisurl"
	"github.com/shardcache/shardcache/redisbackend/internal/sentinel"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/topology/pinned"
	"github.com/shardcache/shardcache/redisbackend/internal/topology/service"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/strategies"
)

// recordName ends the key of the failover record. No entry's key does, as that has a
// colon after the cache's name.
const recordName = "failover"

// serviceDesign is the design for Options.URL.
func (o Options) serviceDesign() (design, error) {
	parsed, err := redisurl.Parse(o.URL, o.dialer())
	if err != nil {
		return design{}, fmt.Errorf("redisbackend: Options.URL: %w", err)
	}
	config := service.Config{Dialer: parsed.Dialer, RecordKey: format.FleetPrefix(o.Fleet) + recordName, Trusting: o.TrustFailover}
	if config.Dialer.Identity = wire.History; o.TrustFailover {
		config.Dialer.Identity = wire.Anonymous
	}
	switch primary := &parsed.Servers[0]; {
	case parsed.Sentinels != nil:
		config.Sentinels = sentinel.New(primary.Name, parsed.Sentinels, parsed.Dialer)
		primary.Locator = config.Sentinels
	case len(parsed.Servers) > 1:
		config.Dialer.Kind = wire.Cluster
	default:
		config.Dialer.Kind = wire.Any
	}
	d := design{
		// Keys that are named as a Cluster needs them serve any other server too.
		dialer: config.Dialer, format: format.NewEnveloped(o.Fleet, wire.Cluster), semantics: ops.Cache, writeLimit: failover.WriteWait,
		topology: func(fleet *topology.Fleet, links *link.Config) topology.Topology {
			links.KillPrevious = true
			return service.New(fleet, config)
		},
		inspect: func(ctx context.Context, layout topology.Layout) ([]topology.Report, error) {
			return inspectService(ctx, config.Dialer, layout), nil
		},
	}
	for _, e := range parsed.Servers {
		d.layout.Members = append(d.layout.Members, strategies.Node{Name: e.Name})
		d.layout.Endpoints = append(d.layout.Endpoints, []wire.Endpoint{e})
	}
	return d, nil
}

// inspectService reports on the servers, and on what the primaries allow.
func inspectService(ctx context.Context, d wire.Dialer, layout topology.Layout) (reports []topology.Report) {
	if d.Kind != wire.Cluster {
		reports = pinned.Inspect(ctx, d, layout.Endpoints, []float64{1})
	}
	if d.Kind == wire.Cluster || reports[0].Kind == wire.Cluster {
		reports = pinned.InspectCluster(ctx, d, layout.Endpoints)
	}
	var primaries []*topology.Report
	var endpoints []wire.Endpoint
	for i, r := range reports {
		if r.Err == nil && !r.Replica {
			primaries, endpoints = append(primaries, &reports[i]), append(endpoints, r.Endpoint)
		}
	}
	asked := topology.Visit(ctx, d, endpoints, func(ctx context.Context, i int, c *wire.Conn) (err error) {
		if r := primaries[i]; r.Service == nil {
			r.Service = &topology.Service{Replicas: c.Info.OnlineReplicas()}
			r.Service.Wait, r.Service.Tracking, err = c.Allows(ctx)
			r.Service.Warm = d.Identity == wire.History && r.Service.Wait && r.Service.Replicas > 0
		}
		return err
	})
	for i, r := range asked {
		if r.Err != nil {
			*primaries[i] = r
		}
	}
	return reports
}

// service returns the topology of a backend that has a URL, or else nil.
func (b *Backend) service() *service.Topology {
	t, _ := b.client.Topology.(*service.Topology)
	return t
}

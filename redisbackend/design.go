package redisbackend

import (
	"context"
	"fmt"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/format"
	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/redisbackend/internal/ops"
	"github.com/shardcache/shardcache/redisbackend/internal/registry"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/topology/pinned"
	"github.com/shardcache/shardcache/redisbackend/internal/topology/remap"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/strategies"
)

// How long a write waits for its key's node. Under Remap it outlasts the ejection of
// a node that hangs.
const (
	storeWriteLimit = 1900 * time.Millisecond
	remapWriteLimit = 3400 * time.Millisecond
)

// A design is the parts that make up a mode. They are independent of each other, and
// none of them knows the mode.
type design struct {
	layout     topology.Layout // the nodes at the start
	dialer     wire.Dialer     // what is at the other end of a connection
	writeLimit time.Duration
	format     format.Format // how a value is stored
	semantics  ops.Semantics // what a lost server means

	// keyLayout is how this client places a store's keys, if it does.
	keyLayout *registry.Layout

	// topology says who owns a key. It adds to links what it relies on.
	topology func(fleet *topology.Fleet, links *link.Config) topology.Topology
	// inspect finds out the same from outside.
	inspect func(ctx context.Context, layout topology.Layout) ([]topology.Report, error)
}

func (o Options) design() (d design, err error) {
	switch {
	case o.URL != "":
		return o.serviceDesign()
	case o.Mode == Remap:
		d = o.remapDesign()
	default:
		d = o.storeDesign()
	}
	d.dialer = o.dialer()
	if d.layout, err = o.layout(o.Nodes); err != nil || o.Mode != Fixed {
		return d, err
	}
	placement, err := strategies.New(o.Strategy, d.layout.Members)
	if err != nil {
		return d, fmt.Errorf("redisbackend: %w", err)
	}
	d.keyLayout = registry.NewLayout(placement, o.Strategy, o.NodesVersion)
	return d, nil
}

func (o Options) storeDesign() design {
	kind := o.dialer().Kind
	d := design{format: format.NewRaw(kind, o.Mode.String()), semantics: ops.Store, writeLimit: storeWriteLimit, inspect: o.inspectList}
	switch o.Mode {
	case Cluster:
		d.topology = func(fleet *topology.Fleet, links *link.Config) topology.Topology {
			cluster := pinned.NewCluster(fleet)
			links.KillPrevious, links.Redirect = true, cluster.Redirect
			return cluster
		}
		d.inspect = func(ctx context.Context, layout topology.Layout) ([]topology.Report, error) {
			return pinned.InspectCluster(ctx, o.dialer(), layout.Endpoints), nil
		}
	case Proxy:
		d.topology = func(fleet *topology.Fleet, _ *link.Config) topology.Topology { return pinned.NewProxies(fleet) }
	default:
		d.topology = func(fleet *topology.Fleet, links *link.Config) topology.Topology {
			links.KillPrevious = true
			return pinned.NewServers(fleet, o.Strategy)
		}
	}
	return d
}

func (o Options) remapDesign() design {
	config := remap.Config{
		KeyPrefix: format.FleetPrefix(o.Fleet), Strategy: o.Strategy, StrategyID: o.StrategyID, Quorum: membership.Quorum(o.Quorum),
	}
	return design{
		format: format.NewEnveloped(o.Fleet, wire.Standalone), semantics: ops.Cache, writeLimit: remapWriteLimit,
		topology: func(fleet *topology.Fleet, links *link.Config) topology.Topology {
			links.KillPrevious = true
			return remap.New(fleet, config)
		},
		inspect: func(ctx context.Context, layout topology.Layout) ([]topology.Report, error) {
			return remap.Inspect(ctx, o.dialer(), config, layout)
		},
	}
}

func (o Options) dialer() wire.Dialer {
	kinds := [...]wire.Kind{Remap: wire.Standalone, Fixed: wire.Standalone, Cluster: wire.Cluster, Proxy: wire.Proxy}
	return wire.Dialer{Kind: kinds[o.Mode], TLSConfig: o.TLSConfig, Credentials: o.Credentials}
}

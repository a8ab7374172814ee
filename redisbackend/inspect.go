package redisbackend

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/topology/pinned"
)

// A NodeReport is what [Inspect] finds at one node.
type NodeReport struct {
	Name string
	Addr string // without credentials

	// State is Up or Down as the fleet's clients have agreed, and Suspect for a
	// node that they have as up and that did not answer. In the other modes than
	// Remap it is Up if the server answers and its node has one primary.
	State State
	// Replica says that the server stands by, in Fixed or Cluster mode.
	Replica bool
	// Share is the part of the keys that the node owns at present, from a sample.
	Share float64
	// Err says why the node did not answer or cannot serve. The fields below are
	// then zero, and through a proxy so are all but Latency.
	Err error

	Keys           int64 // in its database, whoever wrote them
	UsedMemory     int64 // in bytes
	MaxMemory      int64 // in bytes; zero is no limit
	EvictionPolicy string
	Version        string
	Latency        time.Duration // the median of a few round trips

	// Service is nil but for a primary behind Options.URL. Here Warm says that it has what
	// a warm failover takes: WAIT, and a replica that is online.
	Service *ServiceStatus
}

// Inspect looks at a fleet without joining it, and writes nothing. It reports on
// options.Nodes in their order, and gives each a second to answer. It fails only
// for bad options or with the context.
//
// In Fixed mode each address of a node has a report. In Cluster mode the reports
// are on the servers that the cluster names, if any of options.Nodes answers. With
// options.URL they are on the primary, or on the servers of a Cluster.
func Inspect(ctx context.Context, options Options) ([]NodeReport, error) {
	options, err := options.checked()
	if err != nil {
		return nil, err
	}
	d, err := options.design()
	if err != nil {
		return nil, err
	}
	found, err := d.inspect(ctx, d.layout)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, fmt.Errorf("redisbackend: %w", err)
	}
	reports := make([]NodeReport, len(found))
	for i, r := range found {
		reports[i] = reportOf(r)
	}
	return reports, nil
}

// inspectList is for nodes that keep their keys whether they answer or not.
func (o Options) inspectList(ctx context.Context, layout topology.Layout) ([]topology.Report, error) {
	placement, err := membership.NewPlacement(o.Strategy, "", layout.Members)
	if err != nil {
		return nil, err
	}
	shares := placement.Shares(slices.Repeat([]bool{true}, len(layout.Members)), topology.ShareSamples)
	return pinned.Inspect(ctx, o.dialer(), layout.Endpoints, shares), nil
}

func reportOf(r topology.Report) NodeReport {
	report := NodeReport{
		Name: r.Name, Addr: r.String(), State: states[r.State], Replica: r.Replica, Share: r.Share, Err: r.Err,
		Keys: r.Info.KeysIn("db" + strconv.Itoa(r.Database)), UsedMemory: r.Info.Number("used_memory"), MaxMemory: r.Info.Number("maxmemory"),
		EvictionPolicy: r.Info["maxmemory_policy"], Version: r.Info["redis_version"], Latency: r.Latency,
		Service: (*ServiceStatus)(r.Service),
	}
	if version := r.Info["valkey_version"]; version != "" {
		report.Version = "valkey " + version
	}
	return report
}

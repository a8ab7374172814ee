// Package service is the topology of a Redis that places keys and fails over by itself:
// one endpoint, Sentinel or a Cluster.
//
// Package pinned finds the primaries. To each of them this package adds a shard, which
// runs the protocol of package failover on a connection of its own. The shard supplies
// the stamp, the lease for reads, and the barrier behind which writes wait for replicas.
package service

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/routing"
	"github.com/shardcache/shardcache/redisbackend/internal/sentinel"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/topology/pinned"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// Config describes a service.
type Config struct {
	Dialer wire.Dialer
	// RecordKey holds the failover record. In a Cluster, each shard's tag follows it.
	RecordKey string
	// Sentinels is nil without them.
	Sentinels *sentinel.Service
	// Trusting waits for no replica, and keeps the values through every failover.
	Trusting bool
}

// A Topology is a [topology.Topology].
type Topology struct {
	Config
	fleet *topology.Fleet

	// Both are ready from the start, as the kind of service shows only once it answers.
	single    *pinned.Static
	cluster   *pinned.Cluster
	clustered atomic.Bool

	// Under the fleet's lock.
	joined   bool
	shards   []*shard
	last     *router
	surveyed bool // no shard's claims have changed since the latest survey

	terms                        atomic.Uint64
	warmFailovers, coldFailovers atomic.Uint64
}

// New returns the topology for a fleet that is yet to start.
func New(fleet *topology.Fleet, config Config) *Topology {
	return &Topology{Config: config, fleet: fleet, single: pinned.NewServers(fleet, nil), cluster: pinned.NewCluster(fleet)}
}

// Clustered reports whether the service has turned out to be a Cluster.
func (t *Topology) Clustered() bool { return t.clustered.Load() }

// Failovers counts the new primaries that have kept the values, and those that have not.
func (t *Topology) Failovers() (warm, cold uint64) {
	return t.warmFailovers.Load(), t.coldFailovers.Load()
}

// SetupFault returns the first fault of a shard that waiting will not mend.
func (t *Topology) SetupFault() error {
	for _, o := range t.fleet.Table().Owners {
		if wire.IsSetupError(o.Fault) {
			return o.Node.Wrap(o.Fault)
		}
	}
	return nil
}

// primaries returns the topology that finds them.
func (t *Topology) primaries() topology.Topology {
	if t.Clustered() {
		return t.cluster
	}
	return t.single
}

// Prepare implements [topology.Topology]. It takes only the first list.
func (t *Topology) Prepare(list topology.List) (install func(time.Duration) error, err error) {
	if t.fleet.Table() != nil {
		return nil, errors.New("with Options.URL the service keeps its own list of nodes, which the backend follows")
	}
	installSingle, singleErr := t.single.Prepare(list)
	installCluster, clusterErr := t.cluster.Prepare(list)
	return func(now time.Duration) error {

		t.clustered.Store(len(list.Members) > 1)
		return errors.Join(installSingle(now), installCluster(now))
	}, errors.Join(singleErr, clusterErr)
}

// Connect implements [topology.Topology].
func (t *Topology) Connect(ctx context.Context, n *link.Node) error {
	return t.primaries().Connect(ctx, n)
}

// Probe implements [topology.Topology].
func (t *Topology) Probe(ctx context.Context, n *link.Node, doubted bool) func(time.Duration) error {
	record := t.primaries().Probe(ctx, n, doubted)
	if c := n.Control(); c != nil && c.Kind == wire.Cluster && !t.clustered.Swap(true) {
		record = t.cluster.Probe(ctx, n, doubted)
	}
	n.ProveRole.Store(!t.Clustered()) // a Cluster's server redirects reads once it has stepped down
	return func(now time.Duration) error {
		if s := t.shardAt(n); s != nil && doubted {
			s.askForClaims(now)
		}
		return record(now)
	}
}

func (t *Topology) shardAt(n *link.Node) *shard {
	if at := slices.IndexFunc(t.shards, func(s *shard) bool { return s.node() == n }); at >= 0 {
		return t.shards[at]
	}
	return nil
}

// Join implements [topology.Topology].
func (t *Topology) Join(now time.Duration) {
	t.joined = true
	t.primaries().Join(now)
}

// Step implements [topology.Topology].
func (t *Topology) Step(now time.Duration) {
	t.primaries().Step(now)
	if t.Clustered() {
		t.survey(now)
	}
	for _, s := range t.shards {
		s.step(now)
	}
}

// Table implements [topology.Topology].
func (t *Topology) Table(now time.Duration) (_ *topology.Table, changed bool) {
	inner, changed := t.primaries().Table(now)
	next := &router{Router: inner.Router, clustered: t.Clustered(), owners: make([]owner, len(inner.Owners))}
	table := *inner
	table.Router, table.Owners, table.LeaseEnd = next, slices.Clone(inner.Owners), topology.LeasePerOwner
	if t.joined {
		for i, s := range t.assign(now, inner) {
			next.owners[i] = s.judge(now, &table.Owners[i])
		}
	} else {
		for i := range next.owners {
			next.owners[i].lapsed = routing.Wait
		}
	}
	if len(table.Owners) > 0 && !slices.ContainsFunc(table.Owners, func(o topology.Owner) bool { return !o.Lost }) {
		table.LeaseEnd, table.Lapsed = 0, routing.Unreachable
	}
	changed = changed || t.last == nil || !slices.Equal(t.last.owners, next.owners)
	t.last = next
	return &table, changed
}

// CheckOwner implements [topology.Topology].
func (t *Topology) CheckOwner(ctx context.Context, earlier *topology.Table, owner int, l *link.Link) error {
	was := earlier.Owners[owner]
	if !slices.ContainsFunc(t.fleet.Table().Owners, func(o topology.Owner) bool { return o.Node == was.Node && o.Server == l.Server }) {
		return wire.Unavailable(l.Node.Wrap(errors.New("it has failed or been replaced")).Error())
	}
	inner := *earlier
	inner.Router = earlier.Router.(*router).Router
	return t.primaries().CheckOwner(ctx, &inner, owner, l)
}

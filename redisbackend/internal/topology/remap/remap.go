// Package remap is the topology that moves a lost node's keys to the survivors. The
// protocol is in package membership, which does no I/O. This package carries its
// probes to the nodes, and turns its routes into tables.
package remap

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/strategies"
)

// The fleet probes as often as the protocol expects.
var _ = [1]struct{}{}[topology.Heartbeat-membership.Heartbeat]

// Config is how a client takes part in a fleet.
type Config struct {
	// KeyPrefix starts the keys of the fleet.
	KeyPrefix  string
	Strategy   strategies.Strategy
	StrategyID string
	Quorum     membership.Quorum
}

// Topology is a [topology.Topology] and a [topology.Leaver].
type Topology struct {
	fleet   *topology.Fleet
	config  Config
	builder builder

	// Under the fleet's lock.
	machine   *membership.Machine
	probes    map[*link.Node]*prober
	lastTable *topology.Table
}

// New returns the topology for a fleet that is yet to start.
func New(fleet *topology.Fleet, config Config) *Topology {
	return &Topology{fleet: fleet, config: config, builder: builder{loop: fleet.Loop()}}
}

// Prepare implements [topology.Topology]. Clients hear of each other only through
// nodes that they share, so a new list must keep a name.
func (t *Topology) Prepare(list topology.List) (install func(time.Duration) error, err error) {
	placement, err := membership.NewPlacement(t.config.Strategy, t.config.StrategyID, list.Members)
	if err != nil {
		return nil, err
	}
	present := t.fleet.Table()
	if present == nil {
		return func(now time.Duration) error {
			proveRoleIfAlone(list)
			t.machine, t.probes = membership.New(now, placement, t.config.Quorum), map[*link.Node]*prober{}
			t.machine.BuildWith(t.builder.lazily)
			return nil
		}, nil
	}
	var moved []string
	for _, n := range list.Fresh {
		if slices.ContainsFunc(present.Nodes, func(was *link.Node) bool { return was.Name == n.Name }) {
			moved = append(moved, n.Name)
		}
	}
	if len(list.Fresh)-len(moved) == len(list.Members) {
		return nil, errors.New("the new list shares no node name with the present one: add the new nodes first, then remove the old")
	}
	return func(now time.Duration) error {
		proveRoleIfAlone(list)
		t.machine.Reconfigure(now, placement, moved...)
		kept := slices.Concat(list.Servers...)
		maps.DeleteFunc(t.probes, func(n *link.Node, _ *prober) bool { return !slices.Contains(kept, n) })
		return nil
	}, nil
}

// proveRoleIfAlone is for a fleet of one node. When that has stepped down, no other
// node can tell its clients that its successor takes writes.
func proveRoleIfAlone(list topology.List) {
	for _, servers := range list.Servers {
		servers[0].ProveRole.Store(len(list.Servers) == 1)
	}
}

// Connect implements [topology.Topology]. It opens whichever of the node's two
// connections is missing.
func (t *Topology) Connect(ctx context.Context, n *link.Node) error {
	err := n.OpenControl(ctx, func(ctx context.Context, c *wire.Conn) error { return newViewStore(c, t.config.KeyPrefix).check(ctx) })
	if err != nil {
		return err
	}
	return n.OpenLink(ctx)
}

// Join implements [topology.Topology].
func (t *Topology) Join(now time.Duration) { t.machine.Join(now) }

// Step implements [topology.Topology].
func (t *Topology) Step(now time.Duration) { t.machine.Step(now) }

// Table implements [topology.Topology].
func (t *Topology) Table(now time.Duration) (_ *topology.Table, changed bool) {
	routes, last := t.machine.Routes(), t.lastTable
	next := newTable(routes, t.fleet.NodesLocked(), &t.builder)
	if t.lastTable = next; last == nil {
		return next, false
	}
	for i, o := range next.Owners {
		if t.machine.Behind(now, o.Node.Name) {
			o.Node.Kick()
		}
		if i < len(last.Owners) && last.Owners[i].Node == o.Node && last.Owners[i].Up && o.Known && !o.Up {
			o.Node.Stats.Ejections.Add(1)
		}
	}
	return next, !routesOf(last.Router).SameAs(routes) || last.LeaseEnd <= now && now < next.LeaseEnd
}

// Leave implements [topology.Leaver].
func (t *Topology) Leave(now time.Duration) (done bool) { return t.machine.Resign(now) }

// CheckOwner implements [topology.Topology].
func (t *Topology) CheckOwner(_ context.Context, earlier *topology.Table, owner int, l *link.Link) error {
	was, owners := earlier.Owners[owner], t.fleet.Table().Owners
	if !was.Up || owners[min(owner, len(owners)-1)].Term != was.Term {
		return wire.Unavailable(l.Node.Wrap(errors.New("it has failed or returned, and its values are lost")).Error())
	}
	return nil
}

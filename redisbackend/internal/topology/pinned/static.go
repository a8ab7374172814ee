package pinned

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/strategies"
)

// Static is the [topology.Topology] of a configured list. Each member is an owner,
// served by whichever of its addresses is the primary.
type Static struct {
	roster
	strategy  strategies.Strategy
	proxies   bool
	placement *strategies.Placement
}

// NewServers returns the topology of servers that each hold their own keys.
func NewServers(fleet *topology.Fleet, strategy strategies.Strategy) *Static {
	return &Static{roster: roster{fleet: fleet}, strategy: strategy}
}

// NewProxies returns the topology of proxies that are set up alike, so that any can
// serve any key.
func NewProxies(fleet *topology.Fleet) *Static {
	return &Static{roster: roster{fleet: fleet}, proxies: true}
}

// Prepare implements [topology.Topology]. Of servers, only the addresses can change.
func (t *Static) Prepare(list topology.List) (install func(time.Duration) error, err error) {
	placement, err := strategies.New(t.strategy, list.Members)
	if err != nil {
		return nil, err
	}
	present := t.fleet.Table()
	holdsKeys := present != nil && !t.proxies
	if holdsKeys {
		if err := strandsKeys(present.Router.(*router).placement, placement); err != nil {
			return nil, fmt.Errorf("%w, which would strand keys: in Fixed mode only addresses can change", err)
		}
	}
	return func(time.Duration) error {
		owners, servers := t.enrol(list, present != nil)
		if holdsKeys {
			if err := t.admit(owners); err != nil {
				return err
			}
		}
		for _, o := range owners {
			for _, s := range o.servers {
				s.node.ProveRole.Store(!t.proxies)
			}
		}
		t.placement, t.owners, t.servers = placement, owners, servers
		return nil
	}, nil
}

// enrol returns the owners of a list. Tried says that Connect has been to its fresh nodes.
func (t *Static) enrol(list topology.List, tried bool) (owners []*owner, servers map[*link.Node]*server) {
	servers = map[*link.Node]*server{}
	for _, nodes := range list.Servers {
		var own []*server
		for _, n := range nodes {
			s := t.servers[n]
			if s == nil {
				if s = newServer(n); tried {
					s.note(n.Control(), n.Fault())
				}
			}
			servers[n], own = s, append(own, s)
		}
		owners = append(owners, newOwner(own...))
	}
	return owners, servers
}

// Probe implements [topology.Topology].
func (t *Static) Probe(ctx context.Context, n *link.Node, _ bool) (record func(time.Duration) error) {
	err := t.Connect(ctx, n)
	if !answered(err) {
		n.CloseControl()
	}
	return func(time.Duration) error {
		t.record(n, err)
		return err
	}
}

// Table implements [topology.Topology].
func (t *Static) Table(now time.Duration) (_ *topology.Table, changed bool) {
	next := &router{placement: t.placement}
	if t.proxies {
		next.up = make([]bool, len(t.owners))
	}
	return t.table(now, next)
}

// CheckOwner implements [topology.Topology]. Keys never change their owner.
func (t *Static) CheckOwner(context.Context, *topology.Table, int, *link.Link) error { return nil }

// orderSamples is the number of keys by which a list in another order is judged.
const orderSamples = 10_000

// strandsKeys says how two placements under one strategy differ, if they do.
func strandsKeys(old, next *strategies.Placement) error {
	was, is := old.Nodes(), next.Nodes()
	for _, n := range was {
		at := slices.IndexFunc(is, func(o strategies.Node) bool { return o.Name == n.Name })
		if at < 0 {
			return fmt.Errorf("the list leaves out node %q", n.Name)
		}
		if is[at].Weight != n.Weight {
			return fmt.Errorf("the list changes the weight of node %q", n.Name)
		}
	}
	for _, n := range is {
		if !slices.Contains(was, n) {
			return fmt.Errorf("the list adds node %q", n.Name)
		}
	}
	for i := 0; i < orderSamples && !slices.Equal(was, is); i++ {
		if key := strconv.Itoa(i * i); was[old.Owner(key)] != is[next.Owner(key)] {
			return errors.New("the list is in another order, on which the strategy depends")
		}
	}
	return nil
}

// admit checks that every node which serves now would go on with the same server.
// A node that has lost its primary may be given any.
func (t *Static) admit(next []*owner) error {
	for _, old := range t.owners {
		o := next[slices.IndexFunc(next, func(o *owner) bool { return o.inUse.Name == old.inUse.Name })]
		if slices.Equal(o.servers, old.servers) {
			*o = *old
			continue
		}
		if old.choose() != nil {
			// A stall must not let an empty server stand in for one that is still listed.
			if old.inUse.role == silent && slices.Contains(o.servers, old.inUse) && o.choose() == nil {
				return fmt.Errorf("node %q would have two primaries if %s answers again: leave it out if it is gone, "+
					"or make %s its replica", old.inUse.Name, old.inUse.Endpoint, o.inUse.Endpoint)
			}
			continue
		}
		if err := o.choose(); err != nil {
			return fmt.Errorf("node %q would stop serving: %w", old.inUse.Name, err)
		}
		if o.inUse.process != old.inUse.process {
			return fmt.Errorf("node %q has its keys at %s, and %s is another server, which would strand them: "+
				"list both, and move the node by replication", old.inUse.Name, old.inUse.Endpoint, o.inUse.Endpoint)
		}
	}
	return nil
}

package pinned

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/topology/slotmap"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/strategies"
)

const (
	// The servers take turns to be asked for the slots: one every slotsEvery, and every
	// slotsInDoubt while calls are redirected or fail.
	slotsEvery   = time.Second
	slotsInDoubt = 50 * time.Millisecond
	// forgetAfter is how long a server is probed after the cluster last named it.
	forgetAfter = 10 * time.Second
)

// Cluster is the [topology.Topology] of a Redis Cluster. The configured nodes are
// only seeds. Each primary that has slots is an owner.
type Cluster struct {
	roster
	slots     *slotmap.Map
	askedAt   time.Duration   // when a probe last asked for the slots
	doubted   bool            // a call has been redirected or has failed since then
	memberIDs map[string]bool // of the servers in the latest slots
	toldAt    int64           // the tick at which those came
}

// NewCluster returns the topology for a fleet that is yet to start.
func NewCluster(fleet *topology.Fleet) *Cluster {
	return &Cluster{roster: roster{fleet: fleet, servers: map[*link.Node]*server{}}, slots: slotmap.New(nil)}
}

// Prepare implements [topology.Topology]. It takes only the first list.
func (t *Cluster) Prepare(list topology.List) (install func(time.Duration) error, err error) {
	if t.fleet.Table() != nil {
		return nil, errors.New("a Cluster keeps its own list of nodes, which the backend follows")
	}
	if _, err := strategies.New(nil, list.Members); err != nil { // which checks the names
		return nil, err
	}
	return func(time.Duration) error {
		for _, n := range list.Fresh {
			t.servers[n] = newServer(n)
			t.servers[n].seed = true
		}
		return nil
	}, nil
}

// Probe implements [topology.Topology].
func (t *Cluster) Probe(ctx context.Context, n *link.Node, doubted bool) (record func(time.Duration) error) {
	err := checkRole(ctx, n)
	var ranges []slotmap.Range
	if answered(err) && t.slotsDue(n, doubted) {
		var failure error
		ranges, failure = slotmap.Ask(ctx, n.Control(), n.Endpoint)
		err = cmp.Or(failure, err)
	}
	// A server that is cut off from the others goes on telling the slots as it last knew them.
	credible := len(ranges) > 0 && !t.knows(ranges) && slotmap.InService(ctx, n.Control(), ranges)
	if err == nil && t.carriesData(n, ranges) {
		err = n.OpenLink(ctx)
	}
	control := n.Control() // on which the slots came, if any did
	if !answered(err) {
		n.CloseControl()
	}
	return func(now time.Duration) error {
		if s := t.servers[n]; len(ranges) > 0 {
			s.vetted = control.Server
			if foreign := t.vet(ranges); foreign != nil {
				err, ranges, s.vetted = foreign, nil, 0
			}
		}
		t.record(n, err)
		if len(ranges) > 0 && (credible || len(t.slots.Ranges) == 0 || t.slots.Agrees(ranges)) && !t.fleet.Loop().Closed() {
			t.adopt(now, ranges)
		}
		return err
	}
}

// carriesData reports whether the cluster has named a node's address, before or in the
// ranges that it has just told. Any other is only a seed, which may lead to another
// server at each connection.
func (t *Cluster) carriesData(n *link.Node, ranges []slotmap.Range) (named bool) {
	t.fleet.Locked(func(time.Duration) { named = t.servers[n] != nil && t.servers[n].namedAt != 0 })
	return named || slices.ContainsFunc(ranges, func(r slotmap.Range) bool { return r.Primary == n.Address })
}

// slotsDue reports whether it is this probe's turn to ask for the slots.
func (t *Cluster) slotsDue(n *link.Node, doubted bool) (due bool) {
	t.fleet.Locked(func(now time.Duration) {
		gap := slotsEvery
		if t.doubted = t.doubted || doubted; t.doubted || t.fleet.Table().Troubled(now) {
			gap = slotsInDoubt
		}
		switch s := t.servers[n]; {
		case s == nil: // it has been removed
		case s.vetted != n.Control().Server || len(t.slots.Ranges) == 0:
			due, s.askedAt = true, now // one that knows no slots is never vetted, and must not hold up the others
		case now-t.askedAt >= gap && t.isNext(s):
			due, t.askedAt, s.askedAt, t.doubted = true, now, now, false
		}
	})
	return due
}

func (t *Cluster) knows(ranges []slotmap.Range) (known bool) {
	t.fleet.Locked(func(time.Duration) { known = t.slots.Agrees(ranges) })
	return known
}

// isNext reports whether no server that answers has waited longer for its turn. The one
// that fails calls is probed most often, and may be the last to know why.
func (t *Cluster) isNext(s *server) bool {
	for _, other := range t.servers {
		if answered(other.fault) && other.askedAt < s.askedAt {
			return false
		}
	}
	return true
}

// errOtherCluster is the fault of a server whose address has passed to another
// cluster, or was listed by mistake.
var errOtherCluster = wire.SetupError{Err: errors.New("it belongs to another cluster than the servers that answered before it")}

// vet refuses the slots of another cluster, unless that has taken the place of the
// known one: at the same addresses, or after a long silence.
func (t *Cluster) vet(ranges []slotmap.Range) error {
	known := slices.ContainsFunc(ranges, func(r slotmap.Range) bool {
		return slices.ContainsFunc(r.IDs, func(id string) bool { return t.memberIDs[id] })
	})
	if !known && len(t.memberIDs) > 0 && t.fleet.Loop().TicksSince(t.toldAt) < int(forgetAfter/runloop.Tick) &&
		!slices.Equal(slotmap.New(ranges).Primaries, t.slots.Primaries) {
		return errOtherCluster
	}
	return nil
}

// adopt takes the slots of a server. If that is behind, the servers redirect the calls.
func (t *Cluster) adopt(now time.Duration, ranges []slotmap.Range) {
	if !t.slots.Agrees(ranges) {
		old := t.owners
		t.slots, t.owners = slotmap.New(ranges), nil
		for _, address := range t.slots.Primaries {
			o := newOwner(t.meet(now, address))
			if at := slices.IndexFunc(old, func(was *owner) bool { return was.inUse == o.inUse }); at >= 0 {
				o = old[at]
			}
			t.owners = append(t.owners, o)
			o.inUse.node.Kick() // it may have been a replica until now
		}
	}
	// Replicas are probed too, as only they can tell of a lone primary's successor.
	named := map[string]bool{}
	t.memberIDs, t.toldAt = map[string]bool{}, t.fleet.Loop().Ticks()
	for _, r := range ranges {
		for _, id := range r.IDs {
			t.memberIDs[id] = true
		}
		named[r.Primary] = true
		for _, address := range r.Replicas {
			named[address] = true
		}
	}
	for address := range named {
		t.meet(now, address)
	}
	maps.DeleteFunc(t.servers, func(_ *link.Node, s *server) bool { return !s.seed && now-s.namedAt > forgetAfter })
	t.fleet.ReplaceLocked(slices.DeleteFunc(slices.Clone(t.fleet.NodesLocked()), func(n *link.Node) bool { return t.servers[n] == nil }))
}

// meet returns the server at an address that the cluster has named.
func (t *Cluster) meet(now time.Duration, address string) *server {
	var s *server
	nodes := t.fleet.NodesLocked()
	if at := slices.IndexFunc(nodes, func(n *link.Node) bool { return n.Address == address }); at >= 0 {
		s = t.servers[nodes[at]]
	} else {
		s = newServer(t.fleet.AddLocked(nodes[0].Peer(address), max(len(nodes), len(t.slots.Primaries))))
		t.servers[s.node] = s
	}
	s.namedAt = now
	return s
}

// Redirect is for [link.Config.Redirect].
func (t *Cluster) Redirect(address string) *link.Link {
	var n *link.Node
	loop := t.fleet.Loop()
	t.fleet.Locked(func(now time.Duration) {
		if !loop.Closed() {
			n = t.meet(now, address).node
		}
	})
	if n == nil {
		return nil
	}
	select {
	case <-n.Probed():
	case <-loop.Changes():
	case <-loop.Context().Done():
	}
	if l := n.Link(); l != nil && n.Fault() == nil {
		return l
	}
	n.Kick()
	return nil
}

// Table implements [topology.Topology].
func (t *Cluster) Table(now time.Duration) (_ *topology.Table, changed bool) {
	table, changed := t.table(now, &router{slots: t.slots})
	table.Partial = t.slots.Partial
	return table, changed
}

// CheckOwner implements [topology.Topology].
func (t *Cluster) CheckOwner(ctx context.Context, earlier *topology.Table, owner int, l *link.Link) error {
	replies, err := l.Ask(ctx, link.Call{{"CLUSTER", "NODES"}})
	if err != nil {
		return err
	}
	nodes, _ := replies[0].ToString()
	own, err := slotmap.Own(nodes)
	slots := earlier.Router.(*router).slots
	for _, r := range slots.Ranges {
		covers := func(o slotmap.Range) bool { return o.First <= r.First && r.Last <= o.Last }
		if int(slots.Owners[r.First]) == owner && !slices.ContainsFunc(own, covers) {
			err = slotmap.ErrResharding
		}
	}
	if err != nil {
		return fmt.Errorf("%w: %w", wire.ErrUnavailable, l.Node.Wrap(err))
	}
	return nil
}

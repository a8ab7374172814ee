// Package pinned holds the topologies in which keys stay with their owners. Clients
// then need not agree on anything: each asks the servers which of them are primaries.
//
// [Static] places keys on a configured list of servers or proxies. [Cluster] follows
// the slots of a Redis Cluster. Both keep a roster of owners.
package pinned

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// A roster is what the pinned topologies share. It is guarded by the fleet's lock.
type roster struct {
	fleet   *topology.Fleet
	owners  []*owner
	servers map[*link.Node]*server
	last    *router
}

// table says where keys go now, given how they are placed on the owners.
func (r *roster) table(now time.Duration, next *router) (_ *topology.Table, changed bool) {
	lostAfter := time.Duration(r.fleet.Loop().WriteTicks()) * runloop.Tick // a handover takes less
	next.owners = make([]topology.Owner, len(r.owners))
	for i, o := range r.owners {
		next.owners[i] = o.judge(now, lostAfter)
		if next.up != nil {
			next.up[i] = !next.owners[i].Suspect
		}
	}
	if last := r.last; last != nil {
		next.generation = last.generation
		if last.slots != next.slots || last.placement != next.placement ||
			!slices.EqualFunc(last.owners, next.owners, func(a, b topology.Owner) bool { return a.Server == b.Server }) {
			next.generation++
		}
		changed = next.generation != last.generation ||
			!slices.EqualFunc(last.owners, next.owners, func(a, b topology.Owner) bool { return a.Lost == b.Lost })
	}
	r.last = next
	return &topology.Table{Router: next, Owners: next.owners, LeaseEnd: topology.NoLease}, changed
}

// Connect implements [topology.Topology]. It returns nil if the server is a primary,
// and then the node has a link.
func (r *roster) Connect(ctx context.Context, n *link.Node) error {
	if err := checkRole(ctx, n); err != nil {
		return err
	}
	return n.OpenLink(ctx)
}

// checkRole returns nil if the server is a primary.
func checkRole(ctx context.Context, n *link.Node) error {
	// A server looks at permissions before it refuses a command as a replica, or redirects it.
	err := n.OpenControl(ctx, func(ctx context.Context, c *wire.Conn) error {
		err := c.CheckCommands(ctx, wire.AbsentKey, wire.IsPassing)
		if err == nil && n.FollowsRedirects() {
			return c.CheckAsking(ctx)
		}
		return err
	})
	if err != nil {
		return err
	}
	return n.Control().CheckRole(ctx)
}

// answered reports whether a probe that ended in err has told the server's role.
func answered(err error) bool { return err == nil || errors.Is(err, wire.ErrReplica) }

// record notes the outcome of a probe, on the goroutine that made it.
func (r *roster) record(n *link.Node, err error) {
	s := r.servers[n]
	was := s.role
	if s.note(n.Control(), err); s.role != was {
		r.kickRivals(s)
	}
	// A failover may have moved the address, and left its connections open.
	if s.role == replica && r.lacksPrimary(s) {
		n.Redial()
	}
}

// lacksPrimary reports whether s stands for an owner that has no primary.
func (r *roster) lacksPrimary(s *server) bool {
	return slices.ContainsFunc(r.owners, func(o *owner) bool {
		return slices.Contains(o.servers, s) && !slices.ContainsFunc(o.servers, func(s *server) bool { return s.role == primary })
	})
}

// kickRivals shortens a handover: one server's new role calls the others' in doubt.
func (r *roster) kickRivals(s *server) {
	for _, o := range r.owners {
		if len(o.servers) > 1 && slices.Contains(o.servers, s) {
			for _, rival := range o.servers {
				rival.node.Kick()
			}
		}
	}
}

// Join implements [topology.Topology]. There is nothing to join.
func (r *roster) Join(time.Duration) {}

// Step implements [topology.Topology]. A host that is gone takes longer to time out
// than calls can wait.
func (r *roster) Step(now time.Duration) {
	for _, o := range r.owners {
		for _, s := range o.servers {
			if s.role == unprobed && now >= topology.FirstProbeWait {
				s.role = silent
			}
		}
	}
}

package remap

import (
	"fmt"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/redisbackend/internal/routing"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// newTable takes the nodes in the order of the placement.
func newTable(routes *membership.Routes, nodes []*link.Node, u *builder) *topology.Table {
	t := &topology.Table{
		Router: &router{routes, u}, Owners: make([]topology.Owner, len(nodes)),
		LeaseEnd: routes.LeaseEnd, Lapsed: routes.Lapsed, Epoch: routes.Epoch, Rollout: routes.Rollout(),
	}
	if c := routes.Clash; c != (membership.Clash{}) {
		t.Barred = fmt.Errorf("node %q is the server that running clients of this fleet call %q, and most keys would be "+
			"cached by neither: spell its address as they do, or set its Node.Name to theirs", c.Name, c.Theirs)
	}
	for i, n := range nodes {
		s, fault := routes.Nodes[i], n.Fault()
		t.Owners[i] = topology.Owner{
			Node: n, Server: s.Server, Term: s.Term, Fault: fault,
			Known: s.Known, Up: s.Up, Settled: s.Settled, Suspect: s.Suspect, Lost: !s.Up && fault != nil,
		}
	}
	return t
}

// A router is a [topology.Router]. It places a key by its text alone, so that the
// caches of a fleet agree.
type router struct {
	*membership.Routes
	builder *builder
}

func routesOf(r topology.Router) *membership.Routes { return r.(*router).Routes }

func (r *router) Route(now time.Duration, k wire.Key) routing.Route {
	return r.Routes.Route(now, k.Text)
}

func (r *router) Confirms(now time.Duration, k wire.Key, sent routing.Route) bool {
	return r.Routes.Confirms(now, k.Text, sent)
}

func (r *router) Unowned(t *topology.Table, _ wire.Key) error { return t.NoQuorum() }

func (r *router) Guesses() uint64 { return r.builder.guesses.Load() }

func (r *router) PlacesLike(other topology.Router) bool { return r.Routes.PlacesLike(routesOf(other)) }

func (r *router) Upholds(earlier topology.Router, sample wire.Key, stamp uint64) bool {
	return r.Routes.Upholds(routesOf(earlier), sample.Text, stamp)
}

package service

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/failover"
	"github.com/shardcache/shardcache/redisbackend/internal/routing"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// A router is a [topology.Router]. It adds stamps and leases to that of the primaries.
type router struct {
	topology.Router
	clustered bool
	owners    []owner
}

type owner struct {
	shard *shard
	lease *lease // nil if there is none for the server in use
	// lapsed is the verdict outside the lease.
	lapsed routing.Verdict
	// steady says that it has its lease, or that none is about to come.
	steady bool
}

// A lease lasts for as long as a server's term and generations do. Each beat moves its
// end, which thus takes no new table.
type lease struct {
	server      uint64
	term        *term
	generations failover.Generations
	end         atomic.Int64
}

func (l *lease) holds(now time.Duration) bool { return l != nil && now < time.Duration(l.end.Load()) }

func (r *router) Route(now time.Duration, k wire.Key) routing.Route {
	route, slot := routing.Route{}, 0
	if r.clustered {
		if route, slot = r.Router.Route(now, k), k.Slot(); route.Owner < 0 {
			return route
		}
	}
	o := &r.owners[route.Owner]
	if o.lease != nil {
		route.Stamp, route.Term = o.lease.generations.Of(slot), o.lease.term.number
	}
	switch {
	case !o.lease.holds(now):
		route.Verdict = o.lapsed
	case route.Stamp == 0: // the slot is on the move
		route.Verdict = routing.Contested
	default:
		route.Verdict = routing.Serve
	}
	return route
}

func (r *router) Steady(time.Duration) bool {
	return !slices.ContainsFunc(r.owners, func(o owner) bool { return !o.steady })
}

func (r *router) PlacesLike(other topology.Router) bool {
	earlier := other.(*router)
	return r == earlier || r.clustered == earlier.clustered && r.Router.PlacesLike(earlier.Router) &&
		slices.EqualFunc(r.owners, earlier.owners, func(a, b owner) bool { return a.lease == b.lease })
}

func (r *router) Upholds(other topology.Router, sample wire.Key, _ uint64) bool {
	earlier := other.(*router)
	was, is := earlier.Route(0, sample).Owner, r.Route(0, sample).Owner
	return min(was, is) >= 0 && r.owners[is].lease != nil && r.owners[is].lease == earlier.owners[was].lease
}

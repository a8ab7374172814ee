package pinned

import (
	"fmt"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/routing"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/topology/slotmap"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/strategies"
)

// A router is a [topology.Router]. It places a key by all of its name, as other
// clients do. Its stamps name server processes, and it has no epochs.
type router struct {
	placement *strategies.Placement // unless there are slots
	slots     *slotmap.Map
	up        []bool // for proxies, which stand in for each other

	owners     []topology.Owner
	generation uint64 // grows when a key may have changed its server
}

func (r *router) Route(_ time.Duration, k wire.Key) routing.Route {
	route := routing.Route{Verdict: routing.Wait, Owner: r.ownerOf(k)}
	switch {
	case route.Owner < 0 || r.owners[route.Owner].Lost:
		route.Verdict = routing.Unreachable
	case !r.owners[route.Owner].Suspect:
		route.Verdict, route.Stamp = routing.Serve, r.owners[route.Owner].Server
	}
	return route
}

// ownerOf is negative for a slot that no server has.
func (r *router) ownerOf(k wire.Key) int {
	if r.slots != nil {
		return int(r.slots.Owners[k.Slot()])
	}
	var room [wire.StackKeySize]byte
	stored := rueidis.BinaryString(k.AppendTo(room[:0]))
	if r.up != nil {
		var above [4]int
		if owner, _ := r.placement.Route(stored, r.up, above[:0]); owner >= 0 {
			return owner
		}
	}
	return r.placement.Owner(stored)
}

// Confirms is always true, as a server applies a write only if it is the key's primary.
func (r *router) Confirms(time.Duration, wire.Key, routing.Route) bool { return true }

func (r *router) Steady(time.Duration) bool           { return true }
func (r *router) Floor(string, uint64) uint64         { return 0 }
func (r *router) Accepts(string, uint64, uint64) bool { return true }
func (r *router) Guesses() uint64                     { return 0 }

func (r *router) Unowned(t *topology.Table, k wire.Key) error {
	problem := fmt.Sprintf("no server of the cluster is known to have slot %d", k.Slot())
	for _, n := range t.Nodes {
		if fault := n.Fault(); !answered(fault) {
			return wire.Unavailable(problem + "; " + n.Wrap(fault).Error())
		}
	}
	return wire.Unavailable(problem)
}

func (r *router) PlacesLike(other topology.Router) bool {
	return r.generation == other.(*router).generation
}

func (r *router) Upholds(earlier topology.Router, _ wire.Key, stamp uint64) bool {
	return r.slots == earlier.(*router).slots && slices.ContainsFunc(r.owners, func(o topology.Owner) bool { return o.Server == stamp })
}

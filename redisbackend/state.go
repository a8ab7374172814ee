package redisbackend

import (
	"cmp"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/strategies"
)

// A state is an immutable answer to where keys go, and the request path knows no
// other. Under Remap it comes from the failover protocol. In the other modes it
// comes from a [roster], whose lease never ends.
type state struct {
	*membership.Routes
	nodes []*node // the servers that own keys, in the order of Routes.Nodes
	all   []*node // with those that own none at present
	pins  *pins   // nil under Remap
}

// pins is the placement of the bare modes. There, only the fields of Routes and
// the methods that need no key may be used.
type pins struct {
	placement *strategies.Placement // unless there are slots
	slots     *slotTable
	up        []bool // for proxies, which stand in for each other

	faults []error // why an owner does not serve
	lost   []bool  // calls need not wait for it
}

// snapshot returns the state and the time to judge it by. Only a lease needs a clock.
func (b *Backend) snapshot() (*state, time.Duration) {
	s := b.state.Load()
	if s.pins != nil {
		return s, 0
	}
	return s, b.clock.now()
}

func (s *state) route(now time.Duration, n name) membership.Route {
	if s.pins == nil {
		return s.Route(now, n.key)
	}
	route := membership.Route{Verdict: membership.Wait, Node: s.pins.owner(n)}
	switch {
	case route.Node < 0 || s.pins.lost[route.Node]:
		route.Verdict = membership.Unreachable
	case !s.Nodes[route.Node].Suspect:
		route.Verdict, route.Stamp = membership.Serve, s.Nodes[route.Node].Server
	}
	return route
}

// owner hashes the whole stored key, as other clients do. It is negative for a
// slot that no server has.
func (p *pins) owner(n name) int {
	if p.slots != nil {
		return int(p.slots.owners[slotOf(n)])
	}
	var room [stackKeySize]byte
	stored := rueidis.BinaryString(n.appendTo(room[:0]))
	if p.up != nil {
		var above [4]int
		if owner, _ := p.placement.Route(stored, p.up, above[:0]); owner >= 0 {
			return owner
		}
	}
	return p.placement.Owner(stored)
}

func (s *state) linkTo(node int) *link { return s.nodes[node].linkTo(s.Nodes[node].Server) }

// confirms reports whether a write that a server applied may be acknowledged. In
// the bare modes a server applies it only if it is the key's primary.
func (s *state) confirms(now time.Duration, key string, sentBy membership.Route) bool {
	return s.pins != nil || s.Confirms(now, key, sentBy)
}

// placesLike reports whether two states are sure to give every key the same stamp.
func (s *state) placesLike(o *state) bool {
	if s.pins != nil {
		return s.Routes == o.Routes
	}
	return s.PlacesLike(o.Routes)
}

// upholds reports whether all the keys that earlier served under a stamp have
// stayed with it. Sample is any one of them.
func (s *state) upholds(earlier *state, sample string, stamp uint64) bool {
	if s.pins == nil {
		return s.Upholds(earlier.Routes, sample, stamp)
	}
	return s.pins.slots == earlier.pins.slots &&
		slices.ContainsFunc(s.Nodes, func(n membership.NodeState) bool { return n.Server == stamp })
}

// troubled reports whether some keys are out of reach, and not merely slow.
func (s *state) troubled(now time.Duration) bool {
	return now >= s.LeaseEnd && s.Lapsed != membership.Renewing ||
		slices.ContainsFunc(s.Nodes, func(n membership.NodeState) bool { return n.Up && n.Suspect })
}

// fault returns why an owner does not serve, as far as that is known.
func (s *state) fault(owner int) error {
	if s.pins != nil {
		return s.pins.faults[owner]
	}
	return s.nodes[owner].lastFault()
}

// explain returns the error of a call that could not reach a key. Tried, unless
// it is nil, is the node of the last attempt, and cause what came of that.
func (s *state) explain(now time.Duration, n name, tried *node, cause error) error {
	owner := s.route(now, n).Node
	switch {
	case owner < 0 && s.pins != nil:
		return s.unowned(n)
	case owner < 0 || now >= s.LeaseEnd:
		return s.noQuorum()
	case tried != nil && cause != nil && (s.pins == nil || s.fault(owner) == nil):
		return unavailable(tried.wrap(cause).Error())
	}
	return unavailable(s.nodes[owner].wrap(cmp.Or(s.fault(owner), errSilent)).Error())
}

func (s *state) noQuorum() error { return s.blame("too few nodes answer") }

// blame adds to a problem the fault of some node.
func (s *state) blame(problem string) error {
	for i, n := range s.nodes {
		if fault := s.fault(i); fault != nil {
			return unavailable(problem + "; " + n.wrap(fault).Error())
		}
	}
	return unavailable(problem)
}

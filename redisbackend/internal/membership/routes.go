package membership

import (
	"slices"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/routing"
)

// A NodeState is a node as one client sees it.
type NodeState struct {
	Known   bool   // the view mentions it
	Up      bool   // in the view
	Settled bool   // its term has
	Suspect bool   // this client does not use it for now
	Lost    bool   // to this client alone, so no ejection is to be expected
	Server  uint64 // of a node that is up: the only process that may be used
	Term    uint64 // as in Route
}

// Routes is an immutable snapshot of all that routing needs.
type Routes struct {
	LeaseEnd time.Duration
	Nodes    []NodeState // in the placement's order
	// Lapsed is the verdict for a time after LeaseEnd.
	Lapsed routing.Verdict
	// Epoch goes into values, beside the stamp.
	Epoch uint64
	// Registered says that all clients know of this client's placement.
	Registered bool
	// Clash, unless it is zero, is why the client stays out of the fleet.
	Clash Clash

	table *table
}

// A table is the part of Routes that changes only with the view.
type table struct {
	own     layout
	active  []layout // the other placements that a client may be using
	retired []layout
	// grounded says that own or one of active is live and settled, so that every
	// other client checks its keys against it.
	grounded     bool
	lastRetireAt uint64
}

// A layout is a placement with the terms of its nodes.
type layout struct {
	placement *Placement
	up        []bool
	settled   []bool
	hashes    []uint64
	retiredAt uint64 // an epoch
}

// locate returns key's owner, its stamp, and whether the stamp has settled.
func (l *layout) locate(key string) (owner int, stamp uint64, settled bool) {
	ranking := l.placement.ranking()
	if ranking == nil {
		return -1, 0, false
	}
	var buffer [16]int
	owner, above := ranking.Route(key, l.up, buffer[:0])
	if owner < 0 {
		return -1, 0, false
	}
	stamp, settled = l.hashes[owner], l.settled[owner]
	for _, i := range above {
		stamp += l.hashes[i]
		settled = settled && l.settled[i]
	}
	return owner, stamp, settled
}

// agrees reports whether the layout gives key this stamp. Then it has the same
// owner, and has had it for as long as the stamp has stood.
func (l *layout) agrees(key string, stamp uint64) bool {
	owner, own, _ := l.locate(key)
	return owner >= 0 && own == stamp
}

// Route returns the way to key for a call that has begun by now.
func (r *Routes) Route(now time.Duration, key string) routing.Route {
	owner, stamp, settled := r.table.own.locate(key)
	route := routing.Route{Verdict: routing.Wait, Owner: owner, Stamp: stamp}
	if owner >= 0 {
		route.Term = r.Nodes[owner].Term
	}
	switch {
	case now >= r.LeaseEnd:
		route.Verdict = r.Lapsed
	case owner >= 0 && r.Nodes[owner].Lost:
		route.Verdict = routing.Unreachable
	case !settled || r.Nodes[owner].Suspect || !r.table.grounded:
	case r.table.agreesOn(key, stamp):
		route.Verdict = routing.Serve
	case r.Registered:
		route.Verdict = routing.Contested
	}
	return route
}

func (t *table) agreesOn(key string, stamp uint64) bool {
	for i := range t.active {
		if !t.active[i].agrees(key, stamp) {
			return false
		}
	}
	return true
}

// Floor returns the earliest epoch from which a value or a claim that carries
// key's present stamp still counts. One from before may have missed writes that a
// placement, since retired, sent elsewhere.
func (r *Routes) Floor(key string, stamp uint64) (epoch uint64) {
	for i := range r.table.retired {
		if l := &r.table.retired[i]; l.retiredAt > epoch && !l.agrees(key, stamp) {
			epoch = l.retiredAt
		}
	}
	return epoch
}

// Accepts reports whether epoch is at least the Floor. It is quick for a recent one.
func (r *Routes) Accepts(key string, stamp, epoch uint64) bool {
	return epoch >= r.table.lastRetireAt || epoch >= r.Floor(key, stamp)
}

// Confirms reports whether a write that was sent by route, and answered before
// now, may be acknowledged. A writer may have slept while its key moved.
func (r *Routes) Confirms(now time.Duration, key string, route routing.Route) bool {
	current := r.Route(now, key)
	return current.Verdict <= routing.Contested && current.Stamp == route.Stamp
}

// Steady reports whether every key can be read or at least written, but for
// those of suspects.
func (r *Routes) Steady(now time.Duration) bool {
	return now < r.LeaseEnd && r.Registered &&
		!slices.ContainsFunc(r.Nodes, func(n NodeState) bool { return !n.Settled })
}

// Hopeless reports whether every key is Unreachable.
func (r *Routes) Hopeless(now time.Duration) bool {
	return now >= r.LeaseEnd && r.Lapsed == routing.Unreachable
}

// Rollout reports whether another placement may be in use.
func (r *Routes) Rollout() bool { return len(r.table.active) > 0 }

// SameAs reports whether two snapshots differ in nothing but LeaseEnd.
func (r *Routes) SameAs(o *Routes) bool {
	return r.table == o.table && r.Lapsed == o.Lapsed && r.Clash == o.Clash &&
		slices.Equal(r.Nodes, o.Nodes)
}

// Routes returns the snapshot as of the latest step.
func (m *Machine) Routes() *Routes {
	now := m.steppedAt
	var r Routes
	if m.routes != nil {
		r = *m.routes
	}
	if version := m.view.version + m.settlements; version != m.routesVersion {
		m.routesVersion = version
		m.tabulate(&r)
	}
	r.LeaseEnd, r.Clash = m.leaseEnd, m.clash

	nodes := m.nodeStates[:0]
	allRefuse, slowestTrip := true, time.Duration(0)
	for _, p := range m.peers {
		e := p.entry
		nodes = append(nodes, NodeState{
			Known: e.term.counter != 0, Up: e.term.up(), Settled: e.settled(),
			Suspect: m.suspects(now, p) || p.rewound,
			Lost:    p.beyondReach && m.suspects(now, p),
			Server:  e.term.server, Term: e.hash,
		})
		allRefuse, slowestTrip = allRefuse && p.refusing(), max(slowestTrip, p.trip)
	}
	if m.nodeStates = nodes; !slices.Equal(nodes, r.Nodes) {
		r.Nodes = slices.Clone(nodes)
	}

	shutOut := allRefuse || m.clash != Clash{}
	switch {
	case shutOut || now-max(m.quorumAt, m.awakeSince) >= ejectAfter:
		r.Lapsed = routing.Unreachable
	case now-max(m.leaseEnd, m.awakeSince) >= suspectAfter+2*slowestTrip || m.cutOff(now):
		r.Lapsed = routing.Wait
	default:
		r.Lapsed = routing.Renewing
	}
	if shutOut {
		r.LeaseEnd = min(r.LeaseEnd, now)
	}
	m.routes = &r
	return &r
}

// cutOff reports whether there is no quorum without the suspects.
func (m *Machine) cutOff(now time.Duration) bool {
	return !m.carries(func(p *peer) ballot { return p.ballot(!m.suspects(now, p)) })
}

func (m *Machine) tabulate(r *Routes) {
	t := &table{own: m.layOut(m.placement)}
	r.table, r.Epoch, r.Registered = t, 0, false
	for _, e := range m.view.placements {
		if e.settled() {
			r.Epoch = max(r.Epoch, e.term.counter)
		}
		inForce := e.settled() && e.term.up()
		t.grounded = t.grounded || inForce
		switch {
		case e.subject == m.placement.subject:
			r.Registered = inForce
		case e.term.counter == 0:
		case e.settled() && !e.term.up():
			l := m.layOut(e.placement)
			l.retiredAt = e.term.counter
			t.retired = append(t.retired, l)
			t.lastRetireAt = max(t.lastRetireAt, l.retiredAt)
		default:
			t.active = append(t.active, m.layOut(e.placement))
		}
	}
}

func (m *Machine) layOut(p *Placement) layout {
	n := len(p.nodes)
	l := layout{placement: p, up: make([]bool, n), settled: make([]bool, n), hashes: make([]uint64, n)}
	for i, s := range p.nodes {
		if e := m.view.entries[s]; e != nil {
			l.up[i], l.settled[i], l.hashes[i] = e.term.up(), e.settled(), e.hash
		} else {
			l.hashes[i] = 1 // any stamp with it differs from every stamp in use
		}
	}
	return l
}

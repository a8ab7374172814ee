package membership

import (
	"math/rand/v2"
	"slices"
	"time"
)

// A Machine is one client's part in the protocol. It is not safe for concurrent
// use, and the times given to it never go back.
type Machine struct {
	quorum    Quorum
	placement *Placement
	peers     []*peer // in the placement's order
	byName    map[string]*peer
	view      view
	arbiter   *entry
	id        uint64 // names this client as the arbiter; never zero

	joined, resigned bool
	metRecord        bool // some node has had one, so the fleet is not new
	introduced       bool // it has found no clash of names
	clash            Clash

	steppedAt  time.Duration
	awakeSince time.Duration // the end of the client's latest pause

	leaseEnd     time.Duration
	inTouchSince time.Duration // since when the lease has had no gap as long as itself
	quorumSince  time.Duration // without a lease: since when a quorum has answered
	quorumAt     time.Duration // when one last did
	outnumbered  bool          // other clients could not start a lease like this one

	electorates        [][]*peer
	electoratesVersion uint64

	// As of the latest step under a lease.
	marks   map[mark]struct{} // alive on any node
	wishes  []wish
	hurried bool // a challenge is open

	routes         *Routes // the latest
	routesVersion  uint64
	nodeStates     []NodeState // scratch
	settlements    uint64      // counts the terms found settled
	settledVersion uint64      // the version of the view in which all had
}

// New returns a machine that only reads, until Join.
func New(now time.Duration, placement *Placement, quorum Quorum) *Machine {
	m := &Machine{
		quorum:    quorum,
		view:      view{entries: map[subject]*entry{}},
		id:        rand.Uint64() | 1,
		marks:     map[mark]struct{}{},
		steppedAt: now, awakeSince: now,
		leaseEnd: longAgo, quorumSince: never, quorumAt: longAgo,
	}
	m.arbiter = m.view.entry(arbiterSubject)
	m.Reconfigure(now, placement)
	return m
}

// BuildWith sets how the placements that are met from now on are built.
func (m *Machine) BuildWith(builder Builder) { m.view.builder = builder }

// Join lets the machine change the view.
func (m *Machine) Join(now time.Duration) {
	m.joined = true
	m.Step(now)
}

// Reconfigure switches to another placement. What is known about a node is kept
// unless it is among those moved to another address. The driver drops the
// outcome of probes under way to nodes that were moved or removed.
func (m *Machine) Reconfigure(now time.Duration, placement *Placement, moved ...string) {
	known := m.byName
	m.placement, m.peers, m.byName = placement, nil, map[string]*peer{}
	for _, s := range placement.nodes {
		name := s.name.Value()
		p := known[name]
		if p == nil || slices.Contains(moved, name) {
			p = newPeer(m.view.entry(s), m.view.entry(voteSubject(name)))
			if old := known[name]; old != nil {
				p.rewound = old.rewound
			}
		}
		m.peers = append(m.peers, p)
		m.byName[name] = p
	}
	m.view.version++
	m.Step(now)
}

// Step lets time pass, and acts on the probes that have ended. The driver calls it
// every Heartbeat, and soon after a probe; one call serves any number of them.
func (m *Machine) Step(now time.Duration) {
	m.noticePause(now)
	m.renewLease(now)
	if m.joined && m.needsIdentity(now) {
		m.startIdentity(now)
	}
	if now >= m.leaseEnd {
		return
	}
	m.settle(now)
	m.gatherMarks(now)
	m.wishes, m.hurried = m.wishes[:0], false
	if m.joined && !m.clashes(now) {
		m.tendNodes(now)
		if m.quorum == LiveMajority {
			m.tendVotes(now)
		}
		m.tendPlacements(now)
	}
}

// noticePause keeps the client from blaming others for the time that it slept.
func (m *Machine) noticePause(now time.Duration) {
	if now-m.steppedAt > pauseGap {
		m.awakeSince = now
	}
	m.steppedAt = now
}

package membership

import "time"

// clockLife is how long a reading of a node's clock is good enough to write by.
const clockLife = time.Second

// A Request is the next probe of a node. A node is only a register with a
// clock, and every probe ends by reading it.
type Request struct {
	// Known is the revision that the client has, if it needs no more than to
	// hear that the revision stands. Empty asks for the clock and the record.
	Known string

	// Write, if not nil, is first stored under a revision never used before,
	// provided that the node holds the revision Replaces and that its clock is
	// before Deadline.
	Write    *Record
	Replaces string
	Deadline time.Duration
}

// An Answer is what a node said to a probe.
type Answer struct {
	Server    uint64 // not zero, and different for every server process
	Rewound   bool   // the process's data may have gone back to an earlier state
	Unchanged bool   // the revision is Request.Known; the fields below are unset

	Clock    time.Duration // read before the record
	Revision string        // empty if the node holds nothing
	Record   *Record       // nil if it holds nothing, or something damaged
}

// A peer is what one client knows about one of its nodes.
type peer struct {
	entry, vote *entry

	sentAt       time.Duration // of the latest probe
	answeredAsOf time.Duration // sentAt of the latest answer, unless a refusal followed
	server       uint64
	revision     string
	record       *Record       // nil if the node is blank
	changedAt    time.Duration // when the revision was last found changed
	syncedAt     uint64        // the version of the view that record is known to cover

	// The node's clock shows at least the client's plus offset.
	offset       time.Duration
	clock        time.Duration // at least what it showed at the latest answer
	clockReadAt  time.Duration
	witnessUntil time.Duration // the end of the witness mark, on the client's clock

	refusedSince time.Duration // the start of an unbroken run of refusals
	refusedAsOf  time.Duration // sentAt of the latest of them
	failed       bool          // the latest probe that ended, failed
	silentSince  time.Duration // sentAt of the first probe since the latest answer

	health
}

func newPeer(e, vote *entry) *peer {
	return &peer{
		entry: e, vote: vote, answeredAsOf: longAgo, changedAt: longAgo, clockReadAt: longAgo, witnessUntil: longAgo,
		refusedSince: never, refusedAsOf: longAgo, silentSince: never,
		health: health{goodSince: never, troubledSince: never, questionedAt: never, struckAt: longAgo},
	}
}

func (p *peer) name() string { return p.entry.subject.name.Value() }

func (p *peer) answering(now time.Duration) bool { return p.answeredAsOf+Lease > now && !p.failed }

func (p *peer) refusing() bool { return p.refusedSince != never }

func (p *peer) ballot(agrees bool) ballot {
	switch {
	case p.refusing():
		return refusal
	case agrees:
		return aye
	}
	return silent
}

// awaited reports whether a challenge waits for this client's next probe of the node.
func (p *peer) awaited() bool { return p.questionedAt != never && p.sentAt < p.questionedAt }

// Ask starts a probe of a node. The driver ends it with Answered or Failed
// before it starts the node's next one.
func (m *Machine) Ask(now time.Duration, node string) Request {
	p := m.byName[node]
	// A changed revision costs a second round trip, which on a long link is the lease.
	whole := p.record == nil || p.awaited() || p.trip > Heartbeat/2 && now-p.changedAt < arbiterLife
	p.sentAt = now
	p.silentSince, p.troubledSince = min(p.silentSince, now), min(p.troubledSince, now)
	switch writes := m.mayWrite(now, p) && (m.lacksTerms(p) || m.lacksMarks(now, p, markLife/2) || m.lacksWitness(now, p)); {
	case !writes && !whole:
		return Request{Known: p.revision}
	case !writes || now-p.clockReadAt > clockLife:
		return Request{}
	}
	// A write speaks for the view, which it may do only while the lease lasts.
	return Request{Write: m.recordFor(now, p), Replaces: p.revision, Deadline: m.leaseEnd + p.offset}
}

// Behind reports whether a node deserves a probe before its next heartbeat: it lacks
// a part of the view, or a change waits for its answer.
func (m *Machine) Behind(now time.Duration, node string) bool {
	p := m.byName[node]
	waiting := m.hurried || m.settledVersion != m.view.version
	return m.mayWrite(now, p) &&
		(m.lacksTerms(p) || m.lacksMarks(now, p, 0) || p.awaited() || waiting && now-p.sentAt >= Heartbeat/3)
}

// Serving reports whether a node is up under a term that has settled, and that is
// later than any rewind which its answers have told of.
func (m *Machine) Serving(node string) bool {
	p := m.byName[node]
	return p.entry.term.up() && p.entry.settled() && !p.rewound
}

// Answered ends a probe. The machine acts on it at the next Step.
func (m *Machine) Answered(now time.Duration, node string, a Answer) {
	p := m.byName[node]
	m.noticePause(now)
	if p.server != a.Server {
		p.clockReadAt, p.strikes = longAgo, 0
	}
	p.noteAnswer(now, now-max(p.sentAt, m.awakeSince))
	p.rewound = p.rewound || a.Rewound
	p.server, p.answeredAsOf = a.Server, p.sentAt
	p.failed, p.silentSince, p.refusedSince = false, never, never
	if !a.Unchanged {
		if a.Revision != p.revision {
			p.changedAt = now
		}
		p.revision, p.record, p.syncedAt = a.Revision, a.Record, 0
		p.offset, p.clock, p.clockReadAt = a.Clock-now, a.Clock, now
	}
	p.clock = max(p.clock, p.sentAt+p.offset)
	if p.record != nil && p.record.server != a.Server {
		p.record = nil
	}
	if p.record != nil && !a.Unchanged {
		m.view.merge(now, p.record)
		m.metRecord = true
		if left := p.record.marks[mark{}] - a.Clock; left > 0 && left <= Lease {
			p.witnessUntil = p.sentAt + left
		}
	}
}

// Failed ends a probe that got no usable answer. Refused says that nothing
// listens at the node's address.
func (m *Machine) Failed(now time.Duration, node string, refused bool) {
	p := m.byName[node]
	p.failed, p.goodSince = true, never
	if !refused || p.sentAt-p.refusedAsOf > pauseGap {
		p.refusedSince = never
	}
	if refused && m.quorum != Majority {
		p.refusedSince, p.refusedAsOf = min(p.refusedSince, now), p.sentAt
		p.answeredAsOf = longAgo
	}
}

func (m *Machine) mayWrite(now time.Duration, p *peer) bool {
	return m.joined && now < m.leaseEnd && !p.failed && p.server != 0
}

func (m *Machine) lacksTerms(p *peer) bool {
	if p.record != nil && p.syncedAt == m.view.version {
		return false
	}
	lacks := func(e *entry) bool {
		_, held := m.heldSince(p, e)
		return !held && e.term.counter != 0
	}
	// After a change every node lacks the same term, and n searches would take n².
	if e := m.view.latest; e != nil && lacks(e) {
		return true
	}
	for _, e := range m.view.entries {
		if lacks(e) {
			return true
		}
	}
	p.syncedAt = m.view.version
	return false
}

// heldSince is heldBy, but for a term that a node has held since the future: its
// clock was set back, and the term would not settle until it caught up.
func (m *Machine) heldSince(p *peer, e *entry) (since time.Duration, held bool) {
	since, held = m.view.heldBy(p.record, e)
	if !held || since > p.clock+clockLife {
		return 0, false
	}
	return since, true
}

func (m *Machine) recordFor(now time.Duration, p *peer) *Record {
	r := &Record{
		server:   p.server,
		identity: m.view.identity,
		holdings: make(map[subject]holding, len(m.view.entries)),
		marks:    m.marksFor(now, p),
	}
	for s, e := range m.view.entries {
		if e.term.counter != 0 {
			since, _ := m.heldSince(p, e)
			r.holdings[s] = holding{e.term, since}
		}
	}
	return r
}

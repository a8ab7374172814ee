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
	Unchanged bool   // the revision is Request.Known; the other fields are unset

	Clock    time.Duration // read before the record
	Revision string        // empty if the node holds nothing
	Record   *Record       // nil if it holds nothing, or something damaged
}

// A peer is what one client knows about one of its nodes.
type peer struct {
	entry *entry

	sentAt       time.Duration // of the latest probe
	answeredAsOf time.Duration // sentAt of the latest answer, unless a refusal followed
	server       uint64
	revision     string
	record       *Record // nil if the node is blank
	syncedAt     uint64  // the version of the view that record is known to cover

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

func newPeer(e *entry) *peer {
	return &peer{
		entry: e, answeredAsOf: longAgo, clockReadAt: longAgo, witnessUntil: longAgo,
		refusedSince: never, refusedAsOf: longAgo, silentSince: never,
		health: health{goodSince: never, troubledSince: never, spoiledAt: never, struckAt: longAgo},
	}
}

func (p *peer) refusing() bool { return p.refusedSince != never }

// Ask starts a probe of a node. The driver ends it with Answered or Failed
// before it starts the node's next one.
func (m *Machine) Ask(now time.Duration, node string) Request {
	p := m.byName[node]
	p.sentAt = now
	p.silentSince, p.troubledSince = min(p.silentSince, now), min(p.troubledSince, now)
	switch {
	case p.record == nil && !m.mayWrite(now, p):
		return Request{}
	case !m.mayWrite(now, p) || !m.lacksTerms(p) && !m.lacksMarks(now, p):
		return Request{Known: p.revision}
	case now-p.clockReadAt > clockLife:
		return Request{}
	}
	// A write vouches for the view, which it may do only while the lease lasts.
	return Request{Write: m.recordFor(now, p), Replaces: p.revision, Deadline: m.leaseEnd + p.offset}
}

// Behind reports whether a node lacks a part of the view, and so deserves a
// probe before its next heartbeat.
func (m *Machine) Behind(now time.Duration, node string) bool {
	p := m.byName[node]
	return m.mayWrite(now, p) && m.lacksTerms(p)
}

// Answered ends a probe. The machine acts on it at the next Step.
func (m *Machine) Answered(now time.Duration, node string, a Answer) {
	p := m.byName[node]
	m.noticePause(now)
	if p.server != a.Server {
		p.clockReadAt, p.strikes = longAgo, 0
	}
	if m.silence(now, p) >= suspectAfter {
		p.goodSince = never
	} else {
		p.goodSince, p.troubledSince, p.lost = min(p.goodSince, now), never, false
	}
	p.server, p.answeredAsOf = a.Server, p.sentAt
	p.failed, p.silentSince, p.refusedSince = false, never, never
	if !a.Unchanged {
		p.revision, p.record, p.syncedAt = a.Revision, a.Record, 0
		p.offset, p.clock, p.clockReadAt = a.Clock-now, a.Clock, now
	}
	p.clock = max(p.clock, p.sentAt+p.offset)
	if p.record != nil && p.record.server != a.Server {
		p.record = nil
	}
	if p.record != nil && !a.Unchanged {
		m.view.merge(now, p.record)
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

// markLeft returns how long a mark in p's record has yet to live.
func markLeft(now time.Duration, p *peer, k mark) time.Duration {
	if left := p.record.marks[k] - (now + p.offset); left <= 2*markLife {
		return left
	}
	return 0 // the node's clock was set back
}

func (m *Machine) lacksMarks(now time.Duration, p *peer) bool {
	for _, k := range m.marks {
		if markLeft(now, p, k) < markLife/2 {
			return true
		}
	}
	return m.outnumbered && markLeft(now, p, mark{}) < m.leaseEnd-now-Heartbeat
}

func (m *Machine) recordFor(now time.Duration, p *peer) *Record {
	r := &Record{
		server:   p.server,
		identity: m.view.identity,
		holdings: make(map[subject]holding, len(m.view.entries)),
		marks:    map[mark]time.Duration{},
	}
	for s, e := range m.view.entries {
		if e.term.counter != 0 {
			since, _ := m.heldSince(p, e)
			r.holdings[s] = holding{e.term, since}
		}
	}
	if p.record != nil {
		for k, until := range p.record.marks {
			if markLeft(now, p, k) > 0 {
				r.marks[k] = until
			}
		}
	}
	for _, k := range m.marks {
		r.marks[k] = now + p.offset + markLife
	}
	if m.outnumbered {
		r.marks[mark{}] = m.leaseEnd + p.offset
	}
	return r
}

package membership

import "time"

const (
	// dwell is how long a node stays down once that has settled. It gives marks
	// time to appear, and writes that waited time to go through.
	dwell = 2 * Heartbeat

	// A client that saw a node fall silent readmits it only after a probation, which
	// doubles with each strike.
	firstProbation = 500 * time.Millisecond
	maxStrikes     = 7
	forgiveAfter   = 2 * time.Minute
)

// health is what one client holds for or against a node.
type health struct {
	trip          time.Duration // the moving average of its prompt answers
	goodSince     time.Duration // it has answered promptly since then, or never
	troubledSince time.Duration // it has not since then, or never
	questionedAt  time.Duration // since when this client has seen it challenged, or never
	beyondReach   bool          // it is lost to this client, but others vouch for it
	struck        bool          // its present trouble has earned a strike
	strikes       int
	struckAt      time.Duration

	rewound bool // its data cannot be trusted under its present term
}

func (h *health) strike(now time.Duration) {
	if now-h.struckAt > forgiveAfter {
		h.strikes = 0
	}
	h.strikes, h.struckAt, h.struck = min(h.strikes+1, maxStrikes), now, true
}

// noteAnswer takes in an answer that took the given time. One is prompt if it is
// still good for a lease.
func (h *health) noteAnswer(now, took time.Duration) {
	if took >= Lease {
		h.goodSince = never
		return
	}
	h.trip += (took - h.trip) / 4
	h.goodSince, h.troubledSince, h.struck = min(h.goodSince, now), never, false
}

// silence returns how long the client has watched a node fail to answer.
func (m *Machine) silence(now time.Duration, p *peer) time.Duration {
	return now - max(p.silentSince, m.awakeSince)
}

func (m *Machine) suspects(now time.Duration, p *peer) bool {
	return p.refusing() || m.silence(now, p) >= suspectAfter+2*p.trip
}

// trouble returns how long a node has been silent or slow while a quorum was not.
// A starved client finds all nodes slow, and when a partition heals some return
// before others.
func (m *Machine) trouble(now time.Duration, p *peer) time.Duration {
	return now - max(p.troubledSince, m.awakeSince, m.inTouchSince)
}

// tendNodes ejects and readmits nodes. It runs under a lease.
func (m *Machine) tendNodes(now time.Duration) {
	for _, p := range m.peers {
		if p.beyondReach = false; p.entry.term.up() {
			m.tendUp(now, p)
		} else {
			m.tendDown(now, p)
		}
		p.rewound = false // the term that it had is over
	}
}

func (m *Machine) tendUp(now time.Duration, p *peer) {
	e, trouble := p.entry, m.trouble(now, p)
	switch {
	case p.answeredAsOf > e.learnedAt && p.server != e.term.server:
		// It has restarted, or clients disagree on its address. In that case
		// their marks keep it down.
		m.eject(now, p)
	case p.rewound:
		m.view.set(now, e, term{nextCounter(e.term.counter, true), e.term.server})
	case p.refusing() || trouble >= challengeAfter:
		lost := p.refusing() || trouble >= ejectAfter
		if m.challenge(now, e, noticeTime) && lost {
			m.eject(now, p)
		}
		p.beyondReach = trouble >= ejectAfter && m.marked(vouchFor(e))
	default:
		m.answerChallenge(now, p)
	}
}

func (m *Machine) tendDown(now time.Duration, p *peer) {
	e, troubled := p.entry, m.trouble(now, p) >= challengeAfter
	if troubled && !p.struck && !p.refusing() {
		p.strike(now)
	}
	switch {
	case m.admits(now, p):
		m.view.set(now, e, term{nextCounter(e.term.counter, true), p.server})
	case m.hears(now, p):
		m.wishes = append(m.wishes, wish{mark{e.topic, p.server}, markLife})
	case !e.down() && (troubled || p.refusing()):
		m.eject(now, p) // it is new, so it has no keys to lose
	}
}

func (m *Machine) eject(now time.Duration, p *peer) {
	m.view.set(now, p.entry, term{counter: nextCounter(p.entry.term.counter, false)})
}

func (m *Machine) hears(now time.Duration, p *peer) bool {
	return p.goodSince != never && !m.suspects(now, p)
}

// welcomes reports whether this client would like the node to be up.
func (m *Machine) welcomes(now time.Duration, p *peer) bool {
	var probation time.Duration
	if p.strikes > 0 && now-p.struckAt <= forgiveAfter {
		probation = firstProbation << (p.strikes - 1)
	}
	return now-p.goodSince >= probation && p.answeredAsOf+Lease > now && m.hears(now, p)
}

// admits reports whether it may be: no other client finds another server there.
func (m *Machine) admits(now time.Duration, p *peer) bool {
	e := p.entry
	return m.welcomes(now, p) && (!e.down() || now-e.settledAt >= dwell) &&
		!m.anyMark(func(k mark) bool { return k.topic == e.topic && k.server != p.server })
}

package membership

import "time"

const (
	// dwell is how long a node stays down once that has settled. It gives vetoes
	// time to appear, and writes that waited time to go through.
	dwell = 2 * Heartbeat

	// A client that ejects a node vetoes its return until it has been good for a
	// probation, which doubles with each strike.
	firstProbation = 500 * time.Millisecond
	maxStrikes     = 7
	forgiveAfter   = 2 * time.Minute
	// spoilStrikes is the strike from which spoiled data costs a node its place.
	spoilStrikes = 3
)

// health is what one client holds for or against a node.
type health struct {
	goodSince     time.Duration // it has answered promptly since then, or never
	troubledSince time.Duration // it has not since then, or never
	lost          bool          // its present trouble has earned a strike
	strikes       int
	struckAt      time.Duration

	spoiled   uint64 // the hash of a term under which its data cannot be trusted
	spoiledAt time.Duration
}

func (p *peer) holdsSpoiledData() bool { return p.spoiledAt != never && p.spoiled == p.entry.hash }

func (h *health) strike(now time.Duration) {
	if now-h.struckAt > forgiveAfter {
		h.strikes = 0
	}
	h.strikes, h.struckAt = min(h.strikes+1, maxStrikes), now
}

// Spoil ends the term of a node, if it is still the one in [Route.Term], so that
// none of its values is served again. Until then this client does not use it.
func (m *Machine) Spoil(now time.Duration, node string, term uint64) {
	if p := m.byName[node]; p == nil {
		// The node was removed meanwhile, but other clients may still use it.
		m.spoiledAll = m.spoiledAll || m.view.entry(nodeSubject(node)).hash == term
	} else if p.entry.hash == term && !p.holdsSpoiledData() {
		p.spoiled, p.spoiledAt = term, now
	}
	m.Step(now)
}

// SpoilAll is Spoil for every node, whatever its term.
func (m *Machine) SpoilAll(now time.Duration) {
	m.spoiledAll = true
	m.Step(now)
}

// tendNodes ejects and readmits nodes. It runs under a lease.
func (m *Machine) tendNodes(now time.Duration) {
	m.noticeStrain(now)
	for _, p := range m.peers {
		e := p.entry
		if !p.lost && m.blames(now, p) {
			if p.lost = true; !p.refusing() {
				p.strike(now)
			}
		}
		gone := p.lost || p.refusing()
		switch {
		case gone && (e.term.up() || e.term.counter == 0):
			m.eject(now, p)
		case e.term.up() && p.answeredAsOf > e.learnedAt && p.server != e.term.server:
			// It has restarted, or clients disagree on its address. In that case
			// their marks keep it down.
			m.eject(now, p)
		case e.term.up() && p.holdsSpoiledData() && p.answeredAsOf > p.spoiledAt:
			if p.strike(now); p.strikes >= spoilStrikes {
				p.goodSince = now
				m.eject(now, p)
			} else {
				m.view.set(now, e, term{nextCounter(e.term.counter, true), e.term.server})
			}
		case !e.term.up() && m.admits(now, p):
			m.view.set(now, e, term{nextCounter(e.term.counter, true), p.server})
		}
		if e.term.up() {
			continue
		}
		if m.welcomes(now, p) {
			m.marks = append(m.marks, mark{e.topic, p.server})
		} else if p.failed || p.server != 0 || gone {
			m.marks = append(m.marks, mark{topic: e.topic})
		}
	}
}

// blames reports whether a node has been silent or slow for too long, through no
// fault of this client. Its trouble counts only while other nodes did well: a
// starved client finds all nodes slow, and when a partition heals some return
// before others.
func (m *Machine) blames(now time.Duration, p *peer) bool {
	return now-max(p.troubledSince, m.awakeSince, m.leasedSince, m.strainedAt) >= ejectAfter
}

// noticeStrain notes when the nodes that answer promptly are no quorum.
func (m *Machine) noticeStrain(now time.Duration) {
	if !m.carries(func(p *peer) ballot {
		switch {
		case p.refusing():
			return dead
		case now-p.troubledSince < suspectAfter:
			return aye
		}
		return silent
	}) {
		m.strainedAt = now
	}
}

func (m *Machine) eject(now time.Duration, p *peer) {
	m.view.set(now, p.entry, term{counter: nextCounter(p.entry.term.counter, false)})
}

// welcomes reports whether this client would like the node to be up.
func (m *Machine) welcomes(now time.Duration, p *peer) bool {
	var probation time.Duration
	if p.strikes > 0 && now-p.struckAt <= forgiveAfter {
		probation = firstProbation << (p.strikes - 1)
	}
	return now-p.goodSince >= probation && p.answeredAsOf+Lease > now && !m.suspects(now, p)
}

// admits reports whether all clients would.
func (m *Machine) admits(now time.Duration, p *peer) bool {
	e := p.entry
	return m.welcomes(now, p) && (e.term.counter == 0 || now-e.settledAt >= dwell) &&
		!m.anyMark(now, func(k mark) bool { return k.topic == e.topic && k.server != p.server })
}

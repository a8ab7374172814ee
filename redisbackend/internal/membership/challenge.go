package membership

import "time"

// A client cannot tell a lost node from its own bad link, so it asks the others. It
// challenges the node's term with a mark, and any client that still gets answers
// vouches for the term with another. This costs nothing while all is well, and needs
// no list of clients.
const (
	challengeKind = iota + 1
	vouchKind
)

func challengeOf(e *entry) mark { return mark{e.hash, challengeKind} }
func vouchFor(e *entry) mark    { return mark{e.hash, vouchKind} }

const (
	// noticeTime lets every client that is awake come across a challenge, and
	// vouchTrips are the round trips that it then takes to vouch.
	noticeTime = 2 * Heartbeat
	vouchTrips = 4
)

// challenge keeps up a challenge of e's term. It reports whether a quorum has shown
// that for the given time, and nobody vouches.
func (m *Machine) challenge(now time.Duration, e *entry, wait time.Duration) (unopposed bool) {
	k := challengeOf(e)
	m.wishes = append(m.wishes, wish{k, markLife})
	m.hurried = m.hurried || !m.marked(vouchFor(e))
	if !m.carries(func(p *peer) ballot { return p.ballot(p.record != nil && markLeft(now, p, k) > 0) }) {
		e.challengedAt = never
		return false
	}
	if e.challengeSeenAt+pauseGap < now {
		e.challengedAt = never // an earlier challenge has lapsed
	}
	e.challengedAt, e.challengeSeenAt = min(e.challengedAt, now), now
	return !m.marked(vouchFor(e)) && m.carries(func(p *peer) ballot {
		// A mark that has run out since the record was read may have been renewed.
		return p.ballot(p.record != nil && p.answeredAsOf >= e.challengedAt+wait+vouchTrips*p.trip &&
			markLeft(p.answeredAsOf, p, vouchFor(e)) <= 0)
	})
}

// answerChallenge vouches for a node that has answered since it was challenged. An
// earlier answer may have been its last.
func (m *Machine) answerChallenge(now time.Duration, p *peer) {
	if !m.marked(challengeOf(p.entry)) {
		p.questionedAt = never
		return
	}
	p.questionedAt = min(p.questionedAt, now)
	if p.answeredAsOf >= p.questionedAt && p.goodSince != never && !m.suspects(now, p) {
		m.wishes = append(m.wishes, wish{vouchFor(p.entry), markLife})
	}
}

// A Clash is a server that running clients know by another name than this one does.
// Joining them would put most keys in dispute, for as long as both run.
type Clash struct{ Name, Theirs string }

// clashes keeps a client out of a fleet that has other names for its servers, until
// it is clear that no client uses those any more. It runs under a lease.
func (m *Machine) clashes(now time.Duration) bool {
	m.clash = Clash{}
	if m.introduced {
		return false
	}
	known, open := m.view.entry(m.placement.subject).term.up(), false
	// A server that the fleet already uses under this client's name for it is no news.
	strangers := map[uint64]*peer{}
	for _, p := range m.peers {
		if p.server == 0 {
			open = open || !known && !p.failed && !p.entry.down() && m.trouble(now, p) < challengeAfter
		} else if !known || p.server != p.entry.term.server {
			strangers[p.server] = p
		}
	}
	for _, placement := range m.view.placements {
		for _, s := range placement.placement.nodes {
			e := m.view.entry(s)
			p, namesake := strangers[e.term.server], m.byName[s.name.Value()]
			if p == nil || !placement.term.up() || namesake != nil && namesake.server == p.server {
				continue
			}
			open = !m.challenge(now, e, Lease) || open
			if m.marked(vouchFor(e)) {
				m.clash = Clash{p.name(), s.name.Value()}
			}
		}
	}
	m.introduced = !open
	return open
}

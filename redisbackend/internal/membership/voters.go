package membership

import (
	"slices"
	"strings"
	"time"
)

// A node that refuses one client may be serving another, so a refusal cannot take
// it out of the count. Only the view can, and it does so in two steps. First the
// node's vote is in transit, and a quorum must hold both with and without it. Once
// that has settled, nobody counts on the old voters alone, and the change is made.
// Any two clients thus have a set of voters in common, of which each has a majority.
//
// Of two voters, neither is a majority. So one client, the arbiter, breaks the tie.
// It is in effect a third voter, which no other client can ask.
//
// These subjects pass for nodes that no placement lists, so clients of the first
// release carry them along. They outlive a change of identity.
const electoralPrefix = "\x00quorum:"

var (
	// The arbiter's term names a client in place of a server.
	arbiterSubject = nodeSubject(electoralPrefix + "arbiter")
	// The founding's counter is the latest identity that was started with no view
	// at hand. Votes and arbiters from an earlier founding are void.
	foundingSubject = nodeSubject(electoralPrefix + "founding")
)

func voteSubject(node string) subject { return nodeSubject(electoralPrefix + "vote:" + node) }

func (s subject) isElectoral() bool {
	return !s.isPlacement && strings.HasPrefix(s.name.Value(), electoralPrefix)
}

// arbiterLife is how long the arbiter's mark outlives it. Each renewal makes every
// client read the view, so it is as long as the first release lets a mark be.
const arbiterLife = 2 * markLife

// A franchise is the state of a node's vote. Its counter goes round them in order.
type franchise uint8

const (
	voter franchise = iota
	leaving
	voteless
	returning
	franchises
)

func franchiseOf(vote *entry) franchise { return franchise(vote.term.counter % uint64(franchises)) }

func (p *peer) franchise() franchise { return franchiseOf(p.vote) }

func (f franchise) inTransit() bool { return f == leaving || f == returning }

// keepsVote reports whether the node votes, or is about to.
func (f franchise) keepsVote() bool { return f == voter || f == returning }

// advance counts a vote on to its next turn at f.
func (m *Machine) advance(now time.Duration, vote *entry, f franchise) {
	steps := (f + franchises - franchiseOf(vote)) % franchises
	m.view.set(now, vote, term{counter: vote.term.counter + uint64(steps)})
}

// tendVotes makes the voters follow the nodes that are up. It runs under a lease.
func (m *Machine) tendVotes(now time.Duration) {
	for _, p := range m.peers {
		switch f := p.franchise(); {
		case p.entry.term.up() && !f.keepsVote():
			m.advance(now, p.vote, returning)
		case p.entry.down() && f.keepsVote() && m.suspects(now, p):
			m.advance(now, p.vote, leaving)
		case f == returning && p.vote.settled():
			m.advance(now, p.vote, voter)
		case f == leaving && p.vote.settled() && m.othersVote(p):
			m.advance(now, p.vote, voteless)
		}
	}
	m.tendArbiter(now)
}

// othersVote reports whether every electorate would have a voter without p.
func (m *Machine) othersVote(p *peer) bool {
	return !slices.ContainsFunc(m.currentElectorates(), func(electorate []*peer) bool {
		return slices.Contains(electorate, p) &&
			!slices.ContainsFunc(electorate, func(q *peer) bool { return q.franchise() == voter })
	})
}

func (m *Machine) isArbiter() bool { return m.arbiter.term.server == m.id && m.arbiter.settled() }

// tendArbiter takes the arbiter's place if it is needed and empty, and keeps it.
func (m *Machine) tendArbiter(now time.Duration) {
	if m.resigned || !slices.ContainsFunc(m.currentElectorates(), needsArbiter) {
		return
	}
	e := m.arbiter
	if e.term.server != m.id && !m.marked(mark{e.topic, e.term.server}) {
		m.view.set(now, e, term{e.term.counter + 1, m.id})
	}
	if e.term.server == m.id {
		m.wishes = append(m.wishes, wish{mark{e.topic, m.id}, arbiterLife})
	}
}

func needsArbiter(electorate []*peer) bool {
	voters := 0
	for _, p := range electorate {
		if p.franchise() == voter {
			voters++
		}
	}
	return voters <= 2 && len(electorate) >= 2
}

// Resign prepares for the client's end. If it is the arbiter, another can then take
// its place at once. It can be repeated, and reports whether the nodes have been told.
func (m *Machine) Resign(now time.Duration) (done bool) {
	if m.resigned = true; m.arbiter.term.server == m.id {
		m.view.set(now, m.arbiter, term{counter: m.arbiter.term.counter + 1})
	}
	return !slices.ContainsFunc(m.peers, func(p *peer) bool {
		_, held := m.view.heldBy(p.record, m.arbiter)
		return !held && m.arbiter.term.counter != 0 && m.mayWrite(now, p) && !m.suspects(now, p)
	})
}

// mergeElectoral takes in the votes and the arbiter from a record of any identity.
func (v *view) mergeElectoral(now time.Duration, r *Record) {
	founded, known := r.holdings[foundingSubject].counter, v.entry(foundingSubject).term.counter
	if founded < known {
		return
	}
	if founded > known {
		for s, e := range v.entries {
			if s.isElectoral() {
				v.set(now, e, term{})
			}
		}
	}
	for s, h := range r.holdings {
		if s.isElectoral() {
			v.raise(now, s, h.term)
		}
	}
}

package membership

import (
	"cmp"
	"slices"
)

// A Quorum says which sets of nodes may speak for the fleet. Safety needs every
// two of them to share a node.
type Quorum uint8

const (
	// LiveMajority is most of the voters, who are fewer as nodes go down (voters.go).
	// It must also be most of the nodes that do not refuse connections, or half with
	// the first of those by name: that is all that clients of the first release ask,
	// and every quorum must meet theirs.
	LiveMajority Quorum = iota
	// Majority is most of all nodes, or half with the first by name.
	Majority
	// One is any node.
	One
)

// A ballot is one node's part in a quorum.
type ballot uint8

const (
	silent ballot = iota
	aye
	refusal
)

// carries reports whether the ayes are a quorum of every electorate.
func (m *Machine) carries(vote func(*peer) ballot) bool { return m.carriesAs(m.isArbiter(), vote) }

func (m *Machine) carriesAs(arbiter bool, vote func(*peer) ballot) bool {
	for _, electorate := range m.currentElectorates() {
		if m.quorum != One && !mostThatListen(electorate, vote) ||
			m.quorum == LiveMajority && !mostVoters(electorate, vote, arbiter) {
			return false
		}
	}
	return slices.ContainsFunc(m.electorates, func(electorate []*peer) bool {
		return slices.ContainsFunc(electorate, func(p *peer) bool { return vote(p) == aye })
	})
}

func mostThatListen(electorate []*peer, vote func(*peer) ballot) bool {
	ayes, listening, firstIsAye := 0, 0, false
	for _, p := range electorate {
		b := vote(p)
		if b == refusal {
			continue
		}
		if listening++; b == aye {
			ayes++
			firstIsAye = firstIsAye || listening == 1
		}
	}
	return 2*ayes > listening || 2*ayes == listening && firstIsAye
}

// mostVoters reports whether the ayes are a majority whichever of the votes in
// transit count. So such a vote is counted only against them. The first by name
// breaks a tie, but for one between two, which would make that node indispensable.
func mostVoters(electorate []*peer, vote func(*peer) ballot, arbiter bool) bool {
	// A new placement may list only nodes that have lost their votes.
	allOut := !slices.ContainsFunc(electorate, func(p *peer) bool { return p.franchise() != voteless })
	ayes, others, firstIsAye := 0, 0, false
	for _, p := range electorate {
		switch f := p.franchise(); {
		case f == voteless && !allOut:
		case vote(p) != aye:
			others++
		case !f.inTransit():
			ayes++
			firstIsAye = firstIsAye || others == 0
		}
	}
	switch {
	case others == 0 || ayes != others:
		return ayes >= others
	case ayes == 1:
		return arbiter
	}
	return firstIsAye
}

// currentElectorates returns, for each live placement, the nodes that it shares
// with this client's, in order of name. Two clients that know of each other thus
// both need a quorum of the nodes that they share, however their lists differ.
func (m *Machine) currentElectorates() [][]*peer {
	if m.electoratesVersion == m.view.version {
		return m.electorates
	}
	m.electorates, m.electoratesVersion = nil, m.view.version
	for _, e := range m.view.placements {
		if e.term.up() {
			m.addElectorate(e.placement)
		}
	}
	if len(m.electorates) == 0 {
		m.addElectorate(m.placement)
	}
	return m.electorates
}

func (m *Machine) addElectorate(placement *Placement) {
	var shared []*peer
	for _, s := range placement.nodes {
		if p := m.byName[s.name.Value()]; p != nil {
			shared = append(shared, p)
		}
	}
	slices.SortFunc(shared, func(a, b *peer) int { return cmp.Compare(a.name(), b.name()) })
	if len(shared) > 0 {
		m.electorates = append(m.electorates, shared)
	}
}

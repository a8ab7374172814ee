package membership

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// A Quorum says which sets of nodes may speak for the fleet. Safety needs every
// two of them to share a node.
type Quorum uint8

const (
	// LiveMajority is most of the nodes that do not refuse connections. Half
	// will do if they include the first of those by name.
	LiveMajority Quorum = iota
	// Majority is the same, but counts nodes that refuse.
	Majority
	// One is any node.
	One
)

// renewAfter is how long a client with a quorum but no lease waits for evidence
// that the view is whole: for a slow node, or for a lease holder to fill a blank
// one.
const renewAfter = 600 * time.Millisecond

// A ballot is one node's part in a quorum.
type ballot uint8

const (
	silent ballot = iota
	aye
	dead // not counted
)

// carries reports whether the ayes are a quorum of every electorate.
func (m *Machine) carries(vote func(*peer) ballot) bool {
	anyAye := false
	for _, electorate := range m.currentElectorates() {
		ayes, voters, firstIsAye := 0, 0, false
		for _, p := range electorate {
			b := vote(p)
			if b == dead {
				continue
			}
			if voters++; b == aye {
				ayes++
				firstIsAye = firstIsAye || voters == 1
			}
		}
		anyAye = anyAye || ayes > 0
		if m.quorum != One && voters > 0 && 2*ayes <= voters && (2*ayes < voters || !firstIsAye) {
			return false
		}
	}
	return anyAye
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
	slices.SortFunc(shared, func(a, b *peer) int {
		return cmp.Compare(a.entry.subject.name.Value(), b.entry.subject.name.Value())
	})
	if len(shared) > 0 {
		m.electorates = append(m.electorates, shared)
	}
}

// leaseFrom returns the end of the longest lease that the nodes' records give,
// or longAgo if they give none that lasts beyond now.
func (m *Machine) leaseFrom(now time.Duration, countDead bool) time.Duration {
	starts := make([]time.Duration, 0, 64)
	for _, p := range m.peers {
		if start := max(p.answeredAsOf, p.refusedAsOf); start+Lease > now {
			starts = append(starts, start)
		}
	}
	slices.Sort(starts)
	// The earlier the start, the more votes count.
	tooLate := sort.Search(len(starts), func(i int) bool {
		return !m.carries(func(p *peer) ballot {
			switch {
			case p.record != nil && p.answeredAsOf >= starts[i]:
				return aye
			case !countDead && p.refusing() && p.refusedAsOf >= starts[i]:
				return dead
			}
			return silent
		})
	})
	if tooLate == 0 {
		return longAgo
	}
	return starts[tooLate-1] + Lease
}

// renewLease extends a lease from any quorum, since a client that has watched
// all along cannot have missed a term that settled. Starting one takes more. A
// dead or blank node may have been the only one to know such a term, so the
// records must be a quorum even with those nodes counted, or a lease holder must
// have left a witness mark.
func (m *Machine) renewLease(now time.Duration) {
	firm := m.leaseFrom(now, true)
	if now >= m.leaseEnd && m.heardAll(now) {
		m.leaseEnd, m.leasedSince = max(m.leaseEnd, firm), now
		for _, p := range m.peers {
			m.leaseEnd = max(m.leaseEnd, p.witnessUntil)
		}
	}
	m.outnumbered = false
	if now < m.leaseEnd {
		m.leaseEnd = max(m.leaseEnd, firm)
		if slices.ContainsFunc(m.peers, (*peer).refusing) {
			m.leaseEnd = max(m.leaseEnd, m.leaseFrom(now, false))
			m.outnumbered = firm+2*Heartbeat < m.leaseEnd
		}
		m.quorumSince, m.quorumAt = never, now
		return
	}
	if m.carries(func(p *peer) ballot {
		switch {
		case p.answeredAsOf+Lease > now && !p.failed:
			return aye
		case p.refusing() && p.refusedAsOf+Lease > now:
			return dead
		}
		return silent
	}) {
		m.quorumSince, m.quorumAt = min(m.quorumSince, now), now
	} else {
		m.quorumSince = never
	}
}

// heardAll reports whether every node that is not down has had its chance to
// answer. The first answers may all come from nodes that a later placement left
// out, and that were never told.
func (m *Machine) heardAll(now time.Duration) bool {
	return !slices.ContainsFunc(m.peers, func(p *peer) bool {
		down := p.entry.term.counter != 0 && !p.entry.term.up()
		return p.answeredAsOf+Lease <= now && !down && !m.suspects(now, p)
	})
}

// settle finds the terms that a quorum has held for long enough. A dead node
// must have been dead for as long: it may have given a lease just before.
func (m *Machine) settle(now time.Duration) {
	if m.settledVersion == m.view.version {
		return
	}
	all := true
	for _, e := range m.view.entries {
		if e.settled() || e.term.counter == 0 {
			continue
		}
		if m.carries(func(p *peer) ballot {
			since, held := m.view.heldBy(p.record, e)
			switch {
			case held && p.clock-since >= Settle && p.answeredAsOf+Lease > now:
				return aye
			case p.refusedAsOf-p.refusedSince >= Settle && p.refusedAsOf+Lease > now:
				return dead
			}
			return silent
		}) {
			e.settledAt = now
			m.settlements++
		} else {
			all = false
		}
	}
	if all {
		m.settledVersion = m.view.version
	}
}

func (m *Machine) needsIdentity(now time.Duration) bool {
	if now < m.leaseEnd {
		return m.spoiledAll || m.historyIsFull()
	}
	if m.quorumSince == never {
		return false
	}
	// Where every node is blank or out of reach there is nothing to wait for.
	return now-max(m.quorumSince, m.awakeSince) >= renewAfter || !slices.ContainsFunc(m.peers, func(p *peer) bool {
		return !p.failed && (p.record != nil || p.answeredAsOf+Lease <= now)
	})
}

// startIdentity begins a view under which no old stamp is valid. The identity
// is a time, so that it also exceeds those on nodes that are out of reach.
func (m *Machine) startIdentity(now time.Duration) {
	identity := m.view.identity + 1
	for _, p := range m.peers {
		if p.answeredAsOf+Lease > now && p.clock > 0 {
			identity = max(identity, uint64(p.clock/time.Microsecond))
		}
	}
	placements := m.view.placements
	m.view.restart(now, identity)
	for _, e := range placements {
		if e.term.up() {
			m.view.set(now, m.view.entry(e.subject), term{counter: 1})
		}
	}
	m.view.set(now, m.view.entry(m.placement.subject), term{counter: 1})
	for _, p := range m.peers {
		if m.welcomes(now, p) {
			m.view.set(now, p.entry, term{1, p.server})
		} else if p.failed || m.suspects(now, p) {
			m.view.set(now, p.entry, term{counter: 2})
		}
	}
	// Nothing can settle under the new identity before this lease ends.
	m.leaseEnd, m.leasedSince, m.spoiledAll = now+Lease, now, false
}

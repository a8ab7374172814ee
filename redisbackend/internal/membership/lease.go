package membership

import (
	"slices"
	"sort"
	"time"
)

// renewAfter is how long a client with a quorum but no lease waits for evidence
// that the view is whole: for a slow node, or for a lease holder to fill a blank
// one.
const renewAfter = 600 * time.Millisecond

// leaseFrom returns the end of the longest lease that the nodes' records give,
// or longAgo if they give none that lasts beyond now. A firm lease counts the
// nodes that refuse as silent.
func (m *Machine) leaseFrom(now time.Duration, firm, arbiter bool) time.Duration {
	starts := make([]time.Duration, 0, 64)
	for _, p := range m.peers {
		if start := max(p.answeredAsOf, p.refusedAsOf); start+Lease > now {
			starts = append(starts, start)
		}
	}
	slices.Sort(starts)
	// The earlier the start, the more votes count.
	tooLate := sort.Search(len(starts), func(i int) bool {
		return !m.carriesAs(arbiter, func(p *peer) ballot {
			switch {
			case p.record != nil && p.answeredAsOf >= starts[i]:
				return aye
			case !firm && p.refusing() && p.refusedAsOf >= starts[i]:
				return refusal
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
// lease must be firm, or a lease holder must have left a witness mark.
func (m *Machine) renewLease(now time.Duration) {
	arbiter := m.isArbiter()
	open := m.leaseFrom(now, true, false) // what any client could start
	evidence := open
	if arbiter {
		evidence = m.leaseFrom(now, true, true)
	}
	for _, p := range m.peers {
		evidence = max(evidence, p.witnessUntil)
	}
	if now < m.leaseEnd || now < evidence && m.heardAll(now) {
		if now-m.leaseEnd >= Lease {
			m.inTouchSince = now
		}
		own := open
		if arbiter || slices.ContainsFunc(m.peers, (*peer).refusing) {
			own = m.leaseFrom(now, false, arbiter)
		}
		m.leaseEnd = max(m.leaseEnd, evidence, own)
		m.outnumbered = open+2*Heartbeat < own
		m.quorumSince, m.quorumAt = never, now
		return
	}
	m.outnumbered = false
	blanksCount := m.blanksCount(now)
	answers := m.carries(func(p *peer) ballot {
		switch {
		case p.answering(now) && (p.record != nil || blanksCount):
			return aye
		case p.refusing() && p.refusedAsOf+Lease > now:
			return refusal
		}
		return silent
	})
	if answers {
		m.quorumAt = now
	}
	// A client that is too slow to use the evidence must not take the view for lost.
	if m.quorumSince = min(m.quorumSince, now); !answers || now < evidence+Lease {
		m.quorumSince = never
	}
}

// blanksCount reports whether blank nodes may make up the quorum for a new identity.
// They may have forgotten that they left all the votes to nodes which this client cannot
// reach, so every voter must answer. Only a fleet's first start does without that.
func (m *Machine) blanksCount(now time.Duration) bool {
	missing := func(p *peer) bool { return p.franchise() != voteless && !p.answering(now) }
	return m.quorum != LiveMajority || !m.metRecord ||
		!slices.ContainsFunc(m.currentElectorates(), func(electorate []*peer) bool { return slices.ContainsFunc(electorate, missing) })
}

// heardAll reports whether every node that is not down has had its chance to
// answer. The first answers may all come from nodes that a later placement left
// out, and that were never told.
func (m *Machine) heardAll(now time.Duration) bool {
	return !slices.ContainsFunc(m.peers, func(p *peer) bool {
		return p.answeredAsOf+Lease <= now && !p.entry.down() && !p.refusing() && m.silence(now, p) < suspectAfter
	})
}

// settle finds the terms that a quorum has held for long enough. A node that
// refuses must have done so for as long: it may have given a lease just before.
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
				return refusal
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
		return m.historyIsFull()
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
	if m.view.identity == 0 {
		m.view.set(now, m.view.entry(foundingSubject), term{counter: identity})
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
	m.leaseEnd, m.inTouchSince = now+Lease, now
}

package membership

import "time"

// markLife is how long a mark outlives the last client that wants it.
const markLife = time.Second

// A mark says that some client still has an opinion. The kinds are:
//
//   - a node that is down and a server: the client finds that server there, or
//     with server zero, from the first release, it vetoes the node's return;
//   - a placement: the client uses it;
//   - a node's term and a kind: the client challenges it, or vouches for it;
//   - the arbiter and a client: that client still runs;
//   - the zero mark, the witness: the client holds a lease until the mark ends.
type mark struct{ topic, server uint64 }

// A wish is a mark that this client keeps alive.
type wish struct {
	mark
	life time.Duration
}

// markLeft returns how long a mark in p's record has yet to live.
func markLeft(now time.Duration, p *peer, k mark) time.Duration {
	if left := p.record.marks[k] - (now + p.offset); left <= arbiterLife+markLife {
		return left
	}
	return 0 // the node's clock was set back
}

// gatherMarks notes the marks that are alive on any node.
func (m *Machine) gatherMarks(now time.Duration) {
	clear(m.marks)
	for _, p := range m.peers {
		if p.record == nil {
			continue
		}
		for k := range p.record.marks {
			if markLeft(now, p, k) > 0 {
				m.marks[k] = struct{}{}
			}
		}
	}
}

func (m *Machine) marked(k mark) bool {
	_, alive := m.marks[k]
	return alive
}

func (m *Machine) anyMark(match func(mark) bool) bool {
	for k := range m.marks {
		if match(k) {
			return true
		}
	}
	return false
}

// lacksMarks reports whether p's record has a mark of this client's with less than
// the given time to live.
func (m *Machine) lacksMarks(now time.Duration, p *peer, margin time.Duration) bool {
	for _, w := range m.wishes {
		if markLeft(now, p, w.mark) <= margin {
			return true
		}
	}
	return false
}

func (m *Machine) lacksWitness(now time.Duration, p *peer) bool {
	return m.outnumbered && markLeft(now, p, mark{}) < m.leaseEnd-now-Heartbeat
}

// marksFor returns the marks of p's next record.
func (m *Machine) marksFor(now time.Duration, p *peer) map[mark]time.Duration {
	marks := map[mark]time.Duration{}
	if p.record != nil {
		for k, until := range p.record.marks {
			if markLeft(now, p, k) > 0 {
				marks[k] = until
			}
		}
	}
	for _, w := range m.wishes {
		marks[w.mark] = now + p.offset + w.life
	}
	if m.outnumbered {
		marks[mark{}] = m.leaseEnd + p.offset
	}
	return marks
}

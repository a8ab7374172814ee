package membership

import "time"

// A retired placement stays in the view, since values from before it retired
// are valid only where it agreed. At these limits a new identity clears them out.
const (
	maxRetired      = 64
	maxRetiredBytes = 1 << 20
)

// tendPlacements keeps this client's placement live, and retires those that
// nobody uses. It runs under a lease.
//
// The counters of all placements form one sequence, the epoch. A placement
// retires only after it has settled, when this client knows every epoch that a
// writer unaware of it can have used. So a value from an epoch at or after the
// retirement was written with that placement in mind.
func (m *Machine) tendPlacements(now time.Duration) {
	own := m.view.entry(m.placement.subject)
	var epoch uint64
	for _, e := range m.view.placements {
		epoch = max(epoch, e.term.counter)
	}
	if !own.term.up() {
		m.view.set(now, own, term{counter: nextCounter(epoch, true)})
	}
	alone := true
	for _, e := range m.view.placements {
		if e == own || !e.term.up() {
			continue
		}
		alone = false
		// By the time that ours has settled, its users have seen ours and left a mark.
		if own.settled() && e.settled() && !m.anyMark(func(k mark) bool { return k.topic == e.topic }) {
			m.view.set(now, e, term{counter: nextCounter(epoch, false)})
		}
	}
	if !alone {
		m.wishes = append(m.wishes, wish{mark{topic: own.topic}, markLife})
	}
}

func (m *Machine) historyIsFull() bool {
	count, size := 0, 0
	for _, e := range m.view.placements {
		if !e.term.up() {
			count++
			size += len(e.subject.name.Value())
		}
	}
	return count > maxRetired || size > maxRetiredBytes
}

package membership

import (
	"encoding/binary"
	"time"

	"github.com/cespare/xxhash/v2"
)

// An entry is what one client knows about one subject.
type entry struct {
	subject   subject
	topic     uint64     // names the subject in marks
	placement *Placement // nil for a node

	term      term
	hash      uint64        // of the identity, the subject and the term
	learnedAt time.Duration // when this client first saw the term
	settledAt time.Duration // when it found that the term had settled, or never

	// A quorum has shown this client's challenge from the one time to the other.
	challengedAt, challengeSeenAt time.Duration
}

func (e *entry) down() bool { return e.term.counter != 0 && !e.term.up() }

func (e *entry) settled() bool { return e.settledAt != never }

// A view is the maximum of all that one client has read or decided.
type view struct {
	identity   uint64 // zero until the first record or renewal
	entries    map[subject]*entry
	placements []*entry // those of the entries that are placements
	version    uint64   // grows whenever a term does
	latest     *entry   // the one last set, if any
	builder    Builder  // if nil, the first key waits for the build
}

// entry returns the subject's entry, which starts with the zero term. The
// pointer stays valid for the life of the view.
func (v *view) entry(s subject) *entry {
	e := v.entries[s]
	if e == nil {
		e = &entry{subject: s, topic: xxhash.Sum64String(s.name.Value())}
		if s.isPlacement {
			if e.placement = describedPlacement(s); v.builder != nil {
				e.placement.ranking = v.builder(e.placement.ranking)
			}
			v.placements = append(v.placements, e)
		}
		v.entries[s] = e
		v.set(longAgo, e, term{})
	}
	return e
}

func (v *view) set(now time.Duration, e *entry, t term) {
	e.term, e.learnedAt, e.settledAt, e.challengedAt = t, now, never, never
	words := make([]byte, 0, 32)
	for _, word := range [...]uint64{v.identity, e.topic, t.counter, t.server} {
		words = binary.LittleEndian.AppendUint64(words, word)
	}
	e.hash = xxhash.Sum64(words)
	v.latest = e
	v.version++
}

// restart forgets every term of a node or a placement.
func (v *view) restart(now time.Duration, identity uint64) {
	v.identity = identity
	for _, e := range v.placements {
		delete(v.entries, e.subject)
	}
	v.placements, v.latest = nil, nil
	for s, e := range v.entries {
		if !s.isElectoral() {
			v.set(now, e, term{})
		}
	}
}

func (v *view) merge(now time.Duration, r *Record) {
	v.mergeElectoral(now, r)
	if r.identity < v.identity {
		return
	}
	if r.identity > v.identity {
		v.restart(now, r.identity)
	}
	for s, h := range r.holdings {
		if !s.isElectoral() {
			v.raise(now, s, h.term)
		}
	}
}

func (v *view) raise(now time.Duration, s subject, t term) {
	if e := v.entry(s); e.term.before(t) {
		v.set(now, e, t)
	}
}

// heldBy returns the time since which r has held e's present term.
func (v *view) heldBy(r *Record, e *entry) (since time.Duration, held bool) {
	if r == nil || r.identity != v.identity {
		return 0, false
	}
	h, ok := r.holdings[e.subject]
	return h.since, ok && h.term == e.term
}

// UpIn merges records without taking part in the protocol, and reports which of
// the placement's nodes are up in the result.
func (p *Placement) UpIn(records []*Record) []bool {
	v := view{entries: map[subject]*entry{}}
	for _, r := range records {
		v.merge(0, r)
	}
	up := make([]bool, len(p.nodes))
	for i, s := range p.nodes {
		up[i] = v.entry(s).term.up()
	}
	return up
}

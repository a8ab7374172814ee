package failover

import (
	"slices"
	"time"
)

// SlotCount is the number of slots in a Cluster. Any other server has them all.
const SlotCount = 16384

// A Span is the slots from First to Last.
type Span struct{ First, Last int }

// Slots is a set of slots, as spans in order with gaps between them.
type Slots []Span

// AllSlots returns the slots of a server outside a Cluster.
func AllSlots() Slots { return Slots{{0, SlotCount - 1}} }

// NewSlots returns the union of spans in any order.
func NewSlots(spans ...Span) Slots {
	var set Slots
	for _, s := range slices.SortedFunc(slices.Values(spans), func(a, b Span) int { return a.First - b.First }) {
		if n := len(set); n > 0 && s.First <= set[n-1].Last+1 {
			set[n-1].Last = max(set[n-1].Last, s.Last)
		} else {
			set = append(set, s)
		}
	}
	return set
}

// Has reports whether a slot is in the set.
func (set Slots) Has(slot int) bool {
	at, _ := slices.BinarySearchFunc(set, slot, func(s Span, slot int) int { return s.Last - slot })
	return at < len(set) && set[at].First <= slot
}

// Without returns the slots that are not among others.
func (set Slots) Without(others Slots) Slots {
	var rest Slots
	for _, s := range set {
		for ; len(others) > 0 && others[0].First <= s.Last; others = others[1:] {
			o := others[0]
			if o.First > s.First {
				rest = append(rest, Span{s.First, o.First - 1})
			}
			if s.First = max(s.First, o.Last+1); o.Last > s.Last {
				break // it may reach into the next span
			}
		}
		if s.First <= s.Last {
			rest = append(rest, s)
		}
	}
	return rest
}

// A Survey says which slots a primary may cache.
type Survey struct {
	// AtRest is the slots that it owns, is not handing over, and no other server claims.
	AtRest Slots
	// AsOf is when the oldest of the answers behind AtRest was asked for.
	AsOf time.Duration
}

// Generations gives a generation to each slot that is cached, in order. A slot that
// comes to a server gets a new one, so whatever it brings along is void.
type Generations []grant

type grant struct {
	Span
	generation uint64
}

// Of returns a slot's generation, or zero if the slot is not cached.
func (g Generations) Of(slot int) uint64 {
	at, _ := slices.BinarySearchFunc(g, slot, func(e grant, slot int) int { return e.Last - slot })
	if at == len(g) || g[at].First > slot {
		return 0
	}
	return g[at].generation
}

func (g Generations) slots() Slots {
	spans := make([]Span, len(g))
	for i, e := range g {
		spans[i] = e.Span
	}
	return NewSlots(spans...)
}

// over returns generations for exactly these slots. Those that had none get fresh.
func (g Generations) over(slots Slots, fresh uint64) Generations {
	var next Generations
	lost := g.slots().Without(slots)
	for _, e := range g {
		for len(lost) > 0 && lost[0].Last < e.First {
			lost = lost[1:]
		}
		for _, kept := range (Slots{e.Span}).Without(lost) {
			next = append(next, grant{kept, e.generation})
		}
	}
	for _, gained := range slots.Without(g.slots()) {
		next = append(next, grant{gained, fresh})
	}
	slices.SortFunc(next, func(a, b grant) int { return a.First - b.First })
	return next
}

// sharesAny reports whether some generation is in both.
func (g Generations) sharesAny(others Generations) bool {
	has := make(map[uint64]bool, len(g))
	for _, e := range g {
		has[e.generation] = true
	}
	return slices.ContainsFunc(others, func(e grant) bool { return has[e.generation] })
}

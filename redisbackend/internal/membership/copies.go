package membership

import "slices"

// PlacesLike reports whether two snapshots are sure to give every key the same
// stamp, and to judge it by the same placements.
func (r *Routes) PlacesLike(o *Routes) bool { return r.table == o.table }

// Upholds reports whether all the keys that earlier served under a stamp have
// stayed with it, so that every write to them since went to their owner. Sample
// is any one of them.
//
// A stamp stands for the terms of the nodes that decide where its keys go, so
// under unchanged placements one key speaks for all. A placement that earlier did
// not take into account may have split them, even if it has retired again.
func (r *Routes) Upholds(earlier *Routes, sample string, stamp uint64) bool {
	now, then := r.table, earlier.table
	inUse := func(l layout) bool { return l.is(then.own) || slices.ContainsFunc(then.active, l.is) }
	for _, l := range now.active {
		if !inUse(l) {
			return false
		}
	}
	for _, l := range now.retired {
		if !inUse(l) && !slices.ContainsFunc(then.retired, func(o layout) bool { return l.is(o) && l.retiredAt == o.retiredAt }) {
			return false
		}
	}
	return inUse(now.own) && now.grounded && now.own.agrees(sample, stamp)
}

func (l *layout) is(o layout) bool { return l.placement.subject == o.placement.subject }

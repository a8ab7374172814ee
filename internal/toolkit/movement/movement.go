// Package movement measures how two placements share out a sample of keys, and
// how many of those keys change nodes between them.
package movement

import "github.com/shardcache/shardcache/strategies"

// A Tally counts keys under the placements before and after a change. Nodes of
// the same name are the same node.
type Tally struct {
	before, after side
	successors    []int // by node before: its index after, or -1
	keys, moved   int64
}

type side struct {
	placement *strategies.Placement
	counts    []int64
}

// NewTally returns a Tally that has seen no keys.
func NewTally(before, after *strategies.Placement) *Tally {
	t := &Tally{
		before: side{before, make([]int64, len(before.Nodes()))},
		after:  side{after, make([]int64, len(after.Nodes()))},
	}
	positions := map[string]int{}
	for i, node := range after.Nodes() {
		positions[node.Name] = i + 1
	}
	for _, node := range before.Nodes() {
		t.successors = append(t.successors, positions[node.Name]-1)
	}
	return t
}

// Add counts one key.
func (t *Tally) Add(key []byte) {
	from, to := t.before.placement.OwnerBytes(key), t.after.placement.OwnerBytes(key)
	t.before.counts[from]++
	t.after.counts[to]++
	t.keys++
	if t.successors[from] != to {
		t.moved++
	}
}

// A Report gives shares as fractions of the keys that were counted.
type Report struct {
	Keys   int64   `json:"keys"`
	Before Balance `json:"before"`
	After  Balance `json:"after"`
	Moved  float64 `json:"moved"`
	// Ideal is the least that must move, if every node is to hold its weighted
	// share both before and after.
	Ideal float64 `json:"ideal"`
}

// A Balance is how one placement shares out the keys.
type Balance struct {
	Nodes []Share `json:"nodes"`
	// The extremes of a node's share divided by its ideal share.
	Lightest float64 `json:"lightest"`
	Heaviest float64 `json:"heaviest"`
}

// A Share is one node's part of the keys, and what its weight entitles it to.
type Share struct {
	Name   string  `json:"name"`
	Weight int     `json:"weight"`
	Share  float64 `json:"share"`
	Ideal  float64 `json:"ideal"`
}

// Report sums up the keys so far, of which there must be at least one.
func (t *Tally) Report() Report {
	r := Report{
		Keys:   t.keys,
		Before: t.before.balance(t.keys),
		After:  t.after.balance(t.keys),
		Moved:  float64(t.moved) / float64(t.keys),
	}
	for i, node := range r.Before.Nodes {
		var kept float64
		if successor := t.successors[i]; successor >= 0 {
			kept = r.After.Nodes[successor].Ideal
		}
		r.Ideal += max(node.Ideal-kept, 0)
	}
	return r
}

func (s side) balance(keys int64) (b Balance) {
	nodes := s.placement.Nodes()
	var total float64
	for _, node := range nodes {
		total += float64(node.Weight)
	}
	for i, node := range nodes {
		share := Share{node.Name, node.Weight, float64(s.counts[i]) / float64(keys), float64(node.Weight) / total}
		load := share.Share / share.Ideal
		if i == 0 || load < b.Lightest {
			b.Lightest = load
		}
		b.Heaviest = max(b.Heaviest, load)
		b.Nodes = append(b.Nodes, share)
	}
	return b
}

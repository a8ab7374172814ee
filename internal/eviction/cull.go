package eviction

import (
	"maps"
	"slices"
)

// cullGroups is the sample from which a Cull sets its bar.
const cullGroups = 128

// A Cull picks a large share of a shard's entries in one pass over the table,
// which spares each victim the cache misses of a sample. It leaves no ghosts.
type Cull struct {
	judge judge
	// bar is the least score that is taken. Of the entries that have just that
	// score, tieShare are taken, evenly spaced by owed.
	bar            float32
	tieShare, owed float64
	clock          *Clock
}

// Cull returns a Cull that takes about this share of the weight, which is in (0, 1].
// There must be an entry.
func (p *Policy) Cull(share float64) Cull {
	c := Cull{judge: p.judge(NoRef), clock: p.clock}
	var sample [SampleSize]Candidate
	weightAt, excess := map[float32]float64{}, 0.0 // by score
	for group := uint64(0); group < cullGroups || len(weightAt) == 0; group++ {
		for _, e := range sample[:p.entries.Sample(group*Stride, &sample)] {
			weightAt[c.judge.score(e.Mark, e.Weight)] += float64(e.Weight)
			excess += share * float64(e.Weight)
		}
	}
	for _, score := range slices.Backward(slices.Sorted(maps.Keys(weightAt))) {
		c.bar, c.tieShare = score, excess/weightAt[score]
		if excess -= weightAt[score]; excess <= 0 {
			break
		}
	}
	if share > 1.0/4 {
		p.free() // what is left would keep a queue and ghosts that are far too large for it
	}
	return c
}

// Takes reports whether the entry with this mark and weight should go. The shard is locked.
func (c *Cull) Takes(m Mark, weight int64) bool {
	c.judge.now = c.clock.tick.Load()
	if score := c.judge.score(m, float32(weight)); score != c.bar {
		return score > c.bar
	}
	if c.owed += c.tieShare; c.owed < 1 {
		return false
	}
	c.owed--
	return true
}

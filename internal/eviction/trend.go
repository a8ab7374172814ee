package eviction

import (
	"math"
	"sync/atomic"
)

const (
	// trendVotes is about how many votes a Trend averages.
	trendVotes = 128
	// A cache takes one vote in every 1 + entries/trendEntries. A large one thus needs a
	// longer run of votes, and its shards seldom write the word that they share.
	trendEntries = 10_000
)

// A Trend is a moving average, from -1 to 1, of the votes on the windows of all of a
// cache's shards. A small shard alone would learn too late that its votes all agree.
type Trend struct {
	level  atomic.Uint32 // the bits of a float32
	shards uint32
	_      [56]byte // fills a cache line
}

// NewTrend returns the Trend for a cache of this many shards.
func NewTrend(shards int) *Trend { return &Trend{shards: uint32(shards)} }

// add takes a vote of this direction and strength about a key in a shard of n entries,
// and returns the new level. Of two votes at once, one may be lost.
func (t *Trend) add(direction, strength float32, hash uint64, n int) float32 {
	level := math.Float32frombits(t.level.Load())
	if oneIn := 1 + uint64(n)*uint64(t.shards)/trendEntries; hash*golden>>32*oneIn>>32 == 0 {
		level += (direction - level) * strength / trendVotes
		t.level.Store(math.Float32bits(level))
	}
	return level
}

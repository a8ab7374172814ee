package eviction

const (
	// The window's first and least size, as shares of the entries.
	startWindow = 1.0 / 128
	minWindow   = 1.0 / 256
	// overflowRange is the share of the entries by which the window can outgrow
	// the queue. At that point the policy has become plain LRU.
	overflowRange = 0.5

	// While the votes all agree, each counts trendBoost times more. So the window can
	// cross its range within a turn, and still rests where votes are mixed.
	trendBoost = 16

	// A key is readmitted if it left within this many windows. A short window means that
	// loops or frequency rule. Readmitting would then push out the next key of the loop,
	// which would push out the next.
	provenReach   = 32
	unprovenReach = 2
)

// readmit learns from a key that came back, and reports whether it skips probation.
// The shard has n entries.
func (p *Policy) readmit(hash uint64, k kind, distance uint32, weight float32, n int) bool {
	entries := float64(n)
	turns := float64(distance+1) / stampsPerTurn
	if k == proven {
		p.moveWindow(-p.vote(-1, distance, hash, n), entries)
		return turns*entries < provenReach*p.window
	}
	// Beyond its reach, the key must have come back sooner than the entries that it would displace
	// do. In a loop it has not, so the part of the loop that is cached stays so.
	gap := turns + min(p.window, float64(len(p.probation.hashes)))/entries
	if turns*entries >= unprovenReach*p.window && !p.sampler.outlasts(float32(gap), weight) {
		p.moveWindow(-p.window/entries, entries) // a long window would only break up the loop
		return false
	}
	p.moveWindow(p.vote(1, distance, hash, n), entries)
	return true
}

// vote returns how far a ghost moves the window in its direction, which is 1 or -1.
//
// Each kind of ghost argues for more room for its kind, and the more so the less
// room it would have taken to make this miss a hit.
func (p *Policy) vote(direction float32, distance uint32, hash uint64, n int) float64 {
	nearness := 1 / float32(int64(1)<<(2*distance))
	trend := p.entries.Trend().add(direction, nearness, hash, n)
	return float64(nearness * (1 + trendBoost*trend*trend))
}

func (p *Policy) moveWindow(by, entries float64) {
	longest := float64(len(p.probation.hashes)) + overflowRange*float64(p.planned)
	p.window = min(max(p.window+by, minWindow*entries), longest)
}

// recency is how far the window has outgrown the queue, from 0 to fullRate.
// That share of the new keys bypasses probation, and uses matter less and less to a score.
func (p *Policy) recency() uint32 {
	excess := p.window - float64(len(p.probation.hashes))
	if excess <= 0 {
		return 0
	}
	return uint32(excess / (overflowRange * float64(p.planned)) * fullRate)
}

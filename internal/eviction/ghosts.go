package eviction

import "math/bits"

// A ghost is 16 bits about an evicted key: from the top, a stamp that says when
// it left, its kind, and a fingerprint that is never zero.
const (
	ghostBits       = 16
	ghostsPerBucket = 64 / ghostBits
	stampBits       = 5
	fingerprintBits = ghostBits - stampBits - 1
	fingerprintMask = 1<<fingerprintBits - 1
	// everyGhost repeats a value in each of a bucket's four ghosts.
	everyGhost = 0x0001_0001_0001_0001

	// stampsPerTurn makes stamps wrap after four turns, which about one ghost in
	// fifty outlives. Such a ghost may pass for a recent one.
	stampsPerTurn = 8
	// provenStay is the distance up to which a proven ghost outstays unproven ones.
	provenStay = stampsPerTurn / 2
)

// golden is 2^64 divided by the golden ratio.
const golden = 0x9e3779b97f4a7c15

// kind tells the entries that left young and with no counted use from the others.
type kind uint8

const (
	unproven kind = iota
	proven
)

// ghosts remembers recently evicted keys. About one lookup in 250 finds a key
// that was never there.
type ghosts struct {
	// evicted counts the evictions of each kind, scaled so that its top bits are a stamp.
	evicted [2]uint32
	// step is what one eviction adds to evicted.
	step uint32
	// buckets hold four ghosts each, the newest lowest.
	buckets []uint64
}

// scale sets the length of a turn.
func (g *ghosts) scale(entries uint32) {
	g.step = stampsPerTurn << (32 - stampBits) / entries
}

func (g *ghosts) locate(hash uint64) (bucket *uint64, fingerprint uint64) {
	hash *= golden // the hashes in one shard have bits in common
	return &g.buckets[hash>>32*uint64(len(g.buckets))>>32], max(hash>>16&fingerprintMask, 1)
}

func (g *ghosts) stamp(k kind) uint32 { return g.evicted[k&1] >> (32 - stampBits) }

// add remembers a key, in place of the oldest in its bucket. If that is a recent proven
// ghost and the next an unproven one, which is worth less, the next goes instead.
func (g *ghosts) add(hash uint64, k kind) {
	g.evicted[k&1] += g.step
	bucket, fingerprint := g.locate(hash)
	kept := *bucket
	oldest, next := uint32(kept>>(3*ghostBits+fingerprintBits)), uint32(kept>>(2*ghostBits+fingerprintBits))
	if oldest&^next&uint32(proven) != 0 && g.distance(oldest) < provenStay {
		kept = kept&(1<<(2*ghostBits)-1) | kept>>(3*ghostBits)<<(2*ghostBits)
	}
	*bucket = kept<<ghostBits | uint64(g.stamp(k)<<1|uint32(k))<<fingerprintBits | fingerprint
}

// take forgets a key. Its distance is how many entries of its kind have been
// evicted after it, in stamps.
func (g *ghosts) take(hash uint64) (k kind, distance uint32, found bool) {
	const masks = fingerprintMask * everyGhost
	bucket, fingerprint := g.locate(hash)
	// Adding the mask carries out of every fingerprint that differs.
	matches := ^((*bucket^fingerprint*everyGhost)&masks + masks) & (everyGhost << fingerprintBits)
	if matches == 0 {
		return 0, 0, false
	}
	at := uint(bits.TrailingZeros64(matches)) &^ (ghostBits - 1)
	ghost, newer := uint32(uint16(*bucket>>at))>>fingerprintBits, uint64(1)<<at-1
	*bucket = *bucket&newer | *bucket>>ghostBits&^newer
	return kind(ghost & 1), g.distance(ghost), true
}

// distance takes a ghost without its fingerprint.
func (g *ghosts) distance(ghost uint32) uint32 {
	return (g.stamp(kind(ghost&1)) - ghost>>1) & (1<<stampBits - 1)
}

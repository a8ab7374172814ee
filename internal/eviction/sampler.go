package eviction

import "math"

const (
	// Stride moves the cursor. Walking the groups in order would empty one end of
	// the table while the other overflowed. The table picks a group by the hash's
	// bits below 26 and a segment by its top bits, so each part steps by an
	// irrational fraction of its own: the golden ratio, and the root of 2.
	Stride = 0x6a09e667f3bcc908&^(1<<26-1) | golden>>38 | 1

	// barInertia is about how many samples the bar averages.
	barInertia = 8

	// goodEnough is the share of the bar at which a sample ends.
	goodEnough = 0.625

	// fullRate is the score of a tick, for an entry of weight 1 with one use.
	fullRate = 256
)

// ageRates is fullRate / uses. An entry with no use counts as having half of one.
var ageRates = [maxUses + 1]uint32{2 * fullRate, fullRate, 128, 85, 64, 51, 43, 37, 32, 28, 26, 23, 21, 20, 18, 17}

// sampler finds victims by looking at a few groups of the table.
type sampler struct {
	cursor uint64
	// bar is a moving average of the highest score in a sample: about the score at
	// which entries leave.
	bar        float32
	candidates [SampleSize]Candidate
}

// worst returns the entry with the highest score in up to this many groups, or
// NoRef. It stops early at a score that is near the bar.
func (s *sampler) worst(entries Entries, groups int, j judge) Candidate {
	worst, highest := Candidate{Ref: NoRef}, float32(0)
	for ; groups > 0 && highest <= goodEnough*s.bar; groups-- {
		s.cursor += Stride
		sample := s.candidates[:entries.Sample(s.cursor, &s.candidates)]
		if i, score := j.highest(sample); i >= 0 && score >= highest {
			worst, highest = sample[i], score
		}
	}
	if worst.Ref != NoRef {
		s.bar += (highest - s.bar) / barInertia
	}
	return worst
}

// outlasts reports whether an entry of this weight, with one use, would still be under
// the bar after this many turns.
func (s *sampler) outlasts(turns, weight float32) bool {
	return turns*ticksPerTurn*fullRate*weight < s.bar
}

// judge scores entries. The higher its score, the sooner an entry should leave.
type judge struct {
	now uint32
	// leveling draws every entry's rate of ageing towards fullRate. At fullRate, the order is LRU's.
	leveling uint32
	spare    Ref
}

// score leaves out the ticks in which Touch ignored hits because the entry was
// hot, so that an entry in constant use never looks old.
func (j judge) score(m Mark, weight float32) float32 {
	age := max(int32(m.age(j.now)-quietTicksPerUse*m.uses()), 0)
	rate := ageRates[m.uses()]*(fullRate-j.leveling)/fullRate + j.leveling
	return float32(int64(age)*int64(rate)) * weight
}

// highest returns the index of the highest score and that score, or -1.
//
// Scores are unpredictable, so the loop must not branch on them. The compiler
// uses conditional moves only if it cannot see the result being used as an index.
// Floats that are not negative have the order of their bits.
//
//go:noinline
func (j judge) highest(sample []Candidate) (index int, score float32) {
	var best uint64
	for i, c := range sample {
		if c.Ref != j.spare {
			best = max(best, uint64(math.Float32bits(j.score(c.Mark, c.Weight)))<<8|uint64(i+1))
		}
	}
	return int(uint8(best)) - 1, math.Float32frombits(uint32(best >> 8))
}

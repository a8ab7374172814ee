package eviction

import (
	"fmt"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTouchCountsABurstOnce(t *testing.T) {
	var c Clock
	fresh := newMark(0, 0)
	assert.Equal(t, fresh, c.Touch(fresh))
	c.tick.Store(quietTicks)
	used := c.Touch(fresh)
	assert.Equal(t, newMark(quietTicks, 1), used)
	assert.Equal(t, used, c.Touch(used))
}

func TestMarksStayWithinTheirBits(t *testing.T) {
	var c Clock
	c.tick.Store(1<<32 - 1)
	assert.Equal(t, Mark(1<<MarkBits-1), c.Touch(newMark(0, maxUses)))
}

func TestSmallShardEvictsTheUnusedEntry(t *testing.T) {
	s := newFakeShard(3)
	for _, key := range []int{1, 2, 3, 1, 4} {
		s.request(key)
	}
	assert.True(t, s.has(1))
	assert.False(t, s.has(2))
}

func TestVictimIsAnEntryOtherThanTheSpare(t *testing.T) {
	for _, capacity := range []int{2, 5, 40, 300} {
		for _, collide := range []bool{false, true} {
			t.Run(fmt.Sprintf("capacity %d, collide %t", capacity, collide), func(t *testing.T) {
				s, r := newFakeShard(capacity), seeded()
				if collide {
					s.hash = func(int) uint64 { return 0 }
				}
				for range 3000 {
					key := r.IntN(3 * capacity)
					s.request(key)
					if r.IntN(10) == 0 {
						s.delete(key)
					} else if r.IntN(capacity*2) == 0 {
						// A heavy entry evicts many others, or all.
						for range r.IntN(s.Len()) {
							victim, hash := s.policy.Victim(Ref(key))
							require.NotEqual(t, Ref(key), victim)
							require.Equal(t, s.Hash(victim), hash)
							s.delete(int(victim))
						}
					}
				}
			})
		}
	}
}

func (s *fakeShard) giveUpIdle() {
	if ref, _ := s.policy.Idle(); ref != NoRef {
		s.delete(int(ref))
	}
}

func TestIdleGivesUpAShardWithNoTraffic(t *testing.T) {
	const capacity = 500
	s := newFakeShard(capacity)
	s.replay(10_000, zipf(5000))
	for range 3 * capacity {
		s.giveUpIdle()
	}
	// The fake's table does not shrink, so its last entries take longer to find.
	for calls := 0; s.Len() > 0; calls++ {
		require.Less(t, calls, 2*capacity)
		s.giveUpIdle()
	}
}

func TestIdleKeepsEntriesInUse(t *testing.T) {
	const used = 100
	s := newFakeShard(500)
	s.replay(500, scanFrom(0))
	s.replay(used, scanFrom(0))
	for i := range 10_000 {
		s.giveUpIdle()
		require.True(t, s.request(i%used), "request %d", i)
	}
	assert.Equal(t, used, s.Len())
}

func (p *Policy) bytes() int { return 8 * (len(p.ghosts.buckets) + len(p.probation.hashes)) }

func (s *fakeShard) shrinkTo(entries int) {
	for s.Len() > entries {
		victim, _ := s.policy.Victim(NoRef)
		s.delete(int(victim))
	}
}

func TestDipsInLengthKeepTheGhosts(t *testing.T) {
	s := newFakeShard(500)
	s.replay(501, scanFrom(0))
	before := &s.policy.ghosts.buckets[0]
	for round := range 50 {
		s.shrinkTo(200)
		s.replay(400, scanFrom(1000*(round+1)))
	}
	assert.Same(t, before, &s.policy.ghosts.buckets[0])
}

func TestMemoryFollowsTheEntries(t *testing.T) {
	assert.LessOrEqual(t, unsafe.Sizeof(Policy{}), uintptr(128))

	s := newFakeShard(2000)
	s.replay(2000, scanFrom(0))
	assert.Zero(t, s.policy.bytes(), "before any eviction")

	for _, capacity := range []int{2000, 1600, 300, 200, 1900} {
		s.shrinkTo(capacity)
		assert.LessOrEqual(t, s.policy.bytes(), 4*6*s.Len())
		s.capacity = capacity
		s.replay(20*capacity, scanFrom(capacity*1000))
		assert.InDelta(t, 5, float64(s.policy.bytes())/float64(capacity), 1.5, "capacity %d", capacity)
	}

	s.policy.Init(s, &s.clock)
	assert.Zero(t, s.policy.bytes(), "after Init")
}

func TestChurnWithoutEvictionKeepsTheQueueShort(t *testing.T) {
	s := newFakeShard(1000)
	s.replay(1001, scanFrom(0))
	s.delete(1000)
	for key := 2000; key < 7000; key++ {
		s.request(key)
		s.delete(key)
	}
	assert.Less(t, s.policy.probation.len, uint32(20))
}

// fullTable has one unused entry for every hash, and allocates nothing itself.
type fullTable struct{ trend *Trend }

func (fullTable) Len() int                { return 1000 }
func (fullTable) Weighted() bool          { return false }
func (t fullTable) Trend() *Trend         { return t.trend }
func (fullTable) Find(uint64) (Ref, Mark) { return 1, 0 }
func (fullTable) Hash(Ref) uint64         { return 1 }
func (fullTable) Sample(_ uint64, into *[SampleSize]Candidate) int {
	into[0] = Candidate{Ref: 1}
	return 1
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	var p Policy
	p.Init(fullTable{NewTrend(1)}, new(Clock))
	// The count is of the whole process. Averaging drops the runtime's stray allocations.
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		for hash := range uint64(10_000) {
			p.Victim(NoRef)
			p.Admit(hash%500, 1)
			p.Idle()
			p.Trim()
		}
	}))
}

func TestOnlyAKeyThatReturnsSoonSkipsProbation(t *testing.T) {
	const capacity, key = 1000, 5000
	for away, wantUses := range map[int]uint32{capacity / 10: 1, capacity * 6 / 10: 0} {
		s := newFakeShard(capacity)
		s.replay(capacity, scanFrom(0))
		s.replay(away, scanFrom(key))
		require.False(t, s.has(key))
		s.policy.sampler.bar = ticksPerTurn / 2 * fullRate
		s.insert(key)
		assert.Equal(t, wantUses, s.entry(key).mark.uses(), "away for %d keys", away)
	}
}

package eviction

import (
	"container/list"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func lruHitRatio(capacity, requests int, w workload) float64 {
	order, elements, hits := list.New(), map[int]*list.Element{}, 0
	for i := range requests {
		key := w(i)
		if e, found := elements[key]; found {
			order.MoveToFront(e)
			hits++
			continue
		}
		if order.Len() == capacity {
			delete(elements, order.Remove(order.Back()).(int))
		}
		elements[key] = order.PushFront(key)
	}
	return 100 * float64(hits) / float64(requests)
}

func TestHitRatioAgainstLRU(t *testing.T) {
	const capacity, requests = 500, 60_000
	for _, test := range []struct {
		name string
		make func() workload
		gain float64 // the least, in percentage points
	}{
		{"zipf", func() workload { return zipf(20_000) }, 6},
		{"zipf with scans", func() workload {
			z := zipf(20_000)
			return func(i int) int {
				if i%4000 >= 3000 {
					return 20_000 + i
				}
				return z(i)
			}
		}, 5},
		{"zipf whose keys change", func() workload {
			z := zipf(5000)
			return func(i int) int { return z(i) + i/15_000*5000 }
		}, 1},
		{"working sets that fit", func() workload {
			r := seeded()
			return func(i int) int { return i/6000*450 + r.IntN(450) }
		}, -3},
		{"recency", func() workload { return recent(200) }, -3},
		{"each key twice", func() workload {
			return func(i int) int { return i/2 + (1-i%2)*100 }
		}, -2},
	} {
		t.Run(test.name, func(t *testing.T) {
			lru := lruHitRatio(capacity, requests, test.make())
			assert.Greater(t, newFakeShard(capacity).replay(requests, test.make()), lru+test.gain)
		})
	}
}

// LRU never hits in these loops, and the best policy hits capacity/length of the time.
func TestLoopDisplacesOldEntriesAndThenStays(t *testing.T) {
	const capacity = 400
	for _, length := range []int{420, 500, 650, 1000, 2000} {
		t.Run(fmt.Sprint(length), func(t *testing.T) {
			s := newFakeShard(capacity)
			s.replay(10_000, zipf(5000))
			s.replay(10_000/length*length, loop(10_000, length))
			assert.Greater(t, s.replay(10*length, loop(10_000, length)), 0.9*100*capacity/float64(length))
		})
	}
}

func TestScanLeavesUsedEntries(t *testing.T) {
	s := newFakeShard(1000)
	s.replay(1000, scanFrom(0))
	s.replay(500, scanFrom(0))
	s.replay(5000, scanFrom(10_000))
	assert.Greater(t, s.replay(500, scanFrom(0)), 99.0)
}

func TestWindowFollowsTheWorkloadBothWays(t *testing.T) {
	s := newFakeShard(500)
	s.replay(20_000, recent(200))
	assert.Greater(t, s.policy.recency(), uint32(fullRate/2))
	z := zipf(20_000)
	s.replay(60_000, func(i int) int { return 100_000 + z(i) })
	assert.Less(t, s.policy.window, 50.0)
}

// Touch ignores a hot entry's hits for longer than an unused entry lasts under LRU.
func TestHotKeysSurviveWhenRecencyRules(t *testing.T) {
	const hot, firstHot = 10, 1_000_000
	s, w, misses := newFakeShard(300), recent(120), 0
	for i := range 40_000 {
		s.request(w(i))
		if !s.request(firstHot+i%hot) && i > 10_000 {
			misses++
		}
	}
	assert.Greater(t, s.policy.recency(), uint32(fullRate/2))
	assert.Zero(t, misses)
}

func TestZipfRarelySamplesOrWritesMarks(t *testing.T) {
	const requests = 60_000
	s := newFakeShard(1000)
	hits := s.replay(requests, zipf(10_000)) / 100 * requests
	assert.Less(t, float64(s.samples), 0.4*(requests-hits))
	assert.Less(t, float64(s.markWrites), 0.2*hits)
}

func TestTicksWrapAround(t *testing.T) {
	early, late := newFakeShard(300), newFakeShard(300)
	late.clock.tick.Store(1<<32 - 500)
	assert.Equal(t, early.replay(20_000, zipf(5000)), late.replay(20_000, zipf(5000)))
	assert.Less(t, late.clock.tick.Load(), early.clock.tick.Load())
}

// bySize gives a tenth of the keys a hundred times the weight of the others.
func bySize(scale int) func(key int) int {
	return func(key int) int {
		if key%10 == 0 {
			return 100 * scale
		}
		return scale
	}
}

func newWeightedShard(capacity, entries int, weigh func(key int) int) *fakeShard {
	s := newFakeShard(entries)
	s.capacity, s.weigh = capacity, weigh
	return s
}

func TestLightEntriesGetTheRoomOfHeavyOnesThatAreUsedAsOften(t *testing.T) {
	// The light keys take 900 of the room, and all keys 10,900. Blind to weights, 18% would hit.
	for _, scale := range []int{1, 1 << 16} {
		s, r := newWeightedShard(2000*scale, 1000, bySize(scale)), seeded()
		uniform := func(int) int { return r.IntN(1000) }
		s.replay(20_000, uniform)
		assert.Greater(t, s.replay(10_000, uniform), 80.0, "scale %d", scale)
	}
}

func TestHeavyEntryInConstantUseStays(t *testing.T) {
	s, z, misses := newWeightedShard(2000, 2000, bySize(1)), zipf(20_000), 0
	for i := range 40_000 {
		s.request(z(i))
		if i%10 == 0 && !s.request(1_000_000) && i > 10_000 {
			misses++
		}
	}
	assert.Less(t, misses, 30)
}

func TestCullTakesItsShareOfTheWeightFromHeavyEntries(t *testing.T) {
	s := newWeightedShard(1_000_000, 1000, bySize(1))
	s.replay(1000, scanFrom(0))
	s.clock.tick.Add(ticksPerTurn)
	cull, entries, weight := s.policy.Cull(0.5), 0, 0
	for key := range 1000 {
		if cull.Takes(s.entry(key).mark, int64(s.weightOf(key))) {
			entries, weight = entries+1, weight+s.weightOf(key)
		}
	}
	assert.InEpsilon(t, s.weight/2, weight, 0.15)
	assert.Less(t, entries, 100)
}

// Keys come back after a tenth of a turn, and the cache fills only twice. LRU would hit them all.
func TestShardsLearnTogetherThatRecencyRules(t *testing.T) {
	const shards, capacity = 32, 256
	hits := func(trend func() *Trend) (total float64) {
		all := make([]*fakeShard, shards)
		for i := range all {
			all[i] = newFakeShard(capacity)
			all[i].trend = trend()
			all[i].replay(capacity, scanFrom(i*10_000))
		}
		for step := range capacity {
			for i, s := range all {
				key := i*10_000 + capacity + step
				s.request(key)
				if step%3 == 0 && s.request(key-capacity/10) {
					total++
				}
			}
		}
		return total / shards / (capacity / 3)
	}
	shared := NewTrend(shards)
	assert.Greater(t, hits(func() *Trend { return shared }), hits(func() *Trend { return NewTrend(1) })+0.1)
}

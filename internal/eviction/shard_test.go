package eviction

import (
	"math/rand/v2"
	"slices"
)

type fakeEntry struct {
	key  int
	mark Mark
}

// fakeShard is a cache over a Policy. Like the real table, it picks a group by
// bits 10 to 25 of a hash, and overflows into the next.
type fakeShard struct {
	clock    Clock
	policy   Policy
	trend    *Trend
	capacity int
	hash     func(key int) uint64
	// weigh is nil if all weigh 1. capacity bounds the total weight.
	weigh   func(key int) int
	weight  int
	groups  [][]fakeEntry
	groupOf map[int]int
	// keysOf has the keys for each hash, of which Find returns the first.
	keysOf map[uint64][]int

	samples, markWrites int
}

func newFakeShard(capacity int) *fakeShard {
	s := &fakeShard{
		capacity: capacity,
		trend:    NewTrend(1),
		hash:     func(key int) uint64 { return rand.NewPCG(uint64(key), 1).Uint64() },
		groups:   make([][]fakeEntry, capacity*10/8/SampleSize+1),
		groupOf:  map[int]int{},
		keysOf:   map[uint64][]int{},
	}
	s.policy.Init(s, &s.clock)
	return s
}

func (s *fakeShard) home(hash uint64) int {
	return int(uint64(uint16(hash>>10)) * uint64(len(s.groups)) >> 16)
}

// entry takes a key, which is also its Ref.
func (s *fakeShard) entry(key int) *fakeEntry {
	g, found := s.groupOf[key]
	if !found {
		return nil
	}
	return &s.groups[g][slices.IndexFunc(s.groups[g], func(e fakeEntry) bool { return e.key == key })]
}

func (s *fakeShard) Len() int { return len(s.groupOf) }

func (s *fakeShard) Weighted() bool { return s.weigh != nil }

func (s *fakeShard) Trend() *Trend { return s.trend }

func (s *fakeShard) weightOf(key int) int {
	if s.weigh == nil {
		return 1
	}
	return s.weigh(key)
}

func (s *fakeShard) Hash(ref Ref) uint64 { return s.hash(int(ref)) }

func (s *fakeShard) Find(hash uint64) (Ref, Mark) {
	keys := s.keysOf[hash]
	if len(keys) == 0 {
		return NoRef, 0
	}
	return Ref(keys[0]), s.entry(keys[0]).mark
}

func (s *fakeShard) Sample(at uint64, into *[SampleSize]Candidate) int {
	s.samples++
	group := s.groups[s.home(at)]
	for i, e := range group {
		into[i] = Candidate{Ref: Ref(e.key), Mark: e.mark, Weight: float32(s.weightOf(e.key))}
	}
	return len(group)
}

func (s *fakeShard) has(key int) bool { return s.entry(key) != nil }

func (s *fakeShard) insert(key int) {
	hash := s.hash(key)
	mark, g := s.policy.Admit(hash, int64(s.weightOf(key))), s.home(hash)
	for len(s.groups[g]) == SampleSize {
		g = (g + 1) % len(s.groups)
	}
	s.groups[g] = append(s.groups[g], fakeEntry{key, mark})
	s.groupOf[key] = g
	s.weight += s.weightOf(key)
	s.keysOf[hash] = append(s.keysOf[hash], key)
}

// remove panics if the key is absent.
func (s *fakeShard) remove(key int) {
	hash, g := s.hash(key), s.groupOf[key]
	i := slices.Index(s.keysOf[hash], key)
	if s.keysOf[hash] = slices.Delete(s.keysOf[hash], i, i+1); len(s.keysOf[hash]) == 0 {
		delete(s.keysOf, hash)
	}
	s.groups[g] = slices.DeleteFunc(s.groups[g], func(e fakeEntry) bool { return e.key == key })
	delete(s.groupOf, key)
	s.weight -= s.weightOf(key)
}

func (s *fakeShard) delete(key int) {
	s.remove(key)
	s.policy.Trim()
}

// request is Get, and Set after a miss.
func (s *fakeShard) request(key int) (hit bool) {
	if e := s.entry(key); e != nil {
		if mark := s.clock.Touch(e.mark); mark != e.mark {
			e.mark = mark
			s.markWrites++
		}
		return true
	}
	for s.Len() > 0 && s.weight+s.weightOf(key) > s.capacity {
		victim, _ := s.policy.Victim(NoRef)
		s.remove(int(victim))
	}
	s.insert(key)
	return false
}

// A workload gives the key of each request, and is called in order.
type workload func(i int) int

// replay returns the hit ratio in percent.
func (s *fakeShard) replay(requests int, w workload) float64 {
	hits := 0
	for i := range requests {
		if s.request(w(i)) {
			hits++
		}
	}
	return 100 * float64(hits) / float64(requests)
}

func scanFrom(first int) workload { return func(i int) int { return first + i } }

func loop(first, length int) workload { return func(i int) int { return first + i%length } }

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

func zipf(keys uint64) workload {
	z := rand.NewZipf(seeded(), 1.01, 1, keys-1)
	return func(int) int { return int(z.Uint64()) }
}

// recent brings a new key in every third request, and otherwise repeats one of
// the last keys, at this mean distance. Nothing predicts it better than LRU.
func recent(distance float64) workload {
	r := seeded()
	return func(i int) int {
		if i%3 == 0 {
			return i / 3
		}
		return max(i/3-int(r.ExpFloat64()*distance), 0)
	}
}

package engine_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
	"github.com/shardcache/shardcache/strategies"
)

func TestCapacityMeansWhatItSays(t *testing.T) {
	for _, n := range []int{1, 2, 17, 1000, 20_000} {
		for _, shards := range []int{0, 1, 3, 256} {
			l := cachetest.NewLocal(t, intOptions{MaxEntries: n, Shards: shards})
			fill(l, 0, n)
			for key := range n {
				require.True(t, cachetest.Has(l, key), "key %d of %d in %d shards", key, n, shards)
			}
			fill(l, n, 2*n)
			stats := l.Stats()
			assert.Equal(t, []int{n, n, n, n}, []int{l.Len(), stats.Entries, int(stats.Weight), int(stats.Evictions)})
			cachetest.Audit(t, l)
		}
	}
}

func TestConcurrentWritersLeaveTheCacheExactlyFull(t *testing.T) {
	for _, n := range []int{1, 5, 1000} {
		for range 10 {
			l := cachetest.NewLocal(t, intOptions{MaxEntries: n, Shards: 16})
			var writers sync.WaitGroup
			for g := range 8 {
				writers.Go(func() { fill(l, g*500, (g+1)*500) })
			}
			writers.Wait()
			require.Equal(t, n, l.Stats().Entries)
			cachetest.Audit(t, l)
		}
	}
}

func TestAnyEntryThatFitsMaxWeightCanBeStored(t *testing.T) {
	const bound = 10_000
	l := cachetest.NewLocal(t, intOptions{MaxWeight: bound, Weigher: weighByValue, Shards: 32})
	for _, heavy := range []int{-1, 5} { // a new key, and one that grows
		for key := range bound {
			l.Set(key, 1)
		}
		l.Set(5, 1)
		l.Set(heavy, bound)
		assert.True(t, cachetest.Has(l, heavy))
		assert.Equal(t, 1, l.Len())
	}
	cachetest.Audit(t, l)
}

func TestWeightsAtTheExtremes(t *testing.T) {
	l := cachetest.NewLocal(t, shardcache.Options[int, int64]{MaxWeight: math.MaxInt64, Weigher: func(_ int, w int64) int64 { return w }})
	l.Set(1, math.MaxInt64)
	l.Set(2, 1<<48)
	l.Set(3, 0)
	l.Set(4, -7)
	assert.Equal(t, []bool{false, true, true, true}, []bool{cachetest.Has(l, 1), cachetest.Has(l, 2), cachetest.Has(l, 3), cachetest.Has(l, 4)})
	assert.Equal(t, int64(1<<48+2), l.Stats().Weight)
	cachetest.Audit(t, l)
}

func TestScanDoesNotFlushTheWorkingSet(t *testing.T) {
	l, random := cachetest.NewLocal(t, intOptions{MaxEntries: 2000}), rand.New(rand.NewPCG(1, 1))
	cachetest.Replay(l, 40_000, func(i int) int { return []int{random.IntN(1000), 10_000 + i}[i%2] })
	cachetest.Replay(l, 6000, func(i int) int { return 100_000 + i })
	assert.Greater(t, cachetest.Replay(l, 1000, func(i int) int { return i }), 0.9)
}

func TestLoopLongerThanTheCacheStillHits(t *testing.T) {
	l := cachetest.NewLocal(t, intOptions{MaxEntries: 2000})
	assert.Greater(t, cachetest.Replay(l, 60_000, func(i int) int { return i % 3000 }), 0.55)
}

func TestStrategyChoosesTheShard(t *testing.T) {
	l := cachetest.NewLocal(t, shardcache.Options[string, int]{MaxEntries: 10, Shards: 4, Strategy: parseStrategy(t, "modulo")})
	l.Set("foobar", 1)
	assert.Equal(t, []shardcache.ShardStats{{}, {Entries: 1, Weight: 1}, {}, {}}, l.Stats().Shards)

	placement, err := strategies.New(nil, []strategies.Node{{Name: "0"}, {Name: "1"}, {Name: "2"}})
	require.NoError(t, err)
	ints, want := cachetest.NewLocal(t, intOptions{MaxEntries: 100, Shards: 3, Strategy: strategies.Rendezvous()}), make([]shardcache.ShardStats, 3)
	for key := range 100 {
		ints.Set(key, key)
		load := &want[placement.Owner(fmt.Sprint(key))]
		load.Entries, load.Weight = load.Entries+1, load.Weight+1
	}
	assert.Equal(t, want, ints.Stats().Shards)
}

func TestSkewedStrategyFillsTheWholeCapacityAndFollowsTheTraffic(t *testing.T) {
	const n = 2000
	l := cachetest.NewLocal(t, shardcache.Options[string, int]{MaxEntries: n, Shards: 16, Strategy: strategies.Rendezvous()})
	for round, tag := range []string{"a", "b", "c"} {
		key := func(i int) string { return fmt.Sprintf("{%s}%d", tag, i%n) }
		cachetest.Replay(l, n, key)
		if round > 0 {
			cachetest.Replay(l, 15*n, key)
		} else {
			assert.Zero(t, l.Stats().Evictions)
		}
		assert.Greater(t, cachetest.Replay(l, n, key), 0.9, "tag %s", tag)
		assert.Equal(t, n, l.Len())
	}
	cachetest.Audit(t, l)
}

func TestBusyShardDoesNotTakeEntriesThatAreInUse(t *testing.T) {
	l := cachetest.NewLocal(t, shardcache.Options[string, int]{MaxEntries: 1000, Shards: 16, Strategy: strategies.Rendezvous()})
	hot := func(i int) string { return fmt.Sprint("{a}", i%300) }
	cachetest.Replay(l, 300, hot)
	cachetest.Replay(l, 40_000, func(i int) string { return []string{hot(i / 2), fmt.Sprint("{b}", i)}[i%2] })
	assert.Greater(t, cachetest.Replay(l, 300, hot), 0.9)
}

func TestFewHeavyEntriesThatFitAreAllKept(t *testing.T) {
	l := cachetest.NewLocal(t, intOptions{MaxWeight: 64 << 20, Weigher: func(int, int) int64 { return 1 << 20 }, Shards: 16})
	fill(l, -64, 0)
	random := rand.New(rand.NewPCG(1, 1))
	key := func(int) int { return random.IntN(32) }
	cachetest.Replay(l, 20_000, key)
	assert.Greater(t, cachetest.Replay(l, 1000, key), 0.99)
}

func TestResize(t *testing.T) {
	var log removalLog
	l := cachetest.NewLocal(t, intOptions{MaxEntries: 2000, OnRemove: log.Add})
	cachetest.Replay(l, 20_000, func(i int) int { return []int{i / 2 % 200, 1000 + i}[i%2] })
	log.Take()

	require.NoError(t, l.Resize(500))
	assert.Equal(t, 500, l.Len())
	assert.Len(t, log.Take(), 1500)
	assert.Greater(t, cachetest.Replay(l, 200, func(i int) int { return i }), 0.7, "the hot entries stay, where chance would keep a quarter")
	log.Take()

	require.NoError(t, l.Resize(30_000))
	fill(l, -29_500, 0)
	assert.Empty(t, log.Take())
	assert.Equal(t, 30_000, l.Len())
	assert.ErrorContains(t, l.Resize(0), "positive")
	cachetest.Audit(t, l)
}

func TestResizeBesideWriters(t *testing.T) {
	l := cachetest.NewLocal(t, intOptions{MaxWeight: 100, Weigher: weighByValue, Shards: 4})
	var wg sync.WaitGroup
	for range 2 {
		wg.Go(func() {
			for i := range 5000 {
				l.Set(i%7, i%100)
			}
		})
		wg.Go(func() {
			for i := range 5000 {
				assert.NoError(t, l.Resize(int64(100-i%2*99)))
			}
		})
	}
	wg.Wait()
	assert.LessOrEqual(t, l.Stats().Weight, int64(1))
	cachetest.Audit(t, l)
}

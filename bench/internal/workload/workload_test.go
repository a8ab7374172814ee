package workload

import (
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/bench/internal/contender"
)

func TestCellsHaveDistinctNames(t *testing.T) {
	assert.Len(t, Matrix(), 32)
	seen := map[string]bool{}
	for _, cell := range slices.Concat(Matrix(), Shapes(), Calls(), Extremes(10*Large)) {
		assert.False(t, seen[cell.String()], cell)
		seen[cell.String()] = true
	}
	assert.True(t, seen["evict/string/1M/no-ttl/200B"])
	assert.True(t, seen["read/uint64/16k/ttl"])
	assert.EqualValues(t, 200, unsafe.Sizeof(value200{}))
}

func TestEveryRequestHasItsOwnText(t *testing.T) {
	keys := stringKeys.stream(make([]uint32, batchSize))(0, make([]string, batchSize))
	assert.Equal(t, stringKeys.key(0), keys[1])
	assert.NotSame(t, unsafe.StringData(keys[0]), unsafe.StringData(keys[1]))
}

func TestPatterns(t *testing.T) {
	for pattern, want := range map[Pattern]float64{Zipf: 0.19, Uniform: 0.01, Hot: 1} {
		ranks := pattern.sequences(100, 2)[1]
		others := slices.DeleteFunc(slices.Clone(ranks), func(rank uint32) bool { return rank == 0 })
		assert.InEpsilon(t, want, 1-float64(len(others))/float64(len(ranks)), 0.1, "the first key's share under %q", pattern)
	}
	assert.Len(t, longKeys.key(0), 200)
}

func TestMixesMakeTheirCalls(t *testing.T) {
	for mix, want := range map[Mix]struct{ gets, sets int }{
		Read: {512, 0}, Mixed: {384, 128}, Write: {0, 512}, Evict: {512, 512},
	} {
		var gets, sets int
		d := driver[uint64, int]{
			cache: &contender.Cache[uint64, int]{
				Get: func(uint64) (int, bool) { gets++; return 0, false },
				Set: func(uint64, int) { sets++ },
			},
			values: new([valueCount]int), batches: 1,
			requests: uint64Keys.stream(make([]uint32, batchSize)),
		}
		reported, hits := d.step(mix)
		assert.Equal(t, []int{want.gets, want.gets, want.sets, 0}, []int{reported, gets, sets, hits}, mix)
	}
}

func TestWarmCachesHit(t *testing.T) {
	for _, cell := range []Cell{
		{Mix: Read, Key: String, TTL: true},
		{Mix: Mixed, Key: Struct},
		{Mix: Mixed, Key: String, Value: Bytes200, Pattern: Hot},
		{Mix: Mixed, Key: Uint64, Value: Bytes2K, Pattern: Uniform},
		{Mix: Read, Key: Long, Goroutines: 50},
		{Mix: Direct, Key: Uint64, Goroutines: 1},
		{Mix: Evict, Key: Uint64, Goroutines: 1},
	} {
		cell.Keys = 2000
		trial, err := cell.Prepare()(contender.Shardcache)
		require.NoError(t, err)
		result := trial.RunN(20_000)
		assert.InDelta(t, 20_000, result.Requests, float64(batchSize*cell.goroutines()))
		if cell.Mix == Evict {
			assert.InDelta(t, 0.65, result.HitRatio(), 0.1)
		} else {
			assert.Equal(t, result.Gets, result.Hits, cell)
		}
		assert.Positive(t, trial.RunFor(time.Millisecond).PerSecond())
		trial.Close()
	}
}

func TestACacheThatDropsKeysIsRefused(t *testing.T) {
	cache, err := contender.New[uint64, int](contender.LRU, contender.Config{Capacity: 500})
	require.NoError(t, err)
	err = fill(cache, 1000, uint64Key, func(n int) int { return n })
	assert.ErrorContains(t, err, "holds only 500 of 1000")
}

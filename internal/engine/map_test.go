package engine_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
)

func TestWriteIsVisibleWhenItReturnsEvenInAFullCache(t *testing.T) {
	for _, options := range []intOptions{
		{MaxEntries: 1}, {MaxEntries: 10, Shards: 64}, {MaxEntries: 1000},
		{MaxWeight: 100, Weigher: weighByValue, Shards: 4},
	} {
		l := cachetest.NewLocal(t, options)
		for i := range 5000 {
			key, value := i*7%3001, i%101
			l.Set(key, value)
			got, found := l.Get(key)
			require.True(t, found)
			require.Equal(t, value, got)
		}
		cachetest.Audit(t, l)
	}
}

func TestKeysWithTheSameHashAreToldApart(t *testing.T) {
	l := cachetest.NewLocal(t, intOptions{MaxEntries: 500})
	cachetest.Engine(l).CollideHashes()
	fill(l, 0, 1000)
	assert.True(t, l.Delete(999))
	hits := 0
	for key := range 1000 {
		if value, found := l.Get(key); found {
			require.Equal(t, key, value)
			hits++
		}
	}
	assert.Equal(t, 499, hits)
	cachetest.Audit(t, l)
}

// roundTrip stores n distinct entries twice over, and reads them back.
func roundTrip[K comparable, V any](t *testing.T, n int, key func(int) K, value func(int) V) {
	t.Run(fmt.Sprintf("%T to %T", key(0), value(0)), func(t *testing.T) {
		l, want := cachetest.NewLocal(t, shardcache.Options[K, V]{MaxEntries: n}), map[K]V{}
		for i := range 2 * n {
			l.Set(key(i%n), value(i))
			want[key(i%n)] = value(i)
		}
		for i := range n {
			got, found := l.Get(key(i))
			require.True(t, found)
			require.Equal(t, want[key(i)], got)
		}
		assert.Equal(t, want, maps.Collect(l.All()))
		cachetest.Audit(t, l)
	})
}

func TestAnyComparableKeyAndAnyValue(t *testing.T) {
	type padded struct {
		Small byte
		Name  string
		Ratio float32
	}
	type large struct {
		Names [20]string
	}
	text := func(i int) string { return fmt.Sprint("text", i) }
	pointers := make([]int, 300)

	roundTrip(t, 256, func(i int) int8 { return int8(i) }, func(i int) [3]byte { return [3]byte{1, byte(i), 3} })
	roundTrip(t, 300, func(i int) uint16 { return uint16(i) }, func(int) struct{} { return struct{}{} })
	roundTrip(t, 1, func(int) struct{} { return struct{}{} }, text)
	roundTrip(t, 300, func(i int) float64 { return float64(i) / 3 }, func(i int) []string { return []string{text(i)} })
	roundTrip(t, 300, func(i int) [5]byte { return [5]byte{byte(i), 4: byte(i >> 8)} }, func(i int) any { return text(i) })
	roundTrip(t, 300, func(i int) padded { return padded{1, text(i), 2} }, func(i int) map[int]int { return map[int]int{1: i} })
	roundTrip(t, 300, func(i int) *int { return &pointers[i] }, func(i int) padded { return padded{Name: text(i)} })
	roundTrip(t, 300, func(i int) any { return []any{i, text(i)}[i%2] }, func(i int) time.Time { return time.Unix(int64(i), 0) })
	roundTrip(t, 300, text, func(i int) large { return large{[20]string{19: text(i)}} })
	roundTrip(t, 300, func(i int) large { return large{[20]string{19: text(i)}} }, text)
}

func TestOddKeysNeitherLeakNorWedgeAShard(t *testing.T) {
	l := cachetest.NewLocal(t, shardcache.Options[any, int]{MaxEntries: 10})
	for range 100 {
		l.Set(math.NaN(), 1)
		_, stored := l.Compute(math.NaN(), func(int, bool) (int, shardcache.Op) { return 1, shardcache.Store })
		assert.False(t, stored)
	}
	assert.Zero(t, l.Len())

	unhashable := []int{1}
	assert.Panics(t, func() { l.Set(unhashable, 1) })
	assert.Panics(t, func() { l.Get(unhashable) })
	assert.Panics(t, func() { l.Delete(unhashable) })
	assert.Panics(t, func() { l.Compute(unhashable, nil) })

	l.Set(0.0, 1)
	assert.True(t, cachetest.Has(l, any(math.Copysign(0, -1))))
	cachetest.Audit(t, l)

	c, err := shardcache.New(shardcache.Options[float64, int]{MaxEntries: 10})
	require.NoError(t, err)
	assert.ErrorContains(t, c.Set(t.Context(), math.NaN(), 1), "NaN")
}

func TestCompute(t *testing.T) {
	l := cachetest.NewLocal(t, intOptions{MaxWeight: 100, Weigher: weighByValue})
	for _, step := range []struct {
		op                  shardcache.Op
		value, saw, outcome int // zero for absent
	}{
		{shardcache.Keep, 9, 0, 0},
		{shardcache.Remove, 9, 0, 0},
		{shardcache.Store, 5, 0, 5},
		{shardcache.Keep, 9, 5, 5},
		{shardcache.Store, 6, 5, 6},
		{shardcache.Remove, 9, 6, 0},
		{shardcache.Store, 7, 0, 7},
		{shardcache.Store, 101, 7, 0},
	} {
		value, found := l.Compute(1, func(old int, found bool) (int, shardcache.Op) {
			assert.Equal(t, []any{step.saw, step.saw != 0}, []any{old, found})
			return step.value, step.op
		})
		assert.Equal(t, []any{step.outcome, step.outcome != 0}, []any{value, found})
		value, _ = l.Get(1)
		assert.Equal(t, step.outcome, value)
	}
}

func TestReadersDoNotWaitForCompute(t *testing.T) {
	l := cachetest.NewLocal(t, intOptions{MaxEntries: 10, IdleTTL: time.Minute})
	l.Set(1, 1)
	l.Compute(1, func(old int, _ bool) (int, shardcache.Op) {
		assert.True(t, cachetest.Has(l, 1))
		return old, shardcache.Keep
	})
}

func TestPanicInUserCodeLeavesNothingStuck(t *testing.T) {
	var log bytes.Buffer
	var causes []shardcache.Cause
	l := cachetest.NewLocal(t, intOptions{
		MaxWeight: 2,
		Weigher:   func(_, value int) int64 { return []int64{1, 2}[value-1] }, // panics for zero
		OnRemove: func(_, _ int, cause shardcache.Cause) {
			causes = append(causes, cause)
			panic("listener failed")
		},
		Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	l.Set(1, 1)
	assert.Panics(t, func() { l.Set(1, 0) })
	assert.Panics(t, func() { l.Compute(1, func(int, bool) (int, shardcache.Op) { panic("failed") }) })
	assert.Panics(t, func() { l.Compute(1, func(int, bool) (int, shardcache.Op) { return 0, shardcache.Store }) })
	assert.Panics(t, func() { l.Compute(1, func(int, bool) (int, shardcache.Op) { return 1, 42 }) })
	var exited sync.WaitGroup
	exited.Go(func() { l.Compute(1, func(int, bool) (int, shardcache.Op) { runtime.Goexit(); return 0, 0 }) })
	exited.Wait()
	assert.Equal(t, map[int]int{1: 1}, maps.Collect(l.All()))

	l.Set(2, 1)
	l.Set(3, 2)
	assert.Equal(t, []shardcache.Cause{shardcache.Evicted, shardcache.Evicted}, causes)
	assert.Contains(t, log.String(), "listener failed")
	cachetest.Audit(t, l)
}

func TestOnRemoveIsCalledOncePerValueWithItsCause(t *testing.T) {
	var log removalLog
	l := cachetest.NewLocal(t, intOptions{MaxWeight: 10, Weigher: weighByValue, OnRemove: log.Add})
	for _, step := range []struct {
		do   func()
		want []string
	}{
		{func() { l.Set(1, 1) }, nil},
		{func() { l.Set(1, 1) }, []string{"1=1 replaced"}},
		{func() { l.Set(1, 2) }, []string{"1=1 replaced"}},
		{func() { l.Delete(1); l.Delete(1) }, []string{"1=2 deleted"}},
		{func() { l.Set(1, 3); l.Set(2, 4); l.Set(3, 10) }, []string{"1=3 evicted", "2=4 evicted"}},
		{func() { l.Set(3, 11) }, []string{"3=10 deleted", "3=11 evicted"}},
		{func() { l.Set(1, 1); l.SetWithTTL(1, 2, 0) }, []string{"1=1 deleted"}},
		{func() { l.Set(1, 1); l.Set(2, 2); l.Clear() }, []string{"1=1 deleted", "2=2 deleted"}},
		{func() { l.Set(1, 1); _ = l.Close() }, nil},
	} {
		step.do()
		assert.ElementsMatch(t, step.want, log.Take())
	}
	assert.EqualValues(t, 3, l.Stats().Evictions)
}

func TestOnRemoveMayCallTheCache(t *testing.T) {
	var l *intLocal
	calls := 0
	l = cachetest.NewLocal(t, intOptions{MaxEntries: 2, Shards: 1, OnRemove: func(key, _ int, _ shardcache.Cause) {
		if calls++; calls < 50 {
			l.Set(key+100, 0)
			l.Delete(key + 1)
			l.Stats()
			l.Clear()
		}
	}})
	fill(l, 0, 10)
	l.Compute(50, func(int, bool) (int, shardcache.Op) { return 1, shardcache.Store })
	assert.Positive(t, calls)
	cachetest.Audit(t, l)
}

func TestAllYieldsLastingEntriesOnceWhileTheCacheChanges(t *testing.T) {
	const n = 20_000
	l := cachetest.NewLocal(t, intOptions{MaxEntries: 10 * n, Shards: 1})
	fill(l, 0, n)
	met := map[int]bool{}
	for key := range l.All() {
		require.False(t, met[key])
		met[key] = true
		if key < n {
			require.False(t, met[key^1], "it was deleted")
			l.Delete(key ^ 1)
			fill(l, n+3*key, n+3*key+3)
		}
	}
	for key := 0; key < n; key += 2 {
		require.True(t, met[key] || met[key+1])
	}
	for range l.All() {
		break
	}
	assert.Zero(t, l.Stats().Hits)
}

func TestCloseDoesNotWaitForUserCode(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	entered, release := make(chan struct{}), make(chan struct{})
	block := func() { entered <- struct{}{}; <-release }
	l := cachetest.NewLocal(t, intOptions{MaxEntries: 10, OnRemove: func(_, _ int, cause shardcache.Cause) {
		if cause == shardcache.Expired {
			block()
		}
	}})
	l.Set(1, 1)
	l.SetWithTTL(2, 2, time.Millisecond)
	<-entered
	var computing sync.WaitGroup
	computing.Go(func() { l.Compute(3, func(int, bool) (int, shardcache.Op) { block(); return 3, shardcache.Store }) })
	<-entered

	assert.NoError(t, l.Close())
	assert.NoError(t, l.Close())
	assert.False(t, cachetest.Has(l, 1))
	close(release)
	computing.Wait()
	l.Set(4, 4)
	assert.Zero(t, l.Stats().Entries)
}

package engine_test

import (
	"io"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
)

type callKind int

const (
	callGet callKind = iota
	callSet
	callDelete
	callAdd
	callKinds
)

type call struct {
	kind       callKind
	key, value int
}

// do returns the value that the call saw, or for a Delete whether there was one.
// Zero stands for absent.
func (c call) do(l *intLocal) (saw int) {
	switch c.kind {
	case callGet:
		saw, _ = l.Get(c.key)
	case callSet:
		l.Set(c.key, c.value)
	case callDelete:
		if l.Delete(c.key) {
			saw = 1
		}
	default:
		l.Compute(c.key, func(old int, _ bool) (int, shardcache.Op) {
			saw = old
			return old + c.value, shardcache.Store
		})
	}
	return saw
}

// registers is a map that never evicts, so even a miss must be explained.
var registers = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[int][]porcupine.Operation{}
		for _, op := range history {
			key := op.Input.(call).key
			byKey[key] = append(byKey[key], op)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return 0 },
	Step: func(state, input, output any) (bool, any) {
		switch c, value := input.(call), state.(int); c.kind {
		case callGet:
			return output == value, value
		case callSet:
			return true, c.value
		case callDelete:
			return output == min(value, 1), 0
		default:
			return output == value, value + c.value
		}
	},
}

// during repeats work in the background until the returned function is called,
// or for a minute.
func during(work func()) (stop func()) {
	var stopped atomic.Bool
	var done sync.WaitGroup
	done.Go(func() {
		for start := time.Now(); !stopped.Load() && time.Since(start) < time.Minute; {
			work()
			runtime.Gosched()
		}
	})
	return func() { stopped.Store(true); done.Wait() }
}

func TestHistoriesAreLinearizableWhileTablesGrowAndShrink(t *testing.T) {
	const clients, calls, keys = 4, 5000, 8
	// The ballast is rebuilt often when small, and split and merged when large.
	for seed, ballast := range []int{50, 50, 300, 300, 2000, 20_000} {
		l := cachetest.NewLocal(t, intOptions{MaxEntries: 1 << 20, Shards: 1, TTL: time.Duration(seed%2) * time.Hour})
		var cycles atomic.Int32
		stop := during(func() {
			fill(l, keys, keys+ballast)
			for key := range ballast {
				l.Delete(keys + key)
			}
			cycles.Add(1)
		})
		var clock atomic.Int64
		var wg sync.WaitGroup
		histories := make([][]porcupine.Operation, clients)
		for client := range clients {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(uint64(seed), uint64(client)))
				for i := 0; i < calls || cycles.Load() == 0 && i < 4*calls; i++ {
					c := call{callKind(random.IntN(int(callKinds))), random.IntN(keys), 1 + i*clients + client}
					start := clock.Add(1)
					saw := c.do(l)
					histories[client] = append(histories[client], porcupine.Operation{Input: c, Call: start, Output: saw, Return: clock.Add(1)})
					if i%16 == 0 {
						runtime.Gosched()
					}
				}
			})
		}
		wg.Wait()
		stop()
		assert.True(t, porcupine.CheckOperations(registers, slices.Concat(histories...)), "ballast %d", ballast)
		cachetest.Audit(t, l)
	}
}

// An overwrite that slipped past a rebuild or a Compute would be undone.
func TestNoOverwriteIsLost(t *testing.T) {
	l := cachetest.NewLocal(t, intOptions{MaxEntries: 1 << 20, Shards: 1})
	l.Set(0, 0)
	defer during(func() {
		fill(l, 1, 100)
		for key := 1; key < 100; key++ {
			l.Delete(key)
			l.Compute(0, func(old int, _ bool) (int, shardcache.Op) { return old, shardcache.Store })
		}
	})()
	for i := 1; i < 100_000; i++ {
		if got, found := l.Get(0); got != i-1 || !found {
			require.Failf(t, "a write was lost", "got %d, %v after writing %d", got, found, i-1)
		}
		l.Set(0, i)
	}
}

// With default options Get takes its shortest path, which the stress below never does.
func TestNoReadMixesTwoValues(t *testing.T) {
	t.Run("small", func(t *testing.T) { testNoMixing(t, func(v *[11]int) []int { return v[:] }) })
	t.Run("large", func(t *testing.T) { testNoMixing(t, func(v *[29]int) []int { return v[:] }) })
	t.Run("boxed", func(t *testing.T) { testNoMixing(t, func(v *[256]int) []int { return v[:] }) })
}

func testNoMixing[V any](t *testing.T, words func(*V) []int) {
	l := cachetest.NewLocal(t, shardcache.Options[int, V]{MaxEntries: 10})
	var versions [2]V
	for i := range words(&versions[1]) {
		words(&versions[1])[i] = 1
	}
	l.Set(0, versions[0])
	var got V
	defer during(func() {
		for range 100 {
			if got, _ = l.Get(0); slices.Min(words(&got)) != slices.Max(words(&got)) {
				t.Errorf("a read gave %v", got)
				return
			}
		}
	})()
	for i := 0; i < 100_000 && !t.Failed(); i++ {
		l.Set(0, versions[i%2])
	}
}

// Boxes pass from evicted entries to new ones, and from old segments to their successors.
func TestALargeValueIsNeverThatOfAnotherKeyOrWrite(t *testing.T) {
	type large struct {
		words [100]int
		key   *int
	}
	const keys = 300
	l := cachetest.NewLocal(t, shardcache.Options[int, large]{MaxEntries: keys / 2, Shards: 1})
	defer during(func() {
		for key := range keys {
			if got, found := l.Get(key); found && (*got.key != key || slices.Min(got.words[:]) != slices.Max(got.words[:])) {
				t.Errorf("key %d gave %v", key, got)
			} else if !found && got != (large{}) {
				t.Errorf("a miss gave %v", got)
			}
		}
	})()
	for i := 0; i < 100_000 && !t.Failed(); i++ {
		value := large{key: new(i / 2 % keys)}
		for j := range value.words {
			value.words[j] = i
		}
		if l.Set(*value.key, value); i%2000 == 0 {
			for key := range keys {
				l.Delete(key)
			}
		}
	}
}

type richKey struct {
	Name string
	Tag  any
}

// richValue says the same number in four ways, so that a torn copy or a freed
// pointer shows.
type richValue struct {
	text   string
	number *int
	boxed  any
	list   []int
}

func newRichValue(n int) richValue {
	return richValue{strconv.Itoa(n), &n, strconv.Itoa(n), slices.Repeat([]int{n}, 1+n%3)}
}

func (v richValue) intact() bool {
	n := *v.number
	return v.text == strconv.Itoa(n) && v.boxed == v.text && len(v.list) == 1+n%3 && v.list[n%3] == n
}

func TestPointersSurviveConstantCollection(t *testing.T) {
	t.Run("inline", func(t *testing.T) {
		stress(t, func(v richValue) richValue { return v }, func(v richValue) richValue { return v })
	})
	t.Run("large, and inline where plain copies allow", func(t *testing.T) {
		stress(t, func(v richValue) [3]richValue { return [3]richValue{v, v, v} },
			func(v [3]richValue) richValue { return richValue{v[0].text, v[1].number, v[1].boxed, v[2].list} })
	})
	t.Run("boxed", func(t *testing.T) {
		stress(t, func(v richValue) [4]richValue { return [4]richValue{3: v} }, func(v [4]richValue) richValue { return v[3] })
	})
}

// stress makes every kind of call at once. Each value that was stored must leave exactly once.
func stress[V any](t *testing.T, wrap func(richValue) V, unwrap func(V) richValue) {
	const keys = 400
	check := func(key richKey, value V) {
		if v := unwrap(value); !v.intact() || strconv.Itoa(*v.number%keys) != key.Name {
			t.Errorf("key %v has the value %v", key, v)
		}
	}
	var stored, removed atomic.Int64
	l := cachetest.NewLocal(t, shardcache.Options[richKey, V]{
		MaxWeight: keys, Shards: 3, IdleTTL: 5 * time.Millisecond,
		Weigher: func(_ richKey, value V) int64 { return int64(len(unwrap(value).list)) },
		OnRemove: func(key richKey, value V, _ shardcache.Cause) {
			check(key, value)
			removed.Add(1)
		},
	})
	stop := during(runtime.GC)
	var wg sync.WaitGroup
	for g := range uint64(6) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(g, 0))
			for range 30_000 {
				id := random.IntN(1 + random.IntN(keys)>>(random.IntN(2)*6)) // often one of a few
				key, value := richKey{strconv.Itoa(id), id}, wrap(newRichValue(id+keys*random.IntN(1000)))
				switch op := random.IntN(10_000); {
				case op < 5000:
					if got, found := l.Get(key); found {
						check(key, got)
					}
				case op < 8000:
					l.Set(key, value)
					stored.Add(1)
				case op < 8500:
					l.SetWithTTL(key, value, time.Duration(1+op%500)*time.Microsecond)
					stored.Add(1)
				case op < 9000:
					l.Compute(key, func(V, bool) (V, shardcache.Op) { return value, shardcache.Store })
					stored.Add(1)
				case op < 9990:
					l.Delete(key)
				case op < 9995:
					for key, value := range l.All() {
						check(key, value)
					}
				default:
					l.Clear()
				}
			}
		})
	}
	wg.Wait()
	stop()
	assert.LessOrEqual(t, l.Stats().Weight, int64(keys))
	assert.Eventually(t, func() bool { return removed.Load() == stored.Load() }, 10*time.Second, time.Millisecond)
	assert.Zero(t, l.Stats().Weight)
}

// A pointer that was stored without a write barrier would be freed while in use.
func TestValuesThatChangePlacesDuringCollectionStayAlive(t *testing.T) {
	const n = 20_000
	l, values := cachetest.NewLocal(t, shardcache.Options[int, *[4]int]{MaxEntries: n}), make([]weak.Pointer[[4]int], n)
	for key := range n {
		value := new([4]int)
		values[key] = weak.Make(value)
		l.Set(key, value)
	}
	var cycles atomic.Int32
	stop := during(func() { runtime.GC(); cycles.Add(1) })
	for i := 0; cycles.Load() < 20 && i < 500*n; i++ {
		a, b := i%n, i%n*7919%n
		x, _ := l.Get(a)
		y, _ := l.Get(b)
		l.Set(a, y)
		l.Set(b, x)
	}
	stop()
	for _, value := range values {
		require.NotNil(t, value.Value())
	}
}

func TestLocalCloseIsSafeBesideAnyCall(t *testing.T) {
	for round := range 50 {
		l := cachetest.NewLocal(t, intOptions{MaxEntries: 50, Shards: 4, TTL: time.Millisecond, OnRemove: func(int, int, shardcache.Cause) {}})
		var callers sync.WaitGroup
		for _, call := range []func(i int){
			func(i int) { l.Get(i) },
			func(i int) { l.Set(i, i) },
			func(i int) { l.SetWithTTL(i, i, time.Microsecond) },
			func(i int) { l.Delete(i) },
			func(i int) { l.Compute(i, func(int, bool) (int, shardcache.Op) { return i, shardcache.Store }) },
			func(i int) { _ = l.Resize(int64(1 + i)) }, // this and the next may find it closed
			func(int) { _ = l.SaveTo(io.Discard) },
			func(int) { l.Stats(); l.Clear() },
			func(int) {
				for key, value := range l.All() {
					assert.Equal(t, key, value)
				}
			},
		} {
			callers.Go(func() {
				for i := range 60 {
					if call(i); i == round {
						assert.NoError(t, l.Close())
					}
				}
			})
		}
		callers.Wait()
		assert.Zero(t, l.Len())
	}
}

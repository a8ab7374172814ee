package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/shardcache/shardcache/bench/internal/rounds"
	"github.com/shardcache/shardcache/bench/internal/workload"
)

// A step is one call, made on a whole cache or on each of its keys. It returns the
// nanoseconds for an entry.
type step[K comparable, V any] struct {
	name string
	run  func(*fixture[K, V]) (float64, error)
}

type wordFixture = fixture[uint64, uint64]

// scaleSteps are in the order that needs the fewest fills.
var scaleSteps = []step[uint64, uint64]{
	{"Set", (*wordFixture).fill},
	{"All", (*wordFixture).iterate},
	{"Compute", (*wordFixture).compute},
	{"SaveTo", (*wordFixture).save},
	{"Delete", (*wordFixture).delete},
	{"LoadFrom", (*wordFixture).load},
	{"Clear", (*wordFixture).clear},
	{"Resize", (*wordFixture).resize},
	{"expiry", (*wordFixture).expire},
}

func scaleSuite(r *runner) error {
	sizes := []int{r.entries / 100, r.entries, r.huge()}
	rowsOf := map[string]grid{}
	for i, n := range sizes {
		suffix := "/" + workload.Size(n)
		steps := slices.DeleteFunc(slices.Clone(scaleSteps), func(s step[uint64, uint64]) bool {
			return !r.cells.MatchString(s.name + suffix)
		})
		turns := r.rounds
		if n >= r.entries {
			turns = 1
		}
		r.progress.Update(float64(i)/float64(len(sizes)), "scale"+suffix)
		nanos, err := timeSteps(turns, n, entry, steps)
		if err != nil {
			return err
		}
		for i, s := range steps {
			rows := rowsOf[s.name]
			rows.add(s.name+suffix, nanos[i])
			rowsOf[s.name] = rows
		}
	}
	if len(rowsOf) == 0 {
		return errNoCells
	}
	costs := grid{caches: withOtter}
	for _, s := range scaleSteps {
		costs.rows = append(costs.rows, rowsOf[s.name].rows...)
	}
	r.put("scale", costs.againstOtter("Call/entries"),
		"Nanoseconds an entry. Medians of %d interleaved turns, or one turn at the larger sizes.", r.rounds)
	return nil
}

// timeSteps returns the median of each step, for each cache of withOtter.
func timeSteps[K comparable, V any](turns, n int, entry func(int) (K, V), steps []step[K, V]) ([][]float64, error) {
	samples, err := rounds.Run(turns, withOtter, func(name string) ([]float64, error) {
		f := &fixture[K, V]{name: name, n: n, entry: entry}
		defer f.drop()
		nanos := make([]float64, len(steps))
		for i, s := range steps {
			var err error
			if nanos[i], err = s.run(f); err != nil {
				return nil, fmt.Errorf("%s of %d entries in %s: %w", s.name, n, name, err)
			}
		}
		return nanos, nil
	})
	if err != nil {
		return nil, err
	}
	medians := make([][]float64, len(steps))
	for i := range medians {
		medians[i] = mapped(samples, func(turns [][]float64) float64 {
			return rounds.MedianOf(turns, func(nanos []float64) float64 { return nanos[i] })
		})
	}
	return medians, nil
}

// A fixture is one cache of n entries on its way through the steps. A step makes
// what it needs, untimed, unless an earlier one has left that behind.
type fixture[K comparable, V any] struct {
	name  string
	n     int
	entry func(int) (K, V)

	cache    *subject[K, V]
	snapshot []byte
	fillTook time.Duration
}

func (f *fixture[K, V]) drop() {
	if f.cache != nil {
		f.cache.close()
		f.cache = nil
	}
}

// renew replaces the cache with an empty one.
func (f *fixture[K, V]) renew(deadline time.Time) (err error) {
	f.drop()
	runtime.GC()
	f.cache, err = newSubject[K, V](f.name, f.n, deadline)
	return err
}

// nearly allows for otter, which may hold a few entries less than its bound.
func nearly(got, want int) bool { return got <= want && got >= want*99/100 }

// time runs call and the background work that it causes, and checks that it leaves
// the right number of entries. It returns the nanoseconds for each entry touched.
func (f *fixture[K, V]) time(touched, left int, call func() error) (nanos float64, err error) {
	pprof.Do(context.Background(), pprof.Labels("cache", f.name), func(context.Context) {
		start := time.Now()
		err = call()
		f.cache.settle()
		nanos = float64(time.Since(start)) / float64(touched)
	})
	if held := f.cache.len(); err == nil && !nearly(held, left) {
		err = fmt.Errorf("it left %d entries, not %d", held, left)
	}
	return nanos, err
}

// timeFull is time for calls that need a full cache.
func (f *fixture[K, V]) timeFull(touched, left int, call func() error) (float64, error) {
	if f.cache == nil || !nearly(f.cache.len(), f.n) {
		if _, err := f.fill(); err != nil {
			return 0, err
		}
	}
	return f.time(touched, left, call)
}

func (f *fixture[K, V]) setAll() error {
	for i := range f.n {
		f.cache.set(f.entry(i))
	}
	return nil
}

// eachKey goes in another order than setAll, or a cache that allocates its entries
// one after another would only have to read memory in sequence.
func (f *fixture[K, V]) eachKey(call func(K)) error {
	for i := range f.n {
		key, _ := f.entry(int(int64(i) * 2654435761 % int64(f.n)))
		call(key)
	}
	return nil
}

func (f *fixture[K, V]) fill() (float64, error) {
	if err := f.renew(time.Time{}); err != nil {
		return 0, err
	}
	nanos, err := f.time(f.n, f.n, f.setAll)
	f.fillTook = time.Duration(nanos * float64(f.n))
	return nanos, err
}

func (f *fixture[K, V]) iterate() (float64, error) {
	return f.timeFull(f.n, f.n, func() error {
		seen := 0
		for range f.cache.all() {
			seen++
		}
		if !nearly(seen, f.n) {
			return fmt.Errorf("it yielded %d entries", seen)
		}
		return nil
	})
}

func (f *fixture[K, V]) compute() (float64, error) {
	return f.timeFull(f.n, f.n, func() error { return f.eachKey(f.cache.compute) })
}

func (f *fixture[K, V]) delete() (float64, error) {
	return f.timeFull(f.n, 0, func() error { return f.eachKey(f.cache.delete) })
}

func (f *fixture[K, V]) clear() (float64, error) {
	return f.timeFull(f.n, 0, func() error { f.cache.clear(); return nil })
}

func (f *fixture[K, V]) resize() (float64, error) {
	return f.timeFull(f.n/2, f.n/2, func() error { return f.cache.resize(f.n / 2) })
}

func (f *fixture[K, V]) save() (float64, error) {
	file := bytes.NewBuffer(make([]byte, 0, 200*f.n))
	defer func() { f.snapshot = bytes.Clone(file.Bytes()) }()
	return f.timeFull(f.n, f.n, func() error { return f.cache.save(file) })
}

func (f *fixture[K, V]) load() (float64, error) {
	if f.snapshot == nil {
		if _, err := f.save(); err != nil {
			return 0, err
		}
	}
	if err := f.renew(time.Time{}); err != nil {
		return 0, err
	}
	return f.time(f.n, f.n, func() error { return f.cache.load(bytes.NewReader(f.snapshot)) })
}

// expire gives every entry the same deadline, and leaves the cache to itself. It
// times from the first entry gone to the last, since how soon a cache begins
// depends on its timer and not on its size.
func (f *fixture[K, V]) expire() (float64, error) {
	f.drop()
	runtime.GC()
	// The deadline has to be chosen before the fill that must end ahead of it.
	allowed := 50*time.Millisecond + f.fillTook*3/2
	for range 100 {
		deadline := time.Now().Add(allowed)
		if err := f.renew(deadline); err != nil {
			return 0, err
		}
		_ = f.setAll()
		f.cache.settle()
		held := f.cache.len()
		if time.Until(deadline) < 10*time.Millisecond {
			allowed *= 2
			continue
		}
		time.Sleep(time.Until(deadline) - 10*time.Millisecond)
		if err := f.awaitLenBelow(held); err != nil {
			return 0, err
		}
		// A small cache's sweep can be over before it is seen to begin.
		if left := f.cache.len(); left > held/2 {
			return f.time(left, 0, func() error { return f.awaitLenBelow(1) })
		}
	}
	return 0, errors.New("the expiry was never caught under way")
}

// awaitLenBelow spins, as a sleep is longer than a small cache's sweep. It looks
// rarely enough not to take the counters' cache lines from the sweeper.
func (f *fixture[K, V]) awaitLenBelow(n int) error {
	for start := time.Now(); f.cache.len() >= n; {
		if time.Since(start) > 2*time.Minute {
			return errors.New("the entries do not expire")
		}
		for looked := time.Now(); time.Since(looked) < 10*time.Microsecond; {
			runtime.Gosched()
		}
	}
	return nil
}

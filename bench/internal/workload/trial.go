package workload

import (
	"context"
	"fmt"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"

	"github.com/shardcache/shardcache/bench/internal/contender"
)

// batchSize is the number of requests between two looks at the clock.
const batchSize = 512

// A Starter makes the named cache, and warms it for one cell's requests. The
// trials of one Starter share those. They may start at the same time, but not run so.
type Starter func(cache string) (*Trial, error)

// Prepare generates the cell's requests.
func (c Cell) Prepare() Starter {
	word := func(n int) uint64 { return uint64(n) }
	switch {
	case c.Value == Bytes200:
		return prepare(c, stringKeys, func(n int) value200 { return value200{ID: uint64(n)} })
	case c.Value == Bytes2K:
		return prepare(c, uint64Keys, func(n int) value2K { return value2K{ID: uint64(n)} })
	case c.Key == String:
		return prepare(c, stringKeys, word)
	case c.Key == Long:
		return prepare(c, longKeys, word)
	case c.Key == Struct:
		return prepare(c, structKeys, word)
	default:
		return prepare(c, uint64Keys, word)
	}
}

func prepare[K, V comparable](cell Cell, keys keyspace[K], value func(int) V) Starter {
	// Goroutines beyond the cores share sequences, and start at different places.
	goroutines := cell.goroutines()
	sequences := cell.Pattern.sequences(cell.Keys, min(goroutines, runtime.GOMAXPROCS(0)))
	batches := len(sequences[0]) / batchSize
	streams := make([]stream[K], len(sequences))
	var wg sync.WaitGroup
	for i, ranks := range sequences {
		wg.Go(func() { streams[i] = keys.stream(ranks) })
	}
	wg.Wait()

	// Writes store changing values. There are few, so that they stay in L1.
	values := new([valueCount]V)
	for i := range values {
		values[i] = value(i)
	}

	return func(name string) (*Trial, error) {
		cache, err := contender.New[K, V](name, cell.config())
		if err != nil {
			return nil, err
		}
		t := &Trial{Mix: cell.Mix, name: name, settle: cache.Settle, Close: cache.Close, crowded: goroutines > len(streams)}
		for g := range goroutines {
			d := &driver[K, V]{
				cache: cache, values: values,
				requests: streams[g%len(streams)], next: g / len(streams) % batches, batches: batches,
				buffer: make([]K, batchSize),
			}
			t.drivers = append(t.drivers, d.step)
		}
		if cell.Mix == Evict {
			t.warm(10 * cell.config().Capacity)
		} else if err := fill(cache, cell.Keys, keys.key, value); err != nil {
			cache.Close()
			return nil, fmt.Errorf("%s in %s: %w", name, cell, err)
		}
		return t, nil
	}
}

// fill stores every key, and checks that the cache took them: misses are cheaper
// than hits, and would flatter it.
func fill[K, V comparable](cache *contender.Cache[K, V], n int, key func(uint32) K, value func(int) V) error {
	// In order of rank, caches that allocate in sequence would get their popular
	// entries side by side. A prime stride visits each rank once.
	rankAt := func(i int) int { return int(int64(i) * 2654435761 % int64(n)) }
	cache.Fill(n, func(i int) (K, V) { return key(uint32(rankAt(i))), value(rankAt(i)) })

	probes, held := min(n, 2000), 0
	for i := range probes {
		rank := i * (n / probes)
		if v, ok := cache.Get(key(uint32(rank))); ok && v == value(rank) {
			held++
		}
	}
	if held < probes*9/10 {
		return fmt.Errorf("holds only %d of %d sampled keys after filling", held, probes)
	}
	return nil
}

const valueCount = 32

// A driver makes one goroutine's calls. It resumes where its last turn stopped.
type driver[K comparable, V any] struct {
	cache         *contender.Cache[K, V]
	values        *[valueCount]V
	requests      stream[K]
	next, batches int
	buffer        []K
	last          V         // keeps what Get returns in use
	_             [128]byte // keeps other drivers off this cache line
}

// step runs one batch, and returns how many Gets it made and how many hit.
func (d *driver[K, V]) step(mix Mix) (gets, hits int) {
	keys := d.requests(d.next, d.buffer)
	if d.next++; d.next == d.batches {
		d.next = 0
	}
	get, set, values := d.cache.Get, d.cache.Set, d.values
	var v V
	var ok bool
	gets = len(keys)
	switch mix {
	case Direct:
		hits = d.cache.CountHits(keys)
	case Read:
		for _, k := range keys {
			if v, ok = get(k); ok {
				hits++
			}
		}
	case Mixed:
		gets -= len(keys) / 4
		for i, k := range keys {
			if i%4 == 3 {
				set(k, values[i/4%valueCount])
			} else if v, ok = get(k); ok {
				hits++
			}
		}
	case Write:
		gets = 0
		for i, k := range keys {
			set(k, values[i%valueCount])
		}
	case Evict:
		for i, k := range keys {
			if v, ok = get(k); ok {
				hits++
			} else {
				set(k, values[i%valueCount])
			}
		}
	}
	d.last = v
	return gets, hits
}

// A Trial is a warm cache with the goroutines' places in their requests.
type Trial struct {
	// Mix may be changed between turns, to that of a cell that shares the cache.
	Mix   Mix
	Close func()

	name   string
	settle func()
	// crowded makes goroutines yield after each batch. A turn would otherwise be over
	// before the scheduler had preempted more than a few.
	crowded bool
	drivers []func(Mix) (gets, hits int)
}

// Alone returns a trial of the same cache with only the first goroutine.
func (t *Trial) Alone() *Trial {
	alone := *t
	alone.drivers, alone.crowded = t.drivers[:1], false
	return &alone
}

// A Result counts one turn. Under Evict, a Get with its Set is one request.
type Result struct {
	Requests, Gets, Hits int64
	Elapsed              time.Duration
}

// PerSecond returns the throughput.
func (r Result) PerSecond() float64 { return float64(r.Requests) / r.Elapsed.Seconds() }

// HitRatio returns the share of Gets that hit, or NaN if there were none.
func (r Result) HitRatio() float64 { return float64(r.Hits) / float64(r.Gets) }

func (r *Result) add(requests, gets, hits int64) {
	r.Requests += requests
	r.Gets += gets
	r.Hits += hits
}

func (t *Trial) warm(requests int) {
	for batch := range requests/batchSize + 1 {
		t.drivers[batch%len(t.drivers)](t.Mix)
		t.settle()
	}
}

// RunFor takes one timed turn, after an untimed one of a fifth of the length
// that brings the cache's data back into the processor's caches.
func (t *Trial) RunFor(d time.Duration) Result {
	t.runUntil(time.Now().Add(d / 5))
	result := t.runUntil(time.Now().Add(d))
	t.settle() // or the backlog would run in another cache's turn
	return result
}

func (t *Trial) runUntil(deadline time.Time) Result {
	return t.run(func(int64) bool { return time.Until(deadline) <= 0 })
}

// RunN makes n requests, rounded up to a whole batch for each goroutine.
func (t *Trial) RunN(n int) Result {
	result := t.run(func(requests int64) bool { return requests*int64(len(t.drivers)) >= int64(n) })
	t.settle()
	return result
}

// run steps every driver, at least once, until done accepts its request count.
func (t *Trial) run(done func(requests int64) bool) Result {
	var (
		mu    sync.Mutex
		total Result
		wg    sync.WaitGroup
	)
	// The label lets pprof's -tagfocus leave out the other caches, and the setup.
	pprof.Do(context.Background(), pprof.Labels("cache", t.name), func(context.Context) {
		start := time.Now()
		for _, step := range t.drivers {
			wg.Go(func() {
				var own Result
				for own.Requests == 0 || !done(own.Requests) {
					gets, hits := step(t.Mix)
					own.add(batchSize, int64(gets), int64(hits))
					if t.crowded {
						runtime.Gosched()
					}
				}
				mu.Lock()
				defer mu.Unlock()
				total.add(own.Requests, own.Gets, own.Hits)
			})
		}
		wg.Wait()
		total.Elapsed = time.Since(start)
	})
	return total
}

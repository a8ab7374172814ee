package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/bench/internal/rounds"
	"github.com/shardcache/shardcache/bench/internal/workload"
	"github.com/shardcache/shardcache/internal/toolkit/zipf"
)

// A loadCell is one workload of read-through calls with uint64 keys and a loader
// that returns at once.
type loadCell struct {
	miss       bool // every key is new, in a full cache; otherwise every call hits
	keys       int
	ttl        time.Duration
	goroutines int // zero means GOMAXPROCS
}

func (c loadCell) String() string {
	mix := workload.Mix("hit")
	if c.miss {
		mix = "miss"
	}
	return workload.Cell{Mix: mix, Key: workload.Uint64, Keys: c.keys, TTL: c.ttl > 0, Goroutines: c.goroutines}.String()
}

type readThrough func(ctx context.Context, key uint64) (uint64, error)

func loadKey(_ context.Context, key uint64) (uint64, error) { return key, nil }

func loadingSuite(r *runner) error {
	var cells []loadCell
	for _, miss := range []bool{false, true} {
		for _, ttl := range []time.Duration{0, workload.TTL} {
			cells = append(cells, loadCell{miss, workload.Small, ttl, 0}, loadCell{miss, workload.Large, ttl, 0},
				loadCell{miss, workload.Small, ttl, 1})
		}
	}
	cells, err := selected(r, cells)
	if err != nil {
		return err
	}
	costs := grid{caches: withOtter}
	for i, cell := range cells {
		r.step(i, len(cells), cell)
		medians, err := r.timeLoads(cell)
		if err != nil {
			return err
		}
		costs.add(cell.String(), medians)
	}
	r.put("loading", costs.againstOtter("Workload"), "Nanoseconds of wall time a call. %s", r.turns())
	return nil
}

func (r *runner) timeLoads(cell loadCell) ([]float64, error) {
	ours, err := shardcache.New(shardcache.Options[uint64, uint64]{MaxEntries: cell.keys, TTL: cell.ttl})
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	options := &otter.Options[uint64, uint64]{MaximumSize: cell.keys}
	if cell.ttl > 0 {
		options.ExpiryCalculator = otter.ExpiryWriting[uint64, uint64](cell.ttl)
	}
	theirs, err := otter.New(options)
	if err != nil {
		return nil, err
	}
	defer theirs.StopAllGoroutines()
	calls := []readThrough{
		func(ctx context.Context, key uint64) (uint64, error) { return ours.GetOrLoad(ctx, key, loadKey) },
		func(ctx context.Context, key uint64) (uint64, error) {
			return theirs.Get(ctx, key, otter.LoaderFunc[uint64, uint64](loadKey))
		},
	}
	for i := range cell.keys {
		rank := uint64(i) * 2654435761 % uint64(cell.keys) // in order, popular entries would be neighbours
		for _, call := range calls {
			if _, err := call(context.Background(), zipf.Scramble(rank)); err != nil {
				return nil, err
			}
		}
	}

	goroutines := cmp.Or(cell.goroutines, runtime.GOMAXPROCS(0))
	sequences, turns := zipf.Sequences(cell.keys, goroutines), uint64(0)
	period := len(sequences[0])
	if cell.miss {
		period = math.MaxInt32
	}
	return rounds.Medians(r.rounds, calls, func(call readThrough) (float64, error) {
		defer theirs.CleanUp()
		turns++
		return timeCalls(r.turn, goroutines, call, func(g, i int) uint64 {
			if cell.miss {
				return zipf.Scramble(turns<<48 | uint64(g)<<32 | uint64(i))
			}
			return zipf.Scramble(uint64(sequences[g][i]))
		}, period)
	})
}

// timeCalls returns the nanoseconds a call. Goroutine g asks for key(g, i), with i
// going round below period.
func timeCalls(turn time.Duration, goroutines int, call readThrough, key func(g, i int) uint64, period int) (float64, error) {
	const batch = 256
	var (
		wg    sync.WaitGroup
		mu    sync.Mutex
		total int
		wrong error
	)
	start := time.Now()
	for g := range goroutines {
		wg.Go(func() {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			calls := 0
			var failure error
			for ; time.Since(start) < turn && failure == nil; calls += batch {
				first := calls % (period - batch)
				for i := first; i < first+batch; i++ {
					k := key(g, i)
					if value, err := call(ctx, k); value != k || err != nil {
						failure = fmt.Errorf("key %d gave %d: %w", k, value, err)
					}
				}
			}
			mu.Lock()
			defer mu.Unlock()
			total, wrong = total+calls, cmp.Or(wrong, failure)
		})
	}
	wg.Wait()
	return float64(time.Since(start)) / float64(total), wrong
}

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
	"github.com/shardcache/shardcache/bench/internal/contender"
	"github.com/shardcache/shardcache/bench/internal/rounds"
	"github.com/shardcache/shardcache/bench/internal/workload"
	"github.com/shardcache/shardcache/internal/toolkit/zipf"
	"github.com/shardcache/shardcache/store/storetest"
)

// A loadCell is one workload of read-through calls with uint64 keys and a loader
// that returns at once.
type loadCell struct {
	miss       bool // every key is new, in a full cache; otherwise every call hits
	keys       int
	ttl        time.Duration
	feature    feature
	goroutines int // zero means GOMAXPROCS
}

// A feature gives a hit more to check.
type feature string

const (
	refresh feature = "/refresh" // RefreshAfter, and otter's RefreshWriting
	tier    feature = "/tier"    // local copies of a store in memory; otter has no tier
)

func (c loadCell) String() string {
	mix := workload.Mix("hit")
	if c.miss {
		mix = "miss"
	}
	return workload.Cell{Mix: mix, Key: workload.Uint64, Keys: c.keys, TTL: c.ttl > 0, Goroutines: c.goroutines}.String() + string(c.feature)
}

type readThrough func(ctx context.Context, key uint64) (uint64, error)

func loadKey(_ context.Context, key uint64) (uint64, error) { return key, nil }

func loadingSuite(r *runner) error {
	var cells []loadCell
	for _, miss := range []bool{false, true} {
		for _, ttl := range []time.Duration{0, workload.TTL} {
			cells = append(cells, loadCell{miss, workload.Small, ttl, "", 0}, loadCell{miss, workload.Large, ttl, "", 0},
				loadCell{miss, workload.Small, ttl, "", 1})
		}
	}
	for _, f := range []feature{refresh, tier} {
		cells = append(cells, loadCell{false, workload.Small, workload.TTL, f, 0}, loadCell{false, workload.Large, workload.TTL, f, 0})
	}
	cells, err := selected(r, cells)
	if err != nil {
		return err
	}
	costs := grid{caches: []string{"GetOrLoad", contender.Otter, "Local.Get"}}
	for i, cell := range cells {
		r.step(i, len(cells), cell)
		medians, err := r.timeLoads(cell)
		if err != nil {
			return err
		}
		costs.add(cell.String(), medians)
	}
	r.put("loading", costs.leadTable("Workload", "%.1f", cost, 3, false), "Nanoseconds of wall time a call. %s", r.turns())
	return nil
}

// timeLoads returns the times of GetOrLoad, of otter, and of a hit in a Local with the same TTL.
func (r *runner) timeLoads(cell loadCell) ([]float64, error) {
	options := shardcache.Options[uint64, uint64]{MaxEntries: cell.keys, TTL: cell.ttl}
	local, err := shardcache.NewLocal(options)
	if err != nil {
		return nil, err
	}
	defer local.Close()
	otterOptions := &otter.Options[uint64, uint64]{MaximumSize: cell.keys}
	if cell.ttl > 0 {
		otterOptions.ExpiryCalculator = otter.ExpiryWriting[uint64, uint64](cell.ttl)
	}
	switch cell.feature {
	case refresh:
		options.RefreshAfter, otterOptions.RefreshCalculator = cell.ttl/2, otter.RefreshWriting[uint64, uint64](cell.ttl/2)
	case tier:
		options.Name, options.Remote = "bench", storetest.NewMemory()
	}
	ours, err := shardcache.New(options)
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	theirs, err := otter.New(otterOptions)
	if err != nil {
		return nil, err
	}
	defer theirs.StopAllGoroutines()
	calls := []readThrough{
		func(ctx context.Context, key uint64) (uint64, error) { return ours.GetOrLoad(ctx, key, loadKey) },
		func(ctx context.Context, key uint64) (uint64, error) {
			return theirs.Get(ctx, key, otter.LoaderFunc[uint64, uint64](loadKey))
		},
		func(_ context.Context, key uint64) (uint64, error) {
			value, _ := local.Get(key)
			return value, nil
		},
	}
	passes := 1
	if cell.feature == tier {
		passes = 2 // the first loads each key into the store, and the second copies it
	}
	for i := range passes * cell.keys {
		key := zipf.Scramble(uint64(i) * 2654435761 % uint64(cell.keys)) // in order, popular entries would be neighbours
		local.Set(key, key)
		for _, call := range calls {
			if _, err := call(context.Background(), key); err != nil {
				return nil, err
			}
		}
	}
	filled := ours.Stats()

	goroutines := cmp.Or(cell.goroutines, runtime.GOMAXPROCS(0))
	sequences, turns := zipf.Sequences(cell.keys, goroutines), uint64(0)
	period := len(sequences[0])
	if cell.miss {
		period, calls = math.MaxInt32, calls[:2]
	}
	medians, err := rounds.Medians(r.rounds, calls, func(call readThrough) (float64, error) {
		defer theirs.CleanUp()
		turns++
		return timeCalls(r.turn, goroutines, call, func(keys []uint64, g, first int) {
			for i := range keys {
				if cell.miss {
					keys[i] = zipf.Scramble(turns<<48 | uint64(g)<<32 | uint64(first+i))
				} else {
					keys[i] = zipf.Scramble(uint64(sequences[g][first+i]))
				}
			}
		}, period)
	})
	if cell.miss {
		return append(medians, math.NaN()), err
	}
	if now := ours.Stats(); now.Misses != filled.Misses || now.RemoteHits != filled.RemoteHits {
		return nil, fmt.Errorf("%s: not every call was a hit in the process", cell)
	}
	return medians, err
}

// timeCalls returns the nanoseconds a call. fill gives goroutine g its keys from
// position first on, and positions go round below period.
func timeCalls(turn time.Duration, goroutines int, call readThrough, fill func(keys []uint64, g, first int), period int) (float64, error) {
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
			var keys [batch]uint64
			for ; time.Since(start) < turn && failure == nil; calls += batch {
				first := calls % (period - batch)
				fill(keys[:], g, first)
				for _, k := range keys {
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

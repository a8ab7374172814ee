package main

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/shardcache/shardcache/bench/internal/chart"
	"github.com/shardcache/shardcache/bench/internal/contender"
	"github.com/shardcache/shardcache/bench/internal/rounds"
	"github.com/shardcache/shardcache/bench/internal/workload"
)

func matrixSuite(r *runner) error {
	r.alsoAlone = true
	cells, err := r.compareThroughput("matrix", workload.Matrix())
	if err != nil {
		return err
	}
	r.report.Put("matrix/distance", "%s", distanceTable(r.caches, cells))
	speeds := speedsOf(r.caches, cells)
	bars := chart.Bars{
		Title: "Throughput, in millions of requests a second",
		Subtitle: fmt.Sprintf("Geometric means over key types, key counts and TTLs. Zipf 0.99, %d goroutines. Longer is better.",
			runtime.GOMAXPROCS(0)),
		Series: r.caches,
	}
	labels := map[workload.Mix]string{
		workload.Read: "100% reads", workload.Mixed: "75% reads", workload.Write: "100% writes", workload.Evict: "Get, Set on a miss",
	}
	for _, mix := range workload.Mixes {
		part := grid{r.caches, slices.DeleteFunc(slices.Clone(speeds.rows), func(row chart.Group) bool {
			return !strings.HasPrefix(row.Label, string(mix)+"/")
		})}
		if len(part.rows) > 0 {
			bars.Groups = append(bars.Groups, chart.Group{Label: labels[mix], Values: part.summary(rounds.GeoMean)})
		}
	}
	r.report.Draw("throughput", bars)
	return nil
}

func shapesSuite(r *runner) error {
	_, err := r.compareThroughput("shapes", workload.Shapes())
	return err
}

func extremesSuite(r *runner) error {
	_, err := r.compareThroughput("extremes", workload.Extremes(r.huge()))
	return err
}

// compareThroughput reports on some cells.
func (r *runner) compareThroughput(suite string, cells []workload.Cell) ([]measuredCell, error) {
	if slices.Equal(r.caches, contender.Default) {
		r.caches = slices.Insert(slices.Clone(r.caches), slices.Index(r.caches, contender.Otter)+1, contender.OtterStats)
	}
	measured, err := r.measureThroughput(cells, r.caches)
	if err != nil {
		return nil, err
	}
	speeds := speedsOf(r.caches, measured)
	hits := mediansOf(r.caches, measured, func(t turn) float64 { return t.HitRatio() * 100 })
	r.put(suite+"/speed", speeds.leadTable("Workload", "%.1f", speed, 1, true), "Millions of requests a second. %s", r.turns())
	hits.rows = slices.DeleteFunc(hits.rows, func(row chart.Group) bool {
		return !slices.ContainsFunc(row.Values, func(percent float64) bool { return percent < 99.5 })
	})
	r.report.Put(suite+"/hits", "%s", hits.table("Hits in `"+suite+"`", "%.1f%%", speed))
	return measured, nil
}

func callsSuite(r *runner) error {
	cells, err := r.measureThroughput(workload.Calls(), []string{contender.Layered, contender.Shardcache})
	if err != nil {
		return err
	}
	costs := mediansOf([]string{"Cache.Get", "Local.Get"}, cells, func(t turn) float64 { return 1e9 / t.PerSecond() })
	r.put("calls", costs.leadTable("Workload", "%.1f", cost, 2, true), "Nanoseconds of wall time a hit. %s", r.turns())
	return nil
}

// A measuredCell holds the turns of one workload.
type measuredCell struct {
	workload.Cell
	turns [][]turn // by cache
	alone []turn   // of the first cache with one goroutine, if runner.alsoAlone is set
}

func mediansOf(caches []string, cells []measuredCell, figure func(turn) float64) grid {
	medians := grid{caches: caches}
	for _, c := range cells {
		medians.add(c.String(), mapped(c.turns, func(turns []turn) float64 { return rounds.MedianOf(turns, figure) }))
	}
	return medians
}

// speedsOf returns millions of requests a second.
func speedsOf(caches []string, cells []measuredCell) grid {
	return mediansOf(caches, cells, func(t turn) float64 { return t.PerSecond() / 1e6 })
}

func (r *runner) measureThroughput(cells []workload.Cell, caches []string) ([]measuredCell, error) {
	cells, err := selected(r, cells)
	if err != nil {
		return nil, err
	}
	measured := make([]measuredCell, len(cells))
	done := 0
	for first, cell := range cells {
		if slices.IndexFunc(cells, cell.SharesCache) < first {
			continue
		}
		trials, err := startTrials(cell, caches)
		for i := first; i < len(cells) && err == nil; i++ {
			if cell.SharesCache(cells[i]) {
				r.step(done, len(cells), cells[i])
				measured[i], err = r.takeTurns(cells[i], trials)
				done++
			}
		}
		for _, trial := range trials {
			if trial != nil {
				trial.Close()
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return measured, nil
}

// startTrials warms the caches side by side. One that cannot run the cell has a nil trial.
func startTrials(cell workload.Cell, caches []string) ([]*workload.Trial, error) {
	runtime.GC()
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // marking the growing caches would take most of the time
	start := cell.Prepare()
	trials, errs := make([]*workload.Trial, len(caches)), make([]error, len(caches))
	// No more than there are cores, or the entries of two caches would be allocated in turns.
	cores := make(chan struct{}, runtime.GOMAXPROCS(0))
	var wg sync.WaitGroup
	for i, name := range caches {
		cores <- struct{}{}
		wg.Go(func() {
			defer func() { <-cores }()
			if trials[i], errs[i] = start(name); errors.Is(errs[i], contender.ErrUnsupported) {
				errs[i] = nil
			}
		})
	}
	wg.Wait()
	return trials, errors.Join(errs...)
}

// takeTurns gives a nil trial empty results, whose figures are NaN.
func (r *runner) takeTurns(cell workload.Cell, trials []*workload.Trial) (measuredCell, error) {
	caches := len(trials)
	alone := r.alsoAlone && trials[0] != nil
	if alone {
		trials = append(trials, trials[0].Alone())
	}
	turns, err := rounds.Run(r.rounds, trials, func(trial *workload.Trial) (turn, error) {
		if trial == nil {
			return turn{}, nil
		}
		trial.Mix = cell.Mix
		before := handoff()
		result := trial.RunFor(r.turn)
		after := handoff()
		r.handoffs = append(r.handoffs, after)
		return turn{result, distanceOf(before, after)}, nil
	})
	if alone {
		return measuredCell{cell, turns[:caches], turns[caches]}, err
	}
	return measuredCell{Cell: cell, turns: turns}, err
}

func allocsSuite(r *runner) error {
	cells, err := selected(r, slices.DeleteFunc(slices.Concat(workload.Matrix(), workload.Shapes()), func(c workload.Cell) bool {
		return c.Keys != workload.Small || c.Mix == workload.Mixed || c.Goroutines == 1
	}))
	if err != nil {
		return err
	}
	allocs := grid{caches: r.caches}
	for i, cell := range cells {
		r.step(i, len(cells), cell)
		start := cell.Prepare()
		medians, err := rounds.Medians(r.rounds, r.caches, func(name string) (float64, error) {
			return orNone(allocsPerRequest(start, name))
		})
		if err != nil {
			return err
		}
		allocs.add(cell.String(), medians)
	}
	r.put("allocs", allocs.table("Workload", "%.2f", cost), "Heap objects a request in the steady state, background work included.")
	return nil
}

func allocsPerRequest(start workload.Starter, cache string) (float64, error) {
	const requests = 200_000
	trial, err := start(cache)
	if err != nil {
		return math.NaN(), err
	}
	defer trial.Close()
	trial.RunN(requests)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	result := trial.RunN(requests)
	runtime.ReadMemStats(&after)
	return float64(after.Mallocs-before.Mallocs) / float64(result.Requests), nil
}

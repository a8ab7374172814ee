package main

import (
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/shardcache/shardcache/bench/internal/chart"
	"github.com/shardcache/shardcache/bench/internal/contender"
	"github.com/shardcache/shardcache/bench/internal/rounds"
	"github.com/shardcache/shardcache/bench/internal/workload"
	"github.com/shardcache/shardcache/internal/toolkit/heapsize"
	"github.com/shardcache/shardcache/internal/toolkit/term"
	"github.com/shardcache/shardcache/internal/toolkit/zipf"
)

// A probe is a row that takes its figure from a new uint64 cache with a TTL.
type probe struct {
	name     string
	capacity int
	// measure gets the live heap from before the cache was made.
	measure func(c *contender.Cache[uint64, uint64], baseline int64) float64
}

func (p probe) String() string { return p.name }

// runProbes returns errNoCells if -cells selects none of them.
func (r *runner) runProbes(probes ...probe) (grid, error) {
	figures := grid{caches: r.caches}
	probes, err := selected(r, probes)
	if err != nil {
		return figures, err
	}
	for i, p := range probes {
		medians, err := rounds.Medians(r.rounds, r.caches, func(name string) (float64, error) {
			r.step(i, len(probes), p)
			baseline := heapsize.Live()
			c, err := contender.New[uint64, uint64](name, contender.Config{Capacity: p.capacity, TTL: workload.TTL})
			if err != nil {
				return orNone(0, err)
			}
			defer c.Close()
			defer runtime.KeepAlive(c)
			return p.measure(c, baseline), nil
		})
		if err != nil {
			return figures, err
		}
		figures.add(p.name, medians)
	}
	return figures, nil
}

func entry(i int) (key, value uint64) { return zipf.Scramble(uint64(i)), uint64(i) }

func memorySuite(r *runner) error {
	after := func(name string, keys int) probe {
		return probe{name, r.entries, func(c *contender.Cache[uint64, uint64], baseline int64) float64 {
			c.Fill(keys, entry)
			return float64(heapsize.Live()-baseline) / float64(c.Len())
		}}
	}
	bytes, err := r.runProbes(after("fresh", r.entries), after("after "+term.Count(r.huge())+" more keys", r.entries+r.huge()))
	if err != nil {
		return err
	}
	subject := term.Count(r.entries) + " entries, uint64 to uint64, with a TTL."
	r.put("memory", bytes.table("Cache", "%.1f", cost), "Bytes of live heap for each entry held. %s", subject)
	r.report.Draw("memory", chart.Bars{
		Title: "Heap per entry", Subtitle: subject + " Shorter is better.", Unit: " B", Series: r.caches, Groups: bytes.rows,
	})
	return nil
}

func emptySuite(r *runner) error {
	sizes, err := r.runProbes(mapped([]int{r.entries / 1000, r.entries, 10 * r.entries}, func(bound int) probe {
		return probe{"empty, bound " + term.Count(bound), bound, func(_ *contender.Cache[uint64, uint64], baseline int64) float64 {
			return float64(heapsize.Live()-baseline) / 1024
		}}
	})...)
	if err != nil {
		return err
	}
	r.put("empty", sizes.table("Cache", "%.1f", cost), "KiB of live heap.")
	return nil
}

func pauseSuite(r *runner) error {
	if slices.Equal(r.caches, contender.Default) {
		// Fills are slow, so one peer that grows and one that allocates at the start stand for the rest.
		r.caches = []string{contender.Shardcache, contender.Otter, contender.Phuslu}
	}
	n := r.huge()
	pauses, err := r.runProbes(
		probe{"collector on", n, func(c *contender.Cache[uint64, uint64], _ int64) float64 {
			return slowestSet(c, n).Seconds() * 1000
		}},
		probe{"collector off", n, func(c *contender.Cache[uint64, uint64], _ int64) float64 {
			defer debug.SetGCPercent(debug.SetGCPercent(-1))
			return slowestSet(c, n).Seconds() * 1000
		}},
	)
	if err != nil {
		return err
	}
	r.put("pause", pauses.table("Fill", "%.2f", cost),
		"Milliseconds for the slowest Set, while one goroutine fills a new cache with %s entries. Medians of %d fills.", term.Count(n), r.rounds)
	return nil
}

func slowestSet(c *contender.Cache[uint64, uint64], n int) (slowest time.Duration) {
	origin := time.Now()
	var last time.Duration
	for i := range n {
		if i%contender.SettleEvery == 0 {
			c.Settle()
			last = time.Since(origin)
		}
		c.Set(entry(i))
		now := time.Since(origin)
		slowest, last = max(slowest, now-last), now
	}
	return slowest
}

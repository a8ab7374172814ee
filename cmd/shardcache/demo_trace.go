package main

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/toolkit/keyfile"
	"github.com/shardcache/shardcache/internal/toolkit/term"
)

// A replay is the outcome of a trace at one capacity.
type replay struct {
	capacity, hits int
	evictions      uint64
}

// replayTrace prints the hit ratio of a trace at each capacity. Each replay keeps
// the trace's order on one goroutine; replays run side by side.
func replayTrace(ctx context.Context, std streams, f demoFlags) error {
	progress := term.NewProgress(std.err)
	progress.Update(0, "reading the trace")
	trace, err := keyfile.ReadTrace(ctx, f.trace, std.in)
	progress.Clear()
	if err != nil {
		return err
	}
	capacities := slices.Compact(slices.Sorted(slices.Values(f.capacities)))
	if len(capacities) == 0 {
		capacities = trace.Capacities(1, 2, 5, 10, 20, 50)
	}

	caches := make([]*demoCache, len(capacities))
	for i, capacity := range capacities {
		caches[i], err = shardcache.NewLocal(shardcache.Options[uint64, uint64]{MaxEntries: capacity, Shards: f.shards})
		if err != nil {
			return usageError{err}
		}
		defer caches[i].Close()
	}

	replays := make([]replay, len(capacities))
	var replayed atomic.Int64
	slots := make(chan struct{}, runtime.GOMAXPROCS(0)) // bounds the number of full caches
	runWorkers(progress, len(caches), func(i int) {
		slots <- struct{}{}
		defer func() { <-slots }()
		defer caches[i].Clear()
		hits := 0
		for batch := range slices.Chunk(trace.Requests, demoBatch) {
			if ctx.Err() != nil {
				return
			}
			hits += request(caches[i], batch, 0)
			replayed.Add(int64(len(batch)))
		}
		replays[i] = replay{capacities[i], hits, caches[i].Stats().Evictions}
	}, func() (float64, string) {
		done := replayed.Load()
		return float64(done) / float64(len(caches)) / float64(len(trace.Requests)), term.Count(done) + " requests replayed"
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	printReplays(std.out, trace, replays)
	return nil
}

func printReplays(w io.Writer, trace keyfile.Trace, replays []replay) {
	requests := len(trace.Requests)
	fmt.Fprintf(w, "Requests       %s\nDistinct keys  %s\n", term.Count(requests), term.Count(trace.Distinct))
	fmt.Fprintf(w, "Best possible  %.2f%%, as the first request for a key always misses\n\n",
		100*float64(requests-trace.Distinct)/float64(requests))

	const columns = "%13s %13s %13s %10s"
	fmt.Fprintf(w, columns+"\n", "Capacity", "Misses", "Evictions", "Hit ratio")
	for _, r := range replays {
		ratio := float64(r.hits) / float64(requests)
		fmt.Fprintf(w, columns+" │%s│\n", term.Count(r.capacity), term.Count(requests-r.hits), term.Count(r.evictions),
			fmt.Sprintf("%.2f%%", 100*ratio), term.Bar(ratio, 24))
	}
}

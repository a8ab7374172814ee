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
	"github.com/shardcache/shardcache/internal/toolkit/zipf"
)

// A replay is the outcome of a trace at one capacity.
type replay struct {
	capacity, hits int
	hitBytes       int64
	evictions      uint64
}

// newReplayCache returns a cache whose values are their own weights.
func newReplayCache(trace keyfile.Trace, capacity, shards int) (*demoCache, error) {
	options := shardcache.Options[uint64, uint64]{MaxEntries: capacity, Shards: shards}
	if trace.Sizes != nil {
		options.MaxEntries, options.MaxWeight = 0, int64(capacity)
		options.Weigher = func(_, size uint64) int64 { return int64(size) }
	}
	return shardcache.NewLocal(options)
}

// run makes each request as a Get, and a Set after a miss.
func (r *replay) run(cache *demoCache, requests []uint32, sizes []int64) {
	for _, number := range requests {
		key := zipf.Scramble(uint64(number))
		size, hit := cache.Get(key)
		if hit {
			r.hits, r.hitBytes = r.hits+1, r.hitBytes+int64(size)
			continue
		}
		if sizes != nil {
			size = uint64(sizes[number])
		}
		cache.Set(key, size)
	}
}

// replayTrace prints the hit ratio of a trace at each capacity. Each replay keeps
// the trace's order on one goroutine; replays run side by side.
func replayTrace(ctx context.Context, std streams, f demoFlags) error {
	progress := term.NewProgress(std.err)
	progress.Update(0, "reading the trace")
	trace, err := f.format.ReadTrace(ctx, f.trace, std.in)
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
		caches[i], err = newReplayCache(trace, capacity, f.shards)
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
		r := replay{capacity: capacities[i]}
		for batch := range slices.Chunk(trace.Requests, demoBatch) {
			if ctx.Err() != nil {
				return
			}
			r.run(caches[i], batch, trace.Sizes)
			replayed.Add(int64(len(batch)))
		}
		r.evictions = caches[i].Stats().Evictions
		replays[i] = r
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
	var requestedBytes int64
	if trace.Sizes != nil {
		fmt.Fprintf(w, "Their size     %s\n", term.Bytes(trace.Footprint()))
		for _, number := range trace.Requests {
			requestedBytes += trace.Sizes[number]
		}
	}
	fmt.Fprintf(w, "Best possible  %.2f%%, as the first request for a key always misses\n\n",
		100*float64(requests-trace.Distinct)/float64(requests))

	const columns = "%13s %13s %13s %10s"
	fmt.Fprintf(w, columns+"\n", "Capacity", "Misses", "Evictions", "Hit ratio")
	for _, r := range replays {
		capacity, ofBytes := term.Count(r.capacity), ""
		if trace.Sizes != nil {
			capacity = term.Bytes(int64(r.capacity))
			ofBytes = fmt.Sprintf(" %.2f%% of the bytes", 100*float64(r.hitBytes)/float64(requestedBytes))
		}
		ratio := float64(r.hits) / float64(requests)
		fmt.Fprintf(w, columns+" │%s│%s\n", capacity, term.Count(requests-r.hits), term.Count(r.evictions),
			fmt.Sprintf("%.2f%%", 100*ratio), term.Bar(ratio, 24), ofBytes)
	}
}

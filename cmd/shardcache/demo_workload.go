package main

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/toolkit/heapsize"
	"github.com/shardcache/shardcache/internal/toolkit/term"
	"github.com/shardcache/shardcache/internal/toolkit/zipf"
)

const (
	// demoBatch is the number of requests between two looks at the clock and the
	// context. As a multiple of 100, it makes -writes exact.
	demoBatch    = 2000
	demoBarWidth = 30
)

type demoCache = shardcache.Local[uint64, uint64]

// runWorkload drives a cache with generated requests. After Ctrl-C it still
// reports what it saw.
func runWorkload(ctx context.Context, std streams, f demoFlags) error {
	capacity := max(1, int(f.keys)/10)
	if len(f.capacities) > 0 {
		capacity = f.capacities[0]
	}
	progress := term.NewProgress(std.err)
	progress.Update(0, "generating requests")
	sequences := zipf.Sequences(int(f.keys), f.goroutines)
	defer runtime.KeepAlive(sequences) // they are part of the baseline
	baseline := heapsize.Live()
	progress.Clear()

	cache, err := shardcache.NewLocal(shardcache.Options[uint64, uint64]{MaxEntries: capacity, Shards: f.shards, TTL: f.ttl})
	if err != nil {
		return usageError{err}
	}
	defer cache.Close()

	life := "no TTL"
	if f.ttl > 0 {
		life = "TTL " + f.ttl.String()
	}
	fmt.Fprintf(std.out, "Cache       capacity %s, uint64 keys and values, %s\n", term.Count(capacity), life)
	fmt.Fprintf(std.out, "Workload    %s keys, Zipf %v, %d%% writes, goroutines: %d\n\n", term.Count(int(f.keys)), zipf.Exponent, f.writes, f.goroutines)

	var requests atomic.Int64
	start := time.Now()
	runWorkers(progress, f.goroutines, func(worker int) {
		for {
			for batch := range slices.Chunk(sequences[worker], demoBatch) {
				request(cache, batch, f.writes)
				requests.Add(int64(len(batch)))
				if ctx.Err() != nil || time.Since(start) >= f.duration {
					return
				}
			}
		}
	}, func() (float64, string) {
		elapsed := time.Since(start).Seconds()
		return elapsed / f.duration.Seconds(),
			fmt.Sprintf("%.1f M requests/s, %.1f%% hits", float64(requests.Load())/elapsed/1e6, 100*cache.Stats().HitRatio())
	})
	elapsed := time.Since(start)

	stats := cache.Stats()
	printRun(std.out, stats, requests.Load(), elapsed, max(0, heapsize.Live()-baseline))
	printShards(std.out, stats.Shards)
	return ctx.Err()
}

// request makes one request for each rank, of which writes in 100 are a plain
// Set, and returns the number of hits.
func request(cache *demoCache, ranks []uint32, writes int) (hits int) {
	owed := 0
	for _, rank := range ranks {
		key := zipf.Scramble(uint64(rank))
		if owed += writes; owed >= 100 {
			owed -= 100
		} else if _, ok := cache.Get(key); ok {
			hits++
			continue
		}
		cache.Set(key, key)
	}
	return hits
}

func printRun(w io.Writer, stats shardcache.Stats, requests int64, elapsed time.Duration, heap int64) {
	fmt.Fprintf(w, "Throughput  %.1f million requests a second (%s in %.2f s)\n",
		float64(requests)/elapsed.Seconds()/1e6, term.Count(requests), elapsed.Seconds())
	if stats.Hits+stats.Misses == 0 {
		fmt.Fprintln(w, "Hit ratio   none, as there were no reads")
	} else {
		fmt.Fprintf(w, "Hit ratio   %.2f%% (%s hits, %s misses)\n", 100*stats.HitRatio(), term.Count(stats.Hits), term.Count(stats.Misses))
	}
	fmt.Fprintf(w, "Entries     %s held, %s evicted, %s expired\n",
		term.Count(stats.Entries), term.Count(stats.Evictions), term.Count(stats.Expirations))
	fmt.Fprintf(w, "Memory      %s of heap", term.Bytes(heap))
	if stats.Entries > 0 {
		fmt.Fprintf(w, ", %.0f bytes an entry", float64(heap)/float64(stats.Entries))
	}
	fmt.Fprintln(w)
}

// printShards draws a bar for each shard, or for the extremes if there are many.
func printShards(w io.Writer, shards []shardcache.ShardStats) {
	const maxBars = 16
	order := make([]int, len(shards))
	total := 0
	for i, shard := range shards {
		order[i] = i
		total += shard.Entries
	}
	if total == 0 {
		fmt.Fprintf(w, "Shards      %d, all empty\n", len(shards))
		return
	}
	slices.SortStableFunc(order, func(a, b int) int { return shards[b].Entries - shards[a].Entries })
	most, least := float64(shards[order[0]].Entries), float64(shards[order[len(order)-1]].Entries)
	mean := float64(total) / float64(len(shards))
	fmt.Fprintf(w, "Shards      %d, holding %.2f to %.2f times their mean\n\n", len(shards), least/mean, most/mean)

	bars := func(indexes []int) {
		for _, i := range indexes {
			entries := shards[i].Entries
			fmt.Fprintf(w, "  shard %-4d%s %s\n", i, term.Bar(float64(entries)/most, demoBarWidth), term.Count(entries))
		}
	}
	if len(order) <= maxBars {
		slices.Sort(order)
		bars(order)
		return
	}
	const extremes = 4
	bars(order[:extremes])
	fmt.Fprintf(w, "  ... %d shards in between\n", len(order)-2*extremes)
	bars(order[len(order)-extremes:])
}

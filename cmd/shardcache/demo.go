package main

import (
	"context"
	"flag"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/shardcache/shardcache/internal/toolkit/keyfile"
	"github.com/shardcache/shardcache/internal/toolkit/term"
)

// The demo's limits keep a slip of the finger from taking over the machine.
const (
	maxDemoKeys       = 5_000_000 // the requests are made in advance, at about 60 bytes a key
	maxDemoGoroutines = 256
	maxDemoDuration   = time.Hour
	maxDemoCapacities = 64
)

// demoFlags are the settings of the demo command.
type demoFlags struct {
	capacities []int // entries, or bytes if the trace has sizes
	shards     int
	trace      string
	format     keyfile.Format
	redis      bool
	failover   bool

	// These shape the generated workload, and mean nothing to a trace.
	keys       count
	writes     int
	goroutines int
	duration   time.Duration
	ttl        time.Duration
}

var workloadFlags = []string{"keys", "writes", "goroutines", "duration", "ttl"}

// localFlags mean nothing to the demo on Redis.
var localFlags = []string{"capacity", "shards", "trace", "ttl"}

func setupDemo(flags *flag.FlagSet) action {
	f := demoFlags{keys: 1_000_000}
	var capacities capacityList
	flags.Var(&capacities, "capacity", "entries that the cache holds, such as 5000 or 100k; with -trace, a `list` such as 1k,10k,100k\n"+
		"with -size-column, bytes, such as 64MiB,1GB\n(default a tenth of -keys; with -trace, 1% to 50% of its distinct keys)")
	flags.IntVar(&f.shards, "shards", 0, "number of shards (default chosen by the cache)")
	flags.StringVar(&f.trace, "trace", "", "replay this `file` of keys, plain or gzipped; - is standard input")
	f.format.Flags(flags)
	flags.StringVar(&f.format.Size, "size-column", "", "the trace's `column` with each value's size, to replay under a bound in bytes")
	flags.BoolVar(&f.redis, "redis", false, "start three Redis servers on loopback, and kill and restart one under load\n"+
		"(the defaults are then -keys 10k -writes 5 -goroutines 32 -duration 9s)")
	flags.BoolVar(&f.failover, "failover", false, "with -redis, start a primary, a replica and Sentinels behind one URL, and kill the primary\n(the default is then -duration 15s)")
	flags.Var(&f.keys, "keys", "`number` of distinct keys in the workload")
	flags.IntVar(&f.writes, "writes", 0, "`percent` of requests that are a Set; the rest are a Get, and a Set after a miss")
	flags.IntVar(&f.goroutines, "goroutines", min(runtime.GOMAXPROCS(0), maxDemoGoroutines), "`number` of goroutines that call the cache")
	f.duration = 3 * time.Second
	flags.Var((*duration)(&f.duration), "duration", "the `time` that the workload runs")
	flags.Var((*duration)(&f.ttl), "ttl", "the `time` that an entry lives (default for ever)")

	return func(ctx context.Context, std streams, _ []string) (err error) {
		if f.capacities, err = capacities.parse(f.format.Size != ""); err != nil {
			return usagef("-capacity: %w", err)
		}
		var given []string
		flags.Visit(func(f *flag.Flag) { given = append(given, f.Name) })
		if f.redis {
			f.useRedisDefaults(given)
		}
		if err := f.validate(given); err != nil {
			return err
		}
		if f.redis {
			return runRedisDemo(ctx, std, f)
		}
		if f.trace != "" {
			return replayTrace(ctx, std, f)
		}
		return runWorkload(ctx, std, f)
	}
}

// useRedisDefaults changes the flags that were not given.
func (f *demoFlags) useRedisDefaults(given []string) {
	if !slices.Contains(given, "keys") {
		f.keys = 10_000
	}
	if !slices.Contains(given, "writes") {
		f.writes = 5
	}
	if !slices.Contains(given, "goroutines") {
		f.goroutines = 32
	}
	if !slices.Contains(given, "duration") {
		if f.duration = 9 * time.Second; f.failover {
			f.duration = 15 * time.Second // the Sentinels take a few to agree
		}
	}
}

// validate is given the names of the flags that were set.
func (f demoFlags) validate(given []string) error {
	for _, name := range given {
		if f.redis && slices.Contains(localFlags, name) {
			return usagef("-%s is for the in-process cache, and cannot be used with -redis", name)
		}
		if f.trace != "" && slices.Contains(workloadFlags, name) {
			return usagef("-%s shapes the generated workload, and cannot be used with -trace", name)
		}
	}
	switch {
	case f.failover && !f.redis:
		return usagef("-failover needs -redis")
	case f.trace == "" && len(f.capacities) > 1:
		return usagef("-capacity takes a list only with -trace; write one number without commas")
	case len(f.capacities) > maxDemoCapacities:
		return usagef("-capacity takes at most %d sizes", maxDemoCapacities)
	case f.shards < 0:
		return usagef("-shards must not be negative")
	case f.keys > maxDemoKeys:
		return usagef("-keys must be at most %s", term.Count(maxDemoKeys))
	case f.writes < 0 || f.writes > 100:
		return usagef("-writes must be from 0 to 100")
	case f.goroutines < 1 || f.goroutines > maxDemoGoroutines:
		return usagef("-goroutines must be from 1 to %d", maxDemoGoroutines)
	case f.duration <= 0 || f.duration > maxDemoDuration:
		return usagef("-duration must be above 0 and at most %v", maxDemoDuration)
	case f.redis && (f.duration < 3*time.Second || f.duration%time.Second != 0):
		return usagef("with -redis, -duration must be whole seconds, and at least 3s")
	case f.ttl < 0:
		return usagef("-ttl must not be negative")
	}
	return checkKeyFormat(f.format, f.trace != "", "-trace")
}

// runWorkers calls work(0) to work(n-1) side by side, and waits for them.
// Meanwhile it shows what status returns.
func runWorkers(progress *term.Progress, n int, work func(worker int), status func() (done float64, text string)) {
	defer progress.Clear()
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		var wg sync.WaitGroup
		for worker := range n {
			wg.Go(func() { work(worker) })
		}
		wg.Wait()
	}()
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case <-finished:
			return
		case <-ticker.C:
			progress.Update(status())
		}
	}
}

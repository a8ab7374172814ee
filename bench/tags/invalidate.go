package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/rounds"
	"github.com/shardcache/shardcache/bench/internal/server"
	"github.com/shardcache/shardcache/internal/toolkit/heapsize"
)

// timeInvalidate gives one cache a new tag for each turn and size, and times each tag's end.
func timeInvalidate(ctx context.Context, r *rig) (*mdtable.Table, error) {
	table := mdtable.New("Entries", "One entry, µs", strconv.Itoa(r.entries)+" entries, µs")
	for _, p := range []place{inProcess, inRedis} {
		c, tags, err := r.open(p, 0, options{Name: "pages", TTL: time.Hour}, r.entries, func(value int) []string {
			names := make([]string, 0, 2*r.rounds+1)
			for turn := range r.rounds {
				if names = append(names, fmt.Sprint("all", turn)); value == 0 {
					names = append(names, fmt.Sprint("one", turn))
				}
			}
			return names
		})
		if err != nil {
			return nil, err
		}
		defer c.Close()
		if err := errors.Join(fill(ctx, c, 0, r.entries), tags.Invalidate(ctx, "starts the log")); err != nil {
			return nil, err
		}
		turns := map[string]int{}
		times, err := rounds.Medians(r.rounds, []string{"one", "all"}, func(size string) (float64, error) {
			tag := fmt.Sprint(size, turns[size])
			turns[size]++
			start := time.Now()
			err := tags.Invalidate(ctx, tag)
			return float64(time.Since(start)) / 1e3, err
		})
		if _, found, _ := c.Get(ctx, keyOf(r.entries-1)); found || err != nil {
			return nil, errors.Join(errors.New("an entry outlived its tag"), err)
		}
		table.Add(p.name, fmt.Sprintf("%.1f", times[0]), fmt.Sprintf("%.1f", times[1]))
	}
	return table, nil
}

// measureMemory reads the heap, or the server's memory, as distinct tags pile up.
func measureMemory(ctx context.Context, r *rig) (*mdtable.Table, error) {
	const batchSize, held = 1000, 10_000
	total := 10 * r.entries
	table := mdtable.New("Distinct tags", fmt.Sprintf("MiB after %d", total/10), fmt.Sprintf("after %d", total))
	for _, row := range []struct {
		name    string
		place   place
		written bool
	}{
		{"written to a cache of 10,000 entries; heap", inProcess, true},
		{"invalidated; heap", inProcess, false},
		{"invalidated; Redis", inRedis, false},
	} {
		c, tags, err := r.open(row.place, 0, options{Name: "pages", TTL: time.Hour}, held, func(value int) []string { return []string{strconv.Itoa(value)} })
		if err != nil {
			return nil, err
		}
		defer c.Close()
		before, err := r.memory(ctx, row.place)
		cells, names := []string{row.name}, make([]string, batchSize)
		for done := 0; done < total && err == nil; {
			if row.written {
				err = fill(ctx, c, done, done+batchSize)
			} else {
				for i := range names {
					names[i] = strconv.Itoa(done + i)
				}
				err = tags.Invalidate(ctx, names...)
			}
			if done += batchSize; err == nil && (done >= total || len(cells) == 1 && done >= total/10) {
				var now float64
				now, err = r.memory(ctx, row.place)
				cells = append(cells, fmt.Sprintf("%.1f", (now-before)/(1<<20)))
			}
		}
		if err != nil {
			return nil, err
		}
		table.Add(cells...)
	}
	return table, nil
}

func (r *rig) memory(ctx context.Context, p place) (float64, error) {
	if !p.remote {
		return float64(heapsize.Live()), nil
	}
	info, err := server.Ask(ctx, r.server)
	return info.Sum("used_memory"), err
}

func countStoredLoads(ctx context.Context, r *rig) (*mdtable.Table, error) {
	table := mdtable.New("Entries", "A load takes", "Invalidations a second", "Loads", "Stored, %")
	for _, p := range []place{inProcess, inRedis} {
		for _, loadTime := range []time.Duration{r.turn / 10, 20 * r.turn} {
			c, tags, err := r.open(p, 0, options{Name: loadTime.String(), TTL: time.Hour}, r.entries, threeTags)
			if err != nil {
				return nil, err
			}
			defer c.Close()
			if p.remote { // another process invalidates
				if tags, err = shardcache.NewTags(shardcache.TagOptions{Remote: r.backends[1], Name: loadTime.String()}); err != nil {
					return nil, err
				}
			}
			stop := invalidateSteadily(ctx, tags)
			loads, stored, err := loadFor(ctx, c, 20*r.turn, loadTime)
			rate, invalidateErr := stop()
			if err := errors.Join(err, invalidateErr); err != nil {
				return nil, err
			}
			table.Add(p.name, loadTime.String(), fmt.Sprintf("%.0f", rate), strconv.Itoa(loads), fmt.Sprintf("%.1f", 100*float64(stored)/float64(loads)))
		}
	}
	return table, nil
}

// invalidateSteadily makes a thousand calls a second, each for a tag that no entry has.
func invalidateSteadily(ctx context.Context, tags *shardcache.Tags) (stop func() (rate float64, err error)) {
	const callers = 50
	var running sync.WaitGroup
	var stopped atomic.Bool
	var calls atomic.Int64
	errs, start := make([]error, callers), time.Now()
	for caller := range callers {
		running.Go(func() {
			for n := caller; errs[caller] == nil; n += callers {
				if time.Sleep(time.Until(start.Add(time.Duration(n) * time.Millisecond))); stopped.Load() {
					return
				}
				errs[caller] = tags.Invalidate(ctx, "other:"+strconv.Itoa(n))
				calls.Add(1)
			}
		})
	}
	return func() (float64, error) {
		rate := float64(calls.Load()) / time.Since(start).Seconds()
		stopped.Store(true)
		running.Wait()
		return rate, errors.Join(errs...)
	}
}

// loadFor starts a load every 2 ms, and then counts the keys that are cached.
func loadFor(ctx context.Context, c *cache, length, loadTime time.Duration) (loads, stored int, err error) {
	const every = 2 * time.Millisecond
	keys := make([]string, max(length/every, 1))
	errs, start := make([]error, len(keys)), time.Now()
	var running sync.WaitGroup
	for i := range keys {
		keys[i] = keyOf(i)
		time.Sleep(time.Until(start.Add(time.Duration(i) * every)))
		running.Go(func() {
			_, errs[i] = c.GetOrLoad(ctx, keys[i], func(context.Context, string) (int, error) {
				time.Sleep(loadTime)
				return i, nil
			})
		})
	}
	running.Wait()
	values, err := c.GetMany(ctx, keys)
	return len(keys), len(values), errors.Join(append(errs, err)...)
}

package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/internal/testkit/drill"
)

func millis(d time.Duration) string { return fmt.Sprintf("%.3f ms", d.Seconds()*1000) }

// quantile sorts its argument.
func quantile(times []time.Duration, q float64) time.Duration {
	slices.Sort(times)
	return times[int(q*float64(len(times)-1))]
}

// worstOf repeats a fault, each time at another phase of the timers that bound it.
func worstOf(rounds int, period time.Duration, fault func(after time.Duration) (time.Duration, error)) (worst time.Duration, _ error) {
	for round := range rounds {
		took, err := fault(10*time.Millisecond + period*time.Duration(round)/time.Duration(rounds))
		if err != nil {
			return 0, err
		}
		worst = max(worst, took)
	}
	return worst, nil
}

func drillLoads(ctx context.Context, s settings) (*mdtable.Table, error) {
	table := mdtable.New("Drill", "Outcome")
	return table, drill.Run(func(f *drill.Fleet) error {
		for _, takes := range []time.Duration{0, 50 * time.Millisecond} {
			loads, err := f.Stampede(ctx, 4, 1000, 4*s.rounds, takes)
			if err != nil {
				return err
			}
			table.Add(fmt.Sprintf("1,000 cold callers in 4 processes, a loader of %v: most loads in %d rounds", takes, len(loads)),
				strconv.Itoa(slices.Max(loads)))
		}
		for i, where := range []string{"in one process", "across two"} {
			stored, err := f.DeleteRace(ctx, 1000, i == 1)
			if err != nil {
				return err
			}
			table.Add("A loader races a Delete "+where+": old values stored in 1,000", strconv.Itoa(stored))
		}
		delay, err := worstOf(s.rounds, 400*time.Millisecond, func(after time.Duration) (time.Duration, error) { return f.Takeover(ctx, after) })
		table.Add(fmt.Sprintf("The loading process is killed: longest delay of %d", s.rounds), millis(delay))
		return err
	})
}

func drillLag(ctx context.Context, s settings) (*mdtable.Table, error) {
	table := mdtable.New("Another process's write", "Time")
	err := drill.Run(func(f *drill.Fleet) error {
		lags, err := f.Propagation(ctx, 1000*s.rounds)
		if err != nil {
			return err
		}
		table.Add("is read, median", millis(quantile(lags, 0.5)))
		table.Add("is read, p99", millis(quantile(lags, 0.99)))
		table.Add(fmt.Sprintf("is read, worst of %d", len(lags)), millis(quantile(lags, 1)))
		return nil
	})
	if err != nil {
		return nil, err
	}
	lag, err := worstOf(s.rounds, 250*time.Millisecond, func(after time.Duration) (lag time.Duration, err error) {
		err = drill.Run(func(f *drill.Fleet) error {
			lag, err = f.SilentLink(ctx, after)
			return err
		})
		return lag, err
	})
	table.Add("behind a silent link, ends local hits after at most", millis(lag))
	return table, err
}

func drillOutages(ctx context.Context, s settings) (*mdtable.Table, error) {
	// The first calls are those that begin before the nodes are suspected.
	const first = 350 * time.Millisecond
	table := mdtable.New("Every node is", "Slowest call of the first 350 ms", "Later calls: median", "p99", "slowest")
	for i, state := range []string{"dead", "hung"} {
		var early, later []time.Duration
		for range s.rounds {
			err := drill.Run(func(f *drill.Fleet) error {
				calls, err := f.Outage(ctx, i == 1, 2*time.Second)
				for _, call := range calls {
					if call.Began < first {
						early = append(early, call.Took)
					} else {
						later = append(later, call.Took)
					}
				}
				return err
			})
			if err != nil {
				return nil, err
			}
		}
		table.Add(state, millis(quantile(early, 1)), millis(quantile(later, 0.5)), millis(quantile(later, 0.99)), millis(quantile(later, 1)))
	}
	return table, nil
}

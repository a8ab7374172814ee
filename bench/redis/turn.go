package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A sample is the outcome of one turn.
type sample struct {
	rate float64 // calls a second
	p99  time.Duration
}

// The phases of a turn.
const (
	leadIn = iota
	timed
	over
)

// turn has callers make one call after another. It counts and times the calls
// that end within the given length of time, after a lead-in. Their rate is taken from
// the end of one call to the end of another, as a turn may hold only a few large ones.
func (d driver) turn(ctx context.Context, callers int, length time.Duration) (sample, error) {
	var (
		phase   atomic.Int32
		running sync.WaitGroup
		errs    = make([]error, callers)
		records = make([]record, callers)
		origin  = time.Now()
	)
	// A context that can end sends some clients down a slower path, so only the
	// deadline cells have one.
	pprof.Do(context.WithoutCancel(ctx), pprof.Labels("client", d.name), func(ctx context.Context) {
		for caller := range callers {
			running.Go(func() { records[caller], errs[caller] = d.callUntilOver(ctx, uint64(caller), origin, &phase) })
		}
	})
	time.Sleep(length / 10)
	phase.Store(timed)
	time.Sleep(length)
	phase.Store(over)
	running.Wait()

	for _, err := range append(errs, ctx.Err()) {
		if err != nil {
			return sample{}, fmt.Errorf("%s: %w", d.name, err)
		}
	}
	var all []time.Duration
	var from, to time.Duration
	for _, r := range records {
		all, from, to = append(all, r.latencies...), max(from, r.from), max(to, r.to)
	}
	if to <= from {
		return sample{}, errors.New("no call ended within a turn; raise -duration")
	}
	slices.Sort(all)
	return sample{float64(len(all)) / (to - from).Seconds(), all[len(all)*99/100]}, nil
}

// A record is one caller's part in a turn.
type record struct {
	latencies []time.Duration
	from, to  time.Duration // the ends of its last call in the lead-in, and of its last timed one
}

func (d driver) callUntilOver(ctx context.Context, seed uint64, origin time.Time, phase *atomic.Int32) (r record, _ error) {
	random := rand.New(rand.NewPCG(seed, rand.Uint64()))
	for before := time.Since(origin); ; {
		if err := d.call(ctx, random); err != nil {
			return r, err
		}
		after := time.Since(origin)
		switch phase.Load() {
		case leadIn:
			r.from = after
		case timed:
			r.latencies, r.to = append(r.latencies, after-before), after
		case over:
			return r, nil
		}
		before = after
	}
}

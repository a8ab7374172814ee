// Package load calls loaders: once for all the callers of a key, within a timeout
// and a limit, in the background for a refresh, and with a stale value to fall back on.
//
// # Terms
//
//   - A [Call] is one GetOrLoad or GetOrLoadMany that missed. It has a [Request] for each key.
//   - A [Load] is one call of a loader, on a goroutine of its own. It has a [Job] for each key.
//   - A [Coordinator] knows where entries live. It finds each request a job to wait
//     for, gets each load the right to its keys, and stores the outcomes.
package load

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/flight"
)

// Config holds the options of package shardcache that concern loads.
type Config struct {
	Timeout, RefreshAfter, StaleIfError, StaleIfSlow time.Duration
	// NotFoundTTL gives the life of each record that a key has no value.
	NotFoundTTL func() time.Duration
	MaxLoads    int
}

// A Loader is a user's loader of either kind.
type Loader[K comparable, V any] struct {
	One  func(context.Context, K) (V, error)
	Many func(context.Context, []K) (map[K]V, error)
}

// A Coordinator decides who loads a key, and where the value goes.
type Coordinator[K comparable, V any] interface {
	Search(c *Call[K, V]) Search[V]
	Claim(l *Load[K, V]) Claim
}

// A Search is a Coordinator's part in one call.
type Search[V any] interface {
	// Find answers the pending requests whose keys are cached, and marks those that have
	// a stale value. It is called first, and again whenever a request has no job.
	Find()
	// Assign gives each pending request a job, unless its key is busy elsewhere.
	Assign()
	// Stale passes on the stale values of those of the listed requests that have one.
	// After a wait it must look again, so that a deleted value stays deleted.
	Stale(requests []int, waited bool, answer func(request int, value V))
	// End says that the search will not be used again.
	End()
}

// A Claim is a Coordinator's part in one load. All but Decided run on the load's goroutine.
type Claim interface {
	// Acquire marks the jobs that are this load's to do as Wanted.
	Acquire()
	// Decided is closed after Acquire. It is nil if every job is wanted.
	Decided() <-chan struct{}
	// Finish stores the outcomes.
	Finish()
	// Release is always called last, even after a panic.
	Release()
}

// A Group is the loads of one cache.
type Group[K comparable, V any] struct {
	config      Config
	entries     *engine.Map[K, V]
	coordinator Coordinator[K, V]
	flights     *flight.Group
	limiter     *limiter // nil without MaxLoads
	backoff     *backoff // nil without stale values and refreshes
	calls       sync.Pool
	tagger      Tagger[K, V] // nil without tags
	// events numbers the starts and the checks of tagged loads.
	events atomic.Uint64

	refreshing, abandoned atomic.Int32

	refreshes, failures, cancelled, staleAnswers atomic.Uint64
	refreshFailures                              Faults
	tallies                                      [flight.Stripes]tally
}

// A tally counts the calls of loaders in one stripe.
type tally struct {
	_ [64 - 24]byte // keeps neighbours off its cache line
	// started counts the calls that are running or have returned.
	started, returned, time atomic.Int64
}

// NewGroup returns a group that reserves keys in entries. With a nil coordinator it
// also stores values there.
func NewGroup[K comparable, V any](config Config, entries *engine.Map[K, V], coordinator Coordinator[K, V]) *Group[K, V] {
	g := &Group[K, V]{
		config:      config,
		entries:     entries,
		coordinator: coordinator,
		flights: flight.NewGroup(entries.Clock(), config.Timeout,
			fmt.Errorf("shardcache: the loader took longer than LoadTimeout (%v): %w", config.Timeout, context.DeadlineExceeded)),
		calls: sync.Pool{New: func() any { return new(Call[K, V]) }},
	}
	if coordinator == nil {
		g.coordinator = inProcess[K, V]{}
	}
	if config.MaxLoads > 0 {
		g.limiter = &limiter{limit: config.MaxLoads, stall: max(config.Timeout+time.Second, config.Timeout)} // the sum may overflow
	}
	if config.StaleIfError > 0 || config.RefreshAfter > 0 {
		g.backoff = newBackoff(config.Timeout)
	}
	return g
}

// Close cancels all loads, now and from now on, with the error of the closed entries.
func (g *Group[K, V]) Close() {
	g.flights.Close(g.entries.Err())
	if g.backoff != nil {
		g.backoff.failures.Close()
	}
}

// Stats is what a group has done, as shardcache.Stats describes it.
type Stats struct {
	Loads, Refreshes, Failures, Cancelled, StaleAnswers uint64
	Time                                                time.Duration
	Running, Waiting                                    int
}

// Stats reads the group's counters.
func (g *Group[K, V]) Stats() Stats {
	var started, loads, loadTime int64
	for i := range g.tallies {
		// In this order, a call that comes and goes meanwhile is never taken for a running one.
		started += g.tallies[i].started.Load()
		loads += g.tallies[i].returned.Load()
		loadTime += g.tallies[i].time.Load()
	}
	return Stats{
		Loads:        uint64(loads),
		Refreshes:    g.refreshes.Load(),
		Failures:     g.failures.Load(),
		Cancelled:    g.cancelled.Load(),
		StaleAnswers: g.staleAnswers.Load(),
		Time:         time.Duration(loadTime),
		Running:      int(max(started-loads, 0)),
		Waiting:      g.limiter.waiting(),
	}
}

// Faults counts a kind of fault that no caller hears of.
type Faults struct{ atomic.Uint64 }

// Warn counts a fault. Logging only the 1st, 2nd, 4th, 8th... keeps a hot key or an
// outage from flooding the log.
func (f *Faults) Warn(log *slog.Logger, message string, args ...any) {
	if count := f.Add(1); count&(count-1) == 0 {
		log.With("count", count).Warn(message, args...)
	}
}

package load

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxAbandoned bounds a cache's loads that go on after all their callers have left.
// Up to it, a slow load still fills the cache for the next caller.
const maxAbandoned = 256

// A Load is one call of a loader, and the storing of what it returns. It is also the
// loader's context.
type Load[K comparable, V any] struct {
	task
	// Jobs belong to the load's goroutine until it ends without a cause. Then they
	// are fixed, and those who waited read them.
	Jobs []Job[K, V]
	// Refreshing loads replace values that are still being served.
	Refreshing bool

	group  *Group[K, V]
	loader Loader[K, V]
	claim  Claim
	// failure is the loader's error, unless that is ErrNotFound.
	failure error
	first   [1]Job[K, V]
	// launched says that no more jobs are added.
	launched atomic.Bool

	mu sync.Mutex
	// waiters counts the requests that have joined and not left.
	waiters int32
	// abandoned says that the load counts towards maxAbandoned.
	abandoned bool
}

// A Job is a load's work on one key. One that is still pending at the end was left
// to another load, and its callers must look again.
type Job[K comparable, V any] struct {
	Key   K
	Value V
	Err   error
	// Tagging is nil without tags, and for a job that failed.
	Tagging *Tagging
	// Wanted jobs go to the loader.
	Wanted bool
	// Uncoordinated is passed on to the requests that wait for the job.
	Uncoordinated bool
	// Reserved says that the job was given its key's reservation.
	Reserved bool
	// paced says that an older value can be served, so a failure makes the loader rest.
	paced bool
}

// A JobRef is where the callers for a key find its outcome.
type JobRef[K comparable, V any] struct {
	Load  *Load[K, V]
	Index int
}

func (j JobRef[K, V]) get() *Job[K, V] { return &j.Load.Jobs[j.Index] }

func (g *Group[K, V]) newLoad(ctx context.Context, loader Loader[K, V], refreshing bool) *Load[K, V] {
	l := &Load[K, V]{group: g, loader: loader, Refreshing: refreshing}
	l.Jobs, l.limiter = l.first[:0], g.limiter
	l.claim = g.coordinator.Claim(l)
	g.flights.Start(ctx, &l.Flight, l)
	return l
}

// Claim returns what the coordinator gave the load.
func (l *Load[K, V]) Claim() Claim { return l.claim }

func (l *Load[K, V]) add(key K, paced bool) JobRef[K, V] {
	l.Jobs = append(l.Jobs, Job[K, V]{Key: key, Err: errPending, paced: paced})
	return JobRef[K, V]{l, len(l.Jobs) - 1}
}

func (l *Load[K, V]) launch() {
	l.launched.Store(true)
	l.limiter.enter(&l.task)
	go func() {
		growStack(0)
		l.run()
	}()
}

// growStack makes a new goroutine's stack grow now, while there is nothing on it
// to copy. Left until deep in a load, that is a third of the cost of a miss.
//
//go:noinline
func growStack(i int) byte {
	if i == 0 {
		return 0 // the frame has been made, and need not be cleared
	}
	var frame [2 << 10]byte
	return frame[i]
}

func (l *Load[K, V]) join() {
	l.mu.Lock()
	l.waiters++
	l.setAbandonedLocked(false)
	l.mu.Unlock()
}

// leave cancels a load that has lost its last caller, unless it is worth finishing.
func (l *Load[K, V]) leave() {
	l.mu.Lock()
	l.waiters--
	cancel := false
	if l.waiters == 0 && !l.Refreshing && !l.Ended() {
		cancel = !l.launched.Load() || l.limiter.queued(&l.task) || l.setAbandonedLocked(true) > maxAbandoned
	}
	l.mu.Unlock()
	if cancel {
		l.End(errAbandoned)
	}
}

// setAbandonedLocked returns the group's new count, or zero if that stays as it is.
func (l *Load[K, V]) setAbandonedLocked(abandoned bool) int32 {
	if l.abandoned == abandoned {
		return 0
	}
	if l.abandoned = abandoned; abandoned {
		return l.group.abandoned.Add(1)
	}
	return l.group.abandoned.Add(-1)
}

// Ending implements flight.Owner. It keeps the accounts that must not wait for a
// loader that ignores its context.
func (l *Load[K, V]) Ending(cause error) {
	g := l.group
	l.mu.Lock()
	l.setAbandonedLocked(false)
	l.mu.Unlock()
	if l.Refreshing {
		g.refreshing.Add(-1)
	}
	switch {
	case cause == nil:
		cause = l.failure
	case cause == errAbandoned: //nolint:errorlint // never wrapped
		g.cancelled.Add(1)
		return
	case g.entries.Err() != nil:
		return
	}
	if g.backoff != nil && l.launched.Load() {
		l.pace(cause != nil)
	}
	if cause == nil {
		return
	}
	if g.failures.Add(1); l.Refreshing {
		g.refreshFailures.Warn(g.entries.Log(), "shardcache: a refresh failed", "error", cause)
	}
}

func (l *Load[K, V]) pace(failed bool) {
	for i := range l.Jobs {
		switch job := &l.Jobs[i]; {
		case !job.paced:
		case failed:
			l.group.backoff.failed(l.group.entries.Hash(job.Key))
		default:
			l.group.backoff.succeeded(l.group.entries.Hash(job.Key))
		}
	}
}

// run carries out a load. Whatever user code does, it frees the keys and ends the flight.
func (l *Load[K, V]) run() {
	cause := errLoaderExited
	defer func() {
		if p := recover(); p != nil {
			cause = fmt.Errorf("shardcache: a load panicked: %v", p)
			l.group.entries.Log().Error("shardcache: a load panicked", "panic", p, "stack", string(debug.Stack()))
		}
		if cause != nil {
			l.limiter.exit(&l.task)
			l.CancelReservations()
		}
		l.claim.Release()
		l.End(cause)
	}()
	l.limiter.await(&l.task)
	var settle func()
	if l.claim.Acquire(); !l.Ended() && slices.ContainsFunc(l.Jobs, func(job Job[K, V]) bool { return job.Wanted }) {
		if l.group.tagger != nil {
			settle = l.beginTagging()
		}
		l.callLoader()
	}
	if l.limiter.exit(&l.task); settle != nil {
		settle()
	}
	l.claim.Finish()
	cause = nil
}

func (l *Load[K, V]) callLoader() {
	var keys []K
	if l.loader.Many != nil {
		keys = make([]K, 0, len(l.Jobs))
		for i := range l.Jobs {
			if job := &l.Jobs[i]; job.Wanted {
				keys = append(keys, job.Key)
			}
		}
	}
	g := l.group
	start := l.TimedFrom() // spares a load that had nothing to acquire a reading of the clock
	if l.claim.Decided() != nil || g.tagger != nil {
		start = g.entries.Clock().Now()
	}
	tally := &g.tallies[l.Stripe()]
	tally.started.Add(1)
	returned := false
	defer func() {
		if !returned {
			tally.started.Add(-1)
		}
	}()
	if l.loader.Many != nil {
		l.callMany(keys)
	} else {
		l.callOne(&l.Jobs[0])
	}
	returned = true
	tally.returned.Add(1)
	tally.time.Add(int64(g.entries.Clock().Now() - start))
	if l.Refreshing {
		g.refreshes.Add(1)
	}
}

func (l *Load[K, V]) callOne(job *Job[K, V]) {
	switch value, err := l.loader.One(&l.task, job.Key); {
	case err == nil:
		job.Value, job.Err = value, nil
	case saysOnlyNotFound(err):
		job.Err = err
	default:
		l.failure = asFailure(err)
		job.Err = l.failure
	}
}

// callMany takes any error for a failure of every key, as it does not say which it concerns.
func (l *Load[K, V]) callMany(keys []K) {
	values, err := l.loader.Many(&l.task, keys)
	l.failure = asFailure(err)
	for i := range l.Jobs {
		job := &l.Jobs[i]
		switch value, found := values[job.Key]; {
		case !job.Wanted:
		case err != nil:
			job.Err = l.failure
		case found:
			job.Value, job.Err = value, nil
		default:
			job.Err = ErrNotFound
		}
	}
}

// Outcome returns what to store for a job: a value or the lack of one, for ttl.
// A TTL of zero removes the key. It reports false if the key must stay as it is.
func (l *Load[K, V]) Outcome(job *Job[K, V]) (notFound bool, ttl time.Duration, ok bool) {
	switch {
	case l.Ended():
		return false, 0, false
	case job.Tagging != nil:
		return job.Err != nil, job.Tagging.TTL, !job.Tagging.Dropped
	case job.Err == nil:
		return false, l.group.entries.TTLOf(job.Key, &job.Value), true
	case errors.Is(job.Err, ErrNotFound):
		return true, l.group.config.NotFoundTTL(), true
	}
	return false, 0, false
}

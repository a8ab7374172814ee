package load

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardcache/shardcache/internal/engine"
)

// A Request is a call's need for one key that the process does not hold.
type Request[K comparable, V any] struct {
	Key   K
	Value V
	Err   error
	// HasStale says that a stale value was at hand when the key was last looked up.
	HasStale bool
	// Uncoordinated says that the key can be loaded only with a reservation in this process.
	Uncoordinated bool

	// job is what the request waits for, if anything.
	job JobRef[K, V]
	// failed says that a stale value may stand in for Err.
	failed bool
}

// NewRequest returns a pending request.
func NewRequest[K comparable, V any](key K) Request[K, V] {
	return Request[K, V]{Key: key, Err: errPending}
}

// NewRequests returns a pending request for each distinct key.
func NewRequests[K comparable, V any](keys []K) []Request[K, V] {
	if len(keys) == 0 {
		return nil
	}
	requests, requested := make([]Request[K, V], 0, len(keys)), make(map[K]struct{}, len(keys))
	for _, key := range keys {
		if requested[key] = struct{}{}; len(requested) > len(requests) {
			requests = append(requests, NewRequest[K, V](key))
		}
	}
	return requests
}

// Pending reports whether the request has no outcome yet.
func (r *Request[K, V]) Pending() bool { return r.Err == errPending } //nolint:errorlint // never wrapped

// Unassigned reports whether the request is pending, and has no job to wait for.
func (r *Request[K, V]) Unassigned() bool { return r.Pending() && r.job.Load == nil }

// Absent reports whether the request found no value, and nothing went wrong.
func (r *Request[K, V]) Absent() bool { return r.Pending() || errors.Is(r.Err, ErrNotFound) }

// Fail gives a pending request an error. If that is the end of the caller's time, a
// stale value may still stand in.
func (r *Request[K, V]) Fail(err error) {
	r.Err, r.failed = err, errors.Is(err, context.DeadlineExceeded)
}

// Collect adds the values of requests to values, and passes their failures to fail.
func Collect[K comparable, V any](requests []Request[K, V], values map[K]V, fail func(K, error)) {
	for i := range requests {
		if r := &requests[i]; r.Err == nil {
			values[r.Key] = r.Value
		} else if !r.Absent() {
			fail(r.Key, r.Err)
		}
	}
}

// A Call is one caller's wait for some keys. It belongs to the caller's goroutine.
type Call[K comparable, V any] struct {
	Ctx      context.Context
	Requests []Request[K, V]
	// Due are the keys that were found, but want a refresh.
	Due []K

	group  *Group[K, V]
	loader Loader[K, V]
	search Search[V]
	// event is the last of the group's events before the call.
	event uint64
	// parent is the load whose loader made the call, if any.
	parent *task
	// own is the load that this round starts, if any.
	own *Load[K, V]
	// patience fires when stale values become better than waiting, which sets impatient.
	patience  <-chan time.Time
	impatient bool
	first     [1]Request[K, V]
}

// One resolves a key that the process does not hold.
func (g *Group[K, V]) One(ctx context.Context, key K, loader func(context.Context, K) (V, error)) (V, error) {
	c := g.calls.Get().(*Call[K, V])
	c.Ctx, c.group, c.loader.One = ctx, g, loader
	c.first[0], c.Requests = NewRequest[K, V](key), c.first[:]
	c.resolve()
	value, err := c.first[0].Value, c.first[0].Err
	*c = Call[K, V]{}
	g.calls.Put(c)
	return value, err
}

// Many resolves keys that the process does not hold, and starts to refresh those in due.
func (g *Group[K, V]) Many(ctx context.Context, keys, due []K, loader func(context.Context, []K) (map[K]V, error)) []Request[K, V] {
	if len(keys) == 0 && len(due) == 0 {
		return nil
	}
	c := &Call[K, V]{Ctx: ctx, Requests: NewRequests[K, V](keys), Due: due, group: g, loader: Loader[K, V]{Many: loader}}
	c.resolve()
	return c.Requests
}

// resolve gives each request an outcome.
func (c *Call[K, V]) resolve() {
	g := c.group
	c.event = g.events.Load()
	c.validate()
	c.search = g.coordinator.Search(c)
	c.search.Find()
	g.Refresh(c.Ctx, c.Due, c.loader)
	if g.config.StaleIfError > 0 {
		c.spareLoader()
	}
	if c.any((*Request[K, V]).Pending) {
		c.loadPending()
	}
	if g.config.StaleIfError > 0 {
		c.answerStale(true, func(r *Request[K, V]) bool { return r.failed })
	}
	c.search.End()
}

func (c *Call[K, V]) validate() {
	for i := range c.Requests {
		switch r := &c.Requests[i]; {
		case c.group.entries.Err() != nil:
			r.Err = c.group.entries.Err()
		case r.Key != r.Key:
			r.Err = engine.ErrUnequalKey
		case c.loader.One == nil && c.loader.Many == nil:
			r.Err = errNilLoader
		}
	}
}

// loadPending goes round until no request is pending. Each round starts one load at most.
func (c *Call[K, V]) loadPending() {
	if c.parent = taskOf(c.Ctx); c.parent != nil {
		c.parent.limiter.lend(c.parent)
		defer c.parent.limiter.takeBack(c.Ctx, c.parent)
	}
	defer c.leaveAll()
	if c.group.config.StaleIfError > 0 {
		c.startPatience()
	}
	for c.Ctx.Err() == nil {
		if c.search.Assign(); c.own != nil {
			c.own.launch()
		}
		for i := range c.Requests {
			if r := &c.Requests[i]; r.job.Load != nil {
				c.await(r)
			}
		}
		if c.own = nil; c.impatient {
			c.stopWaiting()
		}
		if !c.any((*Request[K, V]).Pending) {
			return
		}
		if c.any((*Request[K, V]).Unassigned) {
			c.search.Find()
		}
	}
	for i := range c.Requests {
		if r := &c.Requests[i]; r.Pending() {
			r.Fail(c.Ctx.Err())
		}
	}
}

func (c *Call[K, V]) any(is func(*Request[K, V]) bool) bool {
	for i := range c.Requests {
		if is(&c.Requests[i]) {
			return true
		}
	}
	return false
}

// Nested reports whether a loader made the call, with the context that it was given.
func (c *Call[K, V]) Nested() bool { return c.parent != nil }

// AddJob gives a request's key a job in the load that this round starts.
func (c *Call[K, V]) AddJob(request int) JobRef[K, V] {
	if c.own == nil {
		c.own = c.group.newLoad(c.Ctx, c.loader, false)
		c.own.Jobs = slices.Grow(c.own.Jobs, len(c.Requests))
	}
	r := &c.Requests[request]
	return c.own.add(r.Key, r.HasStale)
}

// Join makes a request wait for a job.
func (c *Call[K, V]) Join(request int, job JobRef[K, V]) {
	c.Requests[request].job = job
	job.Load.join()
}

// await waits for a request's job, and takes its outcome. The request keeps its job
// if the wait is cut short, and has none if the load left the key to another.
func (c *Call[K, V]) await(r *Request[K, V]) {
	l := r.job.Load
	if c.parent != nil {
		l.limiter.hurry(&l.task)
	}
	// The load may have other keys, whose time and failures are no concern of this request.
	if decided := l.claim.Decided(); decided != nil && l != c.own {
		if !c.wait(r, decided, l.Done()) {
			return
		}
		if isClosed(decided) && !r.job.get().Wanted {
			r.Uncoordinated = r.Uncoordinated || r.job.get().Uncoordinated
			r.leave()
			return
		}
	}
	if c.parent != nil && !l.Ended() {
		e := &edge{to: &l.task, key: r.Key}
		if err := c.parent.beginWait(e); err != nil {
			r.Err, r.failed = err, true
			r.leave()
			return
		}
		defer c.parent.endWait(e)
	}
	if c.wait(r, l.Done(), nil) {
		c.takeOutcome(r)
	}
}

// wait reports whether one of two channels was closed before the caller gave up on r.
func (c *Call[K, V]) wait(r *Request[K, V], done, orDone <-chan struct{}) bool {
	if orDone == nil && c.patience == nil && !c.impatient {
		// A select costs by its cases, and most waits need only these.
		select {
		case <-done:
			return true
		case <-c.Ctx.Done():
			return isClosed(done)
		}
	}
	for c.Ctx.Err() == nil && (!c.impatient || !r.HasStale) {
		select {
		case <-done:
			return true
		case <-orDone:
			return true
		case <-c.Ctx.Done():
		case <-c.patience:
			c.impatient = true
		}
	}
	return isClosed(done) || isClosed(orDone)
}

// Sleep waits before another look at keys that are busy elsewhere. It reports false if
// the caller's context or patience ended first.
func (c *Call[K, V]) Sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-c.Ctx.Done():
	case <-c.patience:
		c.impatient = true
	}
	return false
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// takeOutcome reads the job of a load that has ended.
func (c *Call[K, V]) takeOutcome(r *Request[K, V]) {
	switch cause := r.job.Load.Cause(); {
	case cause == nil:
		job := r.job.get()
		if r.Uncoordinated = r.Uncoordinated || job.Uncoordinated; !job.tooOldFor(c.event) {
			r.Value, r.Err = job.Value, job.Err
		}
	case errors.Is(cause, errAbandoned):
	default:
		r.Err = cause
	}
	r.job, r.failed = JobRef[K, V]{}, r.Err != nil && !r.Absent()
}

// leave stops a request's wait for its job.
func (r *Request[K, V]) leave() {
	if l := r.job.Load; l != nil {
		r.job = JobRef[K, V]{}
		l.leave()
	}
}

func (c *Call[K, V]) leaveAll() {
	for i := range c.Requests {
		c.Requests[i].leave()
	}
}

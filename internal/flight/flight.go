// Package flight gives shared work a bounded life of its own.
//
// A [Flight] is the context that the work runs under, and also what those who
// share the work wait for. The flights of a [Group] have one timeout and share
// one timer, since a timer each would cost more than the rest of a load.
package flight

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/internal/expiry"
)

const (
	// Stripes is how many values [Flight.Stripe] has.
	Stripes = 32
	// resolution is how late a timeout may be.
	resolution = time.Millisecond
)

// A Flight is a context with the values of the one that started it, but not its
// deadline or cancellation. It is done when it ends, times out, or its group closes.
type Flight struct {
	values  context.Context
	owner   Owner
	group   *Group
	stripe  *stripe
	started expiry.Time
	done    chan struct{}

	// The rest is written under the stripe's lock, and is fixed once ended is set.
	timedFrom  atomic.Int64 // the expiry.Time from which the timeout counts
	ended      atomic.Bool
	cause      error
	list       *list
	prev, next *Flight
	// timer serves a flight in a synctest bubble, which nothing outside may end.
	timer *time.Timer
}

// An Owner hears of a flight's end once, under no lock, before those who wait do.
type Owner interface {
	Ending(cause error)
}

// A stripe holds flights that have not ended.
type stripe struct {
	mu sync.Mutex
	// timed are those that the group's timer ends, earliest first.
	timed, others list
	index         int
	_             [80]byte // keeps neighbours off its cache line
}

type list struct{ first, last *Flight }

func (l *list) push(f *Flight) {
	if f.list, f.prev = l, l.last; l.last == nil {
		l.first = f
	} else {
		l.last.next = f
	}
	l.last = f
}

// unlistLocked takes a flight off its list, and stops its timeout.
func (f *Flight) unlistLocked() {
	if f.prev == nil {
		f.list.first = f.next
	} else {
		f.prev.next = f.next
	}
	if f.next == nil {
		f.list.last = f.prev
	} else {
		f.next.prev = f.prev
	}
	if f.timer != nil {
		f.timer.Stop()
	}
	f.list, f.prev, f.next, f.timer = nil, nil, nil, nil
}

// affinities tends to give each processor the same stripe every time, which keeps
// that stripe in its cache.
var (
	affinities   = sync.Pool{New: func() any { return new(int(nextAffinity.Add(1) % Stripes)) }}
	nextAffinity atomic.Uint32
)

// A Group is the flights of one cache.
type Group struct {
	clock    *expiry.Clock
	timeout  time.Duration
	timedOut error
	// simulated says that the group was made in a synctest bubble.
	simulated bool
	janitor   *expiry.Janitor
	closed    atomic.Pointer[error]
	stripes   [Stripes]stripe
}

// NewGroup returns a group whose flights end with timedOut after timeout.
func NewGroup(clock *expiry.Clock, timeout time.Duration, timedOut error) *Group {
	g := &Group{clock: clock, timeout: timeout, timedOut: timedOut, simulated: expiry.Simulated(time.Now())}
	for i := range g.stripes {
		g.stripes[i].index = i
	}
	g.janitor = expiry.NewJanitor(*clock, resolution, func() bool {
		now := g.clock.Now()
		g.endEach(timedOut, func(s *stripe) *Flight {
			if f := s.timed.first; f != nil && f.deadline() <= now {
				return f
			}
			return nil
		})
		g.janitor.Refresh(g.nextDeadline)
		return true
	})
	return g
}

// Start begins a flight, which has ended already if the group is closed.
func (g *Group) Start(values context.Context, f *Flight, owner Owner) {
	index := affinities.Get().(*int)
	s := &g.stripes[*index]
	affinities.Put(index)
	f.values, f.owner, f.group, f.stripe, f.done = values, owner, g, s, make(chan struct{})
	s.mu.Lock()
	deadline := f.timeLocked()
	f.started = f.TimedFrom()
	s.mu.Unlock()
	g.janitor.Expect(deadline)
	if cause := g.closed.Load(); cause != nil {
		f.End(*cause)
	}
}

// timeLocked starts the timeout of a flight that is on no list. It returns the
// deadline for the group's timer.
func (f *Flight) timeLocked() expiry.Time {
	g := f.group
	now := g.clock.Now()
	f.timedFrom.Store(int64(now))
	// A bubble's time lies before the start of a clock that was made outside it.
	if g.simulated || now < 0 {
		f.stripe.others.push(f)
		f.timer = time.AfterFunc(g.timeout, func() { f.End(g.timedOut) })
		return expiry.Never
	}
	f.stripe.timed.push(f)
	return f.deadline()
}

// Pause stops the timeout until Restart.
func (f *Flight) Pause() {
	f.stripe.mu.Lock()
	defer f.stripe.mu.Unlock()
	if !f.Ended() {
		f.unlistLocked()
		f.stripe.others.push(f)
	}
}

// Restart gives the flight its whole timeout from now.
func (f *Flight) Restart() {
	deadline := expiry.Never
	f.stripe.mu.Lock()
	if !f.Ended() {
		f.unlistLocked()
		deadline = f.timeLocked()
	}
	f.stripe.mu.Unlock()
	f.group.janitor.Expect(deadline)
}

// Close ends all flights, now and from now on, with cause.
func (g *Group) Close(cause error) {
	g.closed.Store(&cause)
	g.janitor.Stop()
	g.endEach(cause, func(s *stripe) *Flight { return cmp.Or(s.timed.first, s.others.first) })
}

// endEach ends the flights that next picks from each locked stripe, until it picks none.
func (g *Group) endEach(cause error, next func(*stripe) *Flight) {
	for i := range g.stripes {
		s := &g.stripes[i]
		s.mu.Lock()
		for f := next(s); f != nil; f = next(s) {
			f.endAndUnlock(cause)
			s.mu.Lock()
		}
		s.mu.Unlock()
	}
}

func (g *Group) nextDeadline() expiry.Time {
	next := expiry.Never
	for i := range g.stripes {
		s := &g.stripes[i]
		s.mu.Lock()
		if f := s.timed.first; f != nil {
			next = min(next, f.deadline())
		}
		s.mu.Unlock()
	}
	return next
}

// End ends the flight, unless it has ended already. A nil cause says that the
// work is complete, and publishes what it wrote to those who wait.
func (f *Flight) End(cause error) {
	if f.stripe.mu.Lock(); f.Ended() {
		f.stripe.mu.Unlock()
		return
	}
	f.endAndUnlock(cause)
}

func (f *Flight) endAndUnlock(cause error) {
	f.unlistLocked()
	f.cause = cause
	f.ended.Store(true)
	f.stripe.mu.Unlock()
	defer close(f.done)
	f.owner.Ending(cause)
}

// TimedFrom returns when the flight began, or was last restarted.
func (f *Flight) TimedFrom() expiry.Time { return expiry.Time(f.timedFrom.Load()) }

func (f *Flight) deadline() expiry.Time { return f.TimedFrom().Add(f.group.timeout) }

// Stripe returns a number that flights of other processors seldom have.
func (f *Flight) Stripe() int { return f.stripe.index }

// Started returns when the flight began.
func (f *Flight) Started() expiry.Time { return f.started }

// Ended reports whether the flight is over.
func (f *Flight) Ended() bool { return f.ended.Load() }

// Cause returns what a flight that has ended did so with.
func (f *Flight) Cause() error { return f.cause }

// Deadline implements [context.Context].
func (f *Flight) Deadline() (time.Time, bool) {
	deadline := f.deadline()
	return f.group.clock.Wall(deadline), deadline != expiry.Never
}

// Done implements [context.Context].
func (f *Flight) Done() <-chan struct{} { return f.done }

// Err implements [context.Context].
func (f *Flight) Err() error {
	if !f.Ended() {
		return nil
	}
	<-f.done                         // it is about to close, and must before Err is not nil
	if f.cause == f.group.timedOut { //nolint:errorlint // identity: a loader's own error may wrap it
		return context.DeadlineExceeded
	}
	return context.Canceled
}

// Value implements [context.Context].
func (f *Flight) Value(key any) any { return context.WithoutCancel(f.values).Value(key) }

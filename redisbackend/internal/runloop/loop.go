// Package runloop is the time and the lifetime that all parts of one backend
// share: its clock, its ticks, its goroutines, and the signal that wakes the
// calls which wait for something to change.
package runloop

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/internal/expiry"

	"github.com/shardcache/shardcache/store"
)

// Tick is the unit in which waits are counted. That spares each call a timer,
// and leaves out the time for which this process was paused.
const Tick = 50 * time.Millisecond

// ReadTicks is the time that a read may take.
const ReadTicks = int(250 * time.Millisecond / Tick)

// A Loop is safe for concurrent use. It ends in two steps: Close refuses new
// calls, and Stop ends the goroutines.
type Loop struct {
	writeTicks int

	clock   expiry.Clock
	ticks   atomic.Int64
	changed atomic.Pointer[chan struct{}]
	closed  atomic.Bool

	ctx        context.Context
	cancel     context.CancelFunc
	starting   sync.Mutex // orders Go and Close
	goroutines sync.WaitGroup
}

// New returns a loop that does not tick until Start. A write may take writeLimit.
func New(writeLimit time.Duration) *Loop {
	l := &Loop{writeTicks: int(writeLimit / Tick), clock: expiry.NewClock()}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.changed.Store(new(make(chan struct{})))
	return l
}

// Start calls onTick at every tick, and then wakes all waiters.
func (l *Loop) Start(onTick func()) {
	l.Go(func() {
		ticker := time.NewTicker(Tick)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
			case <-l.ctx.Done():
				return
			}
			l.ticks.Add(1)
			onTick()
			l.Announce()
		}
	})
}

// Go starts a goroutine that Stop waits for, unless the loop is closed.
func (l *Loop) Go(run func()) (started bool) {
	l.starting.Lock()
	defer l.starting.Unlock()
	if l.Closed() {
		return false
	}
	l.goroutines.Go(run)
	return true
}

// Close makes calls fail with [store.ErrClosed].
func (l *Loop) Close() {
	l.starting.Lock()
	defer l.starting.Unlock()
	l.closed.Store(true)
	l.Announce()
}

// Stop ends the goroutines of a closed loop, and waits for them.
func (l *Loop) Stop() {
	l.cancel()
	l.goroutines.Wait()
}

// Context ends at Stop.
func (l *Loop) Context() context.Context { return l.ctx }

// Closed reports whether Close has been called.
func (l *Loop) Closed() bool { return l.closed.Load() }

// Err returns why a call with this context must end, if it must.
func (l *Loop) Err(ctx context.Context) error {
	if l.Closed() {
		return store.ErrClosed
	}
	return ctx.Err()
}

// Now returns the time since New, including any for which the machine was suspended.
func (l *Loop) Now() time.Duration { return time.Duration(l.clock.Now()) }

// WriteTicks returns the time that a write may take, and any call that waits as long.
func (l *Loop) WriteTicks() int { return l.writeTicks }

// Ticks returns the number of ticks so far.
func (l *Loop) Ticks() int64 { return l.ticks.Load() }

// TicksSince returns the ticks that have passed since Ticks gave start.
func (l *Loop) TicksSince(start int64) int { return int(l.Ticks() - start) }

// Changes returns a channel that is closed at the next Announce, and so at the
// next tick. Take it before looking at what may change.
func (l *Loop) Changes() <-chan struct{} { return *l.changed.Load() }

// Announce wakes all who wait on Changes.
func (l *Loop) Announce() { close(*l.changed.Swap(new(make(chan struct{})))) }

// Await reports whether a channel yielded before ctx ended.
func Await[T any](ctx context.Context, event <-chan T) bool {
	select {
	case <-event:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool { return Await(ctx, time.After(d)) }

// Signal fills a channel that has room for one.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// NoWait is a context that has ended.
var NoWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

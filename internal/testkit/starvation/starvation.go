// Package starvation lets a test judge what depends on real time, such as a share of
// hits, without failing when a busy machine holds up the whole process.
package starvation

import (
	"context"
	"sync"
	"time"
)

const (
	tick = 10 * time.Millisecond
	// A client that is held up for longer may rightly give up on a read or a lease.
	longestPause = 250 * time.Millisecond
)

// T is the part of [testing.T] that a [Watcher] needs.
type T interface {
	Context() context.Context
	Helper()
	Errorf(format string, args ...any)
	Skipf(format string, args ...any)
	FailNow()
}

// A Watcher stands in for the test in assertions that starvation can break. If one fails
// after the process was starved, the rest of the test is skipped. So assert first, on the
// test itself, what must hold at any speed: above all, that no read was stale.
type Watcher struct {
	T

	mu      sync.Mutex
	awakeAt time.Time
	pause   time.Duration // the longest so far
}

// Watch looks for pauses of this process until the test ends.
func Watch(t T) *Watcher {
	w := &Watcher{T: t, awakeAt: time.Now()}
	go func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(tick) {
			w.observe()
		}
	}(t.Context())
	return w
}

// observe returns the longest pause, which may be one that ends with this call.
func (w *Watcher) observe() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	w.pause, w.awakeAt = max(w.pause, now.Sub(w.awakeAt)), now
	return w.pause
}

// Errorf fails the test, or skips it if the process was starved.
func (w *Watcher) Errorf(format string, args ...any) {
	w.Helper()
	if pause := w.observe(); pause > longestPause {
		w.Skipf("not judged, as the machine held up the test for %v:"+format, append([]any{pause}, args...)...)
		return
	}
	w.T.Errorf(format, args...)
}

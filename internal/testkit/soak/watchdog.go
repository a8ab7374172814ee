package soak

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const tick = 100 * time.Millisecond

// A callKind is calls that share a limit on their waits.
type callKind int

const (
	reading callKind = iota
	writing
	loading
	updating
	managing
	callKinds
)

// Each limit is at least twice the longest wait that the library documents. Faults
// last longer than those for reads and writes, so a call that sits one out is stuck.
var callLimits = [callKinds]struct {
	name  string
	limit time.Duration
}{
	reading:  {"read", 4 * time.Second},
	writing:  {"write", 5 * time.Second}, // it may wait 3.4 s for its node
	loading:  {"load", 10 * time.Second},
	updating: {"update", 20 * time.Second}, // over a slow link it may lose to others for as long as the fault lasts
	managing: {"New, Close, Clear or SetNodes", 10 * time.Second},
}

// A watchdog finds calls that do not return. It counts its own ticks and reads no
// clock, so time in which the process did not run is not held against a call.
type watchdog struct {
	tally *tally

	mu   sync.Mutex
	open map[*openCall]struct{}
}

type openCall struct {
	kind  callKind
	name  string
	ticks uint32
}

func newWatchdog(t *tally) *watchdog { return &watchdog{tally: t, open: map[*openCall]struct{}{}} }

// watch makes a call.
func (w *watchdog) watch(kind callKind, name string, call func() error) error {
	c := &openCall{kind: kind, name: name}
	w.mu.Lock()
	w.open[c] = struct{}{}
	w.mu.Unlock()
	err := call()
	w.mu.Lock()
	delete(w.open, c)
	w.mu.Unlock()
	if w.tally.add(calls, 1); err != nil {
		w.tally.add(failedCalls, 1)
	}
	return err
}

// run returns an error once a call is stuck, or nil when ctx ends.
func (w *watchdog) run(ctx context.Context) error {
	for sleep(ctx, tick) {
		if err := w.tick(); err != nil {
			return err
		}
	}
	return nil
}

func (w *watchdog) tick() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for c := range w.open {
		c.ticks++
		longest := &w.tally.longestWait[c.kind]
		longest.Store(max(longest.Load(), c.ticks))
		if limit := callLimits[c.kind].limit; time.Duration(c.ticks)*tick > limit {
			return fmt.Errorf("%w: %s has not returned in %v\n\n%s", errStuck, c.name, limit, profile("goroutine"))
		}
	}
	return nil
}

// sleep reports whether ctx is still alive after d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// await repeats try until it returns nil, and else returns its last error. Like the
// watchdog, it counts only the pauses between tries towards its patience.
func await(ctx context.Context, patience time.Duration, try func() error) error {
	const pause = 2 * tick
	for ; ; patience -= pause {
		if err := try(); err == nil || patience <= 0 || !sleep(ctx, pause) {
			return err
		}
	}
}

package remap

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/strategies"
)

// buildWait is how long calls wait for another client's placement to be built.
// Most take microseconds, and then no call notices.
const buildWait = 20 * time.Millisecond

// A builder makes the placements of other clients, which can take seconds and
// cannot be interrupted. Until one is ready it agrees on no key, as if it were a
// custom strategy: that is safe, and costs only misses.
type builder struct {
	loop    *runloop.Loop
	turn    sync.Mutex   // held during a build, so that builds take one core at most
	overdue atomic.Int32 // builds that have outlasted buildWait
	// guesses counts the times that a placement was asked for too early.
	guesses atomic.Uint64
}

// lazily is a [membership.Builder].
func (u *builder) lazily(build func() *strategies.Placement) func() *strategies.Placement {
	var (
		placement *strategies.Placement
		ready     atomic.Bool
	)
	start := sync.OnceFunc(func() {
		u.start(func() {
			placement = build()
			ready.Store(true)
		})
	})
	return func() *strategies.Placement {
		if start(); ready.Load() {
			return placement
		}
		u.guesses.Add(1)
		return nil
	}
}

func (u *builder) start(build func()) {
	done := make(chan struct{})
	run := func() {
		defer close(done)
		u.turn.Lock()
		defer u.turn.Unlock()
		if u.loop.Context().Err() == nil {
			build()
		}
	}
	if !u.loop.Go(run) || u.overdue.Load() > 0 {
		return
	}
	select {
	case <-done:
	case <-time.After(buildWait):
		u.overdue.Add(1)
		u.loop.Go(func() { <-done; u.overdue.Add(-1) })
	}
}

package expiry

import (
	"sync"
	"sync/atomic"
	"time"
)

// A janitor sleeps for at most minCheckInterval, or its own age if that is more.
// It then notices that its cache was dropped without Close, even if the next
// deadline is centuries away.
const minCheckInterval = time.Minute

// Janitor tracks a cache's earliest deadline, and runs a sweep soon after it.
// Between sweeps it is a timer and has no goroutine.
type Janitor struct {
	// due is no later than any deadline that Expect has been told of and that
	// is still pending. It changes only under mu.
	due atomic.Int64
	// simulated is set while the next sweep rests on the timer of a synctest bubble,
	// which never fires if the bubble ends first.
	simulated atomic.Bool
	clock     Clock
	// minSleep batches deadlines that follow each other closely.
	minSleep time.Duration
	sweep    func() (alive bool)

	mu       sync.Mutex
	timer    *time.Timer // never one of a bubble
	armed    Time        // when wake was set
	wake     Time        // when the next sweep runs; Never if none is planned
	sweeping bool
	stopped  bool
}

// NewJanitor returns a janitor with nothing due. sweep removes what has expired
// and calls Refresh. It must hold its cache weakly, and report false once that is gone.
func NewJanitor(clock Clock, minSleep time.Duration, sweep func() (alive bool)) *Janitor {
	j := &Janitor{clock: clock, minSleep: minSleep, sweep: sweep, wake: Never}
	j.due.Store(int64(Never))
	return j
}

// Due returns a time before which nothing expires.
func (j *Janitor) Due() Time { return Time(j.due.Load()) }

// Expect announces a deadline. The caller has already made it visible to the
// function that is passed to Refresh.
func (j *Janitor) Expect(deadline Time) {
	if deadline >= j.Due() && !j.simulated.Load() {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.due.Store(int64(min(deadline, j.Due())))
	j.armLocked()
}

// Refresh moves Due on to the cache's earliest deadline.
func (j *Janitor) Refresh(earliest func() Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.due.Store(int64(earliest()))
	// An Expect that trusted the old value may have come too late for the first
	// reading. It cannot be too late for this one.
	j.due.Store(int64(min(earliest(), j.Due())))
	j.armLocked()
}

// Stop prevents further sweeps. It does not wait for one that is running.
func (j *Janitor) Stop() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stopped = true
	j.stopTimerLocked()
}

func (j *Janitor) armLocked() {
	if j.stopped || j.sweeping || j.Due() >= j.wake && !j.simulated.Load() {
		return
	}
	now, simulated := j.clock.Now(), Simulated(time.Now())
	if simulated != j.simulated.Swap(simulated) || simulated && (now < j.armed || now > j.wake) {
		j.wake = Never // it was planned on another clock
	}
	latest := now.Add(max(minCheckInterval, time.Duration(now)))
	wake := min(max(j.Due(), now.Add(j.minSleep)), latest)
	if wake >= j.wake || j.Due() == Never {
		return
	}
	j.armed, j.wake = now, wake
	switch sleep := time.Duration(wake - now); {
	case simulated:
		j.stopTimerLocked()
		time.AfterFunc(sleep, func() { j.runIfPlanned(wake) })
	case j.timer == nil:
		j.timer = time.AfterFunc(sleep, j.run)
	default:
		j.timer.Reset(sleep)
	}
}

func (j *Janitor) stopTimerLocked() {
	if j.timer != nil {
		j.timer.Stop()
	}
}

// runIfPlanned stands in for stopping a bubble's timer.
func (j *Janitor) runIfPlanned(wake Time) {
	j.mu.Lock()
	planned := j.wake == wake
	j.mu.Unlock()
	if planned {
		j.run()
	}
}

func (j *Janitor) run() {
	j.mu.Lock()
	skip := j.sweeping || j.stopped
	j.sweeping = true
	j.mu.Unlock()
	if skip {
		return
	}
	// Deferred, so that a listener that calls runtime.Goexit does not end expiry.
	defer func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.sweeping, j.wake = false, Never
		j.armLocked()
	}()
	if !j.sweep() {
		j.Stop()
	}
}

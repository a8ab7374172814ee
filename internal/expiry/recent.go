package expiry

import (
	"math"
	"sync/atomic"
	"time"
)

const (
	// window is for how many cycles a reading is reused: a tenth of a millisecond at 2.6 GHz.
	window = 1 << 18
	// maxLag is the window's length on a counter of only 525 MHz.
	maxLag = 500 * time.Microsecond
	// minRoughLife is the shortest life of which maxLag is no more than 0.05%.
	minRoughLife = 2000 * maxLag
	// margin is how close a deadline may be before only the real clock can judge it. It
	// is far more than maxLag, to allow for coarse clocks and for cores whose counters differ.
	margin = Time(50 * time.Millisecond)
	// warmUp is how many readings a clock takes before it reuses any. A test that
	// prepares a cache and then enters a synctest bubble thus gets the bubble's time.
	warmUp = 1000
)

// reading is a clock's latest reading, with proof of its age. It fills a cache line.
//
// No goroutine keeps it fresh. A pause of any length moves the cycle counter out of
// the window, so the first caller afterwards reads the clock.
type reading struct {
	// time never goes back. It was read after the cycle counter showed cycles.
	time   atomic.Int64
	cycles atomic.Uint64
	// cold is how many more readings must be taken before one is kept.
	cold atomic.Int64
	_    [40]byte
}

// newReading returns nil if a clock that starts at this time cannot reuse readings.
func newReading(start time.Time) *reading {
	if !hasCycles || Simulated(start) {
		return nil
	}
	r := new(reading)
	r.cold.Store(warmUp)
	return r
}

// Recent returns a time that is at most half a millisecond behind Now, for under
// half the cost. To learn from it whether something has run out, use [Clock.Passed].
func (c *Clock) Recent() Time { return c.Start(0) }

// Start returns the time at which a life of this length begins. That is Recent,
// unless the life would then end more than 0.05% early. Zero stands for no life.
func (c *Clock) Start(life time.Duration) Time {
	r := c.latest
	if r == nil || life > 0 && life < minRoughLife {
		return c.Now()
	}
	if since := r.cycles.Load(); cycles()-since < window {
		return Time(r.time.Load())
	}
	return c.renew()
}

func (c *Clock) renew() Time {
	r, before := c.latest, cycles()
	now := c.Now()
	switch kept := r.time.Load(); {
	case now < 0:
		// The caller is in a synctest bubble, whose time owes nothing to the counter.
		r.cold.Store(math.MaxInt64)
	case r.cold.Load() > warmUp: // it has been, so no reading is kept again
	case r.cold.Load() > 0:
		r.cold.Add(-1)
	case kept <= int64(now) && r.time.CompareAndSwap(kept, int64(now)):
		r.cycles.Store(before)
	}
	return now
}

// Unread stands for the time in a call that has had no need of it yet. By it
// every deadline but Never is near, which errs on the safe side.
const Unread = Never - margin - 1

// Near reports whether a deadline may have passed. now is from Recent or Now, or is Unread.
func Near(deadline, now Time) bool { return deadline <= now+margin }

// Passed reports whether a deadline has passed. now is as for Near, and saves a
// reading unless the deadline is near.
func (c *Clock) Passed(deadline, now Time) bool {
	return Near(deadline, now) && c.confirm(deadline, now)
}

// confirm stays out of line so that Passed is small enough to inline.
//
//go:noinline
func (c *Clock) confirm(deadline, now Time) bool {
	if now == Unread {
		now = c.Recent()
	}
	if c.latest != nil && now < deadline && Near(deadline, now) {
		now = c.Now()
	}
	return deadline <= now
}

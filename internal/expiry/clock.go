// Package expiry tells when entries run out: a monotonic [Clock], a [Tree] that
// finds the parts of a table that hold something expired, and a [Janitor] that
// wakes when they do.
package expiry

import (
	"math"
	"time"
)

// Time is a number of nanoseconds on a [Clock].
type Time int64

// Never is the deadline of an entry that does not expire.
const Never Time = math.MaxInt64

// Add returns the time d after t, or Never if that is out of range. d is not negative.
func (t Time) Add(d time.Duration) Time {
	if sum := t + Time(d); sum >= t && d != math.MaxInt64 {
		return sum
	}
	return Never
}

// Sub returns the time from earlier to t. From any time to Never is the longest duration.
func (t Time) Sub(earlier Time) time.Duration {
	if t == Never {
		return math.MaxInt64
	}
	return time.Duration(t - earlier)
}

// Clock is the monotonic clock, with the time added for which the machine was suspended.
// Its copies share their latest reading: see [Clock.Recent].
type Clock struct {
	latest *reading // nil if no reading may be reused
	// offset is start on the scale of leases.
	offset Time
	start  time.Time
	// slept is the time for which the machine had been suspended at start.
	slept time.Duration
}

// NewClock returns a clock that starts now.
func NewClock() Clock {
	start := time.Now()
	return Clock{newReading(start), leaseTime(start), start, machine.slept()}
}

// Simulated reports whether a result of time.Now comes from a bubble of
// testing/synctest, whose clock has no monotonic reading. A timer that is made
// there must not be touched once the bubble has ended.
func Simulated(now time.Time) bool { return now == now.Round(0) } //nolint:staticcheck // Equal ignores the reading

// Now returns the time since the clock started.
func (c *Clock) Now() Time { return leaseNow() - c.offset }

// Wall returns t as a time.Time, which keeps its monotonic reading.
func (c *Clock) Wall(t Time) time.Time {
	return c.start.Add(time.Duration(t) - (machine.slept() - c.slept))
}

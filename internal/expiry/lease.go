package expiry

import (
	"sync/atomic"
	"time"
)

// leaseEpoch starts the scale that the leases of all clocks share. It lies before
// the time of any synctest bubble, so that times on it are positive.
var leaseEpoch = time.Now().Add(-100 * 365 * 24 * time.Hour)

func leaseTime(t time.Time) Time { return Time(max(t.Sub(leaseEpoch), 1)).Add(machine.slept()) }

func leaseNow() Time {
	awake := time.Since(leaseEpoch)
	machine.checkIfDue(awake)
	return Time(awake + machine.slept())
}

// A Lease is a deadline that many entries share, and that its owner keeps pushing
// out. It is safe for concurrent use, and the zero value does not hold.
type Lease struct {
	// end is a lease time. It is negated once the lease is revoked.
	end atomic.Int64
}

// Extend makes the lease hold until the given time, unless it was revoked.
func (l *Lease) Extend(until time.Time) { l.extend(leaseTime(until)) }

// ExtendFrom is Extend for a span that began at an earlier reading of time.Now. It does
// nothing if the machine has been suspended since, which would move the start.
func (l *Lease) ExtendFrom(start time.Time, span time.Duration) {
	until := leaseTime(start.Add(span)) // first, or a suspension could come between the two
	if now := time.Now(); now.Round(0).Sub(start)-now.Sub(start) < leadNoise {
		l.extend(until)
	}
}

func (l *Lease) extend(until Time) {
	for end := int64(until); ; {
		if old := l.end.Load(); old < 0 || old >= end || l.end.CompareAndSwap(old, end) {
			return
		}
	}
}

// Revoke ends the lease for good.
func (l *Lease) Revoke() {
	for now := int64(leaseNow()); ; {
		if old := l.end.Load(); old < 0 || l.end.CompareAndSwap(old, -max(min(old, now), 1)) {
			return
		}
	}
}

// Holds reports whether the lease holds now.
func (l *Lease) Holds() bool { return int64(leaseNow()) < l.end.Load() }

// HoldsAt reports whether the lease holds at t.
func (l *Lease) HoldsAt(t time.Time) bool {
	machine.checkIfDue(t.Sub(leaseEpoch))
	return int64(leaseTime(t)) < l.end.Load()
}

// DeadlineOf returns a lease as a deadline. That of a revoked one has passed on every clock.
func (c *Clock) DeadlineOf(l *Lease) Time { return Time(l.end.Load()) - c.offset }

// EndOf returns when a lease ran out or was revoked, or else when it will run out.
func (c *Clock) EndOf(l *Lease) Time {
	end := l.end.Load()
	return Time(max(end, -end)) - c.offset
}

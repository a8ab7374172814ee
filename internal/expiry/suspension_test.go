package expiry

import (
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

func TestOnlyLastingGainsOfTheWallClockCountAsSuspensions(t *testing.T) {
	var s suspensions
	sleptAfter := func(leads ...time.Duration) time.Duration {
		s.check(func() (time.Duration, bool) {
			lead := leads[0]
			leads = leads[1:]
			return lead, true
		})
		return s.slept()
	}
	assert.Zero(t, sleptAfter(time.Millisecond))
	assert.Zero(t, sleptAfter(-time.Second, 0)+sleptAfter(0), "a thread was held up between the two clocks")
	assert.Equal(t, time.Minute, sleptAfter(time.Minute, time.Minute))
	assert.Equal(t, time.Minute, sleptAfter(-time.Hour, -time.Hour), "the wall clock is set back")
	assert.Equal(t, 2*time.Minute, sleptAfter(time.Minute-time.Hour, time.Minute-time.Hour))
}

// suspend lets the real wall clock seem to gain on the monotonic one.
func suspend(d time.Duration) {
	machine.mu.Lock()
	defer machine.mu.Unlock()
	machine.lead.Add(-int64(d))
	time.Sleep(checkEvery)
}

func TestAnAnswerFromBeforeASuspensionExtendsNoLease(t *testing.T) {
	clock, lease, asked := NewClock(), new(Lease), time.Now()
	*(*uint64)(unsafe.Pointer(&asked)) -= 3600 << 30 // an hour off its wall reading alone
	suspend(time.Hour)
	clock.Now() // another goroutine wakes first
	lease.ExtendFrom(asked, time.Minute)
	assert.False(t, lease.Holds())
	lease.ExtendFrom(time.Now(), time.Minute)
	assert.True(t, lease.Holds())
}

func TestDeadlinesAndLeasesRunOutWhileTheMachineIsSuspended(t *testing.T) {
	for name, ended := range map[string]func(*Clock, Time, *Lease) bool{
		"Passed":     func(c *Clock, deadline Time, _ *Lease) bool { return c.Passed(deadline, c.Recent()) },
		"DeadlineOf": func(c *Clock, _ Time, l *Lease) bool { return c.Passed(c.DeadlineOf(l), Unread) },
		"Holds":      func(_ *Clock, _ Time, l *Lease) bool { return !l.Holds() },
		"HoldsAt":    func(_ *Clock, _ Time, l *Lease) bool { return !l.HoldsAt(time.Now()) },
	} {
		clock, lease := warmClock(), new(Lease)
		for range 2 {
			deadline := clock.Now().Add(time.Hour)
			assert.InDelta(t, time.Hour, time.Until(clock.Wall(deadline)), float64(time.Minute))
			lease.Extend(time.Now().Add(time.Hour))
			suspend(50 * time.Minute)
			assert.False(t, ended(clock, deadline, lease), name)
			suspend(20 * time.Minute)
			assert.True(t, ended(clock, deadline, lease), name)
		}
	}
}

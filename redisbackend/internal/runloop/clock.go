package runloop

import (
	"sync/atomic"
	"time"
)

// A clock times leases. The monotonic clock alone will not do: on most systems
// it stands still while the machine is suspended, and a lease would outlive the
// sleep. So whatever the wall clock gains on it is added. A wall clock that is
// set forward then looks like a pause, which is harmless.
type clock struct {
	origin time.Time
	lead   atomic.Pointer[clockLead]
}

type clockLead struct {
	wall  time.Duration // over the monotonic clock, when last seen to change
	total time.Duration // the sum of its gains
}

// clockNoise is the least change in the lead that counts.
const clockNoise = 20 * time.Millisecond

func newClock() *clock {
	c := &clock{origin: time.Now()}
	c.lead.Store(new(clockLead))
	return c
}

func (c *clock) now() time.Duration {
	for {
		lead, t := c.lead.Load(), time.Now()
		if now, ok := c.reading(lead, t.Sub(c.origin), time.Duration(t.UnixNano()-c.origin.UnixNano())); ok {
			return now
		}
	}
}

// reading fails if lead is out of date.
func (c *clock) reading(lead *clockLead, monotonic, wall time.Duration) (now time.Duration, ok bool) {
	gain := wall - monotonic - lead.wall
	if gain.Abs() < clockNoise {
		return monotonic + lead.total, true
	}
	c.lead.CompareAndSwap(lead, &clockLead{wall: wall - monotonic, total: lead.total + max(gain, 0)})
	return 0, false
}

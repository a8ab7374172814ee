package expiry

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// checkEvery is less than what it takes a system to suspend and resume, during which
	// the monotonic clock runs and the process does not. So the first reading afterwards checks.
	checkEvery = time.Millisecond
	// leadNoise is the least change in the wall clock's lead that counts.
	leadNoise = 20 * time.Millisecond
)

// suspensions adds up the time for which the machine was suspended. On most systems the
// monotonic clock stands still meanwhile, so this is whatever the wall clock gains on it.
// A wall clock that is set forward looks the same, which ends things early and never late.
type suspensions struct {
	_ [64]byte // every reading of a clock loads the next two
	// checked is the monotonic time of the latest check, since leaseEpoch.
	checked atomic.Int64
	total   atomic.Int64
	_       [64]byte

	mu sync.Mutex // for changing lead and total
	// lead is the wall clock's, when that was last seen to change.
	lead atomic.Int64
}

var machine suspensions

func (s *suspensions) slept() time.Duration { return time.Duration(s.total.Load()) }

// checkIfDue brings the total up to date, for a caller that has just read the monotonic clock.
func (s *suspensions) checkIfDue(awake time.Duration) {
	if int64(awake)-s.checked.Load() >= int64(checkEvery) {
		s.check(wallLead)
	}
}

func (s *suspensions) check(lead func() (time.Duration, bool)) {
	awake := time.Since(leaseEpoch)
	first, known := lead()
	if !known {
		return
	}
	if (first - time.Duration(s.lead.Load())).Abs() >= leadNoise {
		s.mu.Lock()
		// A reading is too low if its thread was held up between the two clocks.
		second, _ := lead()
		if gain := second - time.Duration(s.lead.Load()); gain.Abs() >= leadNoise {
			s.total.Add(int64(max(gain, 0)))
			s.lead.Store(int64(second))
		}
		s.mu.Unlock()
	}
	s.checked.Store(int64(awake))
}

// wallLead returns how far the wall clock is ahead of the monotonic one. A bubble cannot tell.
func wallLead() (lead time.Duration, known bool) {
	now := time.Now()
	return now.Round(0).Sub(leaseEpoch) - now.Sub(leaseEpoch), !Simulated(now)
}

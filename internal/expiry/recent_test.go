package expiry

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// warmClock returns a clock that reuses readings, on a machine where one can.
func warmClock() *Clock {
	clock := NewClock()
	for range 2 * warmUp {
		clock.Recent()
	}
	return &clock
}

func TestRecentLagsByLittleAndNeverLeads(t *testing.T) {
	clock, reused := warmClock(), false
	for i := range 100_000 {
		if i%10_000 == 0 {
			time.Sleep(time.Millisecond)
		}
		before, recent, after := clock.Now(), clock.Recent(), clock.Now()
		if before.Sub(recent) > maxLag || recent > after {
			t.Fatalf("Recent gave %d between %d and %d", recent, before, after)
		}
		reused = reused || recent < before
	}
	assert.Equal(t, hasCycles, reused)
}

func TestADeadlineHasPassedAsSoonAsTheClockSaysSo(t *testing.T) {
	clock := warmClock()
	for range 10_000 {
		deadline := clock.Now()
		if !clock.Passed(deadline, clock.Recent()) || !clock.Passed(deadline, Unread) {
			t.Fatalf("%d has not passed at %d", deadline, clock.Now())
		}
	}
	assert.False(t, clock.Passed(clock.Now().Add(time.Hour), Unread))
	assert.False(t, clock.Passed(Never, Unread))
}

func TestAShortLifeStartsAtTheExactTime(t *testing.T) {
	clock := warmClock()
	for range 1000 {
		require.LessOrEqual(t, clock.Now(), clock.Start(minRoughLife-1))
	}
}

func TestClocksFollowABubble(t *testing.T) {
	follow := func(t *testing.T, clock *Clock) {
		for range 2 * warmUp {
			deadline := clock.Recent().Add(time.Hour)
			time.Sleep(time.Hour - 1)
			require.False(t, clock.Passed(deadline, Unread))
			time.Sleep(time.Nanosecond)
			require.True(t, clock.Passed(deadline, Unread))
		}
	}
	synctest.Test(t, func(t *testing.T) { follow(t, warmClock()) })

	prepared := NewClock()
	prepared.Recent()
	synctest.Test(t, func(t *testing.T) { follow(t, &prepared) })

	busy := warmClock()
	time.Sleep(2 * maxLag)
	synctest.Test(t, func(t *testing.T) { follow(t, busy) })
}

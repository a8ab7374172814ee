package expiry

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAddSaturates(t *testing.T) {
	assert.Equal(t, Time(7), Time(3).Add(4))
	assert.Equal(t, Never, Time(3).Add(math.MaxInt64-1))
	assert.Equal(t, Never, Time(-3).Add(math.MaxInt64))
}

func TestTreeAgreesWithASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, leaves := range []int{1, 2, 7, 8, 9, 64, 65, 1000} {
		tree, model := NewTree(leaves), slices.Repeat([]Time{Never}, leaves)
		for range 3000 {
			leaf, deadline := random.IntN(leaves), Time(random.IntN(500))
			switch random.IntN(3) {
			case 0:
				require.Equal(t, deadline < slices.Min(model), tree.Lower(leaf, deadline))
				model[leaf] = min(model[leaf], deadline)
			case 1:
				deadline = Never
				fallthrough
			default:
				tree.Set(leaf, deadline)
				model[leaf] = deadline
			}
			require.Equal(t, slices.Min(model), tree.Min())
			require.Equal(t, model[leaf], tree.Leaf(leaf))
			if now := Time(random.IntN(500)); tree.Min() <= now {
				require.LessOrEqual(t, model[tree.Due(now)], now)
			}
		}
	}
}

const minSleep = 100 * time.Millisecond

// countingJanitor returns a janitor whose sweeps clear all deadlines and then call after.
func countingJanitor(after func() (alive bool)) (*Janitor, *atomic.Int32) {
	var sweeps atomic.Int32
	var j *Janitor
	j = NewJanitor(NewClock(), minSleep, func() bool {
		sweeps.Add(1)
		if j.Due() <= j.clock.Now() {
			j.Refresh(func() Time { return Never })
		}
		return after()
	})
	return j, &sweeps
}

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestJanitorSweepsOnlyWhenSomethingIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, sweeps := countingJanitor(func() bool { return true })
		j.Expect(Time(30 * time.Second))
		j.Expect(Time(time.Second))
		sleep(time.Second - 1)
		assert.EqualValues(t, 0, sweeps.Load())
		sleep(1)
		assert.EqualValues(t, 1, sweeps.Load())
		sleep(time.Hour)
		assert.EqualValues(t, 1, sweeps.Load())
	})
}

func TestJanitorStopsSoonAfterItsCacheIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, sweeps := countingJanitor(func() bool { return false })
		j.Expect(Time(1000 * time.Hour))
		sleep(minCheckInterval)
		assert.EqualValues(t, 1, sweeps.Load())
		sleep(2000 * time.Hour)
		assert.EqualValues(t, 1, sweeps.Load())
	})
}

func TestJanitorSurvivesGoexit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, sweeps := countingJanitor(func() bool { runtime.Goexit(); return true })
		for i := range 2 {
			j.Expect(j.clock.Now())
			sleep(minSleep)
			assert.EqualValues(t, i+1, sweeps.Load())
		}
	})
}

func TestRefreshKeepsADeadlineThatIsAnnouncedMeanwhile(t *testing.T) {
	j, _ := countingJanitor(func() bool { return true })
	defer j.Stop()
	j.Expect(1)
	earliest := Never
	j.Refresh(func() Time {
		seen := earliest
		if seen == Never {
			earliest = 5
			j.Expect(5) // does nothing, as Due is still 1
		}
		return seen
	})
	assert.EqualValues(t, 5, j.Due())
}

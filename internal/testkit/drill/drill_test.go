package drill_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/drill"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/starvation"
)

func TestMain(m *testing.M) {
	drill.Main()
	m.Run()
}

// outcome returns the result of a drill on a new fleet.
func outcome[T any](t *testing.T, run func(*drill.Fleet) (T, error)) (result T) {
	t.Helper()
	redistest.Require(t)
	require.NoError(t, drill.Run(func(f *drill.Fleet) (err error) {
		result, err = run(f)
		return err
	}))
	return result
}

// wantOneLoad repeats a stampede until it causes one load, since a process that is
// starved for a quarter of a second rightly loads for itself.
func wantOneLoad(t *testing.T, processes, callers, rounds int, loadTakes time.Duration) {
	var loads []int
	for range 5 {
		loads = append(loads, outcome(t, func(f *drill.Fleet) ([]int, error) {
			return f.Stampede(t.Context(), processes, callers, rounds, loadTakes)
		})...)
		if slices.Contains(loads, 1) {
			return
		}
	}
	assert.Fail(t, "no round had exactly one load", "%v", loads)
}

func TestAThousandColdCallersInFourProcessesCauseOneLoad(t *testing.T) {
	wantOneLoad(t, 4, 1000, 3, 100*time.Millisecond)
}

func TestALoadThatOutlastsItsTokenIsStillTheOnlyOne(t *testing.T) {
	t.Parallel()
	wantOneLoad(t, 2, 4, 1, 2*time.Second)
}

func TestASlowLoaderNeverUndoesADelete(t *testing.T) {
	for name, across := range map[string]bool{"in one process": false, "across two": true} {
		t.Run(name, func(t *testing.T) {
			assert.Zero(t, outcome(t, func(f *drill.Fleet) (int, error) { return f.DeleteRace(t.Context(), 1000, across) }))
		})
	}
}

func TestAnotherProcessTakesOverFromOneThatIsKilled(t *testing.T) {
	t.Parallel()
	delay := outcome(t, func(f *drill.Fleet) (time.Duration, error) { return f.Takeover(t.Context(), 100*time.Millisecond) })
	assert.Less(t, delay, 10*time.Second)
}

func TestAnotherProcesssWriteIsSeenLongBeforeAGuardCouldLapse(t *testing.T) {
	lags := outcome(t, func(f *drill.Fleet) ([]time.Duration, error) { return f.Propagation(t.Context(), 100) })
	slices.Sort(lags)
	assert.Less(t, lags[len(lags)/2], 200*time.Millisecond)
}

func TestASilentLinkEndsLocalHitsWithinASecond(t *testing.T) {
	t.Parallel()
	lag := outcome(t, func(f *drill.Fleet) (time.Duration, error) { return f.SilentLink(t.Context(), 300*time.Millisecond) })
	assert.Less(t, lag, time.Second)
}

func TestTheLoaderAnswersWithEveryNodeDeadOrHung(t *testing.T) {
	for name, hang := range map[string]bool{"dead": false, "hung": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			timed := starvation.Watch(t)
			calls := outcome(t, func(f *drill.Fleet) ([]drill.Call, error) { return f.Outage(t.Context(), hang, 1500*time.Millisecond) })
			var later []time.Duration
			for _, call := range calls {
				if assert.Less(t, call.Took, 5*time.Second); call.Began > 500*time.Millisecond {
					later = append(later, call.Took)
				}
			}
			require.NotEmpty(t, later)
			slices.Sort(later)
			assert.Less(timed, later[len(later)/2], 50*time.Millisecond, "calls still wait for the nodes")
		})
	}
}

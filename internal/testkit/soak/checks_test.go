package soak

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest/relay"
)

// update gives row 0 a new version.
func update(t *testing.T, l *ledger, o outcome) *record {
	t.Helper()
	version, ok := l.take(0, 0)
	require.True(t, ok)
	l.release(0, o)
	return &record{Version: version, Padding: padding(version)}
}

func TestTheLedgerJudgesAnswers(t *testing.T) {
	l := new(ledger)
	old, unsure, twice, latest := update(t, l, landed), update(t, l, failed), update(t, l, repeated), update(t, l, landed)
	floor := l.rows[0].floor.Load()

	assert.NoError(t, l.judge(0, floor, latest))
	assert.NoError(t, l.judge(0, old.Version, old), "the read began before the later writes")
	assert.ErrorIs(t, l.judge(0, floor, old), errStale)
	assert.ErrorIs(t, l.judge(0, floor, nil), errStale, "the row exists")
	assert.NoError(t, l.judge(0, floor, unsure), "a failed Set may land at any time")
	assert.NoError(t, l.judge(0, floor, twice), "and so may one that was sent twice")
	unsure.Loaded = true
	assert.ErrorIs(t, l.judge(0, floor, unsure), errStale, "a load may not")
	assert.ErrorContains(t, l.judge(1, 0, latest), "never written")
	latest.Padding += "x"
	assert.ErrorContains(t, l.judge(0, floor, latest), "never written")
}

func TestOnlyARemovalExcusesAMiss(t *testing.T) {
	l := new(ledger)
	mustExist := func() bool { return l.mustExist(0, l.rows[0].floor.Load()) }
	assert.False(t, mustExist(), "it was never written")
	update(t, l, landed)
	update(t, l, failed)
	assert.True(t, mustExist(), "a failed Set removes nothing")

	l.beginRemoval(0)
	assert.False(t, mustExist(), "a removal is under way")
	update(t, l, landed)
	l.landRemoval(0)
	assert.False(t, mustExist(), "it may have landed after the Set")
	update(t, l, landed)
	assert.True(t, mustExist())

	l.beginRemoval(0)
	update(t, l, landed)
	update(t, l, landed)
	assert.False(t, mustExist(), "a failed removal may land at any time")
	l.settle()
	assert.False(t, mustExist(), "and may have done so")
	update(t, l, landed)
	assert.True(t, mustExist())
}

func TestOnlyACacheMayStartAHistoryAgain(t *testing.T) {
	acknowledged := history{Origin: 5, Latest: [updaters]uint32{1: 8}}
	floors := [updaters]progress{1: acknowledged.progressOf(1)}
	for name, c := range map[string]struct {
		got          *history
		cache, store error
	}{
		"the same":          {&acknowledged, nil, nil},
		"a later update":    {&history{Origin: 5, Latest: [updaters]uint32{1: 9}}, nil, nil},
		"an earlier update": {&history{Origin: 5, Latest: [updaters]uint32{0: 9, 1: 7}}, errLost, errLost},
		"an earlier origin": {&history{Origin: 4, Latest: [updaters]uint32{1: 9}}, errLost, errLost},
		"a later origin":    {&history{Origin: 9}, nil, errLost},
		"a miss":            {nil, nil, errLost},
	} {
		assert.ErrorIs(t, promises{}.judgeHistory(floors, c.got), c.cache, name)
		assert.ErrorIs(t, promises{keepsWrites: true}.judgeHistory(floors, c.got), c.store, name)
	}
}

func TestADeadClientsRowsAreFreed(t *testing.T) {
	l := new(ledger)
	l.take(0, 1)
	l.take(1, 2)
	l.abandon(1)
	_, freed := l.take(0, 3)
	_, stolen := l.take(1, 3)
	assert.True(t, freed)
	assert.False(t, stolen)
}

func TestAFloorAgesInASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := new(ledger)
		go l.age(t.Context())
		version := update(t, l, landed).Version
		time.Sleep(promisedLag - time.Millisecond)
		assert.Zero(t, l.rows[0].agedFloor.Load())
		time.Sleep(50 * time.Millisecond)
		assert.Equal(t, version, l.rows[0].agedFloor.Load())
	})
}

func TestTheWatchdogFindsAStuckCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, start := newWatchdog(new(tally)), time.Now()
		go w.watch(reading, "Get", func() error { <-t.Context().Done(); return nil }) //nolint:errcheck // always nil
		err := w.run(t.Context())
		require.ErrorIs(t, err, errStuck)
		assert.ErrorContains(t, err, "Get has not returned")
		assert.ErrorContains(t, err, t.Name(), "the stacks")
		assert.InDelta(t, callLimits[reading].limit, time.Since(start), float64(2*tick))
	})
}

func TestTheWatchdogForgivesAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatchdog(new(tally))
		assert.NoError(t, w.watch(reading, "Get", func() error {
			time.Sleep(time.Hour)
			return w.tick()
		}))
	})
}

func TestEachGaugeHasALimit(t *testing.T) {
	for g := range gauges {
		var trend trend
		require.NoError(t, trend.add(readings{g: 0}))
		assert.NoError(t, trend.add(readings{g: gaugeLimits[g].limit}))
		assert.ErrorIs(t, trend.add(readings{g: gaugeLimits[g].limit + 1}), errGrowth, "small steps add up")
	}
}

func TestAThinRunProvesNothing(t *testing.T) {
	p := promises{keepsWrites: true}
	enough := counts{keysRead: 1000, localHits: 100, remoteHits: 100, loads: 100, acknowledgedWrites: 100, updates: 100, guardedReads: 100}
	assert.NoError(t, p.proves(enough, 1))
	assert.ErrorIs(t, p.proves(enough, 0), errNoProof)
	for c, n := range map[counter]uint64{
		keysRead: 1e6, localHits: 0, remoteHits: 0, loads: 0, acknowledgedWrites: 0, updates: 0, guardedReads: 0,
	} {
		thin := enough
		thin[c] = n
		assert.ErrorIs(t, p.proves(thin, 1), errNoProof, c)
	}
}

func TestASeedFixesTheFaults(t *testing.T) {
	for _, m := range modes {
		plan := func(seed uint64, number int, storm time.Duration) round {
			f := fleet{config: Config{Seed: seed}, mode: m, addrs: make([]string, m.nodes+2)}
			f.links = map[target]*relay.Relay{{2, 0}: nil, {2, 1}: nil, {2, 2}: nil, {3, 1}: nil}
			return f.plan(number, storm)
		}
		for seed := range uint64(20) {
			r := plan(seed, 2, longestStorm)
			assert.Equal(t, r, plan(seed, 2, longestStorm))
			assert.NotEqual(t, r, plan(seed+1, 2, longestStorm))
			assert.NotEqual(t, r, plan(seed, 4, longestStorm))
			assert.Less(t, r.nodes[0], m.nodes, "the list shares a node with home")

			free := map[target]time.Duration{}
			for _, f := range r.faults {
				assert.GreaterOrEqual(t, f.at, free[f.target], f)
				free[f.target] = f.at + f.lasts
				assert.LessOrEqual(t, free[f.target], longestStorm, f)
			}
			assert.NotEmpty(t, plan(seed, 1, minDuration/2).faults)
		}
	}
}

func TestAwaitGivesUpWithTheLastError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		assert.ErrorIs(t, await(t.Context(), recoveryPatience, func() error { return errNoRecovery }), errNoRecovery)
		assert.Equal(t, recoveryPatience, time.Since(start))
	})
}

package soak

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

// update gives row 0 a new version.
func update(t *testing.T, l *ledger, acknowledged bool) *record {
	t.Helper()
	version, ok := l.take(0, 0)
	require.True(t, ok)
	l.release(0, acknowledged)
	return &record{Version: version, Padding: padding(version)}
}

func TestTheLedgerJudgesAnswers(t *testing.T) {
	l := new(ledger)
	old, failed, latest := update(t, l, true), update(t, l, false), update(t, l, true)
	floor := l.rows[0].floor.Load()

	assert.NoError(t, l.judge(0, floor, latest))
	assert.NoError(t, l.judge(0, old.Version, old), "the read began before the later writes")
	assert.ErrorIs(t, l.judge(0, floor, old), errStale)
	assert.ErrorIs(t, l.judge(0, floor, nil), errStale, "the row exists")
	assert.NoError(t, l.judge(0, floor, failed), "a failed Set may land at any time")
	failed.Loaded = true
	assert.ErrorIs(t, l.judge(0, floor, failed), errStale, "a load may not")
	assert.ErrorContains(t, l.judge(1, 0, latest), "never written")
	latest.Padding += "x"
	assert.ErrorContains(t, l.judge(0, floor, latest), "never written")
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
		version := update(t, l, true).Version
		time.Sleep(promisedLag - time.Millisecond)
		assert.Zero(t, l.rows[0].agedFloor.Load())
		time.Sleep(50 * time.Millisecond)
		assert.Equal(t, version, l.rows[0].agedFloor.Load())
	})
}

// A flawedStore changes the namespaces of a sound one.
type flawedStore struct {
	store.Store
	flaw func(store.Namespace) store.Namespace
}

func (s flawedStore) Open(spec store.Spec) (store.Namespace, error) {
	namespace, err := s.Store.Open(spec)
	return s.flaw(namespace), err
}

type (
	losesDeletes struct{ store.Namespace }
	losesNotices struct{ store.Namespace }
	failsReads   struct{ store.Namespace }
	silence      struct{}
)

func (losesDeletes) Delete(context.Context, string) error { return nil }
func (n losesNotices) Watch(store.Listener) func()        { return n.Namespace.Watch(silence{}) }
func (silence) Changed(string)                            {}
func (silence) Cleared()                                  {}

func (failsReads) Get(context.Context, string) ([]byte, bool, error) {
	return nil, false, errors.New("broken")
}

// serve writes through one access and reads through another, until a check fails.
func serve(t *testing.T, tiered bool, flaw func(store.Namespace) store.Namespace) (err error) {
	synctest.Test(t, func(t *testing.T) {
		l, remote := new(ledger), flawedStore{storetest.NewMemory(), flaw}
		go l.age(t.Context())
		s := service{newWatchdog(&l.tallies[0]), l, 0, redisbackend.Remap, slog.New(slog.DiscardHandler)}
		open := func(tiered bool) *cache {
			c, err := s.openRows(&access{store: remote}, tiered)
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, c.Close()) })
			return c
		}
		reader, writer, r := open(tiered), open(false), rand.New(rand.NewPCG(1, 1))
		for i := 0; i < 500 && err == nil; i++ {
			err = errors.Join(s.write(r, writer), s.read(r, reader))
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(loadTimeout) // for loaders that have outlived their callers
	})
	return err
}

func TestAServiceFindsTheFlawsOfItsStore(t *testing.T) {
	for _, tiered := range []bool{false, true} {
		assert.NoError(t, serve(t, tiered, func(n store.Namespace) store.Namespace { return n }))
		assert.ErrorIs(t, serve(t, tiered, func(n store.Namespace) store.Namespace { return losesDeletes{n} }), errStale)
	}
	assert.ErrorIs(t, serve(t, true, func(n store.Namespace) store.Namespace { return losesNotices{n} }), errStale)
	assert.ErrorContains(t, serve(t, false, func(n store.Namespace) store.Namespace { return failsReads{n} }), "should not: broken")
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
	enough := counts{keysRead: 1000, localHits: 100, remoteHits: 100, loads: 100, acknowledgedWrites: 100}
	assert.NoError(t, proves(enough, 1))
	assert.ErrorIs(t, proves(enough, 0), errNoProof)
	for c, n := range map[counter]uint64{keysRead: 1e6, localHits: 0, remoteHits: 0, loads: 0, acknowledgedWrites: 0} {
		thin := enough
		thin[c] = n
		assert.ErrorIs(t, proves(thin, 1), errNoProof, c)
	}
}

func TestASeedFixesTheFaults(t *testing.T) {
	for seed := range uint64(50) {
		r := plan(seed, 2, longestStorm, redisbackend.Remap)
		assert.Equal(t, r, plan(seed, 2, longestStorm, redisbackend.Remap))
		assert.NotEqual(t, r, plan(seed+1, 2, longestStorm, redisbackend.Remap))
		assert.NotEqual(t, r, plan(seed, 4, longestStorm, redisbackend.Remap))
		assert.Less(t, r.nodes[0], homeServers, "the list shares a node with home")

		free := map[target]time.Duration{}
		for _, f := range r.faults {
			assert.GreaterOrEqual(t, f.at, free[f.target], f)
			free[f.target] = f.at + f.lasts
			assert.LessOrEqual(t, free[f.target], longestStorm, f)
		}
		assert.NotEmpty(t, plan(seed, 1, minDuration/2, redisbackend.Fixed).faults)
	}
}

func TestAwaitGivesUpWithTheLastError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		assert.ErrorIs(t, await(t.Context(), recoveryPatience, func() error { return errNoRecovery }), errNoRecovery)
		assert.Equal(t, recoveryPatience, time.Since(start))
	})
}

package engine_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

type (
	intTx = shardcache.Tx[int, int]
)

// Starting a backend takes a while, so each configuration makes all these checks.
func TestUpdate(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, c *shardcache.Cache[string, user]) {
		updateSeesAndChanges(t, c)
		updateIsAllOrNothing(t, c)
		transfersKeepTheirSum(t, c)
		require.NoError(t, c.Close())
		assert.ErrorIs(t, c.Update(t.Context(), []string{"k"}, func(*userTx) error { return nil }), shardcache.ErrClosed)
	})
}

func updateSeesAndChanges(t *testing.T, c *shardcache.Cache[string, user]) {
	require.NoError(t, c.SetMany(t.Context(), map[string]user{"{u}kept": {Age: 1}, "{u}set": {Age: 2}, "{u}gone": {Age: 3}}))
	assertHit(t, c, "{u}set", user{Age: 2}) // which leaves a copy in a local tier
	require.NoError(t, c.Update(t.Context(), []string{"{u}kept", "{u}set", "{u}gone", "{u}new", "{u}set"}, func(tx *userTx) error {
		old, found := tx.Get("{u}set")
		assert.True(t, found)
		_, found = tx.Get("{u}new")
		assert.False(t, found)
		tx.Set("{u}set", user{Age: old.Age + 10})
		tx.SetWithTTL("{u}new", user{Age: 4}, time.Hour)
		tx.Delete("{u}gone")
		changed, _ := tx.Get("{u}set")
		_, found = tx.Get("{u}gone")
		assert.True(t, changed.Age == 12 && !found, "the function sees its own writes")
		return nil
	}))
	assertHit(t, c, "{u}kept", user{Age: 1})
	assertHit(t, c, "{u}set", user{Age: 12})
	assertHit(t, c, "{u}new", user{Age: 4})
	assertMiss(t, c, "{u}gone")
	assert.NoError(t, c.Update(t.Context(), nil, func(*userTx) error { return nil }))
}

func updateIsAllOrNothing(t *testing.T, c *shardcache.Cache[string, user]) {
	require.NoError(t, c.Set(t.Context(), "k", user{Age: 1}))
	update := func(then func(*userTx) error) error {
		return c.Update(t.Context(), []string{"k"}, func(tx *userTx) error {
			tx.Set("k", user{Age: 2})
			return then(tx)
		})
	}
	assert.Equal(t, assert.AnError, update(func(*userTx) error { return assert.AnError }))
	assert.ErrorContains(t, update(func(tx *userTx) error { tx.Delete("other"); return nil }), "not passed to Update")
	assert.Panics(t, func() { _ = update(func(*userTx) error { panic("in the function") }) })
	assertHit(t, c, "k", user{Age: 1})
	require.NoError(t, update(func(*userTx) error { return nil }), "the panic left the key free")
	assertHit(t, c, "k", user{Age: 2})
}

func transfersKeepTheirSum(t *testing.T, c *shardcache.Cache[string, user]) {
	const accounts, writers, transfers = 12, 8, 40
	var keys []string
	for i := range accounts {
		keys = append(keys, fmt.Sprint("{bank}", i))
	}
	audit := func() (sum, moves int) {
		assert.NoError(t, c.Update(t.Context(), keys, func(tx *userTx) error {
			sum, moves = 0, 0
			for _, key := range keys {
				u, _ := tx.Get(key)
				sum, moves = sum+u.Age, moves+len(u.Name)
			}
			return nil
		}))
		return sum, moves
	}
	var running sync.WaitGroup
	for w := range writers {
		running.Go(func() {
			for i := range transfers {
				from, to := keys[(w+i)%accounts], keys[(w+i+1+i%5)%accounts]
				assert.NoError(t, c.Update(t.Context(), []string{from, to}, func(tx *userTx) error {
					payer, _ := tx.Get(from)
					payee, _ := tx.Get(to)
					tx.Set(from, user{Name: payer.Name + "x", Age: payer.Age - i})
					tx.Set(to, user{Name: payee.Name, Age: payee.Age + i})
					return nil
				}))
				if sum, _ := audit(); i%8 == 0 {
					assert.Zero(t, sum)
				}
			}
		})
	}
	running.Wait()
	sum, moves := audit()
	assert.Equal(t, [2]int{0, writers * transfers}, [2]int{sum, moves})
}

// addTen adds 10 to key 1, calls meanwhile in the middle of its first attempt, and
// returns the values that the attempts saw, with -1 for a miss.
func addTen(t *testing.T, c *intCache, meanwhile func()) (seen []int) {
	t.Helper()
	require.NoError(t, c.Update(t.Context(), []int{1}, func(tx *intTx) error {
		value, found := tx.Get(1)
		if !found {
			value = -1
		}
		if seen = append(seen, value); len(seen) == 1 {
			meanwhile()
		}
		tx.Set(1, value+10)
		return nil
	}))
	return seen
}

func TestUpdateStartsOverAfterAnyChange(t *testing.T) {
	ctx := context.Background()
	for name, test := range map[string]struct {
		meanwhile func(c *intCache) error
		seen      []int
	}{
		"nothing": {func(c *intCache) error { _, _, err := c.Get(ctx, 1); return err }, []int{1}},
		"set":     {func(c *intCache) error { return c.Set(ctx, 1, 2) }, []int{1, 2}},
		"delete":  {func(c *intCache) error { return c.Delete(ctx, 1) }, []int{1, -1}},
		"clear":   {func(c *intCache) error { return c.Clear(ctx) }, []int{1, -1}},
		"expiry":  {func(*intCache) error { time.Sleep(time.Hour); return nil }, []int{1, -1}},
		"growth": {func(c *intCache) (err error) {
			for key := 2; key < 90; key++ {
				err = errors.Join(err, c.Set(ctx, key, 0))
			}
			return errors.Join(err, c.Set(ctx, 1, 2))
		}, []int{1, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			inEveryPlace(t, intOptions{TTL: time.Minute}, func(t *testing.T, c *intCache) {
				require.NoError(t, c.Set(ctx, 1, 1))
				assert.Equal(t, test.seen, addTen(t, c, func() { assert.NoError(t, test.meanwhile(c)) }))
				assert.Equal(t, test.seen[len(test.seen)-1]+10, cached(t, c, 1))
			})
		})
	}
}

func TestUpdateAndLoadsDoNotOverwriteEachOther(t *testing.T) {
	inEveryPlace(t, intOptions{NotFoundTTL: time.Minute}, func(t *testing.T, c *intCache) {
		assert.Equal(t, []int{-1, 5}, addTen(t, c, func() {
			<-begin(t.Context(), c, 1, func(context.Context, int) (int, error) { return 5, nil })
		}))

		require.NoError(t, c.Delete(t.Context(), 1))
		release := make(chan struct{})
		late := begin(t.Context(), c, 1, func(context.Context, int) (int, error) { <-release; return 5, nil })
		synctest.Wait()
		addTen(t, c, func() {})
		close(release)
		<-late
		assert.Equal(t, 9, cached(t, c, 1))

		require.NoError(t, c.Delete(t.Context(), 1))
		<-begin(t.Context(), c, 1, func(context.Context, int) (int, error) { return 0, shardcache.ErrNotFound })
		assert.Equal(t, []int{-1}, addTen(t, c, func() {}), "a record that there is no value is a miss")
	})
}

func TestUpdateWaitsForItsTurnOnlyAsLongAsItsContext(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		addTen(t, c, func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			assert.ErrorIs(t, c.Update(ctx, []int{3, 2, 1}, func(*intTx) error { return nil }), context.DeadlineExceeded)
			assert.NoError(t, c.Update(t.Context(), []int{2, 3}, func(*intTx) error { return nil }), "other keys are free")
		})
		addTen(t, c, func() {})
		assert.Equal(t, 19, cached(t, c, 1))
	})
}

func TestUpdateThatIsAlwaysOvertakenEndsWithItsContext(t *testing.T) {
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, c.Update(ctx, []int{1}, func(tx *intTx) error {
			time.Sleep(100 * time.Millisecond)
			tx.Set(1, -1)
			return c.Set(t.Context(), 1, 7)
		}), context.DeadlineExceeded)
		assert.Equal(t, 7, cached(t, c, 1))
	})
}

// An Update that missed a Set would bring an older value back.
func TestUpdateLosesNoRaceWithOverwrites(t *testing.T) {
	const step, maxSets, enough = 2, 1_000_000, 5000
	var attempts atomic.Int32
	c := newRealTimeCache(t, intOptions{MaxEntries: 100})
	var updater sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	updater.Go(func() {
		for ctx.Err() == nil {
			_ = c.Update(ctx, []int{1, 2}, func(tx *intTx) error { // it can only be cancelled
				value, _ := tx.Get(1)
				tx.Set(1, value|1)
				attempts.Add(1)
				runtime.Gosched()
				return nil
			})
		}
	})
	for i := 1; i <= maxSets && attempts.Load() < enough && !t.Failed(); i++ {
		require.NoError(t, c.Set(t.Context(), 1, i*step))
		for range 4 {
			runtime.Gosched()
			if got := cached(t, c, 1) / step; got != i {
				t.Errorf("after Set %d, the value is that of Set %d", i, got)
			}
		}
	}
	stop()
	updater.Wait()
}

func TestUpdateReadsTheStoreAndNotItsCopy(t *testing.T) {
	remote := storetest.NewMemory()
	c := newRealTimeCache(t, intOptions{Remote: remote, MaxEntries: 10})
	remote.SetUnreachable(true)
	_, err := c.GetOrLoad(t.Context(), 1, func(context.Context, int) (int, error) { return 5, nil }) // kept in the tier alone
	require.NoError(t, err)
	assert.ErrorIs(t, c.Update(t.Context(), []int{1}, func(*intTx) error { return nil }), storetest.ErrUnreachable)
	remote.SetUnreachable(false)
	assert.Equal(t, []int{-1}, addTen(t, c, func() {}))
	assert.Equal(t, 9, cached(t, c, 1))
}

func TestUpdateKeepsTheBoundAndTellsOfRemovals(t *testing.T) {
	var c *intCache
	var log removalLog
	c = newRealTimeCache(t, intOptions{MaxWeight: 10, Weigher: weighByValue, OnRemove: func(key, value int, cause shardcache.Cause) {
		log.Add(key, value, cause)
		assert.NoError(t, c.Update(t.Context(), []int{key}, func(*intTx) error { return nil }), "the turn is over")
	}})
	setBoth := func(first, second int) error {
		return c.Update(t.Context(), []int{1, 2}, func(tx *intTx) error {
			tx.Set(1, first)
			tx.Set(2, second)
			return nil
		})
	}
	require.NoError(t, setBoth(3, 4))
	assert.ErrorContains(t, setBoth(5, 11), "MaxWeight")
	assert.Equal(t, 3, cached(t, c, 1))
	assert.Empty(t, log.Take())
	require.NoError(t, setBoth(6, 7))
	assert.GreaterOrEqual(t, len(log.Take()), 3)
	assert.LessOrEqual(t, c.Stats().Weight, int64(10))
}

func TestUpdateRefusesBadKeys(t *testing.T) {
	c, err := shardcache.New(shardcache.Options[float64, int]{MaxEntries: 10})
	require.NoError(t, err)
	defer c.Close()
	assert.ErrorContains(t, c.Update(t.Context(), []float64{math.NaN()}, nil), "NaN")
	assert.ErrorIs(t, c.Update(t.Context(), make([]float64, store.MaxUpdateKeys+1), nil), shardcache.ErrTooLarge)
}

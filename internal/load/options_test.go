package load_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

func TestNotFoundIsRememberedForItsTTL(t *testing.T) {
	inEveryPlace(t, intOptions{NotFoundTTL: time.Minute}, func(t *testing.T, c *intCache) {
		db := new(database)
		for range 3 {
			assert.ErrorIs(t, getOrLoad(t, c, -1, db).Err, shardcache.ErrNotFound)
			values, err := c.GetOrLoadMany(t.Context(), []int{-1, -2}, db.LoadMany)
			assert.NoError(t, err)
			assert.Empty(t, values)
			values, err = c.GetMany(t.Context(), []int{-1, -2})
			assert.NoError(t, err)
			assert.Empty(t, values)
			assert.Equal(t, -1, cached(t, c, -1))
			elapse(30 * time.Second)
		}
		assert.Equal(t, [][]int{{-1}, {-2}, {-1}, {-2}}, db.Calls())
		require.NoError(t, c.Set(t.Context(), -1, 5))
		assert.Equal(t, answer(5, nil), getOrLoad(t, c, -1, db))
	})
	inEveryPlace(t, intOptions{}, func(t *testing.T, c *intCache) {
		db := new(database)
		getOrLoad(t, c, -1, db)
		getOrLoad(t, c, -1, db)
		assert.Len(t, db.Calls(), 2)
	})
}

func TestUsersFunctionsNeverSeeANotFoundRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log removalLog
		c := newCache(t, intOptions{
			MaxWeight: 2, NotFoundTTL: time.Minute, OnRemove: log.Add,
			Weigher: func(key, _ int) int64 { assert.Positive(t, key); return 1 },
		})
		for key := -10; key < 0; key++ {
			getOrLoad(t, c, key, new(database))
		}
		assert.Equal(t, 2, c.Stats().Entries)
		require.NoError(t, c.Clear(t.Context()))
		assert.Empty(t, log.Take())
	})
}

func TestRefreshReloadsInTheBackgroundWhileHitsGoOn(t *testing.T) {
	inEveryPlace(t, intOptions{TTL: time.Hour, RefreshAfter: time.Minute}, func(t *testing.T, c *intCache) {
		db := &database{Delay: 3 * time.Second}
		require.NoError(t, c.SetMany(t.Context(), map[int]int{1: 1, 2: 2, 3: 3}))
		db.Version.Store(10)
		elapse(59 * time.Second)
		assert.Equal(t, answer(1, nil), getOrLoad(t, c, 1, db))
		elapse(time.Second)
		assert.Empty(t, db.Calls())

		for range 29 {
			assert.Equal(t, answer(1, nil), getOrLoad(t, c, 1, db))
			synctest.Wait()
			_, err := c.GetOrLoadMany(t.Context(), []int{1, 2, 3}, db.LoadMany)
			assert.NoError(t, err)
			elapse(100 * time.Millisecond)
		}
		require.NoError(t, c.Set(t.Context(), 3, 50))
		elapse(time.Second)
		assert.Equal(t, [][]int{{1}, {2, 3}}, db.Calls())
		assert.Equal(t, []int{11, 12, 50}, []int{cached(t, c, 1), cached(t, c, 2), cached(t, c, 3)})
		assert.EqualValues(t, 2, c.Stats().Refreshes)
	})
}

func TestFailedRefreshKeepsTheValueAndIsPaced(t *testing.T) {
	inEveryPlace(t, intOptions{TTL: time.Hour, RefreshAfter: time.Minute}, func(t *testing.T, c *intCache) {
		db := new(database)
		db.Down.Store(true)
		require.NoError(t, c.SetMany(t.Context(), map[int]int{1: 50, -1: 50}))
		elapse(time.Minute)
		for range 100 {
			assert.Equal(t, answer(50, nil), getOrLoad(t, c, 1, db))
			elapse(50 * time.Millisecond)
		}
		assert.InDelta(t, 4, len(db.Calls()), 1)

		db.Down.Store(false)
		assert.Equal(t, answer(50, nil), getOrLoad(t, c, -1, db))
		synctest.Wait()
		assert.Equal(t, -1, cached(t, c, -1), "the row has gone")
	})
}

func TestRefreshesAreBounded(t *testing.T) {
	inEveryPlace(t, intOptions{RefreshAfter: time.Minute}, func(t *testing.T, c *intCache) {
		db := &database{Delay: time.Second}
		for key := range 100 {
			require.NoError(t, c.Set(t.Context(), key, key))
		}
		elapse(time.Minute)
		for _, want := range []int{32, 64, 96, 100} {
			for key := range 100 {
				getOrLoad(t, c, key, db)
			}
			elapse(2 * time.Second)
			assert.Len(t, db.Calls(), want)
		}
	})
}

func TestStaleIfError(t *testing.T) {
	inEveryPlace(t, intOptions{TTL: time.Minute, StaleIfError: time.Hour}, func(t *testing.T, c *intCache) {
		db := &database{Delay: time.Second}
		require.NoError(t, c.SetMany(t.Context(), map[int]int{1: 51, 2: 52, 3: 53, 4: 54, -1: 55}))
		assert.Equal(t, 51, cached(t, c, 1))
		elapse(2 * time.Minute)
		assert.Equal(t, -1, cached(t, c, 1))
		assert.Equal(t, answer(4, nil), getOrLoad(t, c, 4, db), "a loader that works comes first")
		assert.ErrorIs(t, getOrLoad(t, c, -1, db).Err, shardcache.ErrNotFound)

		db.Down.Store(true)
		assert.Equal(t, answer(51, nil), getOrLoad(t, c, 1, db))
		require.NoError(t, c.Delete(t.Context(), 2))
		during := begin(t.Context(), c, 3, db.Load)
		require.NoError(t, c.Delete(t.Context(), 3))
		assert.Equal(t, errDatabase, (<-during).Err)
		values, err := c.GetOrLoadMany(t.Context(), []int{1, 2, -1}, db.LoadMany)
		assert.Equal(t, map[int]int{1: 51}, values)
		assert.ElementsMatch(t, []int{2, -1}, cachetest.FailedKeys[int](t, err))
		assert.EqualValues(t, 2, c.Stats().StaleAnswers)

		elapse(2 * time.Hour)
		assert.Equal(t, errDatabase, getOrLoad(t, c, 1, db).Err)
		assert.Zero(t, c.Stats().Entries)
	})
}

func TestJitterOnlyShortens(t *testing.T) {
	inEveryPlace(t, intOptions{TTL: 100 * time.Second, TTLJitter: 0.2}, func(t *testing.T, c *intCache) {
		var keys []int
		for key := range 200 {
			require.NoError(t, c.Set(t.Context(), key, key))
			getOrLoad(t, c, 200+key, new(database))
			keys = append(keys, key, 200+key)
		}
		left := func(after time.Duration) int {
			elapse(after)
			values, err := c.GetMany(t.Context(), keys)
			assert.NoError(t, err)
			return len(values)
		}
		assert.Equal(t, 400, left(80*time.Second-1))
		assert.InDelta(t, 200, left(10*time.Second), 70)
		assert.Zero(t, left(10*time.Second+1))
	})
}

func TestLoadTimeAddsUpTheLoadersCalls(t *testing.T) {
	inEveryPlace(t, intOptions{TTL: time.Hour}, func(t *testing.T, c *intCache) {
		db := &database{Delay: time.Second}
		getOrLoad(t, c, 1, db)
		getOrLoad(t, c, 1, db)
		db.Down.Store(true)
		_, err := c.GetOrLoadMany(t.Context(), []int{2, 3}, db.LoadMany)
		require.ErrorIs(t, err, errDatabase)
		assert.Equal(t, 2*time.Second, c.Stats().LoadTime)
	})
}

func TestLoadedValuesThatCannotBeStoredAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := shardcache.New(shardcache.Options[int, []byte]{Remote: storetest.NewMemory(), Logger: discardLog})
		require.NoError(t, err)
		defer c.Close()
		value, err := c.GetOrLoad(t.Context(), 1, func(context.Context, int) ([]byte, error) {
			return make([]byte, store.MaxValueSize+1), nil
		})
		require.NoError(t, err)
		assert.Equal(t, store.MaxValueSize+1, len(value))
		assert.EqualValues(t, 1, c.Stats().Unstorable)
	})
}

package remote_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/store/storetest"
)

func countEntries[K comparable, V any](_ context.Context, _ string, entries iter.Seq2[K, V]) (int, error) {
	return len(maps.Collect(entries)), nil
}

func sum(a, b int) int { return a + b }

func TestRangeAndGatherSeeEveryEntry(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, c *shardcache.Cache[string, user]) {
		want, got := map[string]user{}, map[string]user{}
		for i := range 1500 {
			want[fmt.Sprint("key", i)] = user{Name: "ann", Age: i}
		}
		require.NoError(t, c.SetMany(t.Context(), want))
		total, err := shardcache.Gather(t.Context(), c, 2, countEntries, sum)
		if errors.Is(err, errors.ErrUnsupported) {
			t.Skip(err)
		}
		require.NoError(t, err)
		assert.Equal(t, len(want), total)

		visits := 0
		require.NoError(t, c.Range(t.Context(), func(string, user) bool { visits++; return visits < 3 }))
		assert.Equal(t, 3, visits)

		require.NoError(t, c.Range(t.Context(), func(key string, u user) bool {
			_, again := got[key]
			assert.False(t, again, key)
			got[key] = u
			return u.Age%10 != 0 || assert.NoError(t, c.Delete(t.Context(), key))
		}))
		assert.Equal(t, want, got)

		require.NoError(t, c.Close())
		assert.ErrorIs(t, c.Range(t.Context(), nil), shardcache.ErrClosed)
	})
}

func TestRangeLeavesOutWhatGetWouldMiss(t *testing.T) {
	inEveryPlace(t, intOptions{NotFoundTTL: time.Hour, TTL: time.Hour, StaleIfError: time.Hour}, func(t *testing.T, c *intCache) {
		require.NoError(t, c.Set(t.Context(), 1, 1))
		require.NoError(t, c.SetWithTTL(t.Context(), 2, 2, time.Second))
		<-begin(t.Context(), c, 3, func(context.Context, int) (int, error) { return 0, shardcache.ErrNotFound })
		time.Sleep(time.Minute)
		total, err := shardcache.Gather(t.Context(), c, 1, countEntries, sum)
		require.NoError(t, err)
		assert.Equal(t, 1, total)
	})
}

func TestGatherBoundsItsConcurrencyAndNamesFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, intOptions{MaxEntries: 100_000, Shards: 8})
		broken, start := errors.New("broken"), time.Now()
		total, err := shardcache.Gather(t.Context(), c, 3, func(_ context.Context, name string, _ iter.Seq2[int, int]) (int, error) {
			if time.Sleep(time.Second); name == "5" {
				return 100, broken
			}
			return 1, nil
		}, sum)
		assert.Equal(t, 3*time.Second, time.Since(start), "eight partitions, three at a time")
		assert.Equal(t, 7, total)
		assert.ErrorIs(t, err, broken)
		assert.ErrorContains(t, err, `partition "5"`)

		assert.Panics(t, func() {
			_, _ = shardcache.Gather(t.Context(), c, 3, countEntries, func(int, int) int { panic("in merge") })
		})
		_, err = shardcache.Gather(t.Context(), c, 0, countEntries, sum)
		assert.ErrorContains(t, err, "1 or more")
	})
}

func TestAFailedScanIsNeverAnEmptyOne(t *testing.T) {
	remote := storetest.NewMemory()
	c := newRealTimeCache(t, intOptions{Remote: remote})
	remote.SetUnreachable(true)
	_, err := shardcache.Gather(t.Context(), c, 2, countEntries, sum)
	assert.ErrorIs(t, err, storetest.ErrUnreachable)
	assert.ErrorIs(t, c.Range(t.Context(), nil), storetest.ErrUnreachable)
}

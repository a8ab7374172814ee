package remote_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/cachetest"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

// unguarded is a store that cannot vouch for copies, as behind a proxy.
type unguarded struct{ *storetest.Memory }

type unguardedNamespace struct{ store.Namespace }

func (s unguarded) Open(spec store.Spec) (store.Namespace, error) {
	namespace, err := s.Memory.Open(spec)
	return unguardedNamespace{namespace}, err
}

func (n unguardedNamespace) Look(ctx context.Context, keys []string, found []store.Found) error {
	err := n.Namespace.Look(ctx, keys, found)
	for i := range found {
		found[i].Guard = nil
	}
	return err
}

// inAnOutage runs a test 5 seconds into an outage, on a cache with copies of the keys 1 to 3.
func inAnOutage(t *testing.T, staleIfOffline time.Duration, test func(t *testing.T, memory *storetest.Memory, c *intCache)) {
	for _, guarded := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			memory := storetest.NewMemory()
			options := intOptions{Remote: memory, MaxEntries: 100, TTL: time.Hour, StaleIfOffline: staleIfOffline}
			if !guarded {
				options.Remote = unguarded{memory}
			}
			c := newCache(t, options)
			require.NoError(t, c.SetMany(t.Context(), map[int]int{1: 50, 2: 50}))
			require.NoError(t, c.SetWithTTL(t.Context(), 3, 50, 10*time.Second))
			require.Len(t, valuesOf(t, c, 1, 2, 3), 3)
			memory.SetUnreachable(true)
			elapse(5 * time.Second)
			test(t, memory, c)
		})
	}
}

func TestCopiesAnswerThroughAnOutageForStaleIfOffline(t *testing.T) {
	inAnOutage(t, time.Minute, func(t *testing.T, _ *storetest.Memory, c *intCache) {
		db := new(database)
		assert.Equal(t, answer(50, nil), getOrLoad(t, c, 1, db))
		assert.Equal(t, map[int]int{1: 50, 2: 50, 3: 50}, valuesOf(t, c, 1, 2, 3))
		assert.EqualValues(t, 4, c.Stats().StaleAnswers)

		assert.Error(t, c.Set(t.Context(), 2, 60))
		assert.Equal(t, answer(2, nil), getOrLoad(t, c, 2, db), "this process has written it")
		elapse(54 * time.Second)
		assert.Equal(t, map[int]int{1: 50, 2: 2}, valuesOf(t, c, 1, 2, 3), "3 has expired")
		elapse(2 * time.Second)
		assert.Equal(t, -1, cached(t, c, 1))
	})
	inAnOutage(t, 0, func(t *testing.T, _ *storetest.Memory, c *intCache) {
		assert.Empty(t, valuesOf(t, c, 1, 2, 3))
	})
}

func TestCopiesAreDroppedWhenTheStoreIsBack(t *testing.T) {
	inAnOutage(t, time.Minute, func(t *testing.T, memory *storetest.Memory, c *intCache) {
		assert.Equal(t, 50, cached(t, c, 1))
		memory.SetUnreachable(false)
		elapse(time.Second)
		assert.Zero(t, c.Stats().Entries)
		memory.SetUnreachable(true)
		assert.Empty(t, valuesOf(t, c, 1, 2))
	})
}

func TestCopiesAnswerWhileRedisIsDown(t *testing.T) {
	for _, mode := range []redisbackend.Mode{redisbackend.Remap, redisbackend.Fixed} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			servers := redistest.StartMany(t, 1)
			c := cachetest.NewRealTimeCache(t, intOptions{
				Remote: cachetest.StartBackendIn(t, mode, servers), Name: "n", TTL: time.Hour, MaxEntries: 10, StaleIfOffline: time.Hour,
			})
			require.Eventually(t, func() bool {
				_ = c.Set(t.Context(), 1, 50)
				time.Sleep(300 * time.Millisecond) // for the notice of that write
				_, found, _ := c.Get(t.Context(), 1)
				return found && c.Stats().Entries == 1
			}, time.Minute, time.Millisecond)

			servers[0].Kill()
			for start := time.Now(); time.Since(start) < 3*time.Second; time.Sleep(50 * time.Millisecond) {
				require.Equal(t, 50, cached(t, c, 1))
				require.Equal(t, answer(50, nil), getOrLoad(t, c, 1, new(database)))
			}
			require.NoError(t, servers[0].Restart())
			assert.Eventually(t, func() bool { return c.Stats().Entries == 0 }, time.Minute, 50*time.Millisecond)
		})
	}
}

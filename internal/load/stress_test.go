package load_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shardcache/shardcache/internal/testkit/cachetest"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

// Real time, so that callers leave, join and time out in the middle of each other's steps.
func TestLimitsAreWholeAgainAfterCallersComeAndGoAtRandom(t *testing.T) {
	const limit = 4
	for _, remote := range []store.Store{nil, storetest.NewMemory()} {
		c := cachetest.NewRealTimeCache(t, intOptions{
			Remote: remote, MaxEntries: 20, MaxLoads: limit, Logger: discardLog,
			TTL: 2 * time.Millisecond, RefreshAfter: time.Millisecond, StaleIfError: time.Hour, StaleIfSlow: 100 * time.Microsecond,
		})
		var loader func(context.Context, int) (int, error)
		loader = func(ctx context.Context, key int) (int, error) {
			time.Sleep(time.Duration(key) * 10 * time.Microsecond)
			switch key % 5 {
			case 0:
				return 0, errDatabase
			case 1, 2: // some of these form cycles
				_, _ = c.GetOrLoad(ctx, key*7%40, loader)
			}
			return key, ctx.Err()
		}
		var callers sync.WaitGroup
		for seed := range uint64(8) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range 300 {
					key := random.IntN(40)
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(1000))*time.Microsecond)
					if value, err := c.GetOrLoad(ctx, key, loader); err == nil {
						assert.Equal(t, key, value)
					} else if !errors.Is(err, errDatabase) {
						assert.ErrorIs(t, err, context.DeadlineExceeded)
					}
					if cancel(); random.IntN(10) == 0 {
						assert.NoError(t, c.Delete(t.Context(), key))
					}
				}
			})
		}
		callers.Wait()

		var running sync.WaitGroup
		running.Add(limit)
		for key := 100; key < 100+limit; key++ {
			callers.Go(func() {
				_, err := c.GetOrLoad(t.Context(), key, func(context.Context, int) (int, error) {
					running.Done()
					running.Wait()
					return 0, nil
				})
				assert.NoError(t, err, "a place was lost")
			})
		}
		callers.Wait()
		assert.Eventually(t, func() bool { s := c.Stats(); return s.LoadsRunning+s.LoadsWaiting == 0 }, time.Minute, time.Millisecond)
	}
}

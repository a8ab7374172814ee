package remote_test

import (
	"context"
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

const claimDelay = 10 * time.Millisecond

// slowClaims counts the keys that are claimed, and holds up each claim and its answer.
type slowClaims struct {
	storetest.Memory
	keys atomic.Int64
}

type slowClaimsNamespace struct {
	store.Namespace
	keys *atomic.Int64
}

func (s *slowClaims) Open(spec store.Spec) (store.Namespace, error) {
	namespace, err := s.Memory.Open(spec)
	return slowClaimsNamespace{namespace, &s.keys}, err
}

func (n slowClaimsNamespace) Claim(ctx context.Context, token store.Token, keys []string, found []store.Found) error {
	n.keys.Add(int64(len(keys)))
	time.Sleep(claimDelay)
	defer time.Sleep(claimDelay)
	return n.Namespace.Claim(ctx, token, keys, found)
}

func TestColdCallersOfOneCacheShareAClaim(t *testing.T) {
	for name, unreachable := range map[string]bool{"granted": false, "unanswered": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				remote, db := new(slowClaims), &database{Delay: 100 * time.Millisecond}
				c := newCache(t, intOptions{Remote: remote})
				var callers sync.WaitGroup
				for range 50 {
					callers.Go(func() {
						values, err := c.GetOrLoadMany(t.Context(), []int{1, 2}, db.LoadMany)
						assert.NoError(t, err)
						assert.Equal(t, map[int]int{1: 1, 2: 2}, values)
					})
					synctest.Wait()
					callers.Go(func() { assert.Equal(t, answer(2, nil), getOrLoad(t, c, 2, db)) })
				}
				synctest.Wait()
				remote.SetUnreachable(unreachable)
				callers.Wait()
				assert.EqualValues(t, 2, remote.keys.Load())
				assert.Equal(t, [][]int{{1, 2}}, db.Calls())
			})
		})
	}
}

func TestSharingALostClaimWaitsForNoOtherKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		remote := new(slowClaims)
		c := newCache(t, intOptions{Remote: remote})
		go func() { _, _ = c.GetOrLoadMany(t.Context(), []int{1, 2}, (&database{Delay: time.Minute}).LoadMany) }()
		synctest.Wait()
		waiting := begin(t.Context(), c, 2, new(database).Load)
		require.NoError(t, newCache(t, intOptions{Remote: remote}).Set(t.Context(), 2, 50))
		elapse(2 * claimDelay)
		require.Len(t, waiting, 1)
		assert.Equal(t, answer(50, nil), <-waiting)
	})
}

func TestSharingAClaimObeysEachCallersContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := newCache(t, intOptions{Remote: new(slowClaims)}), new(database)
		ctx, cancel := context.WithCancel(t.Context())
		first, second, third := begin(ctx, c, 1, db.Load), begin(ctx, c, 1, db.Load), begin(t.Context(), c, 1, db.Load)
		start := time.Now()
		cancel()
		assert.Equal(t, []error{context.Canceled, context.Canceled}, []error{(<-first).Err, (<-second).Err})
		assert.Zero(t, time.Since(start))
		assert.Equal(t, answer(1, nil), <-third)
	})
}

// The second batch comes to its shared claim only after the first one's load has failed.
func TestSharingALostClaimSharesNoFailureOfOtherKeys(t *testing.T) {
	for range 20 { // a select among ready cases is random
		synctest.Test(t, func(t *testing.T) {
			remote := new(slowClaims)
			c := newCache(t, intOptions{Remote: remote})
			go func() {
				_, _ = c.GetOrLoadMany(t.Context(), []int{1, 2}, func(context.Context, []int) (map[int]int, error) { panic("no 1") })
			}()
			synctest.Wait()
			other := newCache(t, intOptions{Remote: remote})
			time.AfterFunc(claimDelay/2, func() { assert.NoError(t, other.Set(t.Context(), 2, 50)) })

			values, err := c.GetOrLoadMany(t.Context(), []int{2, 3}, (&database{Delay: time.Second}).LoadMany)
			require.NoError(t, err)
			assert.Equal(t, map[int]int{2: 50, 3: 3}, values)
		})
	}
}

func TestKeyThatDoesNotDecodeKeepsNoValueLoadedWithoutTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		remote := storetest.NewMemory()
		options := intOptions{Remote: remote, MaxEntries: 10, KeyCodec: oneWayKeys{}}
		reader, writer := newCache(t, options), newCache(t, options)
		remote.SetUnreachable(true)
		require.Equal(t, answer(1, nil), getOrLoad(t, reader, 1, new(database)))
		remote.SetUnreachable(false)
		require.NoError(t, writer.Set(t.Context(), 1, 50))
		assert.Equal(t, 50, cached(t, reader, 1))
	})
}

// A server that is full, or a rollout, refuses claims and yet acknowledges writes.
func TestAWriteThroughAnotherCacheOfTheStoreEndsTheSharingOfAnUnclaimedLoad(t *testing.T) {
	for name, write := range map[string]func(context.Context, *shardcache.Cache[int, int]) error{
		"Delete": func(ctx context.Context, c *shardcache.Cache[int, int]) error { return c.Delete(ctx, 7) },
		"Clear":  func(ctx context.Context, c *shardcache.Cache[int, int]) error { return c.Clear(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutTier(t, func(t *testing.T, remote *storetest.Memory, options intOptions) {
				reader, writer := newCache(t, options), newCache(t, options)
				slowly := func(value int) func(context.Context, int) (int, error) {
					return func(context.Context, int) (int, error) {
						time.Sleep(500 * time.Millisecond)
						return value, nil
					}
				}
				remote.SetUnreachable(true)
				begin(t.Context(), reader, 7, slowly(1))
				synctest.Wait()
				remote.SetUnreachable(false)
				require.NoError(t, write(t.Context(), writer))
				remote.SetUnreachable(true)

				begin(t.Context(), reader, 7, slowly(2))
				synctest.Wait()
				value, err := reader.GetOrLoad(t.Context(), 7, slowly(3))
				require.NoError(t, err)
				assert.Equal(t, 2, value, "1 is the load from before the write, and 3 is no sharing")
			})
		})
	}
}

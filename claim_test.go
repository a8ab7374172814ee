package shardcache_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
				remote, db := new(slowClaims), &database{delay: 100 * time.Millisecond}
				c := newCache(t, intOptions{Remote: remote})
				var callers sync.WaitGroup
				for range 50 {
					callers.Go(func() {
						values, err := c.GetOrLoadMany(t.Context(), []int{1, 2}, db.loadMany)
						assert.NoError(t, err)
						assert.Equal(t, map[int]int{1: 1, 2: 2}, values)
					})
					synctest.Wait()
					callers.Go(func() { assert.Equal(t, answer{2, nil}, getOrLoad(t, c, 2, db)) })
				}
				synctest.Wait()
				remote.SetUnreachable(unreachable)
				callers.Wait()
				assert.EqualValues(t, 2, remote.keys.Load())
				assert.Equal(t, [][]int{{1, 2}}, db.calls())
			})
		})
	}
}

func TestSharingALostClaimWaitsForNoOtherKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		remote := new(slowClaims)
		c := newCache(t, intOptions{Remote: remote})
		go func() { _, _ = c.GetOrLoadMany(t.Context(), []int{1, 2}, (&database{delay: time.Minute}).loadMany) }()
		synctest.Wait()
		waiting := begin(t.Context(), c, 2, new(database).load)
		require.NoError(t, newCache(t, intOptions{Remote: remote}).Set(t.Context(), 2, 50))
		elapse(2 * claimDelay)
		require.Len(t, waiting, 1)
		assert.Equal(t, answer{50, nil}, <-waiting)
	})
}

func TestSharingAClaimObeysEachCallersContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := newCache(t, intOptions{Remote: new(slowClaims)}), new(database)
		ctx, cancel := context.WithCancel(t.Context())
		first, second, third := begin(ctx, c, 1, db.load), begin(ctx, c, 1, db.load), begin(t.Context(), c, 1, db.load)
		start := time.Now()
		cancel()
		assert.Equal(t, []error{context.Canceled, context.Canceled}, []error{(<-first).err, (<-second).err})
		assert.Zero(t, time.Since(start))
		assert.Equal(t, answer{1, nil}, <-third)
	})
}

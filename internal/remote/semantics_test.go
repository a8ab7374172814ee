package remote_test

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

// sharedStore is a store under store semantics.
type sharedStore struct{ *storetest.Memory }

type sharedNamespace struct{ store.Namespace }

func (s sharedStore) Open(spec store.Spec) (store.Namespace, error) {
	spec.Shape = 0
	namespace, err := s.Memory.Open(spec)
	return sharedNamespace{namespace}, err
}

func (sharedNamespace) Terms() store.Terms {
	return store.Terms{Bare: true, Durable: true, MaxKeySize: store.MaxKeySize}
}

func TestLoaderAnswersForAStoresValueThatDoesNotDecodeAndLeavesItAlone(t *testing.T) {
	withAndWithoutTier(t, func(t *testing.T, memory *storetest.Memory, options intOptions) {
		options.Remote = sharedStore{memory}
		c := newCache(t, options)
		other := newRemoteCache(t, shardcache.Options[int, string]{Remote: options.Remote})
		require.NoError(t, other.SetMany(t.Context(), map[int]string{1: "no number", 2: "nor this"}))
		_, _, err := c.Get(t.Context(), 1)
		assert.ErrorContains(t, err, "does not decode")

		db := &database{Delay: time.Millisecond}
		first := begin(t.Context(), c, 1, db.Load)
		values, err := c.GetOrLoadMany(t.Context(), []int{1, 2, 3}, db.LoadMany)
		assert.NoError(t, err)
		assert.Equal(t, map[int]int{1: 1, 2: 2, 3: 3}, values)
		assert.Equal(t, answer(1, nil), <-first)
		assert.Equal(t, [][]int{{1}, {2, 3}}, db.Calls())
		assert.Equal(t, map[int]string{1: "no number", 2: "nor this"}, valuesOf(t, other, 1, 2))
	})
}

// fillRecorder notes the fills that would remove a key.
type fillRecorder struct {
	sharedNamespace
	removals *atomic.Int64
}

func (r fillRecorder) Open(store.Spec) (store.Namespace, error) { return r, nil }

func (r fillRecorder) Fill(ctx context.Context, token store.Token, fills []store.Fill) error {
	for _, fill := range fills {
		if fill.TTL <= 0 {
			r.removals.Add(1)
		}
	}
	return r.sharedNamespace.Fill(ctx, token, fills)
}

// Another program's plain write does not destroy a claim, so such a fill could remove its value.
func TestNoFailedWriteOrEmptyLoadRemovesAStoresValue(t *testing.T) {
	namespace, err := storetest.NewMemory().Open(store.Spec{})
	require.NoError(t, err)
	remote := fillRecorder{sharedNamespace{namespace}, new(atomic.Int64)}
	c := newRemoteCache(t, shardcache.Options[int, float64]{Remote: remote, TTL: time.Hour, Codec: store.JSON[float64](), Logger: cachetest.DiscardLog})
	require.NoError(t, c.Set(t.Context(), 1, 50))
	assert.Error(t, c.Set(t.Context(), 1, math.NaN()))
	assert.Error(t, c.SetMany(t.Context(), map[int]float64{1: math.NaN()}))
	assert.Equal(t, map[int]float64{1: 50}, valuesOf(t, c, 1))

	_, err = c.GetOrLoadMany(t.Context(), []int{2, 3}, func(context.Context, []int) (map[int]float64, error) {
		return map[int]float64{2: math.NaN()}, nil
	})
	assert.NoError(t, err)
	assert.Zero(t, remote.removals.Load())
}

func TestTimeLeftIsUnsupportedWhereTheStoreCannotTell(t *testing.T) {
	c := newRemoteCache(t, intOptions{Remote: sharedStore{storetest.NewMemory()}})
	require.NoError(t, c.Set(t.Context(), 1, 50))
	_, _, _, err := c.GetWithTTL(t.Context(), 1)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorIs(t, c.Update(t.Context(), []int{1}, func(tx *shardcache.Tx[int, int]) error {
		tx.SetWithTTL(1, 60, tx.TTL(1))
		return nil
	}), errors.ErrUnsupported)
	assert.Equal(t, 50, cached(t, c, 1))
}

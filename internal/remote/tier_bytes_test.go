package remote_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/toolkit/heapsize"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

// padded is a store that cuts each value from a longer reply.
type padded struct{ store.Store }

type paddedNamespace struct{ store.Namespace }

func (s padded) Open(spec store.Spec) (store.Namespace, error) {
	namespace, err := s.Store.Open(spec)
	return paddedNamespace{namespace}, err
}

func (n paddedNamespace) Look(ctx context.Context, keys []string, found []store.Found) error {
	const header = 100
	err := n.Namespace.Look(ctx, keys, found)
	for i := range found {
		found[i].Value = append(make([]byte, header), found[i].Value...)[header:]
	}
	return err
}

func assertHeapOfTier[V any](t *testing.T, options shardcache.Options[int, V], value V) {
	const keys = 25_000
	options.MaxBytes, options.TTL = 1<<20, time.Hour
	c, err := shardcache.New(options)
	require.NoError(t, err)
	defer c.Close()
	for key := range keys {
		require.NoError(t, c.Set(t.Context(), key, value))
	}
	before := heapsize.Live()
	for key := range keys {
		_, _, _ = c.Get(t.Context(), key)
	}
	require.Positive(t, c.Stats().Evictions)
	assert.InEpsilon(t, options.MaxBytes, heapsize.Live()-before, 0.2)
}

func TestATiersHeapIsNearMaxBytes(t *testing.T) {
	t.Run("values that are cut from replies", func(t *testing.T) {
		assertHeapOfTier(t, shardcache.Options[int, string]{Remote: padded{storetest.NewMemory()}}, "sixteen letters.")
	})
	t.Run("copies with no guard", func(t *testing.T) {
		assertHeapOfTier(t, intOptions{Remote: unguarded{storetest.NewMemory()}, StaleIfOffline: time.Hour}, 1)
	})
}

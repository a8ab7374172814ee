package shardcache_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

func TestLoadTimeAddsUpTheLoadersCalls(t *testing.T) {
	inEveryPlace(t, intOptions{TTL: time.Hour}, func(t *testing.T, c *intCache) {
		db := &database{delay: time.Second}
		getOrLoad(t, c, 1, db)
		getOrLoad(t, c, 1, db)
		db.down.Store(true)
		_, err := c.GetOrLoadMany(t.Context(), []int{2, 3}, db.loadMany)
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

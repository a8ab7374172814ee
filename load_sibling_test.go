package shardcache_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/store/storetest"
)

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

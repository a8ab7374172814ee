package remote_test

import (
	"bytes"
	"log/slog"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/store/storetest"
)

func TestBlockedListenerOfATierHoldsBoundedWorkAndMissesNothing(t *testing.T) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var told atomic.Int64
				blocked := make(chan struct{})
				c := newCache(t, intOptions{Remote: storetest.NewMemory(), MaxEntries: 10, OnRemove: func(int, int, shardcache.Cause) {
					told.Add(1)
					<-blocked
				}})
				for i := range 1500 {
					require.NoError(t, c.Set(t.Context(), 1, i))
					require.Equal(t, i, cached(t, c, 1))
					require.NoError(t, write.Do(t.Context(), c))
				}
				synctest.Wait()
				assert.EqualValues(t, 1, told.Load(), "calls under way")

				close(blocked)
				synctest.Wait()
				assert.EqualValues(t, 1024, told.Load(), "one call for each copy that was made")
				require.NoError(t, c.Set(t.Context(), 1, 7))
				cached(t, c, 1)
				assert.Equal(t, 1, c.Stats().Entries, "copies are made again")
			})
		})
	}
}

func TestListenerOfATierIsStillCalledAfterGoexit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var told atomic.Int64
		c := newCache(t, intOptions{Remote: storetest.NewMemory(), MaxEntries: 10, OnRemove: func(int, int, shardcache.Cause) {
			told.Add(1)
			runtime.Goexit()
		}})
		for i := range 4 {
			require.NoError(t, c.Set(t.Context(), 1, i))
			cached(t, c, 1)
		}
		synctest.Wait()
		assert.EqualValues(t, 3, told.Load())
	})
}

func TestKeyThatDoesNotDecodeGetsNoCopyAndIsLogged(t *testing.T) {
	var log bytes.Buffer
	options := intOptions{Remote: storetest.NewMemory(), MaxEntries: 10, KeyCodec: oneWayKeys{}, Logger: slog.New(slog.NewTextHandler(&log, nil))}
	reader, writer := newRemoteCache(t, options), newRemoteCache(t, options)
	for value := range 2 {
		require.NoError(t, writer.Set(t.Context(), 1, value))
		assert.Equal(t, value, cached(t, reader, 1))
	}
	assert.Contains(t, log.String(), "KeyCodec does not give a key back")
}

package remote_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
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

// withAndWithoutTier runs a test under fake time, with options over a fresh store.
func withAndWithoutTier(t *testing.T, test func(t *testing.T, remote *storetest.Memory, options intOptions)) {
	for name, bound := range map[string]int{"remote": 0, "both": 1000} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				remote := storetest.NewMemory()
				test(t, remote, intOptions{Remote: remote, MaxEntries: bound, TTL: time.Hour})
			})
		})
	}
}

func TestOneCacheLoadsAndTheOthersWait(t *testing.T) {
	withAndWithoutTier(t, func(t *testing.T, _ *storetest.Memory, options intOptions) {
		db, start := &database{Delay: 5 * time.Second}, time.Now()
		var callers sync.WaitGroup
		for range 4 {
			c := newCache(t, options)
			for range 10 {
				callers.Go(func() { assert.Equal(t, answer(7, nil), getOrLoad(t, c, 7, db)) })
			}
		}
		callers.Wait()
		assert.Len(t, db.Calls(), 1)
		assert.Less(t, time.Since(start), 5100*time.Millisecond)
	})
}

func TestCachesDoNotQueueUpBehindLoadsThatStoreNothing(t *testing.T) {
	withAndWithoutTier(t, func(t *testing.T, _ *storetest.Memory, options intOptions) {
		db, start := &database{Delay: time.Second}, time.Now()
		var callers sync.WaitGroup
		for range 20 {
			c := newCache(t, options)
			callers.Go(func() { assert.ErrorIs(t, getOrLoad(t, c, -1, db).Err, shardcache.ErrNotFound) })
		}
		callers.Wait()
		assert.Less(t, time.Since(start), 4*time.Second)
	})
}

func TestCachesShareALoadUnderTheLongestTimeout(t *testing.T) {
	withAndWithoutTier(t, func(t *testing.T, _ *storetest.Memory, options intOptions) {
		options.LoadTimeout = shardcache.NoExpiry
		db := &database{Delay: time.Second}
		begin(t.Context(), newCache(t, options), 7, db.Load)
		assert.Equal(t, answer(7, nil), getOrLoad(t, newCache(t, options), 7, db))
		assert.Len(t, db.Calls(), 1)
	})
}

func TestAnotherCacheTakesOverALoadThatIsCutShort(t *testing.T) {
	withAndWithoutTier(t, func(t *testing.T, _ *storetest.Memory, options intOptions) {
		first, second := newCache(t, options), newCache(t, options)
		begin(t.Context(), first, 1, (&database{Delay: time.Minute}).Load)
		waiting := begin(t.Context(), second, 1, new(database).Load)
		elapse(10 * time.Second)
		require.Empty(t, waiting)
		require.NoError(t, first.Close())
		elapse(100 * time.Millisecond)
		require.Len(t, waiting, 1)
		assert.Equal(t, answer(1, nil), <-waiting)
	})
}

func TestPanicAndGoexitReleaseTheKeyForOtherCaches(t *testing.T) {
	withAndWithoutTier(t, func(t *testing.T, _ *storetest.Memory, options intOptions) {
		first, second := newCache(t, options), newCache(t, options)
		for key, fail := range []func(){func() { panic("broken loader") }, runtime.Goexit} {
			failing := begin(t.Context(), first, key, func(context.Context, int) (int, error) {
				time.Sleep(100 * time.Millisecond)
				fail()
				return 0, nil
			})
			waiting := begin(t.Context(), second, key, new(database).Load)
			require.Empty(t, waiting)
			assert.Error(t, (<-failing).Err)
			elapse(store.TokenLife / 10)
			require.Len(t, waiting, 1, "it waits for the claim to expire")
			assert.Equal(t, answer(key, nil), <-waiting)
		}
	})
}

func TestAnotherCachesWriteDuringALoadWins(t *testing.T) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			withAndWithoutTier(t, func(t *testing.T, _ *storetest.Memory, options intOptions) {
				loading, writing, db := newCache(t, options), newCache(t, options), &database{Delay: time.Second}
				slow := begin(t.Context(), loading, 1, db.Load)
				db.Version.Store(49)
				require.NoError(t, write.Do(t.Context(), writing))
				elapse(time.Millisecond)
				assert.Equal(t, answer(50, nil), getOrLoad(t, loading, 1, db), "it joined the old load")
				<-slow
				assert.Equal(t, []int{50, 50}, []int{cached(t, loading, 1), cached(t, writing, 1)})
			})
		})
	}
}

func TestLoaderAnswersWhileTheStoreIsDown(t *testing.T) {
	withAndWithoutTier(t, func(t *testing.T, remote *storetest.Memory, options intOptions) {
		c, db := newCache(t, options), &database{Delay: 400 * time.Millisecond}
		remote.SetUnreachable(true)
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() { assert.Equal(t, answer(1, nil), getOrLoad(t, c, 1, db)) })
		}
		callers.Wait()
		assert.Len(t, db.Calls(), 1)
		assert.EqualValues(t, 20, c.Stats().Unreachable)

		elapse(400 * time.Millisecond)
		assert.Equal(t, options.MaxEntries > 0, cached(t, c, 1) == 1, "a tier shields the database")
		elapse(199 * time.Millisecond)
		assert.Equal(t, -1, cached(t, c, 1), "for under a second from the load's start")

		before := begin(t.Context(), c, 2, db.Load)
		db.Version.Store(10)
		assert.Error(t, c.Delete(t.Context(), 2))
		assert.Equal(t, answer(12, nil), getOrLoad(t, c, 2, db), "even a failed write overtakes a load")
		<-before
		assert.NotEqual(t, 2, cached(t, c, 2))

		db = &database{Delay: time.Minute}
		begin(t.Context(), c, 3, db.Load)
		elapse(time.Second)
		begin(t.Context(), c, 3, db.Load)
		assert.Len(t, db.Calls(), 2, "a load of unknown freshness is not joined for long")
	})
}

func TestTierServesHitsUntilAnotherCacheWrites(t *testing.T) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				options := intOptions{Remote: storetest.NewMemory(), MaxEntries: 10}
				reader, writer := newCache(t, options), newCache(t, options)
				require.NoError(t, writer.Set(t.Context(), 1, 1))
				for range 10 {
					assert.Equal(t, 1, cached(t, reader, 1))
					elapse(time.Second)
				}
				stats := reader.Stats()
				assert.Equal(t, []uint64{10, 1, 0}, []uint64{stats.Hits, stats.RemoteHits, stats.Misses})
				require.NoError(t, write.Do(t.Context(), writer))
				assert.Equal(t, write.Want, cached(t, reader, 1))
			})
		})
	}
}

// countedCodec counts the replies that carry a value.
type countedCodec struct {
	store.Codec[int]
	decodes *atomic.Int64
}

func (c countedCodec) Decode(data []byte) (int, error) {
	c.decodes.Add(1)
	return c.Codec.Decode(data)
}

func TestHitsStayLocalDuringARefresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		codec := countedCodec{store.JSON[int](), new(atomic.Int64)}
		c := newCache(t, intOptions{Remote: storetest.NewMemory(), MaxEntries: 10, TTL: time.Hour, RefreshAfter: time.Minute, Codec: codec})
		require.NoError(t, c.Set(t.Context(), 1, 7))
		elapse(time.Minute)
		db := &database{Delay: 2 * time.Second}
		for range 1000 {
			assert.Equal(t, answer(7, nil), getOrLoad(t, c, 1, db))
			elapse(time.Millisecond)
		}
		assert.Len(t, db.Calls(), 1)
		assert.Less(t, codec.decodes.Load(), int64(20))
	})
}

func TestCopyEndsWithItsOriginalOrItsGuard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		remote := storetest.NewMemory()
		c := newCache(t, intOptions{Remote: remote, MaxEntries: 10, TTL: time.Hour})
		require.NoError(t, c.SetWithTTL(t.Context(), 1, 1, time.Minute))
		require.NoError(t, c.Set(t.Context(), 2, 2))
		elapse(59 * time.Second)
		assert.Equal(t, []int{1, 2}, []int{cached(t, c, 1), cached(t, c, 2)})
		elapse(time.Second)
		assert.Equal(t, []int{-1, 2}, []int{cached(t, c, 1), cached(t, c, 2)})
		remote.SetUnreachable(true)
		assert.Equal(t, -1, cached(t, c, 2))
	})
}

// hookedCodec runs a function between a reply's arrival and its being copied.
type hookedCodec struct {
	store.Codec[int]
	decoded *atomic.Pointer[func()]
}

func (h hookedCodec) Decode(data []byte) (int, error) {
	if hook := h.decoded.Swap(nil); hook != nil {
		(*hook)()
	}
	return h.Codec.Decode(data)
}

func TestNoticeThatOvertakesAReplyIsNotLost(t *testing.T) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				codec := hookedCodec{store.JSON[int](), new(atomic.Pointer[func()])}
				options := intOptions{Remote: storetest.NewMemory(), MaxEntries: 10, Codec: codec}
				reader, writer := newCache(t, options), newCache(t, options)
				require.NoError(t, writer.Set(t.Context(), 1, 1))
				codec.decoded.Store(new(func() { assert.NoError(t, write.Do(t.Context(), writer)) }))
				assert.Equal(t, 1, cached(t, reader, 1))
				assert.Equal(t, write.Want, cached(t, reader, 1))
			})
		})
	}
}

type oneWayKeys struct{}

func (oneWayKeys) AppendKey(dst []byte, key int) ([]byte, error) {
	return strconv.AppendInt(dst, int64(key), 10), nil
}

func (oneWayKeys) DecodeKey(string) (int, error) { return 0, errors.ErrUnsupported }

func TestOwnWriteOvertakesAReplyThoughKeysDoNotDecode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		codec := hookedCodec{store.JSON[int](), new(atomic.Pointer[func()])}
		c := newCache(t, intOptions{Remote: storetest.NewMemory(), MaxEntries: 10, Codec: codec, KeyCodec: oneWayKeys{}})
		require.NoError(t, c.Set(t.Context(), 1, 1))
		codec.decoded.Store(new(func() { assert.NoError(t, c.Set(t.Context(), 1, 2)) }))
		assert.Equal(t, []int{1, 2}, []int{cached(t, c, 1), cached(t, c, 1)})
	})
}

func TestTiersListenerMayCallTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c *intCache
		c = newCache(t, intOptions{Remote: storetest.NewMemory(), MaxEntries: 10, OnRemove: func(key, value int, _ shardcache.Cause) {
			assert.NoError(t, c.Set(context.Background(), key+1, value))
		}})
		require.NoError(t, c.Set(t.Context(), 1, 7))
		cached(t, c, 1)
		require.NoError(t, c.Delete(t.Context(), 1))
		synctest.Wait()
		assert.Equal(t, 7, cached(t, c, 2))
	})
}

func TestLoadedValueThatCannotBeStoredIsStillReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := shardcache.New(shardcache.Options[int, []byte]{Remote: storetest.NewMemory(), Logger: discardLog})
		require.NoError(t, err)
		defer c.Close()
		start := time.Now()
		for range 2 {
			value, err := c.GetOrLoad(t.Context(), 1, func(context.Context, int) ([]byte, error) {
				return make([]byte, store.MaxValueSize+1), nil
			})
			assert.NoError(t, err)
			assert.Equal(t, store.MaxValueSize+1, len(value))
		}
		assert.Zero(t, time.Since(start), "the claim was left behind")
	})
}

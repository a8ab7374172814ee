package shardcache_test

import (
	"context"
	"io"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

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

			values, err := c.GetOrLoadMany(t.Context(), []int{2, 3}, (&database{delay: time.Second}).loadMany)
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
		require.Equal(t, answer{1, nil}, getOrLoad(t, reader, 1, new(database)))
		remote.SetUnreachable(false)
		require.NoError(t, writer.Set(t.Context(), 1, 50))
		assert.Equal(t, 50, cached(t, reader, 1))
	})
}

// watchedCodec shows each value to a function before it encodes it.
type watchedCodec struct {
	store.Codec[int]
	see func(int)
}

func (c *watchedCodec) Append(dst []byte, value int) ([]byte, error) {
	c.see(value)
	return append(dst, 0), nil
}

// A panic in the second of four savers may keep the later ones from starting. The
// first must not wait for them.
func TestSnapshotEndsWhenItsCodecPanics(t *testing.T) {
	const chunk, entries = 512, 5 * 512
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var order []int
	codec := &watchedCodec{store.JSON[int](), func(value int) { order = append(order, value) }}
	l := newLocal(t, intOptions{MaxEntries: entries, Shards: 1, Codec: codec})
	fill(l, 0, entries)
	require.NoError(t, l.SaveTo(io.Discard))

	runtime.GOMAXPROCS(4)
	codec.see = func(value int) {
		if value == order[chunk] {
			panic("a bad value")
		}
	}
	synctest.Test(t, func(t *testing.T) { // which fails on a deadlock
		for range 100 {
			require.Panics(t, func() { _ = l.SaveTo(io.Discard) })
		}
	})
}

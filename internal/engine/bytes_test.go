package engine_test

import (
	"bytes"
	"context"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
	"github.com/shardcache/shardcache/store/storetest"
)

type blobOptions = shardcache.Options[string, []byte]

func TestMaxBytesCountsKeysValuesAndOverhead(t *testing.T) {
	l := cachetest.NewLocal(t, blobOptions{MaxBytes: 1 << 20})
	l.Set("", nil)
	overhead := l.Stats().Weight
	assert.InDelta(t, 80, overhead, 30)

	l.Set(strings.Repeat("k", 100), make([]byte, 10, 1000))
	assert.Equal(t, 2*overhead+112+1024, l.Stats().Weight)

	l.Set("", make([]byte, 1<<20))
	assert.False(t, cachetest.Has(l, ""), "an entry over the bound removes the old value")
	cachetest.Audit(t, l)
}

func staysAtItsBound[K comparable, V any](t *testing.T, entry func(i int) (K, V)) {
	const bound = 256 << 10
	l := cachetest.NewLocal(t, shardcache.Options[K, V]{MaxBytes: bound})
	assertWeight := func(l *shardcache.Local[K, V], bound int64) {
		t.Helper()
		stats, byShard := l.Stats(), int64(0)
		for _, s := range stats.Shards {
			byShard += s.Weight
		}
		assert.Equal(t, stats.Weight, byShard)
		assert.LessOrEqual(t, stats.Weight, bound)
		assert.Greater(t, stats.Weight, bound*9/10)
		cachetest.Audit(t, l)
	}
	for i := range 20_000 {
		l.Set(entry(i))
	}
	assertWeight(l, bound)

	var saved bytes.Buffer
	require.NoError(t, l.SaveTo(&saved))
	smaller := cachetest.NewLocal(t, shardcache.Options[K, V]{MaxBytes: bound / 4})
	require.NoError(t, smaller.LoadFrom(&saved))
	assertWeight(smaller, bound/4)

	require.NoError(t, l.Resize(bound/2))
	assertWeight(l, bound/2)
	require.ErrorContains(t, l.Resize(10), "one entry takes at least")
	assertWeight(l, bound/2)
}

func TestMaxBytesHoldsThroughResizeAndSnapshots(t *testing.T) {
	t.Run("integers", func(t *testing.T) { staysAtItsBound(t, func(i int) (int, int) { return i, i }) })
	t.Run("slices", func(t *testing.T) {
		staysAtItsBound(t, func(i int) (string, []byte) { return strconv.Itoa(i), make([]byte, i%300) })
	})
}

func TestMaxBytesCountsTheKeysOfAbsentValues(t *testing.T) {
	for name, options := range map[string]blobOptions{"local": {}, "tier": {Remote: storetest.NewMemory(), Name: "blobs", TTL: time.Hour}} {
		t.Run(name, func(t *testing.T) {
			options.MaxBytes, options.NotFoundTTL = 32<<10, time.Hour
			c, err := shardcache.New(options)
			require.NoError(t, err)
			defer c.Close()
			for i := range 1000 {
				_, err := c.GetOrLoad(t.Context(), strings.Repeat("k", 200)+strconv.Itoa(i/2), func(context.Context, string) ([]byte, error) {
					return nil, shardcache.ErrNotFound
				})
				require.ErrorIs(t, err, shardcache.ErrNotFound)
			}
			assert.InDelta(t, 100, c.Stats().Entries, 30)
		})
	}
}

func TestMaxBytesRefusesATypeThatOthersWrite(t *testing.T) {
	type session struct {
		Mu    sync.Mutex
		Items map[string]int
	}
	_, err := shardcache.New(shardcache.Options[string, *session]{MaxBytes: 1 << 20})
	assert.ErrorContains(t, err, "value.Mu is a lock")
	assert.ErrorContains(t, err, "Weigher")
}

func TestMaxBytesSaysWhyItCannotStoreAnEntry(t *testing.T) {
	var log strings.Builder
	c, err := shardcache.New(shardcache.Options[int, any]{MaxBytes: 1 << 20, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, c.Set(t.Context(), 1, map[string]any{"a": []any{1, "b"}}))
	require.ErrorContains(t, c.Set(t.Context(), 2, make([]byte, 2<<20)), "MaxBytes allows one entry 1048576")
	for range 2 {
		require.ErrorContains(t, c.Set(t.Context(), 1, make(chan int)), "is a chan int")
	}
	assert.Zero(t, c.Stats().Entries)
	assert.Equal(t, 1, strings.Count(log.String(), "is a chan int"))
}

func asManyTagsAsTheValue(_, count int, _ bool) (names []string) {
	for i := range count {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

func TestMaxBytesCountsATagForEachEntryThatMayKeepIt(t *testing.T) {
	tags, err := shardcache.NewTags(shardcache.TagOptions{})
	require.NoError(t, err)
	l := cachetest.NewLocal(t, intOptions{MaxBytes: 1 << 20, Tags: tags, TagFunc: asManyTagsAsTheValue})
	gain := func(key, tags int) int64 {
		before := l.Stats().Weight
		l.Set(key, tags)
		return l.Stats().Weight - before
	}
	bare := gain(0, 0)
	first, second := gain(1, 100)-bare, gain(2, 100)-bare
	assert.InDelta(t, 7000, first, 1500)
	assert.Equal(t, first, second)
	assert.Zero(t, gain(1, 100)+gain(2, 100))
	cachetest.Audit(t, l)
}

func TestAnUpdateWritesNothingIfTagsTakeAnEntryOverMaxBytes(t *testing.T) {
	tags, err := shardcache.NewTags(shardcache.TagOptions{})
	require.NoError(t, err)
	c, err := shardcache.New(intOptions{MaxBytes: 4 << 10, Tags: tags, TagFunc: asManyTagsAsTheValue})
	require.NoError(t, err)
	defer c.Close()
	update := func(first, second int) error {
		return c.Update(t.Context(), []int{1, 2}, func(tx *shardcache.Tx[int, int]) error {
			tx.Set(1, first)
			tx.Set(2, second)
			return nil
		})
	}
	require.NoError(t, update(1, 40), "tags that fit once do not count twice")
	assert.ErrorContains(t, update(2, 100), "MaxBytes allows one entry 4096")
	values, err := c.GetMany(t.Context(), []int{1, 2})
	require.NoError(t, err)
	assert.Equal(t, map[int]int{1: 1, 2: 40}, values)
}

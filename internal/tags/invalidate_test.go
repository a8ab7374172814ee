package tags_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
)

func TestInvalidateEndsTheEntriesWithATagAndNoOthers(t *testing.T) {
	inEveryPlace(t, endsOnlyTaggedEntries)
}

func endsOnlyTaggedEntries(t *testing.T, p *process) {
	ctx, keys := t.Context(), []string{"set", "batch", "loaded", "batch loaded", "updated", "other", "bare"}
	caches := []*cache{p.cache("pages", options{}), p.cache("lists", options{})}
	for _, c := range caches {
		set(t, c, "set", "1 a")
		set(t, c, "bare", "2")
		require.NoError(t, c.SetMany(ctx, map[string]string{"batch": "3 b a a", "other": "4 b"}))
		getOrLoad(t, c, "loaded", giving("5 c", 0))
		_, err := c.GetOrLoadMany(ctx, keys[3:4], func(context.Context, []string) (map[string]string, error) {
			return map[string]string{"batch loaded": "6 t u v w x y z a"}, nil
		})
		require.NoError(t, err)
		require.NoError(t, c.Update(ctx, keys[4:5], func(tx *tx) error { tx.Set("updated", "7 a"); return nil }))
		values, err := c.GetMany(ctx, keys)
		require.NoError(t, err)
		require.Len(t, values, len(keys))
	}
	p.invalidate("a", "c", "unused")
	for _, c := range caches {
		left := map[string]string{"other": "4 b", "bare": "2"}
		assert.Equal(t, left, contents(t, c))
		values, err := c.GetMany(ctx, keys)
		require.NoError(t, err)
		assert.Equal(t, left, values)
		assert.Equal(t, miss, get(t, c, "set"))
		_, _, found, err := c.GetWithTTL(ctx, "set")
		assert.NoError(t, err)
		assert.False(t, found)
		require.NoError(t, c.Update(ctx, keys[:1], func(tx *tx) error {
			_, found := tx.Get("set")
			assert.False(t, found)
			return nil
		}))

		assert.Equal(t, "new a", getOrLoad(t, c, "loaded", giving("new a", 0)))
		assert.Equal(t, "new a", get(t, c, "loaded"), "the tag works again at once")
		assert.Equal(t, miss, get(t, c, "batch"), "and that brings nothing back")
	}
}

func TestALoadThatTurnsOutToCarryTheTagIsNeitherStoredNorSharedWithLaterCallers(t *testing.T) {
	for _, old := range []string{"old k", miss} {
		inEveryPlace(t, func(t *testing.T, p *process) {
			c := p.cache("pages", options{NotFoundTTL: time.Hour})
			alone := begin(t, c, "k", giving(old, time.Second))
			p.invalidate("k")
			assert.Equal(t, old, <-alone)
			assert.Equal(t, "next k", getOrLoad(t, c, "k", giving("next k", 0)))

			p.invalidate("k")
			first := begin(t, c, "k", giving(old, time.Second))
			p.invalidate("k")
			var loads atomic.Int32
			var later []<-chan string
			for range 5 {
				later = append(later, begin(t, c, "k", func(ctx context.Context, key string) (string, error) {
					loads.Add(1)
					return giving("new k", time.Second)(ctx, key)
				}))
			}
			assert.Equal(t, old, <-first)
			for _, result := range later {
				assert.Equal(t, "new k", <-result)
			}
			assert.EqualValues(t, 1, loads.Load())
		})
	}
}

func TestCallersOfAKeyWhoseTagNeverRestsWaitForTwoLoadsAtMost(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, p *process) {
		c, start := p.cache("pages", options{}), time.Now()
		var results []<-chan string
		for range 20 {
			results = append(results, begin(t, c, "k", giving("v hot", time.Second)))
		}
		for time.Since(start) < 2200*time.Millisecond {
			p.invalidate("hot")
			time.Sleep(70 * time.Millisecond)
		}
		for _, result := range results {
			assert.Len(t, result, 1)
		}
	})
}

func TestSlowLoadsAreSharedAndStoredAmongAThousandOtherInvalidationsASecond(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, p *process) {
		c := p.cache("pages", options{})
		first := begin(t, c, "k", giving("v a", 25*time.Second))
		for second := range 24 {
			p.invalidate(many(1000, strconv.Itoa(second)+":")...)
			time.Sleep(time.Second)
		}
		assert.Equal(t, "v a", getOrLoad(t, c, "k", giving("again a", 0)))
		assert.Equal(t, "v a", <-first)
		assert.Equal(t, "v a", get(t, c, "k"))
	})
}

func TestAFloodOfInvalidationsHidesNoneFromALoadAndEndsNoOtherEntry(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, p *process) {
		c := p.cache("pages", options{})
		set(t, c, "other", "v b")
		first := begin(t, c, "k", giving("old a", time.Second))
		p.invalidate("a")
		p.invalidate(many(140_000, "flood")...)
		<-first
		assert.Equal(t, miss, get(t, c, "k"))
		assert.Equal(t, "v b", get(t, c, "other"))
	})
}

func TestARememberedNotFoundIsInvalidated(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, p *process) {
		c := p.cache("pages", options{NotFoundTTL: time.Minute, StaleIfError: time.Hour})
		for _, key := range []string{"k", "other"} {
			getOrLoad(t, c, key, giving(miss, 0))
			assert.Equal(t, miss, getOrLoad(t, c, key, giving("early", 0)))
			assert.Equal(t, miss, get(t, c, key))
		}
		assert.Empty(t, contents(t, c))
		p.invalidate("k")
		assert.Equal(t, "new", getOrLoad(t, c, "k", giving("new", 0)))
		assert.Equal(t, miss, getOrLoad(t, c, "other", giving("early", 0)))
		time.Sleep(time.Minute)
		assert.Equal(t, "due", getOrLoad(t, c, "other", giving("due", 0)))
	})
}

func TestAnInvalidatedValueIsNoStaleAnswer(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, p *process) {
		c, down := p.cache("pages", options{TTL: time.Second, StaleIfError: time.Hour}), errors.New("down")
		set(t, c, "before", "old a")
		set(t, c, "during", "old b")
		set(t, c, "other", "old c")
		time.Sleep(59 * time.Minute)
		p.invalidate("a")
		failing := func(_ context.Context, key string) (string, error) {
			if key == "during" {
				p.invalidate("b")
			}
			return "", down
		}
		for _, key := range []string{"before", "during"} {
			_, err := c.GetOrLoad(t.Context(), key, failing)
			assert.ErrorIs(t, err, down, key)
		}
		assert.Equal(t, "old c", getOrLoad(t, c, "other", failing))
	})
}

func TestARefreshIsTaggedAndCanBeOvertaken(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, p *process) {
		c := p.cache("pages", options{RefreshAfter: time.Minute})
		set(t, c, "k", "first a")
		refresh := func(value string, meanwhile string) string {
			time.Sleep(2 * time.Minute)
			getOrLoad(t, c, "k", giving(value, time.Second))
			synctest.Wait()
			p.invalidate(meanwhile)
			time.Sleep(2 * time.Second)
			return get(t, c, "k")
		}
		assert.Equal(t, "first a", refresh("overtaken b", "b"))
		assert.Equal(t, "second c", refresh("second c", "b"))
		assert.Equal(t, miss, refresh("overtaken c", "c"))
	})
}

func TestAnUpdateStartsOverIfWhatItReadIsInvalidated(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, p *process) {
		c := p.cache("pages", options{})
		set(t, c, "k", "old a")
		var read []string
		require.NoError(t, c.Update(t.Context(), []string{"k"}, func(tx *tx) error {
			value, _ := tx.Get("k")
			if read = append(read, value); len(read) == 1 {
				p.invalidate("a")
			}
			tx.Set("k", "from:"+strings.TrimSuffix(value, " a")+" a")
			return nil
		}))
		assert.Equal(t, []string{"old a", ""}, read)
		assert.Equal(t, "from: a", get(t, c, "k"))

		require.NoError(t, c.Update(t.Context(), []string{"k", "other"}, func(tx *tx) error {
			p.invalidate("b")
			tx.Set("k", "overtaken b")
			tx.Set("other", "v c")
			return nil
		}))
		assert.Equal(t, map[string]string{"other": "v c"}, contents(t, c))
	})
}

func TestAnEntryLastsItsWholeTTLWhateverOthersWithItsTagDo(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, p *process) {
		c := p.cache("pages", options{TTL: time.Minute})
		set(t, c, "first", "v a")
		require.NoError(t, c.SetWithTTL(t.Context(), "long", "v a", 400*24*time.Hour))
		require.NoError(t, c.SetWithTTL(t.Context(), "endless", "v b", shardcache.NoExpiry))
		assert.Equal(t, "v a", get(t, c, "first"))
		set(t, c, "last", "v a b")
		time.Sleep(29 * 24 * time.Hour)
		assert.Equal(t, map[string]string{"long": "v a", "endless": "v b"}, contents(t, c))
		time.Sleep(370 * 24 * time.Hour)
		assert.Equal(t, "v a", get(t, c, "long"))
	})
}

func TestAnyBytesAreATag(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, p *process) {
		odd := []string{"", " ", "\x00", "\x00\x00", "\xff\xfe", "a\r\nb", "*", "{x}", "head", "é", strings.Repeat("x", shardcache.MaxTagSize)}
		c := p.cache("pages", options{TagFunc: func(_, value string, _ bool) []string { return []string{value} }})
		for i, tag := range odd {
			set(t, c, strconv.Itoa(i), tag)
		}
		for i, tag := range odd {
			p.invalidate(tag)
			assert.Len(t, contents(t, c), len(odd)-i-1, "%q", tag)
		}
	})
}

func TestTagsOverTheLimitsAreRefused(t *testing.T) {
	long := strings.Repeat("x", shardcache.MaxTagSize+1)
	for value, problem := range map[string]string{
		"v " + long: "a tag of 1025 bytes",
		"v " + strings.Join(many(shardcache.MaxTagsPerEntry+1, "t"), " "): "an entry with 1025 tags",
	} {
		inEveryPlace(t, func(t *testing.T, p *process) {
			c, ctx := p.cache("pages", options{}), t.Context()
			set(t, c, "k", "old "+strings.Join(many(shardcache.MaxTagsPerEntry, "t"), " "))
			err := c.Update(ctx, []string{"k"}, func(tx *tx) error { tx.Set("k", value); return nil })
			assert.ErrorIs(t, err, shardcache.ErrTooLarge)
			assert.NotEqual(t, miss, get(t, c, "k"))

			err = c.Set(ctx, "k", value)
			assert.ErrorIs(t, err, shardcache.ErrTooLarge)
			assert.ErrorContains(t, err, problem)
			assert.Equal(t, miss, get(t, c, "k"))

			set(t, c, "k", "old")
			assert.ErrorIs(t, c.SetMany(ctx, map[string]string{"k": value, "other": "v a"}), shardcache.ErrTooLarge)
			assert.Equal(t, value, getOrLoad(t, c, "k", giving(value, 0)))
			assert.Equal(t, map[string]string{"other": "v a"}, contents(t, c))
			assert.EqualValues(t, 1, c.Stats().Unstorable)

			assert.ErrorIs(t, p.tags.Invalidate(ctx, long, "a"), shardcache.ErrTooLarge)
			assert.Empty(t, contents(t, c))
		})
	}
}

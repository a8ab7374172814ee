package tags_test

import (
	"bytes"
	"context"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
	"github.com/shardcache/shardcache/internal/toolkit/heapsize"
	"github.com/shardcache/shardcache/store/storetest"
)

func (p *process) newLocal() *shardcache.Local[string, string] {
	return cachetest.NewLocal(p.t, options{MaxEntries: 1000, Tags: p.tags, TagFunc: tagsOf})
}

func TestALocalSeesNoInvalidatedEntry(t *testing.T) {
	p := inProcess.start(t, nil)
	l := p.newLocal()
	store := func(value string) func(string, bool) (string, shardcache.Op) {
		return func(old string, found bool) (string, shardcache.Op) {
			assert.False(t, found, old)
			return value, shardcache.Store
		}
	}
	l.Set("set", "v")
	l.Set("set", "v a")
	l.SetWithTTL("timed", "v a", time.Hour)
	l.Compute("computed", store("v a"))
	l.Set("untagged since", "v a")
	l.Set("untagged since", "v")
	l.Set("refused", "v")
	l.Set("refused", "v "+strings.Repeat("x", shardcache.MaxTagSize+1))
	assert.Len(t, maps.Collect(l.All()), 4)
	assert.Zero(t, testing.AllocsPerRun(100, func() { l.Get("set") }))

	p.invalidate("a")
	assert.Equal(t, map[string]string{"untagged since": "v"}, maps.Collect(l.All()))
	assert.False(t, cachetest.Has(l, "set"))
	assert.False(t, l.Delete("set"))
	_, found := l.Compute("computed", store("new a"))
	assert.True(t, found)
	_, found = l.Compute("computed", func(old string, _ bool) (string, shardcache.Op) {
		p.invalidate("a")
		return old, shardcache.Store
	})
	assert.False(t, found || cachetest.Has(l, "computed"))
}

func TestASnapshotBringsBackNothingThatWasInvalidated(t *testing.T) {
	p := inProcess.start(t, nil)
	l := p.newLocal()
	p.invalidate("c")
	for _, tag := range []string{"a", "b", "c", "d"} {
		l.Set(tag, "v "+tag)
	}
	p.invalidate("a")
	var saved bytes.Buffer
	require.NoError(t, l.SaveTo(&saved))
	p.invalidate("b")
	restored := func(l *shardcache.Local[string, string]) map[string]string {
		require.NoError(t, l.LoadFrom(bytes.NewReader(saved.Bytes())))
		return maps.Collect(l.All())
	}
	assert.Equal(t, map[string]string{"c": "v c", "d": "v d"}, restored(p.newLocal()))

	next := inProcess.start(t, nil)
	next.invalidate("d")
	l = next.newLocal()
	assert.Equal(t, map[string]string{"b": "v b", "c": "v c"}, restored(l), "another process knows only its own invalidations")
	next.invalidate("b")
	assert.Equal(t, map[string]string{"c": "v c"}, maps.Collect(l.All()))

	assert.Len(t, restored(cachetest.NewLocal(t, options{MaxEntries: 10})), 3, "a cache without tags reads it too")
}

func TestMemoryStaysBoundedUnderEndlessDistinctTags(t *testing.T) {
	p := inProcess.start(t, nil)
	l, before := p.newLocal(), heapsize.Live()
	l.Set("kept", "v kept")
	for i := range 400_000 {
		tag := strconv.Itoa(i)
		l.Set(strconv.Itoa(i%900), "v "+tag)
		if p.invalidate("other" + tag); i%20_000 == 0 {
			runtime.GC()
		}
	}
	assert.Less(t, heapsize.Live()-before, int64(8<<20))
	assert.Len(t, maps.Collect(l.All()), 901)
}

func TestTagsGiveTheirMemoryBackWhenTheirEntriesHaveGone(t *testing.T) {
	p, before := inProcess.start(t, nil), heapsize.Live()
	l := cachetest.NewLocal(t, options{MaxEntries: 50_000, Tags: p.tags, TagFunc: tagsOf})
	for _, tag := range many(50_000, "") {
		l.Set(tag, "v "+tag)
	}
	require.NoError(t, l.Resize(10))
	eventually(t, func() bool { return heapsize.Live()-before < 400<<10 })

	kept := maps.Collect(l.All())
	assert.Len(t, kept, 10)
	p.invalidate(slices.Collect(maps.Keys(kept))...)
	assert.Empty(t, maps.Collect(l.All()))
}

// Pages are made of products, so a page is stale if it was made of a stale product.
func TestConcurrentReadsAreNeverStale(t *testing.T) {
	for name, place := range places {
		t.Run(name, func(t *testing.T) { race(t, place.start(t, storetest.NewMemory()), 300) })
	}
}

func race(t *testing.T, p *process, invalidations int) {
	products, pages := p.cache("products", options{}), p.cache("pages", options{})
	var written, invalidated atomic.Int64
	var done atomic.Bool
	var readers sync.WaitGroup
	product := func(context.Context, string) (string, error) {
		defer runtime.Gosched()
		return strconv.FormatInt(written.Load(), 10) + " a", nil
	}
	for reader := range 4 {
		readers.Go(func() {
			for i := 0; !done.Load(); i++ {
				least := invalidated.Load()
				page := getOrLoad(t, pages, strconv.Itoa(i%2+reader%2), func(ctx context.Context, _ string) (string, error) {
					return products.GetOrLoad(ctx, "product", product)
				})
				version, _ := strconv.ParseInt(strings.TrimSuffix(page, " a"), 10, 64)
				if runtime.Gosched(); !assert.GreaterOrEqual(t, version, least) {
					return
				}
			}
		})
	}
	for range invalidations {
		version := written.Add(1)
		if p.tags.Invalidate(t.Context(), "a") == nil {
			invalidated.Store(version)
		}
		time.Sleep(50 * time.Microsecond)
	}
	done.Store(true)
	readers.Wait()
	assert.Positive(t, invalidated.Load())
}

func TestOptionsAtFaultAreNamed(t *testing.T) {
	memory := storetest.NewMemory()
	own, shared := inProcess.start(t, nil).tags, inStore.start(t, memory).tags
	for problem, o := range map[string]options{
		"Options.Tags needs a TagFunc":           {MaxEntries: 1, Tags: own},
		"Options.TagFunc needs Tags":             {MaxEntries: 1, TagFunc: tagsOf},
		"Options.Tags must come from NewTags":    {MaxEntries: 1, Tags: new(shardcache.Tags), TagFunc: tagsOf},
		"Options.Tags needs a TagOptions.Remote": {Remote: memory, Tags: own, TagFunc: tagsOf},
	} {
		_, err := shardcache.New(o)
		assert.ErrorContains(t, err, problem)
	}
	o := options{MaxEntries: 1, Tags: shared, TagFunc: tagsOf}
	_, err := shardcache.NewLocal(o)
	assert.ErrorContains(t, err, "Options.Tags with a Remote need New")
	c, err := shardcache.New(o)
	require.NoError(t, err)
	assert.ErrorContains(t, c.SaveTo(new(bytes.Buffer)), "TagOptions.Remote has no snapshots")

	_, err = shardcache.NewTags(shardcache.TagOptions{Remote: memory})
	assert.ErrorContains(t, err, "needs a Name")
	_, err = shardcache.NewTags(shardcache.TagOptions{Remote: (*storetest.Memory)(nil), Name: "shop"})
	assert.ErrorContains(t, err, "is a nil *storetest.Memory")
}

package tags_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/released"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

func connect(t *testing.T, url string) store.Store {
	backend, err := redisbackend.New(t.Context(), redisbackend.Options{URL: url, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, backend.Close()) })
	return backend
}

// eventually repeats what a busy machine or a failover can turn into a miss or an error.
func eventually(t *testing.T, done func() bool) {
	t.Helper()
	for end := time.Now().Add(40 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(end))
	}
}

// A fleet is a process that writes, and one of each kind that reads through a backend of its own.
type fleet struct {
	t       *testing.T
	writer  *process
	readers map[place]*cache
}

func newFleet(t *testing.T, connect func() store.Store) *fleet {
	f := &fleet{t, inStore.start(t, connect()), map[place]*cache{}}
	for _, p := range places {
		if p.sharedTags {
			f.readers[p] = p.start(t, connect()).cache("pages", options{})
		}
	}
	return f
}

func (f *fleet) warm(key, value string) {
	for _, c := range f.readers {
		eventually(f.t, func() bool {
			return getOrLoad(f.t, c, key, giving(value, 0)) == value && get(f.t, c, key) == value
		})
	}
}

func (f *fleet) invalidate(tag string) {
	eventually(f.t, func() bool { return f.writer.tags.Invalidate(f.t.Context(), tag) == nil })
}

func (f *fleet) assertGone(key string) {
	assert.Equal(f.t, miss, get(f.t, f.readers[inStore], key))
	time.Sleep(time.Second)
	for p, c := range f.readers {
		assert.Equal(f.t, miss, get(f.t, c, key), "%+v", p)
	}
}

func (f *fleet) checkPromises() {
	f.warm("k", "old a b")
	f.warm("other", "v b")
	f.invalidate("a")
	f.assertGone("k")
	for _, p := range []place{inStore, inTiers} {
		eventually(f.t, func() bool { return get(f.t, f.readers[p], "other") == "v b" })
	}
	for _, c := range f.readers {
		getOrLoad(f.t, c, "loading", func(context.Context, string) (string, error) {
			assert.NoError(f.t, f.writer.tags.Invalidate(f.t.Context(), "c"))
			return "old c", nil
		})
	}
	f.assertGone("loading")
	race(f.t, f.writer, 100)
}

func TestTagsOnRemap(t *testing.T) {
	t.Parallel()
	servers := redistest.StartMany(t, 3)
	f := newFleet(t, func() store.Store { return cachetest.StartBackend(t, servers) })
	f.checkPromises()

	// The record and the log are lost while a load is under way, after the invalidation.
	f.warm("k", "old d")
	getOrLoad(t, f.readers[inStore], "loading", func(context.Context, string) (string, error) {
		assert.NoError(t, f.writer.tags.Invalidate(t.Context(), "e"))
		for _, server := range servers {
			server.Do("EVAL", "for _, key in ipairs(redis.call('KEYS', '*shop*')) do redis.call('DEL', key) end return 0", "0")
		}
		return "old e", nil
	})
	f.assertGone("k")
	assert.Equal(t, miss, get(t, f.readers[inStore], "loading"))

	keys := many(12, "key")
	for _, key := range keys {
		f.warm(key, "old "+key)
	}
	servers[2].Kill()
	for _, key := range keys {
		f.invalidate(key)
		assert.Equal(t, miss, get(t, f.readers[inStore], key))
	}
	f.warm(keys[0], "new "+keys[0])
}

func TestTagsBehindAURL(t *testing.T) {
	t.Parallel()
	for _, kind := range redistest.ServiceKinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			service := redistest.StartService(t, kind)
			f := newFleet(t, func() store.Store { return connect(t, service.URL()) })
			f.checkPromises()
			if kind != redistest.Endpoint {
				return // the soak fails the others over
			}
			// The replica that takes over never heard of the invalidation.
			f.warm("k", "old d")
			service.HoldReplication()
			f.invalidate("d")
			service.Crash()
			f.warm("after", "v e")
			f.assertGone("k")
		})
	}
}

func TestStoreModesRefuseTags(t *testing.T) {
	t.Parallel()
	servers := redistest.StartMany(t, 2)
	fixed := cachetest.StartBackendIn(t, redisbackend.Fixed, servers[:1])
	_, asTags := shardcache.NewTags(shardcache.TagOptions{Remote: fixed, Name: "shop"})
	tags := inStore.start(t, cachetest.StartBackend(t, servers[1:])).tags
	_, asCache := shardcache.New(options{Remote: fixed, Name: "pages", Tags: tags, TagFunc: tagsOf})
	for _, err := range []error{asTags, asCache} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "no room for tags; use Remap mode or a URL")
	}
}

// A value names its writer and the key's version. Invalidate moves only the tagged caches on.
func TestAReleasedClientSharesWritesButNoValuesWithTaggedCaches(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), redistest.StartMany(t, 1)[0]
	old, err := released.Build(t).Start(ctx, "pages", []string{server.Addr()})
	require.NoError(t, err)
	defer func() { assert.NoError(t, old.Close()) }()
	backend, err := redisbackend.New(ctx, redisbackend.Options{
		Nodes: []redisbackend.Node{{Name: "0", URL: server.Addr()}}, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	defer backend.Close()
	p := inStore.start(t, backend)
	tagged, tier := p.cache("pages", options{NotFoundTTL: time.Hour}), inTiers.start(t, backend).cache("pages", options{})
	oldGets := func(key string) string {
		value, err := old.Get(key)
		require.NoError(t, err)
		return value
	}

	random, writes, invalidations := rand.New(rand.NewPCG(1, 2)), 0, 0
	theirs := func() string { return fmt.Sprint("released", writes) }
	ours := func() string { return fmt.Sprint("tagged", writes, ".", invalidations, " a") }
	write := func(write func() error) {
		writes++
		eventually(t, func() bool { return write() == nil })
	}
	hits := map[bool]int{} // by whether the cache has tags
	for range 400 {
		switch random.IntN(8) {
		case 0:
			write(func() error { return old.Set("k", theirs()) })
		case 1:
			write(func() error { return old.Delete("k") })
		case 2:
			write(func() error { return tagged.Set(ctx, "k", ours()) })
		case 3:
			write(func() error { return tagged.Delete(ctx, "k") })
		case 4:
			invalidations++
			eventually(t, func() bool { return p.tags.Invalidate(ctx, "a") == nil })
		case 5:
			value, err := old.GetOrLoad("k", theirs())
			require.NoError(t, err)
			require.Equal(t, theirs(), value)
		default:
			require.Equal(t, ours(), getOrLoad(t, tagged, "k", giving(ours(), 0)))
		}
		if value := oldGets("k"); value != "" {
			require.Equal(t, theirs(), value)
			hits[false]++
		}
		if value := get(t, tagged, "k"); value != miss {
			require.Equal(t, ours(), value)
			hits[true]++
		}
	}
	assert.Greater(t, min(hits[false], hits[true]), 20)

	getOrLoad(t, tagged, "absent", giving(miss, 0))
	assert.Empty(t, oldGets("absent"), "a remembered not-found is no value")

	getOrLoad(t, tagged, "loading", func(context.Context, string) (string, error) { return "old a", old.Delete("loading") })
	assert.Equal(t, miss, get(t, tagged, "loading"))

	eventually(t, func() bool { return getOrLoad(t, tier, "copied", giving("old a", 0)) == get(t, tier, "copied") })
	eventually(t, func() bool { return old.Delete("copied") == nil })
	eventually(t, func() bool { return get(t, tier, "copied") == miss })

	eventually(t, func() bool {
		return old.Set("theirs", "v a") == nil && p.tags.Invalidate(ctx, "a") == nil && oldGets("theirs") == "v a"
	})
}

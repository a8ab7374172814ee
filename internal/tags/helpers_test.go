package tags_test

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

type (
	cache   = shardcache.Cache[string, string]
	options = shardcache.Options[string, string]
	tx      = shardcache.Tx[string, string]
	loader  = func(context.Context, string) (string, error)
)

// tagsOf reads a value such as "old a b" as its text and its tags. A missing key is its own tag.
func tagsOf(key, value string, found bool) []string {
	if !found {
		return []string{key}
	}
	return strings.Split(value, " ")[1:]
}

// A place is where entries and tags are kept.
type place struct {
	sharedTags, remote, local bool
}

var (
	inProcess = place{local: true}
	inStore   = place{sharedTags: true, remote: true}
	inTiers   = place{sharedTags: true, remote: true, local: true}
	places    = map[string]place{
		"in the process": inProcess, "in a store": inStore, "in two tiers": inTiers,
		"in the process, with tags in a store": {sharedTags: true, local: true},
	}
)

// A process has one Tags, and makes caches with it.
type process struct {
	place
	t     *testing.T
	store store.Store
	tags  *shardcache.Tags
}

func (p place) start(t *testing.T, s store.Store) *process {
	t.Helper()
	var o shardcache.TagOptions
	if p.sharedTags {
		o = shardcache.TagOptions{Remote: s, Name: "shop"}
	}
	tags, err := shardcache.NewTags(o)
	require.NoError(t, err)
	return &process{p, t, s, tags}
}

func (p *process) cache(name string, o options) *cache {
	p.t.Helper()
	o.Name, o.Tags, o.Logger = name, p.tags, slog.New(slog.DiscardHandler)
	if o.TagFunc == nil {
		o.TagFunc = tagsOf
	}
	if o.TTL == 0 {
		o.TTL = time.Hour
	}
	if p.remote {
		o.Remote = p.store
	}
	if p.local {
		o.MaxEntries = 10_000
	}
	c, err := shardcache.New(o)
	require.NoError(p.t, err)
	p.t.Cleanup(func() { assert.NoError(p.t, c.Close()) })
	return c
}

func (p *process) invalidate(tags ...string) {
	p.t.Helper()
	require.NoError(p.t, p.tags.Invalidate(p.t.Context(), tags...))
}

func inEveryPlace(t *testing.T, test func(t *testing.T, p *process)) {
	for name, place := range places {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, place.start(t, storetest.NewMemory())) })
		})
	}
}

const miss = "(miss)"

func get(t *testing.T, c *cache, key string) string {
	t.Helper()
	value, found, err := c.Get(t.Context(), key)
	require.NoError(t, err)
	if !found {
		return miss
	}
	return value
}

func set(t *testing.T, c *cache, key, value string) {
	t.Helper()
	require.NoError(t, c.Set(t.Context(), key, value))
	require.Equal(t, value, get(t, c, key))
}

// giving returns a loader that takes a while to give a value, or ErrNotFound for miss.
func giving(value string, after time.Duration) loader {
	return func(context.Context, string) (string, error) {
		if time.Sleep(after); value == miss {
			return "", shardcache.ErrNotFound
		}
		return value, nil
	}
}

func getOrLoad(t *testing.T, c *cache, key string, load loader) string {
	t.Helper()
	value, err := c.GetOrLoad(t.Context(), key, load)
	if err != nil {
		assert.ErrorIs(t, err, shardcache.ErrNotFound)
		return miss
	}
	return value
}

// begin starts a GetOrLoad in a bubble, and returns once it waits.
func begin(t *testing.T, c *cache, key string, load loader) <-chan string {
	result := make(chan string, 1)
	go func() { result <- getOrLoad(t, c, key, load) }()
	synctest.Wait()
	return result
}

func contents(t *testing.T, c *cache) map[string]string {
	t.Helper()
	all := map[string]string{}
	require.NoError(t, c.Range(t.Context(), func(key, value string) bool { all[key] = value; return true }))
	return all
}

func many(n int, prefix string) []string {
	tags := make([]string, n)
	for i := range tags {
		tags[i] = prefix + strconv.Itoa(i)
	}
	return tags
}

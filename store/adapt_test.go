package store_test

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

type (
	options = shardcache.Options[string, string]
	cache   = shardcache.Cache[string, string]
)

func newCache(t *testing.T, o options) *cache {
	c, err := shardcache.New(o)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

// partOf adapts what keep leaves of a store in memory.
func partOf(keep func(store.Namespace) store.Basic) store.Store {
	memory := storetest.NewMemory()
	return store.Adapt(func(spec store.Spec) (store.Basic, error) {
		whole, err := memory.Open(spec)
		return keep(whole), err
	})
}

func basicOnly(n store.Namespace) store.Basic { return struct{ store.Basic }{n} }

func allButClaims(n store.Namespace) store.Basic {
	return struct {
		store.Basic
		store.Batcher
		store.Clearer
		store.Updater
		store.Scanner
	}{n, n, n, n, n}
}

func claimsOnly(n store.Namespace) store.Basic {
	return struct {
		store.Basic
		store.Claimer
	}{n, n}
}

func coordinatorOnly(n store.Namespace) store.Basic {
	return struct {
		store.Basic
		store.Coordinator
	}{n, n}
}

// hooked calls before ahead of each call, which fails with its error.
type hooked struct {
	store.Basic
	before func(ctx context.Context, call, key string) error
}

func hookedStore(before func(ctx context.Context, call, key string) error) store.Store {
	return partOf(func(n store.Namespace) store.Basic { return hooked{n, before} })
}

func (h hooked) Get(ctx context.Context, key string) ([]byte, bool, error) {
	if err := h.before(ctx, "Get", key); err != nil {
		return nil, false, err
	}
	return h.Basic.Get(ctx, key)
}

func (h hooked) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	if err := h.before(ctx, "Set", key); err != nil {
		return err
	}
	return h.Basic.Set(ctx, key, value, ttl)
}

func (h hooked) Delete(ctx context.Context, key string) error {
	if err := h.before(ctx, "Delete", key); err != nil {
		return err
	}
	return h.Basic.Delete(ctx, key)
}

// slowLoader takes a second.
func slowLoader(value string, calls *atomic.Int32) func(context.Context, string) (string, error) {
	return func(context.Context, string) (string, error) {
		calls.Add(1)
		time.Sleep(time.Second)
		return value, nil
	}
}

// stored returns the value of "k", which is empty for a miss.
func stored(t *testing.T, c *cache) string {
	value, _, err := c.Get(t.Context(), "k")
	require.NoError(t, err)
	return value
}

func TestAdaptedStoresKeepTheContract(t *testing.T) {
	for name, s := range map[string]store.Store{
		"files":            newFileStore(t.TempDir()),
		"all but claims":   partOf(allButClaims),
		"claims only":      partOf(claimsOnly),
		"coordinator only": partOf(coordinatorOnly),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.Run(t, func(*testing.T) store.Store { return s })
		})
	}
}

func TestAMissingCapabilityIsNamed(t *testing.T) {
	refusal := func(keep func(store.Namespace) store.Basic, o options) error {
		o.Remote, o.TTL = partOf(keep), time.Hour
		c, err := shardcache.New(o)
		if err == nil {
			require.NoError(t, c.Close())
		}
		return err
	}
	ctx, c := t.Context(), newCache(t, options{Remote: partOf(basicOnly)})
	for want, err := range map[string]error{
		"Clear needs store.Clearer":        c.Clear(ctx),
		"Update needs store.Updater":       c.Update(ctx, []string{"k"}, func(*shardcache.Tx[string, string]) error { return nil }),
		"scan needs store.Scanner":         c.Range(ctx, func(string, string) bool { return true }),
		"StaleIfError needs store.Claimer": refusal(basicOnly, options{StaleIfError: time.Minute}),
		"RefreshAfter needs store.Claimer": refusal(basicOnly, options{RefreshAfter: time.Minute}),
		"NotFoundTTL needs store.Claimer":  refusal(basicOnly, options{NotFoundTTL: time.Minute}),
		"tier needs store.Claimer and":     refusal(basicOnly, options{MaxEntries: 10}),
		"tier needs store.Watcher":         refusal(claimsOnly, options{MaxEntries: 10}),
	} {
		assert.ErrorContains(t, err, want)
		assert.ErrorIs(t, err, errors.ErrUnsupported, want)
	}
	assert.NoError(t, refusal(coordinatorOnly, options{MaxEntries: 10, NotFoundTTL: time.Minute, RefreshAfter: time.Minute}))
}

func TestCachesOverABasicStoreShareOneLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := options{Remote: partOf(basicOnly), TTL: time.Hour}
		caches := []*cache{newCache(t, o), newCache(t, o)}
		var calls atomic.Int32
		var callers sync.WaitGroup
		for i := range 20 {
			callers.Go(func() {
				time.Sleep(time.Duration(i) * 300 * time.Millisecond)
				value, err := caches[i%2].GetOrLoad(t.Context(), "k", func(context.Context, string) (string, error) {
					calls.Add(1)
					time.Sleep(3 * store.TokenLife)
					return "loaded", nil
				})
				assert.NoError(t, err)
				assert.Equal(t, "loaded", value)
			})
		}
		callers.Wait()
		assert.EqualValues(t, 1, calls.Load())
		assert.Equal(t, "loaded", stored(t, caches[0]))
	})
}

func TestALoadNeverOverwritesAWriteOfItsProcess(t *testing.T) {
	ctx := context.Background()
	for name, write := range map[string]struct {
		do   func(*cache) error
		want string
	}{
		"Set":        {func(c *cache) error { return c.Set(ctx, "k", "new") }, "new"},
		"SetMany":    {func(c *cache) error { return c.SetMany(ctx, map[string]string{"k": "new"}) }, "new"},
		"Delete":     {func(c *cache) error { return c.Delete(ctx, "k") }, ""},
		"DeleteMany": {func(c *cache) error { return c.DeleteMany(ctx, []string{"k"}) }, ""},
		"Clear":      {func(c *cache) error { return c.Clear(ctx) }, ""},
		"Update": {func(c *cache) error {
			return c.Update(ctx, []string{"k"}, func(tx *shardcache.Tx[string, string]) error {
				tx.Set("k", "new")
				return nil
			})
		}, "new"},
	} {
		// The loader takes one second, and storing its value takes the next.
		for _, at := range []time.Duration{500 * time.Millisecond, 1500 * time.Millisecond} {
			t.Run(name+" at "+at.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					start := time.Now()
					slowFills := func(_ context.Context, call, _ string) error {
						if call == "Set" && time.Since(start) == time.Second {
							time.Sleep(time.Second)
						}
						return nil
					}
					o := options{TTL: time.Hour, Remote: partOf(func(n store.Namespace) store.Basic {
						return struct {
							store.Basic
							store.Clearer
							store.Updater
						}{hooked{n, slowFills}, n, n}
					})}
					loading, writing := newCache(t, o), newCache(t, o)
					var load sync.WaitGroup
					load.Go(func() {
						_, err := loading.GetOrLoad(ctx, "k", slowLoader("old", new(atomic.Int32)))
						assert.NoError(t, err)
					})
					time.Sleep(at)
					require.NoError(t, write.do(writing))
					load.Wait()
					time.Sleep(time.Minute)
					assert.Equal(t, write.want, stored(t, loading))
				})
			})
		}
	}
}

func TestNoReadOverABasicStoreIsOlderThanADelete(t *testing.T) {
	ctx, c := t.Context(), newCache(t, options{TTL: time.Hour, Remote: hookedStore(func(context.Context, string, string) error {
		runtime.Gosched()
		return nil
	})})
	const versions = 2000
	var row, deleted atomic.Int64
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			for floor := deleted.Load(); floor < versions; floor = deleted.Load() {
				value, err := c.GetOrLoad(ctx, "k", func(context.Context, string) (string, error) { return strconv.FormatInt(row.Load(), 10), nil })
				version, _ := strconv.ParseInt(value, 10, 64)
				if !assert.NoError(t, err) || !assert.GreaterOrEqual(t, version, floor) {
					return
				}
			}
		})
	}
	for range versions {
		version := row.Add(1)
		assert.NoError(t, c.Delete(ctx, "k"))
		deleted.Store(version)
	}
	readers.Wait()
}

func TestABasicStoreThatFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, errBroken := t.Context(), errors.New("broken")
		var broken atomic.Bool
		remote := hookedStore(func(_ context.Context, call, key string) error {
			if broken.Load() && call != "Delete" && key == "k" {
				return errBroken
			}
			return nil
		})
		expiring := newCache(t, options{Remote: remote, Name: "cache", TTL: time.Hour})
		lasting := newCache(t, options{Remote: remote, Name: "data"})
		for c, left := range map[*cache]string{expiring: "", lasting: "old"} {
			require.NoError(t, c.Set(ctx, "k", "old"))
			broken.Store(true)
			value, err := c.GetOrLoad(ctx, "k", slowLoader("loaded", new(atomic.Int32)))
			require.NoError(t, err)
			assert.Equal(t, "loaded", value)

			var batch *shardcache.BatchError[string]
			require.ErrorAs(t, c.SetMany(ctx, map[string]string{"k": "new", "other": "new"}), &batch)
			assert.Equal(t, []string{"k"}, batch.Keys)
			synctest.Wait()
			broken.Store(false)
			assert.Equal(t, left, stored(t, c), "only a cache with a TTL drops the old value")
			value, _, err = c.Get(ctx, "other")
			require.NoError(t, err)
			assert.Equal(t, "new", value)
		}
	})
}

func TestADeleteOutlivesItsCaller(t *testing.T) {
	for _, ttl := range []time.Duration{0, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			c := newCache(t, options{TTL: ttl, Remote: hookedStore(func(ctx context.Context, _, _ string) error {
				time.Sleep(time.Second)
				return ctx.Err()
			})})
			require.NoError(t, c.Set(t.Context(), "k", "old"))
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			assert.ErrorIs(t, c.Delete(ctx, "k"), context.DeadlineExceeded)
			time.Sleep(time.Minute)
			assert.Empty(t, stored(t, c))
		})
	}
}

// released is the whole of store.Namespace as it was first released.
type released interface {
	Get(context.Context, string) ([]byte, bool, error)
	Set(context.Context, string, []byte, time.Duration) error
	Delete(context.Context, string) error
	GetMany(context.Context, []string, [][]byte) error
	SetMany(context.Context, []store.Entry) error
	DeleteMany(context.Context, []string) error
	Clear(context.Context) error
	Update(context.Context, []string, func([]store.Cell) error) error
	Partitions(context.Context) ([]store.Partition, error)
	Terms() store.Terms
	Look(context.Context, []string, []store.Found) error
	Claim(context.Context, store.Token, []string, []store.Found) error
	Renew(context.Context, store.Token, []string) error
	Release(context.Context, store.Token, []string) error
	Fill(context.Context, store.Token, []store.Fill) error
	Watch(store.Listener) func()
	Changes(string) uint32
}

type wrapping struct {
	store.Store
	wrap func(store.Namespace) store.Namespace
}

func (w wrapping) Open(spec store.Spec) (store.Namespace, error) {
	n, err := w.Store.Open(spec)
	return w.wrap(n), err
}

func TestReleasedStoresAndWrappersKeepEveryCapability(t *testing.T) {
	for name, wrap := range map[string]func(store.Namespace) store.Namespace{
		"store":   func(n store.Namespace) store.Namespace { return struct{ released }{n} },
		"wrapper": func(n store.Namespace) store.Namespace { return struct{ store.Namespace }{n} },
	} {
		t.Run(name, func(t *testing.T) {
			ctx, c := t.Context(), newCache(t, options{
				Remote: wrapping{storetest.NewMemory(), wrap}, MaxEntries: 10,
				TTL: time.Hour, NotFoundTTL: time.Minute, RefreshAfter: time.Minute, StaleIfError: time.Minute,
			})
			_, err := c.GetOrLoad(ctx, "k", func(context.Context, string) (string, error) { return "a", nil })
			require.NoError(t, err)
			require.NoError(t, c.Update(ctx, []string{"k"}, func(tx *shardcache.Tx[string, string]) error {
				old, _ := tx.Get("k")
				tx.Set("k", old+"b")
				return nil
			}))
			var seen string
			require.NoError(t, c.Range(ctx, func(_, value string) bool { seen = value; return true }))
			assert.Equal(t, "ab", seen)
			require.NoError(t, c.Clear(ctx))
			assert.Empty(t, stored(t, c))
		})
	}
}

package redisbackend_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

type textCache = shardcache.Cache[string, string]

func endedContext(t *testing.T) context.Context {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	return ended
}

func allSetTo(keys []string, value string) map[string]string {
	entries := map[string]string{}
	for _, key := range keys {
		entries[key] = value
	}
	return entries
}

// failingWrites are ways to store a value that end in an error.
func failingWrites(t *testing.T, f *fleet) map[string]func(c *textCache, key string) error {
	live, ended, huge := t.Context(), endedContext(t), strings.Repeat("x", store.MaxValueSize+1)
	whileFull := func(write func() error) error {
		for _, server := range f.servers {
			server.Do("CONFIG", "SET", "maxmemory", "1")
			defer server.Do("CONFIG", "SET", "maxmemory", "0")
		}
		return write()
	}
	update := func(ctx context.Context, c *textCache, key string) error {
		return c.Update(ctx, []string{key}, func(tx *shardcache.Tx[string, string]) error { tx.Set(key, "new"); return nil })
	}
	return map[string]func(*textCache, string) error{
		"ended":        func(c *textCache, key string) error { return c.Set(ended, key, "new") },
		"ended, brief": func(c *textCache, key string) error { return c.SetWithTTL(ended, key, "new", time.Millisecond) },
		"ended, batch": func(c *textCache, key string) error { return c.SetMany(ended, map[string]string{key: "new"}) },
		"ended, edit":  func(c *textCache, key string) error { return update(ended, c, key) },
		"huge":         func(c *textCache, key string) error { return c.Set(live, key, huge) },
		"huge, batch":  func(c *textCache, key string) error { return c.SetMany(live, map[string]string{key: huge}) },
		"full": func(c *textCache, key string) error {
			return whileFull(func() error { return c.Set(live, key, "new") })
		},
		"full, edit": func(c *textCache, key string) error {
			return whileFull(func() error { return update(live, c, key) })
		},
	}
}

func TestStoresLoseNothing(t *testing.T) {
	t.Parallel()
	for _, mode := range bareModes {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			f, options := startTopology(t, mode)
			ctx, other := t.Context(), connect(t, options)
			for _, ttl := range []time.Duration{0, time.Hour} {
				spec := shardcache.Options[string, string]{Name: "rows", TTL: ttl}
				witness := cacheOn(t, other, spec)
				// Closing a writer waits for all that it still means to send.
				afterWriter := func(write func(*textCache)) {
					c := connect(t, options)
					write(cacheOn(t, c, spec))
					require.NoError(t, c.Close())
				}
				holds := func(keys []string, want map[string]string, what string) {
					got, err := witness.GetMany(ctx, keys)
					require.NoError(t, err)
					assert.Equal(t, want, got, "%s, with a TTL of %v", what, ttl)
				}

				var keys []string
				afterWriter(func(c *textCache) {
					for name, write := range failingWrites(t, f) {
						keys = append(keys, name)
						require.NoError(t, witness.Set(ctx, name, "kept"))
						require.Error(t, write(c, name), name)
					}
				})
				holds(keys, allSetTo(keys, "kept"), "a failed write removes nothing")

				keys = someKeys(200)
				afterWriter(func(c *textCache) {
					for _, key := range keys {
						require.ErrorIs(t, c.Set(endedContext(t), key, "abandoned"), context.Canceled)
						require.NoError(t, witness.Set(ctx, key, "later"))
					}
				})
				holds(keys, allSetTo(keys, "later"), "a failed write removes no later one")

				afterWriter(func(c *textCache) {
					require.NoError(t, c.Delete(ctx, "loaded"))
					loading, leave := context.WithCancel(ctx)
					_, err := c.GetOrLoad(loading, "loaded", func(context.Context, string) (string, error) {
						defer leave()
						return "", errors.Join(witness.Set(ctx, "loaded", "later"), assert.AnError)
					})
					require.Error(t, err)
				})
				holds([]string{"loaded"}, map[string]string{"loaded": "later"}, "a failed load removes nothing")

				afterWriter(func(c *textCache) {
					require.ErrorIs(t, c.Delete(endedContext(t), keys[0]), context.Canceled)
					require.ErrorIs(t, c.DeleteMany(endedContext(t), keys[1:]), context.Canceled)
					require.NoError(t, c.Set(ctx, keys[1], "later"))
				})
				holds(keys, map[string]string{keys[1]: "later"}, "a Delete whose caller has left is sent, ahead of later writes")
			}
		})
	}
}

func TestAStoreRepeatsNoWriteOnceItsCallHasReturned(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c, server := f.connectRelayed(redisbackend.Options{Mode: redisbackend.Fixed}), f.servers[0]
	c.set("k", "v")
	c.links[0].Stall()
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	require.Error(t, c.Delete(brief, "unanswered delete"))
	require.Error(t, c.Set(t.Context(), "set", []byte("failed"), time.Hour))
	require.ErrorIs(t, c.Delete(t.Context(), "failed delete"), redisbackend.ErrUnavailable)

	// Whatever the stalled connections still hold is lost with them.
	c.links[0].Cut()
	keys := []string{"unanswered delete", "set", "failed delete"}
	for _, key := range keys {
		server.Do("SET", "test:"+key, "later")
	}
	c.links[0].Heal()
	c.awaitState(0, redisbackend.Up)
	require.NoError(t, c.Close())
	for _, key := range keys {
		assert.Equal(t, "later", server.Do("GET", "test:"+key), key)
	}
}

func TestAStoreDropsNoDeleteForLackOfRoom(t *testing.T) {
	t.Parallel()
	f, keys := startFleet(t, 1), someKeys(50)
	c := f.connect(redisbackend.Options{Mode: redisbackend.Fixed})
	c.fill(keys, "v")
	defer c.FillBacklog()()
	empty := c.FillBacklog() // so that it stays over the limit
	rescue := time.AfterFunc(patience, empty)
	require.ErrorIs(t, c.DeleteMany(endedContext(t), keys), context.Canceled)
	require.True(t, rescue.Stop(), "the call has waited for room after its context had ended")
	defer empty()
	eventually(t, "all are deleted", func() bool { return c.count(keys, "v") == 0 })
}

func TestAnAbandonedDeleteOutlivesAConnectionThatNeverCarriedIt(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c, server := f.connectRelayed(redisbackend.Options{Mode: redisbackend.Fixed}), f.servers[0]
	keys := someKeys(20_000) // more than a connection has in flight
	c.set("last", "v")
	c.links[0].Stall()
	require.ErrorIs(t, c.DeleteMany(endedContext(t), keys), context.Canceled)
	require.ErrorIs(t, c.Delete(endedContext(t), "last"), context.Canceled)
	time.Sleep(300 * time.Millisecond) // for it to join the connection's queue
	c.links[0].Cut()
	c.links[0].Heal()
	eventually(t, "the key is deleted", func() bool { return server.Do("EXISTS", "test:last") == int64(0) })
}

func TestAnAbandonedDeleteWaitsForAnAbandonedSetOfItsKey(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c, server := f.connectRelayed(redisbackend.Options{Mode: redisbackend.Fixed}), f.servers[0]
	c.set("k", "old")
	c.links[0].Stall()
	short, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.Error(t, c.Set(short, "k", []byte("new"), time.Hour))
	require.ErrorIs(t, c.Delete(endedContext(t), "k"), context.Canceled)
	time.Sleep(100 * time.Millisecond) // for a Delete that does not wait to be lost with the Set
	c.links[0].Cut()
	c.links[0].Heal()
	eventually(t, "the key is deleted", func() bool { return server.Do("EXISTS", "test:k") == int64(0) })
}

package redisbackend_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/redistest/gateway"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

// briefly is for a call that is expected to find no server to serve it.
func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestNoPasswordComesBackInAServersWords(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	echo := func(spell func(password string) string) []gateway.Rule {
		return []gateway.Rule{func(c *gateway.Call) {
			if c.Is("HELLO", "AUTH") {
				c.Answer(gateway.Error("ERR cannot log in with " + spell(strings.Join(c.Words[1:], " "))))
			}
		}}
	}
	for name, rules := range map[string][]gateway.Rule{
		"Redis 6.2": {gateway.Unknown("`", "HELLO", "AUTH")},
		"Redis 7":   {gateway.Unknown("'", "HELLO", "AUTH")},
		"no quotes": {gateway.Unknown("", "HELLO", "AUTH")},
		"escaped":   echo(strconv.Quote),
		"capitals":  echo(func(s string) string { return strings.ToUpper(strings.Join(strings.Fields(s), " ")) }),
		"its end":   echo(func(s string) string { return "..." + strings.Join(strings.Fields(s[max(0, len(s)-6):]), " ") }),
	} {
		front := redistest.StartGateway(t, server.Addr(), rules...)
		for _, login := range []*url.Userinfo{
			url.UserPassword("", "zq9-kx7-secret-zq9"),
			url.UserPassword("app", "zq9"),
			url.UserPassword("app", "\r\n'\"`zq9"),
			url.UserPassword("app", strings.Repeat("zq9", 100)),
			url.UserPassword(strings.Repeat("u", 121), "zq9-kx7"), // which leaves room for a few of its letters
		} {
			address := "redis://" + login.String() + "@" + front.Addr()
			var log bytes.Buffer
			for _, mode := range []redisbackend.Mode{redisbackend.Remap, redisbackend.Fixed, redisbackend.Proxy} {
				options := oneAddress(mode, address)
				options.Logger = slog.New(slog.NewTextHandler(&log, nil))
				_, err := redisbackend.New(t.Context(), options)
				require.Error(t, err, name)
				fmt.Fprintf(&log, "%+v\n", err)
			}
			_, err := redisbackend.Move(t.Context(), redisbackend.MoveOptions{Source: address, Target: server.Addr()})
			assert.NotContains(t, strings.ToLower(fmt.Sprint(err, log.String())), "zq", name)
		}
	}
}

func TestARefusedLoginKeepsItsCause(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass right")
	for _, password := range []string{"wrong", "password", "a", "user"} {
		_, err := redisbackend.New(t.Context(), oneAddress(redisbackend.Remap, "redis://:"+password+"@"+server.Addr()))
		assert.ErrorContains(t, err, "WRONGPASS invalid username-password pair")
	}
	front := redistest.StartGateway(t, server.Addr(), gateway.Unknown("`", "HELLO", "AUTH"))
	_, err := redisbackend.New(t.Context(), oneAddress(redisbackend.Remap, "redis://:zq9@"+front.Addr()))
	assert.ErrorContains(t, err, "unknown command `AUTH`")
}

func TestAServerWhoseScriptsMayNotCrossSlots(t *testing.T) {
	t.Parallel()
	for _, mode := range []redisbackend.Mode{redisbackend.Remap, redisbackend.Fixed} {
		for _, localEntries := range []int{0, 1000} {
			t.Run(fmt.Sprint(mode, "/", localEntries), func(t *testing.T) {
				t.Parallel()
				ctx, keys := t.Context(), append(someKeys(50), "{tag}1", "{tag}2", "{}", "")
				front := redistest.StartGateway(t, redistest.Start(t).Addr(), gateway.ScriptsInOneSlot())
				options := shardcache.Options[string, string]{Name: "test", TTL: time.Hour, MaxEntries: localEntries}
				if mode == redisbackend.Remap {
					options.StaleIfError = time.Hour
				}
				open := func() *shardcache.Cache[string, string] {
					return cacheOn(t, connect(t, oneAddress(mode, front.Addr())), options)
				}
				writer, reader := open(), open()
				eventually(t, "loaded values are shared", func() bool {
					_, err := writer.GetOrLoadMany(ctx, keys, func(_ context.Context, keys []string) (map[string]string, error) {
						loaded := map[string]string{}
						for _, key := range keys {
							loaded[key] = "loaded"
						}
						return loaded, nil
					})
					require.NoError(t, err)
					found, _ := reader.GetMany(ctx, keys)
					return len(found) == len(keys)
				})

				update := func(keys ...string) error {
					return writer.Update(ctx, keys, func(tx *shardcache.Tx[string, string]) error {
						for _, key := range keys {
							tx.Set(key, "updated")
						}
						return nil
					})
				}
				require.NoError(t, update("key1"))
				require.NoError(t, update("{tag}1", "{tag}2"))
				assert.ErrorIs(t, update("key1", "key2"), store.ErrKeysApart)
				require.NoError(t, writer.Clear(ctx))
				assert.Zero(t, countIn(t, writer, keys))
			})
		}
	}
}

func TestProxyServesHealthyKeysBesideAHungServer(t *testing.T) {
	t.Parallel()
	f, ctx, keys := startFleet(t, 3), t.Context(), someKeys(60)
	c := connect(t, through(redistest.StartProxy(t, f.servers, "timeout: 400", "hash: md5").Addr()))
	cache := cacheOn(t, c, shardcache.Options[string, string]{Name: "test"})
	storeAll(t, cache, keys)
	hung, healthy := partition(keys, func(key string) bool { return f.servers[0].Do("EXISTS", "test:"+key) == int64(1) })
	require.NoError(t, f.servers[0].Pause())

	var callers sync.WaitGroup
	var done atomic.Bool
	defer callers.Wait()
	defer done.Store(true)
	for _, key := range hung[:4] {
		callers.Go(func() {
			for ; !done.Load(); time.Sleep(time.Millisecond) {
				value, err := cache.GetOrLoad(ctx, key, func(context.Context, string) (string, error) { return "loaded", nil })
				assert.NoError(t, err)
				assert.Equal(t, "loaded", value)
			}
		})
	}
	var loads atomic.Int32
	var readers sync.WaitGroup
	for i, key := range healthy {
		readers.Go(func() {
			time.Sleep(time.Duration(i) * 30 * time.Millisecond)
			_, err := cache.GetOrLoad(ctx, key, func(context.Context, string) (string, error) { loads.Add(1); return "v", nil })
			assert.NoError(t, err)
		})
	}
	readers.Wait()
	assert.Zero(t, loads.Load(), "of %d healthy keys", len(healthy))

	update := func(key string) error {
		start := time.Now()
		defer func() { t.Logf("an Update took %v", time.Since(start)) }()
		return cache.Update(ctx, []string{key}, func(tx *shardcache.Tx[string, string]) error { tx.Set(key, "updated"); return nil })
	}
	for _, key := range healthy[:3] {
		assert.NoError(t, update(key))
	}
	assert.ErrorIs(t, update(hung[5]), redisbackend.ErrUnavailable)
}

func storeAll(t *testing.T, cache *shardcache.Cache[string, string], keys []string) {
	t.Helper()
	entries := map[string]string{}
	for _, key := range keys {
		entries[key] = "v"
	}
	require.NoError(t, cache.SetMany(t.Context(), entries))
}

func countIn(t *testing.T, cache *shardcache.Cache[string, string], keys []string) int {
	t.Helper()
	found, err := cache.GetMany(t.Context(), keys)
	require.NoError(t, err)
	return len(found)
}

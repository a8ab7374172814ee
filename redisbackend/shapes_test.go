package redisbackend_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/released"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

type (
	oldUser struct{ Name string }
	newUser struct{ Name, Email string }
)

// A version is one build of a service. Its database has no row for keys that end in 0.
type version[V comparable] struct {
	*shardcache.Cache[string, V]
	row   func(key string) V
	loads atomic.Int64
}

func startVersion[V comparable](t *testing.T, remote store.Store, tier int, grace time.Duration, row func(string) V) *version[V] {
	cache, err := shardcache.New(shardcache.Options[string, V]{
		Remote: remote, Name: t.Name(), TTL: time.Hour, NotFoundTTL: time.Hour, MaxEntries: tier,
		StaleIfError: grace, RefreshAfter: grace, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cache.Close()) })
	return &version[V]{Cache: cache, row: row}
}

func (v *version[V]) serve(t *testing.T, key string) {
	absent := strings.HasSuffix(key, "0")
	got, err := v.GetOrLoad(t.Context(), key, func(context.Context, string) (none V, _ error) {
		if v.loads.Add(1); absent {
			return none, shardcache.ErrNotFound
		}
		return v.row(key), nil
	})
	if absent {
		assert.ErrorIs(t, err, shardcache.ErrNotFound)
	} else if assert.NoError(t, err) {
		assert.Equal(t, v.row(key), got)
	}
}

func (v *version[V]) has(t *testing.T, key string) bool {
	_, found, err := v.Get(t.Context(), key)
	require.NoError(t, err)
	return found
}

func TestTwoVersionsOfAValueEachLoadAKeyOnce(t *testing.T) {
	t.Parallel()
	stores := map[string]store.Store{
		"memory": storetest.NewMemory(),
		"url":    redistest.Steady(connect(t, redisbackend.Options{URL: redistest.StartMany(t, 1)[0].URL()}).Backend),
		"remap":  redistest.Steady(startFleet(t, 2).connect(redisbackend.Options{}).Backend),
	}
	for name, remote := range stores {
		for _, c := range []struct {
			newShare float64
			tier     int
			grace    time.Duration
		}{{0.1, 0, 0}, {0.5, 0, 0}, {0.9, 10, 0}, {0.5, 0, time.Minute}, {0.5, 100, time.Minute}} {
			t.Run(fmt.Sprint(name, c), func(t *testing.T) {
				old := startVersion(t, remote, c.tier, c.grace, func(key string) oldUser { return oldUser{key} })
				current := startVersion(t, remote, c.tier, c.grace, func(key string) newUser { return newUser{key, "@"} })
				keys := someKeys(30)
				var callers sync.WaitGroup
				for caller := range uint64(4) {
					callers.Go(func() {
						random := rand.New(rand.NewPCG(caller, 0))
						for range 300 {
							if key := keys[random.IntN(len(keys))]; random.Float64() < c.newShare {
								current.serve(t, key)
							} else {
								old.serve(t, key)
							}
						}
					})
				}
				callers.Wait()
				for _, key := range keys {
					old.serve(t, key)
					current.serve(t, key)
				}
				assert.EqualValues(t, len(keys), old.loads.Load())
				assert.EqualValues(t, len(keys), current.loads.Load())

				ctx := t.Context()
				require.NoError(t, old.Set(ctx, keys[1], oldUser{}))
				require.NoError(t, current.Delete(ctx, keys[2]))
				require.NoError(t, current.Update(ctx, keys[3:4], func(tx *shardcache.Tx[string, newUser]) error {
					user, _ := tx.Get(keys[3])
					assert.Equal(t, current.row(keys[3]), user)
					tx.Set(keys[3], newUser{})
					return nil
				}))
				assert.Equal(t, []bool{true, false, false}, []bool{old.has(t, keys[1]), old.has(t, keys[2]), old.has(t, keys[3])})
				assert.Equal(t, []bool{false, false, true}, []bool{current.has(t, keys[1]), current.has(t, keys[2]), current.has(t, keys[3])})
			})
		}
	}
}

// shaped returns the client with another shape for its cache.
func (c *client) shaped(shape uint64) *client {
	ns, err := redistest.Steady(c.Backend).Open(store.Spec{Name: "test", Shape: shape, Expires: true})
	require.NoError(c.t, err)
	return &client{Backend: c.Backend, Namespace: ns, t: c.t, links: c.links}
}

func TestTheBytesOfTwoShapesArePinned(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c := f.connect(redisbackend.Options{})
	old, current := c.shaped(1), c.shaped(2)
	stored := func() string { return hex.EncodeToString([]byte(f.servers[0].Do("GET", storedPrefix+"k").(string))) }
	pattern := func(fields ...string) string {
		return "^" + strings.ReplaceAll(strings.Join(fields, ""), " ", "") + "$"
	}
	const outer = "04 .{16} 00000000 .{6} 000000000000 000000000000"

	old.set("k", "hi")
	alone := stored()
	token := current.claim("k")
	assert.Regexp(t, pattern(outer, ".{16} .{8} .{12}", "12000000 000000000000", alone), stored())
	require.NoError(t, current.Release(t.Context(), token, []string{"k"}))
	assert.Equal(t, alone, stored(), "a load that fails leaves no trace")

	current.load("ho", "k")
	assert.Regexp(t, pattern(outer, "0000000000000000 .{8} 000000000000",
		"12000000 .{4}00000000 01 .{30} 686f", "12000000 .{4}00000000", alone), stored())
}

func TestAShapeThatHasRunOutIsDroppedByTheNextLoad(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c := f.connect(redisbackend.Options{})
	old, current := c.shaped(1), c.shaped(2)
	require.NoError(t, old.Set(t.Context(), "k", []byte("old"), 300*time.Millisecond))
	current.load("new", "k")
	time.Sleep(300 * time.Millisecond)
	current.load("new", "k")
	assert.NotContains(t, f.servers[0].Do("GET", storedPrefix+"k"), "old")
}

// The delete goes to the stand-in, and so leaves both values where they were.
func TestNeitherShapeSurvivesItsNodesAbsence(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	c, writer := f.connect(redisbackend.Options{}), f.connect(redisbackend.Options{})
	old, current := c.shaped(1), c.shaped(2)
	keys, _ := f.keysOn(1)
	old.load("voided", keys...)
	current.load("voided", keys...)
	require.NoError(t, f.servers[1].Pause())
	writer.awaitState(1, redisbackend.Down)
	writer.persist(func() error { return writer.DeleteMany(t.Context(), keys) })
	require.NoError(t, f.servers[1].Resume())
	c.awaitCalm()

	assert.Zero(t, old.count(keys, "voided")+current.count(keys, "voided"))
	current.load("fresh", keys...)
	assert.Zero(t, old.count(keys, "voided"))
	carried := 0
	for _, key := range keys {
		if strings.Contains(f.servers[1].Do("GET", storedPrefix+key).(string), "voided") {
			carried++
		}
	}
	assert.Less(t, carried, len(keys)/2, "voided values are dead weight")
}

// The stamps are the same afterwards, so only each entry's own epoch gives it away.
func TestAKeptShapeDoesNotSurviveARolloutThatMovedItsKey(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	c := f.connect(redisbackend.Options{})
	old, current := c.shaped(1), c.shaped(2)
	moved, unmoved := f.keysOn(2)
	keys := append(unmoved, moved...)
	old.load("before", keys...)
	current.load("before", keys...)
	writer := f.connect(redisbackend.Options{Nodes: f.nodes(0, 1)})
	eventually(t, "a write succeeds", func() bool { return writer.DeleteMany(t.Context(), moved) == nil })
	require.NoError(t, writer.Close())
	c.awaitCalm()

	assert.Zero(t, old.count(moved, "before")+current.count(moved, "before"))
	current.load("after", keys...)
	assert.Zero(t, old.count(moved, "before"))
	old.awaitAll(unmoved, "before")
}

func TestReleasedClientsSeeNothingStaleBesideTwoShapes(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	first, err := released.Build(t).Start(t.Context(), "test", []string{f.servers[0].Addr()})
	require.NoError(t, err)
	defer func() { assert.NoError(t, first.Close()) }()
	c := f.connect(redisbackend.Options{Nodes: []redisbackend.Node{{Name: "0", URL: f.servers[0].Addr()}}})
	codec, err := store.DefaultCodec[string]()
	require.NoError(t, err)
	same, other := c.shaped(store.Shape(codec)), c.shaped(2)
	firstGets := func(key string) string {
		value, err := first.Get(key)
		require.NoError(t, err)
		return value
	}

	// With one shape, each reads what the other has stored.
	eventually(t, "a released load is read", func() bool {
		_, err := first.GetOrLoad("theirs", "v")
		return assert.NoError(t, err) && same.get("theirs") == "v"
	})
	same.load("v", "ours")
	same.claim("ours")
	eventually(t, "a value under a claim is read", func() bool { return firstGets("ours") == "v" })

	// A value that is loaded or set has its shape and the key's version in it.
	random, version, hits := rand.New(rand.NewPCG(1, 2)), 0, 0
	for range 600 {
		switch value := func(shape string) string { return fmt.Sprint(shape, version) }; random.IntN(8) {
		case 0:
			version++
			eventually(t, "a released Set succeeds", func() bool { return first.Set("k", value("same")) == nil })
		case 1:
			version++
			eventually(t, "a released Delete succeeds", func() bool { return first.Delete("k") == nil })
		case 2:
			version++
			other.set("k", value("other"))
		case 3:
			got, err := first.GetOrLoad("k", value("same"))
			require.NoError(t, err)
			require.Equal(t, value("same"), got)
		case 4, 5:
			same.load(value("same"), "k")
		default:
			other.load(value("other"), "k")
		}
		theirs, ours, others := firstGets("k"), same.get("k"), other.get("k")
		require.Subset(t, []string{"", fmt.Sprint("same", version)}, []string{theirs, ours})
		require.Contains(t, []string{"", fmt.Sprint("other", version)}, others)
		if ours != "" && others != "" {
			hits++
		}
	}
	assert.Greater(t, hits, 50, "the key seldom held both shapes")

	// A released Delete also ends a claim that lies beside another shape.
	same.load("old", "claimed")
	token := other.claim("claimed")
	eventually(t, "a released Delete succeeds", func() bool { return first.Delete("claimed") == nil })
	other.complete(token, "late", "claimed")
	assert.Empty(t, same.get("claimed")+other.get("claimed"))
}

package redisbackend_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

const storedPrefix = "sc1:default:test:"

func (c *client) look(keys ...string) []store.Found {
	c.t.Helper()
	found := make([]store.Found, len(keys))
	require.NoError(c.t, c.Look(c.t.Context(), keys, found))
	return found
}

// reach is look for keys that only a busy machine can put out of reach.
func (c *client) reach(keys ...string) (found []store.Found) {
	c.t.Helper()
	eventually(c.t, "the keys are in reach", func() bool {
		found = c.look(keys...)
		return !slices.ContainsFunc(found, func(f store.Found) bool { return f.State == store.Unreachable })
	})
	return found
}

// tryClaim returns how many of the keys it got, and how many were out of reach.
func (c *client) tryClaim(token store.Token, found []store.Found, keys ...string) (won, unreachable int) {
	c.t.Helper()
	require.NoError(c.t, c.Claim(c.t.Context(), token, keys, found))
	for _, f := range found {
		if f.Loading == token {
			won++
		} else if f.State == store.Unreachable {
			unreachable++
		}
	}
	return won, unreachable
}

// claim returns a token that is on all the keys.
func (c *client) claim(keys ...string) (token store.Token) {
	c.t.Helper()
	eventually(c.t, "the keys are claimed", func() bool {
		token = store.Token(rand.Uint64() | 1)
		won, _ := c.tryClaim(token, c.look(keys...), keys...)
		if won < len(keys) {
			require.NoError(c.t, c.Release(c.t.Context(), token, keys))
		}
		return won == len(keys)
	})
	return token
}

func (c *client) complete(token store.Token, value string, keys ...string) {
	c.t.Helper()
	fills := make([]store.Fill, len(keys))
	for i, key := range keys {
		fills[i] = store.Fill{Key: key, Value: []byte(value), TTL: time.Hour}
	}
	require.NoError(c.t, c.Fill(c.t.Context(), token, fills))
}

// load claims and fills keys until they hit, as a busy machine can cost a fill.
func (c *client) load(value string, keys ...string) {
	c.t.Helper()
	eventually(c.t, "a load is stored", func() bool {
		c.complete(c.claim(keys...), value, keys...)
		return c.count(keys, value) == len(keys)
	})
}

// keepClaiming renews a token until the test ends.
func (c *client) keepClaiming(token store.Token, keys []string) {
	done := make(chan struct{})
	c.t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for c.Renew(c.t.Context(), token, keys) == nil {
			time.Sleep(20 * time.Millisecond)
		}
	}()
}

// The delete goes to the stand-in, and so leaves the claim where it was.
func TestAClaimDoesNotSurviveItsNodesAbsence(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	loader, writer := f.connectRelayed(redisbackend.Options{}), f.connectRelayed(redisbackend.Options{})
	keys, _ := f.keysOn(1)
	token := loader.claim(keys...)
	for _, key := range keys {
		f.servers[1].Do("PEXPIRE", storedPrefix+key, "600000") // which prolongs the claim
	}
	loader.links[1].Cut()
	writer.links[1].Cut()
	eventually(t, "a write succeeds", func() bool { return writer.DeleteMany(t.Context(), keys) == nil })
	loader.links[1].Heal()
	writer.links[1].Heal()
	loader.awaitCalm()

	assert.NotEqual(t, token, loader.reach(keys[0])[0].Loading)
	loader.complete(token, "late", keys...)
	assert.Zero(t, loader.count(keys, "late"))
	loader.load("fresh", keys...)
}

// The stamps are the same afterwards, so only the claims' epoch gives them away.
func TestAClaimDoesNotSurviveARolloutThatMovedItsKey(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	loader := f.connect(redisbackend.Options{})
	moved, unmoved := f.keysOn(2)
	keys := append(unmoved, moved...)
	token := loader.claim(keys...)
	loader.keepClaiming(token, unmoved)
	for _, key := range moved {
		f.servers[2].Do("PEXPIRE", storedPrefix+key, "600000")
	}
	writer := f.connect(redisbackend.Options{Nodes: f.nodes(0, 1)})
	eventually(t, "a write succeeds", func() bool { return writer.DeleteMany(t.Context(), moved) == nil })
	assert.Equal(t, store.Unreachable, loader.look(moved[0])[0].State)
	require.NoError(t, writer.Close())
	loader.awaitCalm()

	assert.Zero(t, loader.reach(moved[0])[0].Loading)
	loader.complete(token, "late", keys...)
	assert.Zero(t, loader.count(moved, "late"))
	eventually(t, "the other claims are filled", func() bool {
		loader.complete(token, "late", unmoved...)
		return loader.count(unmoved, "late") > 0
	})
	loader.load("fresh", moved...)
}

func TestUnansweredClaimsAndFillsAreHarmless(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	loader, writer := f.connectRelayed(redisbackend.Options{}), f.connect(redisbackend.Options{})
	token, seen := loader.claim("filled"), loader.look("claimed")
	loader.links[0].Stall()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	err := loader.Fill(ctx, token, []store.Fill{{Key: "filled", Value: []byte("late"), TTL: time.Hour}})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	_, unreachable := loader.tryClaim(1, seen, "claimed")
	assert.Equal(t, 1, unreachable)

	keys := []string{"filled", "claimed"}
	writer.fill(keys, "new")
	loader.links[0].Heal()
	loader.awaitAll(keys, "new")
	writer.awaitAll(keys, "new")
}

func TestAKeyWithAFailedWriteIsOutOfALoadersReach(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c := f.connect(redisbackend.Options{})
	c.set("k", "old")
	token, seen := c.claim("k"), c.look("k")
	defer c.HoldInBacklog(storedPrefix, "k")()

	assert.Equal(t, store.Found{}, c.look("k")[0])
	_, unreachable := c.tryClaim(1, seen, "k")
	assert.Equal(t, 1, unreachable)
	c.complete(token, "late", "k")
	assert.NotContains(t, f.servers[0].Do("GET", storedPrefix+"k"), "late")
}

func TestAFullServerTakesNoClaimsAndNoFillsButLetsGoOfThem(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c := f.connect(redisbackend.Options{})
	keys := someKeys(20)
	c.fill(keys, "old")
	c.set("kept", "old")
	token := c.claim(append(keys, "kept")...)
	f.servers[0].Do("CONFIG", "SET", "maxmemory", "1")

	_, unreachable := c.tryClaim(1, c.look("other"), "other")
	assert.Equal(t, 1, unreachable)
	require.NoError(t, c.Renew(t.Context(), token, []string{"kept"}))
	assert.Equal(t, token, c.reach("kept")[0].Loading)
	require.NoError(t, c.Release(t.Context(), token, []string{"kept"}))
	kept := c.reach("kept")[0]
	assert.Equal(t, []any{"old", store.Token(0)}, []any{string(kept.Value), kept.Loading})

	c.complete(token, "new", keys...)
	for _, found := range c.reach(keys...) {
		assert.Equal(t, store.Found{State: store.Missing}, found)
	}
	assert.EqualValues(t, len(keys)+1, c.Status().Nodes[0].RefusedWrites)
}

func TestWhateverAKeyHoldsCanBeClaimedAndReplaced(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c, server := f.connect(redisbackend.Options{}), f.servers[0]
	c.set("k", strings.Repeat("\x00", 40))
	good, _ := server.Do("GET", storedPrefix+"k").(string)
	replace := func() { c.load("new", "k") }
	for kind := range byte(6) {
		for _, size := range []int{0, 1, 8, 9, 15, 16, 45, 46, len(good)} {
			junk := (string([]byte{kind}) + good[1:])[:size]
			server.Do("SET", storedPrefix+"k", junk, "EX", "600")
			replace()
			server.Do("SET", storedPrefix+"k", junk)
			replace()
		}
	}
	server.Do("DEL", storedPrefix+"k")
	server.Do("HSET", storedPrefix+"k", "field", "value")
	server.Do("SCRIPT", "FLUSH")
	replace()
}

func TestAScriptsTextIsSentOnlyWhereItsNameWillNotDo(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c, server := f.connect(redisbackend.Options{Mode: redisbackend.Fixed}), f.servers[0]
	c.load("v", "first")
	server.Do("SCRIPT", "FLUSH")
	c.load("v", "flushed")

	const loads = 50
	before := calls(server, "eval")
	for i := range loads {
		c.load("v", strconv.Itoa(i))
	}
	assert.Less(t, calls(server, "eval")-before, 2*loads, "of the three scripts of a load, only its look has a text")

	server.Do("ACL", "SETUSER", "default", "-evalsha")
	c.load("v", "denied")
	assert.Zero(t, c.Status().Nodes[0].FailedRequests)
}

func TestAClaimUnderAnotherShapeIsWaitedForButNotJoined(t *testing.T) {
	t.Parallel()
	c := startFleet(t, 1).connect(redisbackend.Options{})
	open := func(shape uint64) store.Namespace {
		ns, err := redistest.Steady(c.Backend).Open(store.Spec{Name: "deploy", Shape: shape, Expires: true})
		require.NoError(t, err)
		return ns
	}
	keys, claimed, seen := []string{"k"}, make([]store.Found, 1), make([]store.Found, 1)
	require.NoError(t, open(1).Claim(t.Context(), 7, keys, claimed))
	require.EqualValues(t, 7, claimed[0].Loading)
	require.NoError(t, open(2).Look(t.Context(), keys, seen))
	assert.NotContains(t, []store.Token{0, 7}, seen[0].Loading)
}

func TestRenewalsAddNothingToAValuesLife(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c := f.connect(redisbackend.Options{})
	c.listen()
	// Large enough that the server's clock moves while it is rewritten.
	require.NoError(t, c.Set(t.Context(), "k", make([]byte, 1<<20), time.Hour))
	written, token := time.Now(), c.claim("k")
	for range 50 {
		require.NoError(t, c.Renew(t.Context(), token, []string{"k"}))
	}
	eventually(t, "it hits", func() bool {
		left, found := time.Hour-time.Since(written), c.look("k")[0]
		assert.LessOrEqual(t, found.TTL, left)
		return found.TTL > left-time.Minute
	})
}

func TestPlainLooksRunNoScriptAndAreNotTracked(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c, server := f.connect(redisbackend.Options{}), f.servers[0]
	watched, err := c.Open(store.Spec{Name: "watched", Expires: true})
	require.NoError(t, err)
	defer watched.Watch(newListener())()
	keys := someKeys(50)
	c.fill(keys[2:], "v")
	c.claim(keys[0])

	server.Do("CONFIG", "RESETSTAT")
	c.look(keys...)
	c.look(keys[2])
	assert.NotContains(t, server.Do("INFO", "commandstats"), "cmdstat_pttl")
	assert.Regexp(t, `tracking_total_keys:[01]\r`, server.Do("INFO", "stats"), "an idle link reads one key")
}

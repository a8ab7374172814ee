package storetest

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/store"
)

var loadChecks = []check{
	{"LookSeesWhatGetSees", lookSeesWhatGetSees},
	{"OnlyTheClaimantFills", onlyTheClaimantFills},
	{"OneOfManyClaimsWins", oneClaimWins},
	{"FillsStoreValuesAbsencesAndRemovals", kindsOfFill},
	{"ClaimsLeaveTheValueAlone", claimsLeaveTheValue},
	{"ClaimsYieldToANewerEntry", claimsYield},
	{"EveryWriteDestroysAClaim", writesDestroyClaims},
	{"AnotherShapeCanBeClaimed", anotherShapeIsClaimed},
	{"ClaimsExpireUnlessRenewed", claimsExpire},
	{"GraceIsForLookAlone", graceIsForLook},
	{"ValuesKnowTheirAge", valuesKnowTheirAge},
	{"LargeLoadsEqualSingleOnes", largeLoads},
	{"LoadsObeyTheirContext", loadsObeyContext},
}

func (c cache) lookMany(keys ...string) []store.Found {
	c.t.Helper()
	found := make([]store.Found, len(keys))
	require.NoError(c.t, c.Look(c.t.Context(), keys, found))
	return found
}

func (c cache) look(key string) store.Found {
	c.t.Helper()
	return c.lookMany(key)[0]
}

func (c cache) wantFound(key string, state store.State, value string, loading store.Token) {
	c.t.Helper()
	found := c.look(key)
	assert.Equal(c.t, []any{state, value, loading}, []any{found.State, string(found.Value), found.Loading},
		"the state, value and token of %q", key)
}

// claimAfter reports whether token got the key.
func (c cache) claimAfter(seen store.Found, token store.Token, key string) bool {
	c.t.Helper()
	found := []store.Found{seen}
	require.NoError(c.t, c.Claim(c.t.Context(), token, []string{key}, found))
	require.NotEqual(c.t, store.Unreachable, found[0].State)
	return found[0].Loading == token
}

func (c cache) claim(token store.Token, key string) {
	c.t.Helper()
	require.True(c.t, c.claimAfter(c.look(key), token, key), "%q cannot be claimed", key)
}

// reclaim claims a key that may hold something, which a bare store must lose first.
func (c cache) reclaim(token store.Token, key string) {
	c.t.Helper()
	if c.Terms().Bare {
		require.NoError(c.t, c.Delete(c.t.Context(), key))
	}
	c.claim(token, key)
}

func (c cache) fill(token store.Token, key, value string) {
	c.t.Helper()
	c.fillWith(token, store.Fill{Key: key, Value: []byte(value), TTL: longTTL})
}

func (c cache) fillWith(token store.Token, fills ...store.Fill) {
	c.t.Helper()
	require.NoError(c.t, c.Fill(c.t.Context(), token, fills))
}

func (c cache) renew(token store.Token, keys ...string) {
	c.t.Helper()
	require.NoError(c.t, c.Renew(c.t.Context(), token, keys))
}

func (c cache) release(token store.Token, keys ...string) {
	c.t.Helper()
	require.NoError(c.t, c.Release(c.t.Context(), token, keys))
}

// eachSpec runs a check for each kind of namespace, as a store may keep and read
// their entries differently.
func (f *fixture) eachSpec(check func(c cache)) {
	check(f.openSpec(store.Spec{Name: "plain"}))
	if !f.terms().Bare {
		check(f.openSpec(store.Spec{Name: "grace", Grace: longTTL}))
		check(f.openSpec(store.Spec{Name: "ages", Ages: true}))
	}
	if watched := f.openSpec(store.Spec{Name: "watched"}); watched.has(store.CanWatch) {
		watched.watch()
		check(watched)
	}
}

func lookSeesWhatGetSees(f *fixture) {
	f.eachSpec(func(c cache) {
		for _, s := range awkward {
			c.wantFound(s, store.Missing, "", 0)
			c.wantFound(s, store.Missing, "", 0) // the first look left nothing
			c.set(s, s)
			c.wantFound(s, store.Present, s, 0)
			c.wantHit(s, s)
		}
		for i, found := range c.lookMany("a", "A", "a", "a") {
			assert.Equal(f, "a", strings.ToLower(string(found.Value)), "result %d shares memory with something", i)
			clear(found.Value[:cap(found.Value)])
		}
		c.wantHit("a", "a")
	})
}

func onlyTheClaimantFills(f *fixture) {
	const token, rival = 1<<63 + 1, 1<<63 + 2 // equal as floating-point numbers
	f.eachSpec(func(c cache) {
		c.fill(token, "k", "unclaimed")
		c.renew(token, "k")
		c.wantFound("k", store.Missing, "", 0)

		before := c.look("k")
		c.claim(token, "k")
		c.wantMiss("k")
		assert.False(f, c.claimAfter(before, rival, "k"))
		assert.False(f, c.claimAfter(c.look("k"), rival, "k"))
		c.fill(rival, "k", "rival")
		c.fillWith(rival, store.Fill{Key: "k"})
		c.renew(rival, "k")
		c.release(rival, "k")
		c.wantFound("k", store.Missing, "", token)

		c.release(token, "k")
		c.fill(token, "k", "released")
		c.wantFound("k", store.Missing, "", 0)

		c.claim(rival, "k")
		lent := []byte("loaded")
		c.fillWith(rival, store.Fill{Key: "k", Value: lent, TTL: longTTL})
		clear(lent)
		c.fill(rival, "k", "twice")
		c.release(rival, "k")
		c.wantFound("k", store.Present, "loaded", 0)
		c.wantHit("k", "loaded")
	})
}

func oneClaimWins(f *fixture) {
	c := f.open()
	for round := range 20 {
		key := strconv.Itoa(round)
		seen := c.look(key)
		var winners atomic.Int32
		var rivals sync.WaitGroup
		for token := store.Token(1); token <= 16; token++ {
			rivals.Go(func() {
				found := []store.Found{seen}
				if assert.NoError(f, c.Claim(f.Context(), token, []string{key}, found)) && found[0].Loading == token {
					winners.Add(1)
				}
			})
		}
		rivals.Wait()
		assert.EqualValues(f, 1, winners.Load())
	}
}

func kindsOfFill(f *fixture) {
	const short = 50 * time.Millisecond
	f.eachSpec(func(c cache) {
		fills := []store.Fill{
			{Key: "empty", TTL: longTTL},
			{Key: "lasting", Value: []byte("v"), TTL: store.NoExpiry},
			{Key: "brief", Value: []byte("v"), TTL: short},
			{Key: "absent", NotFound: true, TTL: longTTL},
			{Key: "briefly absent", NotFound: true, TTL: short},
			{Key: "zero", Value: []byte("v")},
			{Key: "negative", Value: []byte("v"), TTL: -time.Second},
		}
		for _, fill := range fills {
			c.set(fill.Key, "old")
			c.reclaim(1, fill.Key)
		}
		c.fillWith(1, fills...)
		time.Sleep(short + 5*time.Millisecond)
		c.wantHit("empty", "")
		c.wantHit("lasting", "v")
		c.wantMiss("brief")
		c.wantMiss("absent")
		c.wantFound("absent", store.NotFound, "", 0)
		for _, key := range []string{"briefly absent", "zero", "negative"} {
			c.wantFound(key, store.Missing, "", 0)
		}
		c.set("absent", "new")
		c.wantFound("absent", store.Present, "new", 0)
	})
}

func claimsLeaveTheValue(f *fixture) {
	f.eachSpec(func(c cache) {
		for _, value := range awkward {
			if c.set("k", value); c.Terms().Bare {
				assert.False(f, c.claimAfter(c.look("k"), 1, "k"))
				c.wantFound("k", store.Present, value, 0)
				return
			}
			c.claim(1, "k")
			c.renew(1, "k")
			c.wantFound("k", store.Present, value, 1)
			c.wantHit("k", value)
			c.release(1, "k")
			c.wantFound("k", store.Present, value, 0)
			c.wantHit("k", value)
		}
		c.claim(2, "k")
		c.fillWith(2, store.Fill{Key: "k", NotFound: true, TTL: longTTL})
		c.claim(3, "k")
		c.wantFound("k", store.NotFound, "", 3)
	})
}

func claimsYield(f *fixture) {
	f.eachSpec(func(c cache) {
		missing := c.look("k")
		c.set("k", "same")
		assert.False(f, c.claimAfter(missing, 1, "k"), "the key gained a value")

		present := c.look("k")
		c.set("k", "same")
		assert.False(f, c.claimAfter(present, 2, "k"), "the value was written again")

		present = c.look("k")
		require.NoError(f, c.Delete(f.Context(), "k"))
		assert.True(f, c.claimAfter(present, 3, "k"), "the key only lost its value")

		c.fillWith(3, store.Fill{Key: "k", NotFound: true, TTL: longTTL})
		assert.False(f, c.claimAfter(missing, 4, "k"), "the key gained a record")
		c.wantFound("k", store.NotFound, "", 0)
	})
}

// A write is a call that changes the key "k".
type write struct {
	name   string
	stores bool // it leaves the value "new" there
	do     func(ctx context.Context, c cache) error
}

func (c cache) writes() []write {
	return slices.DeleteFunc(slices.Clone(writes), func(w write) bool { return w.name == "Clear" && !c.clears() })
}

var writes = []write{
	{"Set", true, func(ctx context.Context, c cache) error { return c.Set(ctx, "k", []byte("new"), longTTL) }},
	{"SetMany", true, func(ctx context.Context, c cache) error {
		return c.SetMany(ctx, []store.Entry{{Key: "k", Value: []byte("new"), TTL: longTTL}, {Key: "l", TTL: longTTL}})
	}},
	{"Delete", false, func(ctx context.Context, c cache) error { return c.Delete(ctx, "k") }},
	{"DeleteMany", false, func(ctx context.Context, c cache) error { return c.DeleteMany(ctx, []string{"l", "k"}) }},
	{"Clear", false, func(ctx context.Context, c cache) error { return c.Clear(ctx) }},
}

func writesDestroyClaims(f *fixture) {
	c := f.open()
	var token store.Token
	for _, writer := range []cache{f.open(), f.openAs("", 2)} {
		for _, write := range c.writes() {
			token += 2
			c.reclaim(token, "k")
			require.NoError(f, write.do(f.Context(), writer), write.name)
			c.renew(token, "k")
			assert.Zero(f, c.look("k").Loading, write.name)
			c.fill(token, "k", "late")
			if write.stores {
				writer.wantHit("k", "new")
			} else {
				c.wantMiss("k")
			}

			// A later load must not lend its claim to the earlier one.
			c.reclaim(token+1, "k")
			c.fill(token, "k", "late")
			c.release(token, "k")
			c.fill(token+1, "k", "fresh")
			c.wantHit("k", "fresh")
		}
	}
}

func anotherShapeIsClaimed(f *fixture) {
	old, current := f.openAs("", 1), f.openAs("", 2)
	if old.set("k", "old"); current.Terms().Bare {
		current.wantFound("k", store.Present, "old", 0)
		return
	}
	current.wantFound("k", store.Missing, "", 0)
	current.claim(1, "k")
	current.wantMiss("k")
	current.fill(1, "k", "new")
	current.wantHit("k", "new")
	value, _ := old.get("k")
	assert.Contains(f, []string{"", "old"}, string(value))
}

func claimsExpire(f *fixture) {
	const step = store.TokenLife * 2 / 5
	c := f.open()
	dropped, renewed := []string{"bare", "lasting", "brief"}, []string{"bare+", "lasting+", "brief+"}
	for _, keys := range [][]string{dropped, renewed} {
		c.set(keys[1], "v")
		require.NoError(f, c.Set(f.Context(), keys[2], []byte("v"), step))
		for _, key := range keys {
			c.reclaim(1, key)
		}
	}
	time.Sleep(step + 5*time.Millisecond)
	// The claim outlives the value, and does not prolong it.
	c.wantFound("brief", store.Missing, "", 1)
	c.wantMiss("brief")
	for range 2 {
		c.renew(1, renewed...)
		time.Sleep(step)
	}
	c.wantMiss("brief+")

	c.renew(1, dropped...)
	for _, key := range append(dropped, renewed...) {
		c.fill(1, key, "loaded")
	}
	for _, key := range renewed {
		c.wantHit(key, "loaded")
	}
	c.wantFound("bare", store.Missing, "", 0)
	if !c.Terms().Bare {
		c.wantFound("lasting", store.Present, "v", 0)
	}
	c.wantFound("brief", store.Missing, "", 0)
	for _, key := range dropped {
		c.claim(2, key)
	}
}

func graceIsForLook(f *fixture) {
	const short = 50 * time.Millisecond
	if f.refuses(store.Spec{Grace: longTTL}) {
		return
	}
	c := f.openSpec(store.Spec{Grace: longTTL})
	without, briefly := f.openSpec(store.Spec{}), f.openSpec(store.Spec{Grace: time.Millisecond})
	keys := []string{"set", "filled", "deleted"}
	c.set("fresh", "v")
	require.NoError(f, c.Set(f.Context(), "set", []byte("v"), short))
	require.NoError(f, c.SetMany(f.Context(), []store.Entry{{Key: "deleted", Value: []byte("v"), TTL: short}}))
	c.claim(1, "filled")
	c.fillWith(1, store.Fill{Key: "filled", Value: []byte("v"), TTL: short})
	time.Sleep(short + 10*time.Millisecond)

	for _, reader := range []cache{c, without, briefly} {
		reader.wantHit("fresh", "v")
		reader.wantFound("fresh", store.Present, "v", 0)
	}
	for _, key := range keys {
		c.wantMiss(key)
		without.wantMiss(key)
		c.wantFound(key, store.Stale, "v", 0)
		without.wantFound(key, store.Missing, "", 0)
		briefly.wantFound(key, store.Missing, "", 0)
	}
	c.claim(2, "set")
	c.wantFound("set", store.Stale, "v", 2)
	c.release(2, "set")
	c.wantFound("set", store.Stale, "v", 0)
	without.claim(3, "filled")
	require.NoError(f, without.Delete(f.Context(), "deleted"))
	c.wantFound("deleted", store.Missing, "", 0)
}

func valuesKnowTheirAge(f *fixture) {
	const wait = 50 * time.Millisecond
	if f.refuses(store.Spec{Ages: true}) {
		return
	}
	c := f.openSpec(store.Spec{Ages: true, Grace: time.Second})
	start := time.Now()
	c.set("set", "v")
	require.NoError(f, c.Set(f.Context(), "lasting", nil, store.NoExpiry))
	c.claim(1, "filled")
	c.fill(1, "filled", "v")
	c.set("claimed", "v")
	time.Sleep(wait)
	c.claim(2, "claimed")
	for i, found := range c.lookMany("set", "lasting", "filled", "claimed") {
		// A store may count in milliseconds.
		assert.GreaterOrEqual(f, found.Age, wait-5*time.Millisecond, "key %d", i)
		assert.LessOrEqual(f, found.Age, time.Since(start)+5*time.Millisecond, "key %d", i)
	}
}

func largeLoads(f *fixture) {
	const count = 1100 // few enough that the claims last, even on a busy machine
	ctx, c := f.Context(), f.openSpec(store.Spec{Ages: !f.terms().Bare})
	require.NoError(f, c.Look(ctx, nil, nil))
	require.NoError(f, c.Claim(ctx, 1, nil, nil))
	c.renew(1)
	c.release(1)
	c.fillWith(1)

	keys, fills := make([]string, count), make([]store.Fill, count)
	for i := range count {
		keys[i] = strconv.Itoa(i)
		fills[i] = store.Fill{Key: keys[i], Value: []byte(keys[i]), TTL: longTTL}
	}
	c.claim(2, "7")
	found := c.lookMany(keys...)
	require.NoError(f, c.Claim(ctx, 1, keys, found))
	c.release(1, "8")
	c.fillWith(1, fills...)
	for i, after := range c.lookMany(keys...) {
		require.Equal(f, i != 7, found[i].Loading == 1, "key %d", i)
		if i == 7 || i == 8 {
			require.Equal(f, store.Missing, after.State, "key %d", i)
		} else {
			require.Equal(f, keys[i], string(after.Value))
		}
	}
}

func loadsObeyContext(f *fixture) {
	c, keys := f.open(), []string{"k"}
	ended, cancel := context.WithCancel(f.Context())
	cancel()
	for _, err := range []error{
		c.Look(ended, keys, make([]store.Found, 1)),
		c.Claim(ended, 1, keys, c.lookMany(keys...)),
		c.Renew(ended, 1, keys),
		c.Release(ended, 1, keys),
		c.Fill(ended, 1, []store.Fill{{Key: "k"}}),
	} {
		assert.ErrorIs(f, err, context.Canceled)
	}
}

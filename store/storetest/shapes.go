package storetest

import (
	"context"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/store"
)

// These checks are for a store whose fills keep the entry of another shape.
var shapeChecks = []check{
	{"TwoShapesShareAKey", twoShapesShare},
	{"AWriteUnderAnyShapeRemovesBoth", writesRemoveBothShapes},
	{"AFillDropsTheShapeThatItContradicts", fillsDropContradictions},
	{"EachShapeKeepsItsLife", shapesKeepTheirLives},
	{"AnUpdateKeepsItsOwnShapesTTL", updateKeepsOwnTTL},
	{"ShapesTakeTurnsAtAClaim", shapesTakeTurns},
	{"ScansSeeTheirOwnShape", scansSeeTheirShape},
}

// twoShapes opens spec under two shapes, or skips the check.
func (f *fixture) twoShapes(spec store.Spec) (old, current cache) {
	f.Helper()
	old, current = f.openAs("probe", 1), f.openAs("probe", 2)
	if !old.Terms().Bare {
		old.load("k", "old")
		current.load("k", "new")
	}
	if _, kept := old.get("k"); !kept {
		f.Skip("a fill replaces the entry of another shape")
	}
	spec.Shape = 1
	old = f.openSpec(spec)
	spec.Shape = 1<<63 + 1
	return old, f.openSpec(spec)
}

const loadToken = 99

func (c cache) load(key, value string) {
	c.t.Helper()
	c.loadWith(store.Fill{Key: key, Value: []byte(value), TTL: longTTL})
}

func (c cache) loadWith(fill store.Fill) {
	c.t.Helper()
	c.claim(loadToken, fill.Key)
	c.fillWith(loadToken, fill)
}

func twoShapesShare(f *fixture) {
	for _, spec := range []store.Spec{{Name: "plain"}, {Name: "grace", Grace: longTTL}, {Name: "ages", Ages: true}} {
		old, current := f.twoShapes(spec)
		for _, s := range awkward {
			old.set(s, s)
			current.load(s, "new"+s)
			old.wantHit(s, s)
			current.wantHit(s, "new"+s)

			old.load(s, s+"refreshed")
			old.wantFound(s, store.Present, s+"refreshed", 0)
			current.wantFound(s, store.Present, "new"+s, 0)
		}
		old.loadWith(store.Fill{Key: "absent", NotFound: true, TTL: longTTL})
		current.wantFound("absent", store.Missing, "", 0)
		current.loadWith(store.Fill{Key: "absent", NotFound: true, TTL: longTTL})
		old.wantFound("absent", store.NotFound, "", 0)
		current.wantFound("absent", store.NotFound, "", 0)

		third := f.openAs(spec.Name, 3)
		old.load("k", "old")
		current.load("k", "new")
		third.wantMiss("k")
		third.load("k", "newest")
		third.wantHit("k", "newest")
		current.wantHit("k", "new")
	}
}

func writesRemoveBothShapes(f *fixture) {
	old, current := f.twoShapes(store.Spec{Grace: longTTL})
	writes := old.writes()
	if old.has(store.CanUpdate) {
		update := func(cell store.Cell) func(context.Context, cache) error {
			return func(ctx context.Context, c cache) error {
				return c.Update(ctx, []string{"k"}, func(cells []store.Cell) error {
					value, _ := c.get("k")
					assert.Equal(f, string(value), string(cells[0].Value))
					cells[0] = cell
					return nil
				})
			}
		}
		writes = append(writes, write{"Update", true, update(put("new"))}, write{"Update that removes", false, update(store.Cell{Write: true})})
	}
	for _, writer := range []cache{old, current, f.openAs("", 3)} {
		for _, write := range writes {
			old.load("k", "loaded as old")
			current.load("k", "loaded as current")
			old.claim(1, "k")
			require.NoError(f, write.do(f.Context(), writer), write.name)
			old.fill(1, "k", "late")
			for _, reader := range []cache{old, current} {
				if write.stores && reader == writer {
					reader.wantFound("k", store.Present, "new", 0)
				} else {
					reader.wantFound("k", store.Missing, "", 0)
				}
			}
		}
	}
}

// The later load knows better, so the other shape must not go on answering, not even as stale.
func fillsDropContradictions(f *fixture) {
	const short = 50 * time.Millisecond
	old, current := f.twoShapes(store.Spec{Grace: longTTL})
	old.load("deleted", "v")
	old.load("removed", "v")
	old.loadWith(store.Fill{Key: "stale", Value: []byte("v"), TTL: short})
	old.loadWith(store.Fill{Key: "created", NotFound: true, TTL: longTTL})
	time.Sleep(short + 5*time.Millisecond)
	for _, fill := range []store.Fill{
		{Key: "deleted", NotFound: true, TTL: longTTL},
		{Key: "removed"},
		{Key: "stale", NotFound: true, TTL: longTTL},
		{Key: "created", Value: []byte("v"), TTL: longTTL},
	} {
		current.loadWith(fill)
		old.wantFound(fill.Key, store.Missing, "", 0)
	}
}

func shapesKeepTheirLives(f *fixture) {
	const short = 200 * time.Millisecond
	old, current := f.twoShapes(store.Spec{Ages: true})
	graced, plain := f.openSpec(store.Spec{Shape: 1, Grace: longTTL}), f.openAs("", 1)
	brief := func(key string) store.Fill { return store.Fill{Key: key, Value: []byte("brief"), TTL: short} }

	start := time.Now()
	old.load("last is brief", "lasting")
	current.loadWith(brief("last is brief"))
	plain.loadWith(brief("first is brief"))
	current.load("first is brief", "lasting")
	graced.loadWith(brief("stale"))
	current.load("stale", "lasting")
	time.Sleep(short + 5*time.Millisecond)

	current.wantMiss("last is brief")
	current.wantHit("first is brief", "lasting")
	for _, reader := range []cache{old, graced, plain} {
		reader.wantHit("last is brief", "lasting")
		reader.wantMiss("first is brief")
		reader.wantFound("first is brief", store.Missing, "", 0) // it was written with no grace
		reader.wantMiss("stale")
	}
	current.load("stale", "refreshed")
	graced.wantFound("stale", store.Stale, "brief", 0)

	current.load("last is brief", "again")
	age := old.look("last is brief").Age
	assert.GreaterOrEqual(f, age, short-5*time.Millisecond)
	assert.LessOrEqual(f, age, time.Since(start)+10*time.Millisecond)
}

func updateKeepsOwnTTL(f *fixture) {
	old, current := f.twoShapes(store.Spec{TTLs: true})
	if !old.has(store.CanUpdate) || !old.Terms().TTLs {
		f.Skip("the store does not keep the time left")
	}
	old.loadWith(store.Fill{Key: "k", TTL: time.Minute})
	current.load("k", "lasting")
	require.NoError(f, old.Update(f.Context(), []string{"k"}, func(cells []store.Cell) error {
		cells[0].Value, cells[0].Write, cells[0].KeepTTL = []byte("new"), true, true
		return nil
	}))
	assert.InDelta(f, 50*time.Second, old.look("k").TTL, float64(10*time.Second))
	current.wantMiss("k")
}

func shapesTakeTurns(f *fixture) {
	old, current := f.twoShapes(store.Spec{})
	missing := old.look("k")
	current.claim(1, "k")
	assert.False(f, old.claimAfter(missing, 2, "k"), "it would undo the other's load")
	current.fill(1, "k", "new")
	assert.True(f, old.claimAfter(missing, 2, "k"), "the key gained nothing of its shape")

	for range 2 {
		assert.NotZero(f, current.look("k").Loading)
		assert.False(f, current.claimAfter(current.look("k"), 3, "k"))
		current.wantHit("k", "new")
		old.renew(2, "k")
	}
	old.release(2, "k")
	old.wantFound("k", store.Missing, "", 0)
	current.wantFound("k", store.Present, "new", 0)

	old.load("k", "old")
	assert.False(f, old.claimAfter(missing, 4, "k"), "the key gained a value")
	current.claim(5, "k")
	current.wantFound("k", store.Present, "new", 5)
	old.wantHit("k", "old")
	current.release(5, "k")
	old.wantFound("k", store.Present, "old", 0)
	current.wantFound("k", store.Present, "new", 0)
}

func scansSeeTheirShape(f *fixture) {
	old, current := f.twoShapes(store.Spec{})
	if !old.has(store.CanScan) {
		f.Skip("the store cannot list its keys")
	}
	old.load("both", "old")
	current.load("both", "new")
	current.load("one", "new")
	assert.Equal(f, map[string]string{"both": "old"}, old.scanAll())
	assert.Equal(f, map[string]string{"both": "new", "one": "new"}, current.scanAll())
}

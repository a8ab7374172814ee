package storetest

import (
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/store"
)

var updateChecks = []check{
	{"UpdateWritesRemovesAndKeeps", updateWrites},
	{"UpdateThatFailsWritesNothing", updateFails},
	{"UpdateYieldsToAnyWrite", updateYields},
	{"UpdateDestroysClaimsAndIsTold", updateIsAWrite},
	{"TimeLeftIsToldAndKept", timeLeft},
	{"ConcurrentUpdatesLoseNothing", updatesAreAtomic},
}

var scanChecks = []check{
	{"PartitionsHoldEachEntryOnce", partitionsCover},
}

// These keys share a hash tag, which a store with several nodes must honour.
const keyA, keyB, keyC, keyD = "{tag}a", "{tag}b", "{tag}c", "{tag}d"

func put(value string) store.Cell { return store.Cell{Value: []byte(value), Write: true, TTL: longTTL} }

func updateWrites(f *fixture) {
	c := f.open()
	c.set(keyA, "a")
	c.set(keyB, "")
	c.set(keyC, "c")
	require.NoError(f, c.Update(f.Context(), []string{keyA, keyB, keyC, keyD}, func(cells []store.Cell) error {
		assert.Equal(f, [][]byte{[]byte("a"), {}, []byte("c"), nil}, [][]byte{cells[0].Value, cells[1].Value, cells[2].Value, cells[3].Value})
		assert.False(f, slices.ContainsFunc(cells, func(c store.Cell) bool { return c.Write }))
		cells[0].Value[0] = 'x' // it belongs to the caller
		cells[1], cells[2], cells[3] = put("\x00b"), store.Cell{Write: true}, put("")
		return nil
	}))
	c.wantHit(keyA, "a")
	c.wantHit(keyB, "\x00b")
	c.wantMiss(keyC)
	c.wantHit(keyD, "")

	require.NoError(f, c.Update(f.Context(), []string{keyA, keyB}, func(cells []store.Cell) error {
		cells[0], cells[1] = put("brief"), put("lasting")
		cells[0].TTL, cells[1].TTL = 20*time.Millisecond, store.NoExpiry
		return nil
	}))
	c.awaitNot(keyA, "brief")
	c.wantMiss(keyA)
	c.wantHit(keyB, "lasting")
}

func timeLeft(f *fixture) {
	c := f.open()
	if !c.Terms().TTLs {
		f.Skip("the store does not tell the time left")
	}
	rewrite := func(cell store.Cell) (left time.Duration) {
		require.NoError(f, c.Update(f.Context(), []string{keyA}, func(cells []store.Cell) error {
			left, cells[0] = cells[0].TTL, cell
			return nil
		}))
		return left
	}
	c.set(keyA, "old")
	before := rewrite(store.Cell{Value: []byte("new"), Write: true, TTL: time.Second, KeepTTL: true})
	assert.InDelta(f, longTTL, before, float64(time.Minute))
	c.wantHit(keyA, "new")
	after := rewrite(store.Cell{})
	assert.InDelta(f, before, after, float64(time.Minute))
	assert.LessOrEqual(f, after, before)
}

func updateFails(f *fixture) {
	c, refusal := f.open(), errors.New("refused")
	c.set(keyA, "old")
	assert.Equal(f, refusal, c.Update(f.Context(), []string{keyA}, func(cells []store.Cell) error {
		cells[0] = put("new")
		return refusal
	}))
	c.wantHit(keyA, "old")
}

func updateYields(f *fixture) {
	c := f.open()
	for what, meanwhile := range map[string]func(){
		"a key that it writes is set":    func() { c.set(keyA, "other") },
		"a key that it reads is set":     func() { c.set(keyB, "other") },
		"a key that it reads is deleted": func() { require.NoError(f, c.Delete(f.Context(), keyB)) },
		"a key that was missing is set":  func() { c.set(keyC, "") },
		"a key that it creates is set":   func() { c.set(keyD, "other") },
	} {
		c.set(keyA, "a")
		c.set(keyB, "b")
		require.NoError(f, c.DeleteMany(f.Context(), []string{keyC, keyD}))
		attempts := 0
		assert.NoError(f, c.Update(f.Context(), []string{keyA, keyB, keyC, keyD}, func(cells []store.Cell) error {
			if attempts++; attempts == 1 {
				meanwhile()
				cells[0], cells[3] = put("new"), put("new")
			}
			return nil
		}))
		assert.Equal(f, 2, attempts, what)
		assert.NotContains(f, c.getMany(keyA, keyD), []byte("new"), what)
	}
}

func updateIsAWrite(f *fixture) {
	const token = 7
	c, keys, found := f.open(), []string{keyA}, make([]store.Found, 1)
	require.NoError(f, c.Claim(f.Context(), token, keys, found))
	require.EqualValues(f, token, found[0].Loading)
	listener := c.watch()
	require.NoError(f, c.Update(f.Context(), keys, func(cells []store.Cell) error {
		assert.Nil(f, cells[0].Value)
		cells[0] = store.Cell{Write: true}
		return nil
	}))
	assert.True(f, listener.heard(keyA) || !c.has(store.CanWatch))
	require.NoError(f, c.Fill(f.Context(), token, []store.Fill{{Key: keyA, Value: []byte("loaded"), TTL: longTTL}}))
	c.wantMiss(keyA)
}

func updatesAreAtomic(f *fixture) {
	const writers, each = 4, 25
	c := f.open()
	increment := func(cells []store.Cell) error {
		assert.Equal(f, cells[0].Value, cells[1].Value)
		n, _ := strconv.Atoi(string(cells[0].Value)) // a miss is zero
		cells[0], cells[1] = put(strconv.Itoa(n+1)), put(strconv.Itoa(n+1))
		return nil
	}
	var running sync.WaitGroup
	for range writers {
		running.Go(func() {
			for range each {
				assert.NoError(f, c.Update(f.Context(), []string{keyA, keyB}, increment))
			}
		})
	}
	running.Wait()
	c.wantHit(keyA, strconv.Itoa(writers*each))
}

func partitionsCover(f *fixture) {
	c, want := f.openAs("*", 1), map[string]string{}
	f.openAs("other", 1).set("stranger", "")
	var entries []store.Entry
	for i := range 2500 {
		key := "key:" + strconv.Itoa(i)
		want[key] = key[:i%5]
		entries = append(entries, store.Entry{Key: key, Value: []byte(want[key]), TTL: longTTL})
	}
	require.NoError(f, c.SetMany(f.Context(), entries))
	require.NoError(f, c.Claim(f.Context(), 7, []string{"claimed"}, make([]store.Found, 1)))

	assert.Equal(f, want, c.scanAll())
}

// scanAll returns all the entries, or skips the check.
func (c cache) scanAll() map[string]string {
	c.t.Helper()
	partitions, err := c.Partitions(c.t.Context())
	if errors.Is(err, errors.ErrUnsupported) {
		c.t.Skip(err)
	}
	require.NoError(c.t, err)
	entries := map[string]string{}
	for _, p := range partitions {
		require.NoError(c.t, p.Scan(c.t.Context(), func(key string, value []byte) bool {
			if _, again := entries[key]; again {
				c.t.Errorf("%q came twice", key)
			}
			entries[key] = string(value)
			return true
		}))
		visits := 0
		require.NoError(c.t, p.Scan(c.t.Context(), func(string, []byte) bool {
			visits++
			return false
		}))
		assert.LessOrEqual(c.t, visits, 1, "the scan went on after it was stopped")
	}
	return entries
}

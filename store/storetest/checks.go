package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/store"
)

var checks = []check{
	{"WritesAreVisibleWhenTheyReturn", writesAreVisible},
	{"KeysAndValuesHoldAnyBytes", anyBytes},
	{"LargestKeyAndValueFit", largestFit},
	{"NamesKeepCachesApart", namesKeepCachesApart},
	{"ClearRemovesOnlyItsOwnName", clearRemovesOnlyItsOwn},
	{"AnotherShapeMissesButReplaces", anotherShape},
	{"EntriesExpire", entriesExpire},
	{"BuffersStayWithTheirOwners", buffersStayWithOwners},
	{"LargeBatchesEqualSingleCalls", largeBatches},
	{"RandomCallsMatchAMap", randomCallsMatchAMap},
	{"ReadsNeverGoBackInTime", readsNeverGoBack},
	{"FailedWritesRemoveTheOldValue", failedWritesRemove},
	{"CancellationFailsNoOtherCaller", cancellationIsPrivate},
}

// awkward strings mean something to Redis, to a pattern or to a naive join.
var awkward = []string{
	"", " ", "a", "A", "a:", ":a", "a:b", "a:b:c", "b:c", ":", "*", "a*", "?", "[a]", "[", `\`, `\*`, `a\:b`,
	"{", "}", "{}", "{a}", "{a}b", "%", "%3A", "a%3Ab", "\r\n", "\x00", "\xff\xfe", "é", "-1", "$-1\r\n",
}

func writesAreVisible(f *fixture) {
	writer, reader := f.open(), f.open()
	reader.wantMiss("k")
	writer.set("k", "first")
	reader.wantHit("k", "first")
	writer.set("k", "second")
	reader.wantHit("k", "second")
	for range 2 { // the second finds no key
		require.NoError(f, writer.Delete(f.Context(), "k"))
		reader.wantMiss("k")
	}
}

func anyBytes(f *fixture) {
	c := f.open()
	for _, s := range awkward {
		c.set(s, s)
	}
	for _, s := range awkward {
		c.wantHit(s, s)
	}
	require.NoError(f, c.Set(f.Context(), "nil", nil, longTTL))
	c.wantHit("nil", "")
}

func largestFit(f *fixture) {
	c := f.open()
	key, value := strings.Repeat("k", c.Terms().MaxKeySize), strings.Repeat("v", store.MaxValueSize)
	// On a busy machine such long calls can run out of time.
	persist := func(call func() error) {
		err := call()
		for attempt := 0; err != nil && attempt < 20; attempt++ {
			time.Sleep(250 * time.Millisecond)
			err = call()
		}
		require.NoError(f, err)
	}
	persist(func() error { return c.Set(f.Context(), key, []byte(value), longTTL) })
	c.wantMiss(key[1:] + "x")
	var got []byte
	persist(func() (err error) {
		if got, _, err = c.Get(f.Context(), key); got == nil && err == nil {
			err = errors.New("a miss")
		}
		return err
	})
	assert.True(f, string(got) == value, "got %d bytes back", len(got))
	require.NoError(f, c.Delete(f.Context(), key))
}

func namesKeepCachesApart(f *fixture) {
	label := func(name, key string) string { return fmt.Sprintf("%q %q", name, key) }
	for _, name := range f.names() {
		var entries []store.Entry
		for _, key := range awkward {
			entries = append(entries, store.Entry{Key: key, Value: []byte(label(name, key)), TTL: longTTL})
		}
		require.NoError(f, f.openAs(name, 1).SetMany(f.Context(), entries))
	}
	for _, name := range f.names() {
		for i, value := range f.openAs(name, 1).getMany(awkward...) {
			assert.Equal(f, label(name, awkward[i]), string(value))
		}
	}
}

func clearRemovesOnlyItsOwn(f *fixture) {
	names := f.names()
	for _, name := range names {
		f.openAs(name, 1).set("b:c", name)
	}
	if c := f.open(); !c.clears() {
		assert.ErrorIs(f, c.Clear(f.Context()), errors.ErrUnsupported)
		return
	}
	for i, name := range names {
		f.openAs(name, 1).wantHit("b:c", name)
		require.NoError(f, f.openAs(name, 2).Clear(f.Context()))
		f.openAs(name, 1).wantMiss("b:c")
		for _, other := range names[i+1:] {
			_, found := f.openAs(other, 1).get("b:c")
			require.True(f, found, "clearing %q removed a key of %q", name, other)
		}
		// A name that is cleared early must survive the later ones too.
		f.openAs(name, 1).set("after", name)
	}
	for _, name := range names {
		f.openAs(name, 1).wantHit("after", name)
	}
}

func anotherShape(f *fixture) {
	ctx, old, current := f.Context(), f.openAs("", 1), f.openAs("", 1<<63+1)
	for name, write := range map[string]func() error{
		"Set":        func() error { return current.Set(ctx, "k", []byte("new"), longTTL) },
		"SetMany":    func() error { return current.SetMany(ctx, []store.Entry{{Key: "k", TTL: longTTL}}) },
		"Delete":     func() error { return current.Delete(ctx, "k") },
		"DeleteMany": func() error { return current.DeleteMany(ctx, []string{"k"}) },
	} {
		old.set("k", "before "+name)
		old.wantHit("k", "before "+name)
		if current.Terms().Bare {
			current.wantHit("k", "before "+name)
			require.NoError(f, write())
			value, _ := old.get("k")
			assert.NotContains(f, string(value), "before")
			continue
		}
		current.wantMiss("k")
		require.NoError(f, write())
		old.wantMiss("k")
	}
}

func entriesExpire(f *fixture) {
	const short = 50 * time.Millisecond
	c, value := f.open(), []byte("v")
	ttls := []time.Duration{time.Nanosecond, short, longTTL, store.NoExpiry - 1, store.NoExpiry}
	var batch []store.Entry
	for _, ttl := range ttls {
		for _, key := range []string{"single " + ttl.String(), "batch " + ttl.String()} {
			// Each write must replace the TTL along with the value.
			earlier := short
			if ttl <= short {
				earlier = longTTL
			}
			require.NoError(f, c.Set(f.Context(), key, []byte("earlier"), earlier))
		}
		require.NoError(f, c.Set(f.Context(), "single "+ttl.String(), value, ttl))
		batch = append(batch, store.Entry{Key: "batch " + ttl.String(), Value: value, TTL: ttl})
	}
	require.NoError(f, c.SetMany(f.Context(), batch))

	time.Sleep(short + 5*time.Millisecond) // a store may count in milliseconds
	for _, ttl := range ttls {
		for _, key := range []string{"single " + ttl.String(), "batch " + ttl.String()} {
			if ttl <= short {
				c.wantMiss(key)
			} else {
				c.wantHit(key, "v")
			}
		}
	}
}

func buffersStayWithOwners(f *fixture) {
	c, lent := f.open(), []byte("value")
	require.NoError(f, c.Set(f.Context(), "a", lent, longTTL))
	require.NoError(f, c.SetMany(f.Context(), []store.Entry{{Key: "b", Value: lent, TTL: longTTL}}))
	assert.Equal(f, "value", string(lent), "the store changed a lent value")
	clear(lent)

	single, _ := c.get("a")
	values := append(c.getMany("a", "b", "a", "b"), single)
	c.set("a", "other")
	c.wantHit("a", "other")
	for i, value := range values {
		assert.Equal(f, "value", string(value), "result %d shares memory with something", i)
		clear(value[:cap(value)])
	}
	c.wantHit("b", "value")
}

func largeBatches(f *fixture) {
	ctx, c := f.Context(), f.open()
	require.NoError(f, c.GetMany(ctx, nil, nil))
	require.NoError(f, c.SetMany(ctx, nil))
	require.NoError(f, c.DeleteMany(ctx, nil))

	const count = 5000
	keys, entries := make([]string, count), make([]store.Entry, count)
	for i := range count {
		keys[i] = strconv.Itoa(i)
		entries[i] = store.Entry{Key: keys[i], Value: bytes.Repeat([]byte(keys[i]), i%50), TTL: longTTL}
	}
	require.NoError(f, c.SetMany(ctx, entries))
	require.NoError(f, c.DeleteMany(ctx, append(keys[:count/2:count/2], "0", "absent")))
	for i, value := range c.getMany(keys...) {
		if i < count/2 {
			require.Nil(f, value, "key %d", i)
		} else {
			require.Equal(f, entries[i].Value, value, "key %d", i)
		}
	}
	if c.clears() {
		require.NoError(f, c.Clear(ctx))
		assert.Equal(f, make([][]byte, count), c.getMany(keys...))
	}
}

func randomCallsMatchAMap(f *fixture) {
	ctx, c, model := f.Context(), f.open(), map[string]string{}
	random := rand.New(rand.NewPCG(1, 2))
	for step := range 300 {
		var keys []string
		for _, i := range random.Perm(len(awkward))[:1+random.IntN(6)] {
			keys = append(keys, awkward[i])
		}
		switch value := strconv.Itoa(step); random.IntN(4) {
		case 0:
			c.set(keys[0], value)
			model[keys[0]] = value
		case 1:
			var entries []store.Entry
			for _, key := range keys {
				entries = append(entries, store.Entry{Key: key, Value: []byte(key + value), TTL: longTTL})
				model[key] = key + value
			}
			require.NoError(f, c.SetMany(ctx, entries))
		case 2:
			require.NoError(f, c.Delete(ctx, keys[0]))
			delete(model, keys[0])
		case 3:
			require.NoError(f, c.DeleteMany(ctx, keys))
			for _, key := range keys {
				delete(model, key)
			}
		}
		for i, value := range c.getMany(awkward...) {
			require.Equal(f, model[awkward[i]], string(value), "key %q after step %d", awkward[i], step)
		}
	}
}

// readsNeverGoBack catches a store that lets a read join one already under way.
func readsNeverGoBack(f *fixture) {
	const versions = 200
	c := f.open()
	var callers sync.WaitGroup
	for _, key := range []string{"a", "b", "c"} {
		var acknowledged atomic.Int64
		callers.Go(func() {
			defer acknowledged.Store(versions)
			for version := range int64(versions) {
				if !assert.NoError(f, c.Set(f.Context(), key, strconv.AppendInt(nil, version, 10), longTTL)) {
					return
				}
				acknowledged.Store(version)
			}
		})
		for range 4 {
			callers.Go(func() {
				for floor := acknowledged.Load(); floor < versions; floor = acknowledged.Load() {
					value, found, err := c.Get(f.Context(), key)
					version, _ := strconv.ParseInt(string(value), 10, 64)
					if !assert.NoError(f, err) || found && !assert.GreaterOrEqual(f, version, floor, "stale read") {
						return
					}
				}
			})
		}
	}
	callers.Wait()
}

func failedWritesRemove(f *fixture) {
	c := f.open()
	ended, cancel := context.WithCancel(f.Context())
	cancel()
	for key, write := range map[string]func(string) error{
		"Set":        func(key string) error { return c.Set(ended, key, []byte("new"), longTTL) },
		"SetMany":    func(key string) error { return c.SetMany(ended, []store.Entry{{Key: key, TTL: longTTL}}) },
		"Delete":     func(key string) error { return c.Delete(ended, key) },
		"DeleteMany": func(key string) error { return c.DeleteMany(ended, []string{key}) },
	} {
		c.set(key, "old")
		if err := write(key); err != nil {
			assert.ErrorIs(f, err, context.Canceled, key)
		}
		if !c.Terms().Durable || strings.HasPrefix(key, "Delete") {
			c.awaitNot(key, "old")
		} else {
			_, found := c.get(key)
			assert.True(f, found, "a failed %s removed the value from a durable store", key)
		}
	}
}

func cancellationIsPrivate(f *fixture) {
	c := f.open()
	c.set("steady", "v")
	var impatient sync.WaitGroup
	defer impatient.Wait()
	for i := range 8 {
		impatient.Go(func() {
			key, lent := strconv.Itoa(i), make([]byte, 100)
			for n := range 100 {
				ctx, cancel := context.WithTimeout(f.Context(), time.Duration(n)*time.Microsecond)
				_, _, readErr := c.Get(ctx, "steady")
				writeErr := c.Set(ctx, key, lent, longTTL)
				cancel()
				lent[0]++ // the race detector sees a store that still holds it
				for _, err := range []error{readErr, writeErr} {
					if err != nil {
						assert.ErrorIs(f, err, context.DeadlineExceeded)
					}
				}
			}
		})
	}
	for n := range 100 {
		c.set("patient", strconv.Itoa(n))
		c.wantHit("patient", strconv.Itoa(n))
		c.wantHit("steady", "v")
	}
}

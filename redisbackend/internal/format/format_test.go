package format

import (
	"encoding/hex"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// If a test in this file needs another constant, the format needs a new version.

func prefixOf(t *testing.T, fleet, name string) string {
	c, err := NewEnveloped(fleet, wire.Standalone).Open(store.Spec{Name: name, Expires: true})
	require.NoError(t, err)
	return c.Prefix
}

func TestKeyFormatIsPinned(t *testing.T) {
	assert.Equal(t, "sc1:default:users:", prefixOf(t, "default", "users"))
	assert.Equal(t, "sc1:a%3Ab:%7Bx%7D%2A%25%20%C3%A9-_.:", prefixOf(t, "a:b", "{x}*% é-_."))
}

func TestTheKeysBesideEntriesArePinned(t *testing.T) {
	k, hash := wire.Key{Prefix: "loads:", Text: "k"}, strconv.FormatUint(xxhash.Sum64String("loads:k"), 16)
	plain, clustered := NewRaw(wire.Standalone, ""), NewRaw(wire.Cluster, "")
	assert.Equal(t, "sc1::{}loads:k", plain.Marker(wire.Standalone, k))
	assert.Equal(t, "sc1::{41291}loads:k", clustered.Marker(wire.Cluster, k))
	assert.Equal(t, "sc1::turn:{}"+hash, plain.PriorityKey(k))
	assert.Equal(t, "sc1::turn:{41291}"+hash, clustered.PriorityKey(k))
	assert.Equal(t, "sc1:default::{}"+hash, NewEnveloped("default", wire.Standalone).PriorityKey(k))
}

var enveloped = NewEnveloped("default", wire.Standalone)

var goldenEntries = []struct {
	header header
	value  string
	stored string
}{
	{header{kind: plainValue, stamp: 0x0102030405060718, epoch: 5, serial: 0xabcdef}, "hi", "01 1807060504030201 05000000 efcdab 6869"},
	{
		header{kind: timedValue, stamp: 1, epoch: 2, serial: 3, life: 1<<40 + 4, tail: 5, token: 6, tokenEpoch: 7, tokenTail: 8},
		"hi",
		"02 0100000000000000 02000000 030000 040000000001 050000000000 0600000000000000 07000000 080000000000 6869",
	},
	{header{kind: absence}, "", "03" + strings.Repeat("00", 45)},
	{header{kind: onlyClaim}, "", "04" + strings.Repeat("00", 45)},
}

func TestEntryFormatIsPinned(t *testing.T) {
	for _, golden := range goldenEntries {
		stored := unhex(t, golden.stored)
		assert.Equal(t, stored, append(golden.header.appendTo(nil), golden.value...))
		var h header
		value, ok := h.parse(stored)
		assert.Equal(t, []any{golden.header, golden.value, true}, []any{h, string(value), ok})
	}
}

func TestTheStampIsStoredWithTheShapeAdded(t *testing.T) {
	encoded, _ := (&Cache{Shape: 0x10}).Encode(new(link.Arena), &Entry{Value: []byte("hi"), Millis: 1, Stamp: 0x0102030405060708, Epoch: 5})
	assert.Regexp(t, "^01"+"1807060504030201"+"05000000"+"......"+"6869$", hex.EncodeToString(encoded))
}

const goldenPair = "04 0100000000000000 00000000 000000 000000000000 000000000000 0600000000000000 07000000 080000000000" +
	"12000000 000000000000 01 0100000000000000 02000000 030000 6869" +
	"12000000 640000000000 01 0900000000000000 04000000 050000 686f"

func TestTheFormatOfTwoShapesIsPinned(t *testing.T) {
	for stamp, want := range map[uint64]struct {
		header header
		value  string
	}{
		1: {header{kind: plainValue, stamp: 1, epoch: 2, serial: 3, token: 6, tokenEpoch: 7, tokenTail: 8}, "hi"},
		9: {header{kind: plainValue, stamp: 9, epoch: 4, serial: 5, token: ^store.Token(6), tokenEpoch: 7, tokenTail: 8, tail: 100, early: 100}, "ho"},
		2: {header{kind: onlyClaim, stamp: 1, token: 6, tokenEpoch: 7, tokenTail: 8}, ""},
	} {
		var h header
		parts, ok := h.parse(unhex(t, goldenPair))
		require.True(t, ok)
		assert.Equal(t, want.value, string(h.choose(parts, stamp)))
		assert.Equal(t, want.header, h)
	}
}

func TestTheMarkInASerialIsPinned(t *testing.T) {
	for range 100 {
		serial := uint64(newSerial(0x0102030405060708))
		assert.Equal(t, serial%(1<<18)*0x060709%(1<<24)>>18, serial>>18)
	}
}

func unhex(t testing.TB, text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	require.NoError(t, err)
	return data
}

func TestTTLsRoundDown(t *testing.T) {
	for ttl, want := range map[time.Duration]int64{
		1: 0, 1999 * time.Microsecond: 0, 2 * time.Millisecond: 1, time.Second: 999,
		store.NoExpiry - 1: math.MaxInt64/1_000_000 - 1, store.NoExpiry: 30*24*3600*1000 - 1,
	} {
		assert.Equal(t, want, enveloped.Life(ttl), ttl)
	}
}

func FuzzEntry(f *testing.F) {
	for _, golden := range goldenEntries {
		f.Add(append(golden.header.appendTo(nil), golden.value...), int64(5), int64(0))
	}
	f.Add(unhex(f, goldenPair), int64(5), int64(0))
	f.Fuzz(func(t *testing.T, data []byte, left, grace int64) {
		c := &Cache{GraceMillis: max(0, time.Duration(grace).Milliseconds()), Ages: left%2 == 0}
		var h header
		var found store.Found
		if value, ok := h.parse(data); ok {
			require.Equal(t, data, append(h.appendTo(nil), value...))
			if h.kind == onlyClaim {
				value = h.choose(value, 9)
			}
			h.describe(c, value, 0, time.Duration(left).Milliseconds(), &found)
			require.True(t, found.TTL >= 0 && found.TTL <= max(0, time.Duration(left)) && found.Age >= 0)
		}

		millis := 1 + enveloped.Life(time.Duration(left))
		encoded, life := c.Encode(new(link.Arena), &Entry{Value: data, Millis: millis, Stamp: 1, Epoch: 2})
		h, found = header{}, store.Found{}
		value, ok := h.parse(encoded)
		require.True(t, ok)
		h.describe(c, value, 2, life, &found)
		require.True(t, found.State == store.Present && found.Value != nil && string(found.Value) == string(data))
		require.Equal(t, duration(millis), found.TTL)
	})
}

func FuzzNamesStayApart(f *testing.F) {
	f.Add("a", "b:c", "a:b", "c")
	f.Add("a", "view", "a", "%76iew")
	f.Fuzz(func(t *testing.T, fleet, name, otherFleet, otherName string) {
		if name == "" || otherName == "" || len(name) > MaxNameSize || len(otherName) > MaxNameSize {
			return
		}
		prefix, other := prefixOf(t, fleet, name), prefixOf(t, otherFleet, otherName)
		require.Equal(t, fleet == otherFleet && name == otherName, strings.HasPrefix(prefix, other))
		require.False(t, strings.HasPrefix(FleetPrefix(otherFleet)+"view", prefix))
		require.False(t, strings.ContainsAny(prefix, `*?[]\{}`))
	})
}

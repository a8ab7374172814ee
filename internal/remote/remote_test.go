package remote_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
	"github.com/shardcache/shardcache/strategies"
)

// newRemoteCache uses a store of its own, unless options name one.
func newRemoteCache[K comparable, V any](t *testing.T, options shardcache.Options[K, V]) *shardcache.Cache[K, V] {
	t.Helper()
	if options.Remote == nil {
		options.Remote = storetest.NewMemory()
	}
	c, err := shardcache.New(options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func valuesOf[K comparable, V any](t *testing.T, c *shardcache.Cache[K, V], keys ...K) map[K]V {
	t.Helper()
	values, err := c.GetMany(t.Context(), keys)
	require.NoError(t, err)
	return values
}

func TestRemoteOptionsThatWouldBeIgnoredAreErrors(t *testing.T) {
	remote := storetest.NewMemory()
	for want, options := range map[string]userOptions{
		"Weigher":         {Remote: remote, Weigher: func(string, user) int64 { return 1 }},
		"IdleTTL":         {Remote: remote, IdleTTL: time.Second},
		"Shards":          {Remote: remote, Shards: 2},
		"OnRemove":        {Remote: remote, OnRemove: func(string, user, shardcache.Cause) {}},
		"Strategy":        {Remote: remote, Strategy: strategies.Rendezvous()},
		"TTL is negative": {Remote: remote, TTL: -1},
		"TTL is 60ns":     {Remote: remote, TTL: 60},
		"Remote is a nil": {Remote: (*redisbackend.Backend)(nil)},
	} {
		_, err := shardcache.New(options)
		assert.ErrorContains(t, err, "Options."+want)
	}
	_, err := shardcache.NewLocal(userOptions{MaxEntries: 1, Remote: remote})
	assert.ErrorContains(t, err, "Options.Remote needs New")
}

func TestRemoteRefusesTypesThatItCannotStore(t *testing.T) {
	remote := storetest.NewMemory()
	_, err := shardcache.New(shardcache.Options[string, struct{ token string }]{Remote: remote})
	assert.ErrorContains(t, err, "V.token is unexported")
	_, err = shardcache.New(shardcache.Options[*user, string]{Remote: remote})
	assert.ErrorContains(t, err, "Options.KeyCodec")
	_, err = shardcache.New(shardcache.Options[string, any]{Remote: remote, Codec: store.JSON[any]()})
	assert.NoError(t, err)
}

func TestRemoteEntriesGetTheirTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixed := newRemoteCache(t, shardcache.Options[int, int]{TTL: 2 * time.Second})
		own := newRemoteCache(t, shardcache.Options[int, int]{
			TTLFunc: func(_, seconds int) time.Duration { return time.Duration(seconds) * time.Second },
		})
		for _, c := range []*shardcache.Cache[int, int]{fixed, own} {
			require.NoError(t, c.SetMany(t.Context(), map[int]int{1: 9, 2: 9}))
			require.NoError(t, c.SetMany(t.Context(), map[int]int{1: 0, 3: 1, 4: 3}))
			require.NoError(t, c.Set(t.Context(), 2, -1))
			require.NoError(t, c.Set(t.Context(), 5, 3))
		}
		assert.Equal(t, map[int]int{3: 1, 4: 3, 5: 3}, valuesOf(t, own, 1, 2, 3, 4, 5))
		assert.Len(t, valuesOf(t, fixed, 1, 2, 3, 4, 5), 5)
		time.Sleep(2 * time.Second)
		assert.Equal(t, map[int]int{4: 3, 5: 3}, valuesOf(t, own, 1, 2, 3, 4, 5))
		assert.Empty(t, valuesOf(t, fixed, 1, 2, 3, 4, 5))
	})
}

func TestRemoteValueThatCannotBeStoredRemovesTheOldOne(t *testing.T) {
	type page struct {
		Body string
		Next *page
	}
	cyclic := new(page)
	cyclic.Next = cyclic
	c := newRemoteCache(t, shardcache.Options[string, *page]{})
	for cause, bad := range map[string]*page{"cyclic": cyclic, "size limit": {Body: strings.Repeat("x", store.MaxValueSize)}} {
		require.NoError(t, c.SetMany(t.Context(), map[string]*page{"single": {}, "batch": {}}))
		assert.ErrorContains(t, c.Set(t.Context(), "single", bad), cause)
		err := c.SetMany(t.Context(), map[string]*page{"batch": bad, "good": {Body: cause}})
		assert.ErrorContains(t, err, cause)
		assert.Equal(t, []string{"batch"}, cachetest.FailedKeys[string](t, err))
		assert.Equal(t, map[string]*page{"good": {Body: cause}}, valuesOf(t, c, "single", "batch", "good"))
	}
}

func TestRemoteKeyOverTheLimitFailsAlone(t *testing.T) {
	c := newRemoteCache(t, userOptions{})
	longest := strings.Repeat("k", store.MaxKeySize)
	long := longest + "k"
	_, _, err := c.Get(t.Context(), long)
	assert.ErrorIs(t, err, shardcache.ErrTooLarge)
	assert.ErrorIs(t, c.Set(t.Context(), long, user{}), shardcache.ErrTooLarge)
	assert.ErrorIs(t, c.Delete(t.Context(), long), shardcache.ErrTooLarge)

	assert.Equal(t, []string{long}, cachetest.FailedKeys[string](t, c.SetMany(t.Context(), map[string]user{long: {}, longest: {}})))
	values, err := c.GetMany(t.Context(), []string{long, longest})
	assert.Equal(t, []string{long}, cachetest.FailedKeys[string](t, err))
	assert.Contains(t, values, longest)
	assert.Equal(t, []string{long}, cachetest.FailedKeys[string](t, c.DeleteMany(t.Context(), []string{long, longest})))
	assertMiss(t, c, longest)
}

func TestRemoteKeysThatPrintAlikeStayApart(t *testing.T) {
	type pair struct{ A, B string }
	entries := map[pair]int{{"a", "b c"}: 1, {"a b", "c"}: 2, {"a", "b:c"}: 3, {"a:b", "c"}: 4}
	c := newRemoteCache(t, shardcache.Options[pair, int]{})
	require.NoError(t, c.SetMany(t.Context(), entries))
	for key, want := range entries {
		got, _, err := c.Get(t.Context(), key)
		assert.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

// caseless is a key codec under which "A" and "a" are one key.
type caseless struct{}

func (caseless) DecodeKey(text string) (string, error) { return text, nil }
func (caseless) AppendKey(dst []byte, key string) ([]byte, error) {
	return append(dst, strings.ToLower(key)...), nil
}

func TestRemoteUsesTheKeyCodecForStringsToo(t *testing.T) {
	c := newRemoteCache(t, userOptions{KeyCodec: caseless{}})
	require.NoError(t, c.Set(t.Context(), "Ann", user{Age: 1}))
	assert.Equal(t, map[string]user{"ANN": {Age: 1}}, valuesOf(t, c, "ANN"))
}

// careless is a codec that ignores dst and returns its value's own memory. It
// decodes only JSON.
type careless struct{}

func (careless) Format() string                         { return "careless" }
func (careless) Append(_, value []byte) ([]byte, error) { return value, nil }
func (careless) Decode(data []byte) ([]byte, error) {
	return data, json.Unmarshal(data, new(any))
}

func TestRemoteNeverWritesToWhatACodecReturns(t *testing.T) {
	c := newRemoteCache(t, shardcache.Options[int, []byte]{Codec: careless{}})
	quoted := func(n int) []byte { return fmt.Appendf(nil, "%q", strings.Repeat(fmt.Sprint(n), n)) }
	entries := map[int][]byte{1: quoted(1), 2: quoted(2), 3000: quoted(3000)}
	require.NoError(t, c.SetMany(t.Context(), entries))
	require.NoError(t, c.Set(t.Context(), 3000, entries[3000]))
	require.NoError(t, newRemoteCache(t, userOptions{}).Set(t.Context(), "k", user{Name: "ann", Age: 30}))

	want := map[int][]byte{1: quoted(1), 2: quoted(2), 3000: quoted(3000)}
	assert.Equal(t, want, entries)
	assert.Equal(t, want, valuesOf(t, c, 1, 2, 3000))
}

func TestRemoteBatchKeepsValuesOfEverySizeApart(t *testing.T) {
	type text string // a plain string would bypass the codec
	c := newRemoteCache(t, shardcache.Options[int, text]{})
	entries := map[int]text{}
	var keys []int
	for size := 1; size < 1<<21; size += 1 + size/4 {
		keys, entries[size] = append(keys, size), text(strings.Repeat(string(rune('0'+len(keys))), size))
	}
	require.NoError(t, c.SetMany(t.Context(), entries))
	got := valuesOf(t, c, keys...)
	for _, key := range keys {
		assert.True(t, got[key] == entries[key], "the value of %d bytes changed", key)
	}
}

func TestRemoteStringsAndBytesAreLentNotShared(t *testing.T) {
	texts, blobs := newRemoteCache(t, shardcache.Options[int, string]{}), newRemoteCache(t, shardcache.Options[int, []byte]{})
	blob := []byte("abc")
	require.NoError(t, texts.SetMany(t.Context(), map[int]string{0: "", 1: "abc", 2: "old"}))
	require.NoError(t, blobs.SetMany(t.Context(), map[int][]byte{0: nil, 1: blob, 2: []byte("old")}))
	clear(blob)

	huge := make([]byte, store.MaxValueSize+1)
	assert.ErrorIs(t, texts.Set(t.Context(), 2, string(huge)), shardcache.ErrTooLarge)
	assert.ErrorIs(t, blobs.Set(t.Context(), 2, huge), shardcache.ErrTooLarge)
	assert.Equal(t, map[int]string{0: "", 1: "abc"}, valuesOf(t, texts, 0, 1, 2))
	assert.Equal(t, map[int][]byte{0: {}, 1: []byte("abc")}, valuesOf(t, blobs, 0, 1, 2))
}

func TestUndecodableDataIsACountedMiss(t *testing.T) {
	var log strings.Builder
	c := newRemoteCache(t, shardcache.Options[string, []byte]{Codec: careless{}, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	require.NoError(t, c.SetMany(t.Context(), map[string][]byte{"bad": []byte("{"), "good": []byte("1")}))
	for range 50 {
		value, found, err := c.Get(t.Context(), "bad")
		require.NoError(t, err)
		assert.False(t, found)
		assert.Nil(t, value)
		assert.Equal(t, map[string][]byte{"good": []byte("1")}, valuesOf(t, c, "bad", "good"))
	}
	assert.Equal(t, shardcache.Stats{Hits: 50, RemoteHits: 50, Misses: 100, Undecodable: 100}, c.Stats())
	assert.Equal(t, 7, strings.Count(log.String(), "does not decode"))
}

var errOddKey = errors.New("odd key")

// oddStore fails the keys at odd positions of a batch.
type oddStore struct{ store.Namespace }

func (oddStore) Open(store.Spec) (store.Namespace, error) { return oddStore{}, nil }

func (oddStore) Terms() store.Terms { return store.Terms{MaxKeySize: store.MaxKeySize} }

func (oddStore) DeleteMany(_ context.Context, keys []string) error {
	var failed store.BatchError
	for i := 1; i < len(keys); i += 2 {
		failed.Failed = append(failed.Failed, store.Failure{Index: i, Err: errOddKey})
	}
	return &failed
}

func (s oddStore) GetMany(ctx context.Context, keys []string, values [][]byte) error {
	values[0] = []byte("first")
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.DeleteMany(ctx, keys)
}

func (oddStore) SetMany(context.Context, []store.Entry) error { return errOddKey }

func TestRemoteBatchErrorsGiveTypedKeys(t *testing.T) {
	c := newRemoteCache(t, shardcache.Options[float64, string]{Remote: oddStore{}})
	keys := []float64{math.NaN(), 10, 11, 12, 13} // the store never sees the first

	err := c.DeleteMany(t.Context(), keys)
	assert.ErrorIs(t, err, errOddKey)
	assert.Equal(t, "[NaN 11 13]", fmt.Sprint(cachetest.FailedKeys[float64](t, err)))

	values, err := c.GetMany(t.Context(), keys)
	assert.Equal(t, "[NaN 11 13]", fmt.Sprint(cachetest.FailedKeys[float64](t, err)))
	assert.Equal(t, map[float64]string{10: "first"}, values)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	values, err = c.GetMany(ended, keys[1:])
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, keys[1:], cachetest.FailedKeys[float64](t, err))
	assert.Empty(t, values)
	assert.Equal(t, shardcache.Stats{Hits: 1, RemoteHits: 1, Misses: 1}, c.Stats())

	assert.ElementsMatch(t, []float64{1, 2}, cachetest.FailedKeys[float64](t, c.SetMany(t.Context(), map[float64]string{1: "", 2: ""})))
}

func TestCachesOnOneBackend(t *testing.T) {
	closable := startBackend(t, redistest.StartMany(t, 2))
	backend := redistest.Steady(closable)
	users := newRemoteCache(t, userOptions{Remote: backend, Name: "users", TTL: time.Hour})

	t.Run("need a name and a TTL", func(t *testing.T) {
		_, err := shardcache.New(userOptions{Remote: backend, TTL: time.Hour})
		assert.ErrorContains(t, err, "Options.Name")
		_, err = shardcache.New(userOptions{Remote: backend, Name: "users"})
		assert.ErrorContains(t, err, "Options.TTL")
		newRemoteCache(t, userOptions{Remote: backend, Name: "users", TTLFunc: func(string, user) time.Duration { return time.Hour }})
	})

	t.Run("miss another shape of V, and still replace it", func(t *testing.T) {
		type widerUser struct {
			Name, Email string
			Age         int
		}
		wider := newRemoteCache(t, shardcache.Options[string, widerUser]{Remote: backend, Name: "users", TTL: time.Hour})
		require.NoError(t, users.SetMany(t.Context(), map[string]user{"set": {Name: "ann", Age: 1}, "deleted": {Name: "ann", Age: 1}}))
		assert.Empty(t, valuesOf(t, wider, "set", "deleted"))
		require.NoError(t, wider.Set(t.Context(), "set", widerUser{Age: 2}))
		require.NoError(t, wider.Delete(t.Context(), "deleted"))
		assert.Empty(t, valuesOf(t, users, "set", "deleted"))
	})

	t.Run("outlive one that is closed", func(t *testing.T) {
		other := newRemoteCache(t, userOptions{Remote: backend, Name: "users", TTL: time.Hour})
		require.NoError(t, other.Set(t.Context(), "k", user{Name: "ann", Age: 1}))
		require.NoError(t, other.Close())
		assertHit(t, users, "k", user{Name: "ann", Age: 1})
	})

	t.Run("fail once the backend is closed", func(t *testing.T) {
		require.NoError(t, closable.Close())
		for _, err := range everyCall(t.Context(), users, "k") {
			assert.ErrorIs(t, err, shardcache.ErrClosed)
		}
	})
}

package tags_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

const recordOfA = "d24ec4f1a98c6e5b"

// A spy counts the looks at tags' records, and fails or holds up what it is told to.
type spy struct {
	*storetest.Memory
	looks                             atomic.Int32
	recordsAway, deletesHang, logAway atomic.Bool
	// afterLook, if not nil, runs while the reply to a look is on its way.
	afterLook func(keys []string, found []store.Found)
	// deaf keeps notices back, as if they were late.
	deaf bool
}

type spied struct {
	store.Namespace
	*spy
}

func (s *spy) Open(spec store.Spec) (store.Namespace, error) {
	namespace, err := s.Memory.Open(spec)
	if strings.HasSuffix(spec.Name, "#tags") {
		return spied{namespace, s}, err
	}
	if strings.HasSuffix(spec.Name, "#tag-log") {
		return spiedLog{namespace, s}, err
	}
	return namespace, err
}

type spiedLog spied

func (s spiedLog) Update(ctx context.Context, keys []string, edit func([]store.Cell) error) error {
	if s.logAway.Load() {
		return store.ErrUnavailable
	}
	return s.Namespace.Update(ctx, keys, edit)
}

func (s spiedLog) Delete(ctx context.Context, key string) error {
	if s.logAway.Load() {
		return store.ErrUnavailable
	}
	return s.Namespace.Delete(ctx, key)
}

func (s spied) Look(ctx context.Context, keys []string, found []store.Found) error {
	if s.looks.Add(1); s.recordsAway.Load() {
		return nil
	}
	err := s.Namespace.Look(ctx, keys, found)
	if s.afterLook != nil {
		s.afterLook(keys, found)
	}
	return err
}

func (s spied) Watch(listener store.Listener) (stop func()) {
	if s.deaf {
		return func() {}
	}
	return s.Namespace.Watch(listener)
}

func (s spied) DeleteMany(ctx context.Context, keys []string) error {
	if s.deletesHang.Load() {
		<-ctx.Done()
		return errors.Join(ctx.Err(), s.Namespace.DeleteMany(ctx, keys))
	}
	return s.Namespace.DeleteMany(ctx, keys)
}

func TestARemoteHitTakesOneMoreLookAndNoneIfItsTagsAreKnown(t *testing.T) {
	s := &spy{Memory: storetest.NewMemory()}
	plain, tiered := inStore.start(t, s).cache("pages", options{}), inTiers.start(t, s).cache("pages", options{})
	entries := map[string]string{"1": "v a b c", "2": "v c d", "3": "v a d", "bare": "v"}
	require.NoError(t, plain.SetMany(t.Context(), entries))
	looksFor := func(c *cache, keys ...string) int32 {
		s.looks.Store(0)
		values, err := c.GetMany(t.Context(), keys)
		require.NoError(t, err)
		require.Len(t, values, len(keys))
		return s.looks.Load()
	}
	assert.EqualValues(t, 1, looksFor(plain, "1", "2", "3"))
	assert.EqualValues(t, 0, looksFor(plain, "bare"))
	assert.EqualValues(t, 1, looksFor(tiered, "1", "2"))
	assert.EqualValues(t, 0, looksFor(tiered, "1", "2", "3"))
	assert.EqualValues(t, 3, tiered.Stats().RemoteHits)
}

func TestRecordsOutOfReachGiveMissesOrErrorsAndLoseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ctx := &spy{Memory: storetest.NewMemory()}, t.Context()
		c := inStore.start(t, s).cache("pages", options{})
		set(t, c, "k", "old a")
		set(t, c, "replaced", "old a")
		s.recordsAway.Store(true)
		assert.Equal(t, miss, get(t, c, "k"))
		assert.Equal(t, "unchecked a", getOrLoad(t, c, "absent", giving("unchecked a", 0)))
		assert.ErrorIs(t, c.Set(ctx, "replaced", "new a"), store.ErrUnavailable)
		assert.ErrorIs(t, c.Update(ctx, []string{"k"}, func(*tx) error { return nil }), store.ErrUnavailable)
		assert.ErrorIs(t, c.Range(ctx, func(string, string) bool { return true }), store.ErrUnavailable)
		s.recordsAway.Store(false)
		assert.Equal(t, map[string]string{"k": "old a"}, contents(t, c))
	})
}

func TestATierInAnOutageSparesTheDatabaseAndHeedsThisProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := storetest.NewMemory()
		p := inTiers.start(t, memory)
		c := p.cache("pages", options{StaleIfOffline: time.Minute})
		set(t, c, "kept", "old a")
		set(t, c, "ended", "old b")
		memory.SetUnreachable(true)
		time.Sleep(10 * time.Second)
		getOrLoad(t, c, "loaded", giving("old b", 0))
		assert.Equal(t, "old b", get(t, c, "loaded"))
		assert.Equal(t, "old b", get(t, c, "ended"))

		overtaken := begin(t, c, "loading", giving("old b", time.Millisecond))
		assert.ErrorIs(t, p.tags.Invalidate(t.Context(), "b"), storetest.ErrUnreachable)
		<-overtaken
		values, err := c.GetMany(t.Context(), []string{"kept", "ended", "loaded", "loading"})
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"kept": "old a"}, values)

		memory.SetUnreachable(false)
		time.Sleep(time.Second)
		assert.Equal(t, map[string]string{"kept": "old a"}, contents(t, c))
	})
}

func TestAValueMadeOfACopyFromAnOutageLagsNoLongerThanThatCopy(t *testing.T) {
	for name, setAway := range map[string]func(s *spy, away bool){
		"the entry's node": func(*spy, bool) {},
		"every node":       func(s *spy, away bool) { s.SetUnreachable(away) },
		"one tag's node": func(s *spy, away bool) {
			s.afterLook = func(keys []string, found []store.Found) {
				if i := slices.Index(keys, recordOfA); away && i >= 0 {
					found[i] = store.Found{State: store.Unreachable}
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, entries := &spy{Memory: storetest.NewMemory(), deaf: true}, storetest.NewMemory()
				p := inTiers.start(t, s)
				pages := p.cache("pages", options{})
				p.store = entries
				products := p.cache("products", options{})
				page := func(product string) string {
					return getOrLoad(t, pages, "k", func(ctx context.Context, key string) (string, error) {
						return products.GetOrLoad(ctx, key, giving(product, 0))
					})
				}
				entries.SetUnreachable(true)
				setAway(s, true)
				getOrLoad(t, products, "k", giving("old a b", 0))
				assert.Equal(t, "old a b", get(t, products, "k"), "the tier spares the database")
				setAway(s, false)
				entries.SetUnreachable(false)
				if name != "every node" {
					getOrLoad(t, pages, "other", giving("v b", 0))
					assert.Equal(t, "v b", get(t, pages, "other"), "a tag that could be checked holds no load up")
				}

				inStore.start(t, s.Memory).invalidate("a")
				page("new a b")
				time.Sleep(store.MaxLag)
				assert.Equal(t, "new a b", page("new a b"))
				assert.Equal(t, "new a b", get(t, pages, "k"))
			})
		})
	}
}

func TestEntriesInOneProcessSurviveAnothersWritesWithTheirTag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := storetest.NewMemory()
		local, other := place{sharedTags: true, local: true}.start(t, memory).cache("pages", options{}), inStore.start(t, memory)
		set(t, local, "k", "v a")
		set(t, other.cache("lists", options{TTL: 100 * time.Hour}), "k", "v a") // which prolongs the record
		synctest.Wait()
		assert.Equal(t, "v a", get(t, local, "k"))
		other.invalidate("a")
		synctest.Wait()
		assert.Equal(t, miss, get(t, local, "k"))
	})
}

func TestAnEntryInTheProcessSurvivesANoticeThatOvertakesTheFirstLookAtItsTag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &spy{Memory: storetest.NewMemory()}
		local, other := place{sharedTags: true, local: true}.start(t, s).cache("pages", options{}), inStore.start(t, s.Memory)
		s.afterLook = func(_ []string, found []store.Found) {
			if found[0].State == store.Present {
				s.afterLook = nil
				set(t, other.cache("lists", options{TTL: 100 * time.Hour}), "k", "v a") // which prolongs the record
			}
		}
		require.NoError(t, local.Set(t.Context(), "k", "v a"))
		synctest.Wait()
		assert.Equal(t, "v a", get(t, local, "k"))
	})
}

func TestInvalidateGoesOnWhenItsCallerLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &spy{Memory: storetest.NewMemory()}
		p := inStore.start(t, s)
		c := p.cache("pages", options{})
		set(t, c, "k", "old a")
		s.deletesHang.Store(true)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, p.tags.Invalidate(ctx, "a"), context.DeadlineExceeded)
		err := p.tags.Invalidate(t.Context(), "b")
		assert.ErrorIs(t, err, store.ErrUnavailable)
		assert.NotErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, miss, get(t, c, "k"))

		time.Sleep(11 * time.Second)
		getOrLoad(t, c, "k", giving("new a", 0))
		assert.Equal(t, "new a", get(t, c, "k"), "an invalidation that was never closed ends by itself")
	})
}

func TestAnInvalidateThatMissedTheLogEndsTheLoadsUnderWayOnceThatIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &spy{Memory: storetest.NewMemory()}
		p, c := inStore.start(t, s), inStore.start(t, s.Memory).cache("pages", options{})
		set(t, c, "other", "v b")
		quick, slow := begin(t, c, "quick", giving("old a", time.Second)), begin(t, c, "slow", giving("old a", 20*time.Second))
		s.logAway.Store(true)
		assert.ErrorIs(t, p.tags.Invalidate(t.Context(), "a"), store.ErrUnavailable)
		<-quick
		time.Sleep(10 * time.Second)
		s.logAway.Store(false)
		<-slow
		assert.Equal(t, map[string]string{"other": "v b"}, contents(t, c))

		set(t, c, "k", "new a")
		time.Sleep(time.Minute)
		assert.Equal(t, "new a", get(t, c, "k"), "it is repeated only until it succeeds")
	})
}

func TestCachesOfOneNameWithAndWithoutTagsShareWritesButNoValues(t *testing.T) {
	memory := storetest.NewMemory()
	p := inStore.start(t, memory)
	tagged := p.cache("pages", options{})
	plain, err := shardcache.New(options{Remote: memory, Name: "pages"})
	require.NoError(t, err)
	for _, pair := range [][2]*cache{{tagged, plain}, {plain, tagged}} {
		set(t, pair[0], "k", "old a")
		assert.Equal(t, miss, get(t, pair[1], "k"))
		assert.Equal(t, "loaded a", getOrLoad(t, pair[1], "k", giving("loaded a", 0)))
		require.NoError(t, pair[1].Delete(t.Context(), "k"))
		assert.Equal(t, miss, get(t, pair[0], "k"))
	}
}

func unhex(t *testing.T, text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	require.NoError(t, err)
	return data
}

// The bytes in these tests are stored data. Every later release must read them.

func TestStoredBytesStayAsTheyAre(t *testing.T) {
	const (
		shape   = 0xc81832132cbc84cd
		hash    = "5b6e8ca9f1c44ed2"
		version = "0102030405060708"
		stamp   = " 0100 " + hash + version
		page    = "0900000000000000 0700000000000000 0000000000000000"
	)
	memory, ctx := storetest.NewMemory(), t.Context()
	records, _ := memory.Open(store.Spec{Name: "shop#tags", Shape: 1})
	log, _ := memory.Open(store.Spec{Name: "shop#tag-log", Shape: 1})
	entries, _ := memory.Open(store.Spec{Name: "pages", Shape: shape})
	stored := func(namespace store.Namespace, key string) []byte {
		data, _, err := namespace.Get(ctx, key)
		require.NoError(t, err)
		return data
	}
	value, absence := append(unhex(t, "00"+stamp), "v a"...), unhex(t, "01"+stamp)
	require.NoError(t, errors.Join(
		records.Set(ctx, recordOfA, unhex(t, version), time.Hour), log.Set(ctx, "head", unhex(t, page), time.Hour),
		entries.Set(ctx, "old", value, time.Hour), entries.Set(ctx, "cut short", value[:10], time.Hour),
	))
	p := inStore.start(t, memory)
	c := p.cache("pages", options{NotFoundTTL: time.Hour})
	assert.Equal(t, map[string]string{"old": "v a"}, contents(t, c))
	set(t, c, "new", "v a")
	assert.Equal(t, value, stored(entries, "new"))
	getOrLoad(t, c, "a", giving(miss, 0))
	assert.Equal(t, absence, stored(entries, "a"))

	p.invalidate("a")
	assert.Nil(t, stored(records, recordOfA))
	assert.Equal(t, unhex(t, page+hash), stored(log, "head"))
	p.invalidate(many(127, "")...)
	full := stored(log, "head")
	p.invalidate("a")
	assert.Equal(t, full, stored(log, "7"))
	assert.Equal(t, unhex(t, "0900000000000000 0800000000000000 0000000000000000"+hash), stored(log, "head"))
}

func TestSnapshotsOfBothVersionsAreReadAndTagged(t *testing.T) {
	for _, saved := range []string{
		"736861726463616368650100200000000026e220db04f7182e8f8586b20e429e27f36a09cb1127780100000000000000238707950900000003000001036b762061732c1acf00000000534163e0",
		"73686172646361636865020030000000f39ce420db04f7182e8f8586b20e429e27f36a09cb11277801000000000000009d2d10e8fee0e3e10000000000000000076089490900000003000001036b762061d395f29a000000000913a860",
	} {
		p := inProcess.start(t, nil)
		l := p.newLocal()
		require.NoError(t, l.LoadFrom(bytes.NewReader(unhex(t, saved))))
		assert.Equal(t, map[string]string{"k": "v a"}, maps.Collect(l.All()))
		p.invalidate("a")
		assert.Empty(t, maps.Collect(l.All()))
	}
}

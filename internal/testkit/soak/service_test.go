package soak

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

// A flawedStore changes the namespaces of a sound one.
type flawedStore struct {
	store.Store
	flaw flaw
}

type flaw func(store.Namespace) store.Namespace

func (s flawedStore) Open(spec store.Spec) (store.Namespace, error) {
	namespace, err := s.Store.Open(spec)
	return s.flaw(namespace), err
}

func sound(n store.Namespace) store.Namespace { return n }

type (
	losesDeletes struct{ store.Namespace }
	losesNotices struct{ store.Namespace }
	failsReads   struct{ store.Namespace }
	// deletesOnFailure is right for a cache, and a loss for a store.
	deletesOnFailure struct{ store.Namespace }
	silence          struct{}
)

func (losesDeletes) Delete(context.Context, string) error { return nil }
func (n losesNotices) Watch(store.Listener) func()        { return n.Namespace.Watch(silence{}) }
func (silence) Changed(string)                            {}
func (silence) Cleared()                                  {}

func (failsReads) Get(context.Context, string) ([]byte, bool, error) {
	return nil, false, errors.New("broken")
}

func (n deletesOnFailure) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	if len(value)%4 == 0 {
		return errors.Join(redisbackend.ErrUnavailable, n.Delete(ctx, key))
	}
	return n.Namespace.Set(ctx, key, value, ttl)
}

// A flawedUpdate is made of any number of sound ones.
type flawedUpdate struct {
	store.Namespace
	update func(sound func(editFunc) error, edit editFunc) error
}

type editFunc = func([]store.Cell) error

func (n flawedUpdate) Update(ctx context.Context, keys []string, edit editFunc) error {
	return n.update(func(edit editFunc) error { return n.Namespace.Update(ctx, keys, edit) }, edit)
}

// keeping makes an Update leave out its changes to all keys but the first few.
func keeping(few int) func(func(editFunc) error, editFunc) error {
	return func(sound func(editFunc) error, edit editFunc) error {
		return sound(func(cells []store.Cell) error {
			existed := cells[0].Value != nil
			err := edit(cells)
			for i := range cells {
				cells[i].Write = cells[i].Write && (!existed || i < few)
			}
			return err
		})
	}
}

// serve writes through one access and reads through another, until a check fails.
func serve(t *testing.T, p promises, tiered bool, flaw flaw) (err error) {
	synctest.Test(t, func(t *testing.T) {
		l, remote := new(ledger), flawedStore{storetest.NewMemory(), flaw}
		go l.age(t.Context())
		s := service{newWatchdog(&l.tallies[0]), p, l, 0, slog.New(slog.DiscardHandler)}
		open := func(tiered bool) *cache {
			c, err := s.openRows(&access{store: remote}, tiered)
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, c.Close()) })
			return c
		}
		counters, openErr := s.openCounters(&access{store: remote})
		require.NoError(t, openErr)
		t.Cleanup(func() { assert.NoError(t, counters.Close()) })
		reader, writer, r := open(tiered), open(false), rand.New(rand.NewPCG(1, 1))
		for i := 0; i < 2000 && err == nil; i++ {
			err = errors.Join(s.write(r, writer), s.read(r, reader), s.update(r, counters, i%updaters))
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(loadTimeout) // for loaders that have outlived their callers
	})
	return err
}

func TestAServiceFindsTheFlawsOfItsStore(t *testing.T) {
	var p promises
	for _, tiered := range []bool{false, true} {
		assert.NoError(t, serve(t, p, tiered, sound))
		assert.ErrorIs(t, serve(t, p, tiered, func(n store.Namespace) store.Namespace { return losesDeletes{n} }), errStale)
	}
	assert.ErrorIs(t, serve(t, p, true, func(n store.Namespace) store.Namespace { return losesNotices{n} }), errStale)
	assert.ErrorContains(t, serve(t, p, false, func(n store.Namespace) store.Namespace { return failsReads{n} }), "should not: broken")
}

func TestAFailedSetThatDeletesIsALossInAStoreAlone(t *testing.T) {
	deletes := func(n store.Namespace) store.Namespace { return deletesOnFailure{n} }
	assert.NoError(t, serve(t, promises{}, false, deletes))
	assert.ErrorIs(t, serve(t, promises{keepsWrites: true}, false, deletes), errLost)
}

func TestAServiceFindsFlawedUpdates(t *testing.T) {
	for want, update := range map[string]func(func(editFunc) error, editFunc) error{
		"lost write":            keeping(0),
		"only some of its keys": keeping(1),
		"made twice": func(sound func(editFunc) error, edit editFunc) error {
			return errors.Join(sound(edit), sound(edit))
		},
	} {
		err := serve(t, promises{}, false, func(n store.Namespace) store.Namespace { return flawedUpdate{n, update} })
		assert.ErrorContains(t, err, want)
	}
}

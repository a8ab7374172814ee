// Package shardcache is a typed cache that lives in the process, in Redis, or in both.
//
//	users, err := shardcache.New(shardcache.Options[int64, User]{MaxBytes: 256 << 20, TTL: time.Hour})
//	...
//	user, err := users.GetOrLoad(ctx, 42, loadUser)
//
// [Local] is a map that evicts and expires, with no contexts and no errors. [Cache] adds
// those, batches, and loading with [Cache.GetOrLoad]. With [Options.Remote], it keeps its
// entries in Redis through package redisbackend. Both types are made from [Options].
// [Tags] ends all the entries that depend on one thing.
//
// A read never yields a value older than the last write that returned nil. Another
// process's local tier may lag, by under a second. docs/guarantees.md has the conditions.
package shardcache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/shardcache/shardcache/internal/keylock"
	"github.com/shardcache/shardcache/internal/load"
	"github.com/shardcache/shardcache/internal/remote"
	"github.com/shardcache/shardcache/store"
)

// ErrClosed is returned by calls on a [Cache] that has been closed, or whose
// remote store has.
var ErrClosed = store.ErrClosed

// ErrTooLarge is wrapped by the error for a key or a value that is too large for
// a remote store: see [store.MaxKeySize] and [store.MaxValueSize].
var ErrTooLarge = store.ErrTooLarge

// ErrKeysApart is wrapped by the error of a [Cache.Update] whose keys lie on
// different nodes. Keys that share a hash tag, as in "{ann}:cart", never do.
var ErrKeysApart = store.ErrKeysApart

// ErrNotFound is what a loader returns, or wraps, to say that a key has no value.
// [Cache.GetOrLoad] passes it on, and remembers it for [Options.NotFoundTTL].
var ErrNotFound = load.ErrNotFound

// ErrLoadCycle is wrapped by the error that a loader gets if it asks for a key whose
// load is waiting for that loader.
var ErrLoadCycle = load.ErrCycle

var errSnapshotOfRemote = errors.New("shardcache: a cache with Options.Remote or TagOptions.Remote has no snapshots, as they would miss other processes' writes")

// Cache is the cache layer of a service: the calls of [Local] with contexts,
// errors, batches and loaders, over entries in the process, in [Options.Remote], or
// both. It is safe for use by many goroutines.
//
// A context bounds waiting. Data in the process needs none, so it is served
// whatever the state of the context.
//
// A remote write that returns an error may still take effect. If it does not, the cache
// modes of Redis (a URL, or Remap) remove the old value as soon as they can. In the store
// modes (Fixed, Cluster and Proxy) the old value stays until a write succeeds.
type Cache[K comparable, V any] struct {
	// Without a bound, local holds no entries, only the reservations of loads.
	local   Local[K, V]
	bounded bool
	remote  *remote.Cache[K, V] // nil without Options.Remote
	loads   *load.Group[K, V]
	// updating is locked by each Update, by the hashes of its keys.
	updating keylock.Set
}

// New returns a cache, or an error that names the option at fault. It does no I/O,
// except in the store modes of Redis, where it records the cache on the servers.
func New[K comparable, V any](options Options[K, V]) (*Cache[K, V], error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	c := &Cache[K, V]{bounded: options.bounded()}
	if err := c.local.init(&options); err != nil {
		return nil, err
	}
	var coordinator load.Coordinator[K, V]
	if options.Remote != nil {
		config, err := options.remoteConfig()
		if err != nil {
			return nil, err
		}
		config.Tagger = c.local.tagger
		if c.remote, err = remote.New(config, &c.local.entries); err != nil {
			return nil, fmt.Errorf("shardcache: Options.Remote refuses the cache: %w", err)
		}
		coordinator = c.remote
	}
	c.loads = load.NewGroup(options.loadConfig(), &c.local.entries, coordinator)
	if c.local.tagger != nil {
		c.loads.UseTagger(c.local.tagger)
	}
	return c, nil
}

// Get returns the value for key. A key that is absent or expired is a miss, not an error.
// In the cache modes, so is a remote value that does not decode or is out of reach.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (value V, found bool, err error) {
	if c.bounded {
		if meta, _, found := c.local.entries.Lookup(key, &value); found {
			return value, !meta.IsAbsent(), nil
		}
	}
	if c.remote != nil {
		return c.remote.Get(ctx, key)
	}
	return value, false, c.local.entries.Err()
}

// GetWithTTL is Get that also tells how long the entry has left, as [Local.GetWithTTL]
// does. With Remote it always asks the store. If that cannot tell, the error wraps
// [errors.ErrUnsupported].
func (c *Cache[K, V]) GetWithTTL(ctx context.Context, key K) (value V, ttl time.Duration, found bool, err error) {
	if c.remote != nil {
		return c.remote.GetWithTTL(ctx, key)
	}
	if value, ttl, found = c.local.GetWithTTL(key); found {
		return value, ttl, true, nil
	}
	return value, 0, false, c.local.entries.Err()
}

// GetOrLoad returns the value for key, calling loader if the cache has none.
// Calls for one key share a load, also across the processes that use one Remote.
//
// The loader runs on a goroutine of its own, with the values of the first caller's
// context but a life of [Options.LoadTimeout]. A caller whose context ends only stops
// waiting. Up to 256 loads go on with no caller left; beyond that, a load is cancelled
// when its last caller leaves.
//
// The loader returns [ErrNotFound] to say that there is no such key. Other errors, and
// panics, go to all who shared the load and are not cached. So does an ErrNotFound that
// is joined to another error, as by [errors.Join].
//
// A loader may call this or any other cache, and must pass on the context that it was
// given. That is how a cycle of loads gets [ErrLoadCycle] in place of a long wait.
//
// A Set, Delete or Clear during a load wins: the load's callers get its value,
// but that is not stored, and later calls do not join the load. If Remote cannot
// be reached, or holds a value that does not decode, the loader answers.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, loader func(context.Context, K) (V, error)) (V, error) {
	if c.bounded {
		var value V
		if meta, due, found := c.local.entries.Lookup(key, &value); found {
			if due && c.loads.TakeRefresh(key) {
				c.loads.Refresh(ctx, []K{key}, load.Loader[K, V]{One: loader})
			}
			return value, load.ErrOf(meta)
		}
	}
	return c.loads.One(ctx, key, loader)
}

// Set stores value under key, with the TTL from [Options]. If the value cannot be
// stored, the error says why. The key's old value is removed all the same, except
// in the store modes.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	ttl := c.local.entries.TTLOf(key, &value)
	if c.remote != nil {
		return c.remote.Set(ctx, key, value, ttl)
	}
	if c.local.tagger != nil {
		return c.local.tagger.Set(ctx, key, value, ttl)
	}
	return c.local.entries.Set(key, &value, ttl)
}

// SetWithTTL is Set with a TTL for this entry alone. A TTL of zero or less has
// run out already, so it removes the key; [NoExpiry] never does, though a remote
// store may put a limit on it.
func (c *Cache[K, V]) SetWithTTL(ctx context.Context, key K, value V, ttl time.Duration) error {
	if c.remote != nil {
		return c.remote.Set(ctx, key, value, ttl)
	}
	if c.local.tagger != nil {
		return c.local.tagger.Set(ctx, key, value, ttl)
	}
	return c.local.entries.Set(key, &value, ttl)
}

// Delete removes key, whether or not it is present.
func (c *Cache[K, V]) Delete(ctx context.Context, key K) error {
	if c.remote != nil {
		return c.remote.Delete(ctx, key)
	}
	c.local.Delete(key)
	return c.local.entries.Err()
}

// Clear removes every entry that was stored before the call. In a remote store
// those are the entries under [Options.Name], whichever process wrote them.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	if c.remote != nil {
		return c.remote.Clear(ctx)
	}
	c.local.Clear()
	return c.local.entries.Err()
}

// Resize is [Local.Resize] for the entries in the process. The cache must have a bound.
func (c *Cache[K, V]) Resize(bound int64) error {
	if !c.bounded {
		return errors.New("shardcache: cannot resize a cache that has no MaxEntries, MaxBytes or MaxWeight")
	}
	return c.local.Resize(bound)
}

// shared reports whether other processes can end the cache's entries.
func (c *Cache[K, V]) shared() bool {
	return c.remote != nil || c.local.tagger != nil && c.local.tagger.Space.Shared()
}

// SaveTo is [Local.SaveTo], for a cache without Remote, also in its Tags.
func (c *Cache[K, V]) SaveTo(w io.Writer) error {
	if c.shared() {
		return errSnapshotOfRemote
	}
	return c.local.SaveTo(w)
}

// LoadFrom is [Local.LoadFrom], for a cache without Remote. Under RefreshAfter,
// the entries are due at once.
func (c *Cache[K, V]) LoadFrom(r io.Reader) error {
	if c.shared() {
		return errSnapshotOfRemote
	}
	return c.local.LoadFrom(r)
}

// Close releases the cache as [Local.Close] does, and cancels its loaders without
// waiting for them. Calls that wait for a loader, and later ones, return
// [ErrClosed]. A remote store stays open and keeps its entries, and keeps a cache
// with a local tier in memory until it is closed.
func (c *Cache[K, V]) Close() error {
	err := c.local.Close()
	if c.remote != nil {
		c.remote.Close()
	}
	c.loads.Close()
	return err
}

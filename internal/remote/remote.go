// Package remote is a cache's typed view of a store. It encodes keys and values, shares
// loads between processes through claims, and keeps copies in a local tier.
//
// # Terms
//
//   - A key's text is its encoding, by which the store knows it.
//   - A lookup asks the store all that a loader or a tier needs to know of some keys.
//   - A claim is a load's hold on keys in the store, under a random token. It is pending
//     until the store has answered.
//   - A load is uncoordinated if it has no claim, as when the store is out of reach.
//   - A copy is an entry of the tier. It is served while its lease holds.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/puzpuzpuz/xsync/v3"

	"github.com/shardcache/shardcache/internal/encode"
	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/load"
	"github.com/shardcache/shardcache/internal/tags"
	"github.com/shardcache/shardcache/store"
)

// Config describes a Cache.
type Config[K comparable, V any] struct {
	Store store.Store
	// Spec lacks its Shape, which comes from Codec.
	Spec     store.Spec
	KeyCodec store.KeyCodec[K]
	Codec    store.Codec[V]
	// PlainKeys says that K is string and is its own text. PlainValues says the same of
	// V, if that is string or []byte.
	PlainKeys, PlainValues bool
	// Tier says that the map keeps copies, and not only reservations.
	Tier bool
	// Tagger is nil without tags.
	Tagger *tags.Tagger[K, V]

	LoadTimeout, RefreshAfter, StaleIfOffline time.Duration
}

// A Cache reads and writes one cache's entries in a store. All its encoding and decoding
// is done on the caller's goroutine, under no lock.
type Cache[K comparable, V any] struct {
	config    Config[K, V]
	namespace store.Namespace
	// timed opens a namespace whose looks tell the time left, which costs other looks too much.
	timed func() (store.Namespace, error)
	terms store.Terms
	// entries holds the copies and reservations, and knows the TTLs and whether the cache is closed.
	entries *engine.Map[K, V]
	tier    *tier[K, V] // nil without Config.Tier

	claims        *xsync.MapOf[claimedKey, load.JobRef[K, V]]
	pendingClaims *xsync.MapOf[string, load.JobRef[K, V]] // by text
	searches      sync.Pool

	hits, misses                *xsync.Counter
	unreachable, offlineAnswers atomic.Uint64
	undecodable, unstorable     load.Faults
}

// New opens a cache's part of a store. It does no I/O.
func New[K comparable, V any](config Config[K, V], entries *engine.Map[K, V]) (*Cache[K, V], error) {
	config.Spec.Shape = store.Shape(config.Codec)
	namespace, err := config.open(config.Spec)
	if err != nil {
		return nil, err
	}
	c := &Cache[K, V]{
		config:    config,
		namespace: namespace,
		timed: sync.OnceValues(func() (store.Namespace, error) {
			spec := config.Spec
			spec.TTLs = true
			return config.open(spec)
		}),
		terms:         namespace.Terms(),
		entries:       entries,
		claims:        xsync.NewMapOf[claimedKey, load.JobRef[K, V]](),
		pendingClaims: xsync.NewMapOf[string, load.JobRef[K, V]](),
		hits:          xsync.NewCounter(),
		misses:        xsync.NewCounter(),
	}
	if config.Tier {
		c.tier = newTier(c)
	}
	return c, nil
}

// Close stops the tier's notices. The store stays open.
func (c *Cache[K, V]) Close() {
	if c.tier != nil {
		c.tier.stop()
	}
}

// Stats is what a Cache has done, as shardcache.Stats describes it.
type Stats struct {
	Hits, Misses, OfflineAnswers, Unreachable, Undecodable, Unstorable uint64
}

// Stats reads the counters.
func (c *Cache[K, V]) Stats() Stats {
	return Stats{
		Hits:           uint64(c.hits.Value()),
		Misses:         uint64(c.misses.Value()),
		OfflineAnswers: c.offlineAnswers.Load(),
		Unreachable:    c.unreachable.Load(),
		Undecodable:    c.undecodable.Load(),
		Unstorable:     c.unstorable.Load(),
	}
}

func (c *Cache[K, V]) now() expiry.Time { return c.entries.Clock().Now() }

// Get reads a key that has no copy, and makes one if there is a tier.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (value V, found bool, err error) {
	if c.tier != nil {
		return c.readOne(ctx, key, false).onlyResult()
	}
	text, err := c.begin(key)
	if err != nil {
		return value, false, err
	}
	data, found, err := c.namespace.Get(ctx, text)
	if err != nil {
		return value, false, err
	}
	if found {
		if value, found, err = c.decode(data); err != nil {
			return value, false, err
		}
	}
	if found {
		c.hits.Inc()
	} else {
		c.misses.Inc()
	}
	return value, found, nil
}

// ErrNoTTLs is the error for asking the time left of a store that cannot tell.
var ErrNoTTLs = fmt.Errorf("shardcache: the remote store does not tell how long an entry has left: %w", errors.ErrUnsupported)

// GetWithTTL reads a key and its time left from the store. A copy does not know that time.
func (c *Cache[K, V]) GetWithTTL(ctx context.Context, key K) (none V, left time.Duration, found bool, err error) {
	if !c.terms.TTLs {
		return none, 0, false, ErrNoTTLs
	}
	if _, err := c.timed(); err != nil {
		return none, 0, false, err
	}
	l := c.readOne(ctx, key, true)
	value, found, err := l.onlyResult()
	if !found {
		return none, 0, false, err
	}
	if l.requests[0].Uncoordinated && c.terms.Bare && l.keys[0].found.TTL == 0 {
		return none, 0, false, errors.New("shardcache: the remote store was too slow to tell how long the entry has left")
	}
	return value, max(l.keys[0].found.TTL, 1), true, nil
}

// Set stores a value. A TTL of zero or less removes the key.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V, ttl time.Duration) error {
	defer c.forget(key)
	text, err := c.begin(key)
	if err != nil {
		return err
	}
	if ttl <= 0 {
		return c.namespace.Delete(ctx, text)
	}
	room := encode.Borrow()
	defer room.Return()
	data, err := c.encode(room, value)
	if err == nil && c.config.Tagger != nil {
		data, err = c.seal(ctx, key, value, ttl, data)
	}
	switch {
	case err == nil:
		return c.namespace.Set(ctx, text, data, ttl)
	case c.mayDrop():
		// The caller has moved on to the new value, so the old one is stale.
		return errors.Join(err, c.namespace.Delete(ctx, text))
	}
	return err
}

// mayDrop reports whether the cache may remove a value that nobody asked it to. Where
// other programs share the entries, a value may exist nowhere else.
func (c *Cache[K, V]) mayDrop() bool { return !c.terms.Durable }

// Delete removes a key.
func (c *Cache[K, V]) Delete(ctx context.Context, key K) error {
	return c.Set(ctx, key, *new(V), 0)
}

// Clear removes all the cache's entries.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	if err := c.entries.Err(); err != nil {
		return err
	}
	defer c.entries.Clear()
	return c.namespace.Clear(ctx)
}

// forget follows a write, whatever came of it. It drops the key's copy, and cancels the
// reservation of any uncoordinated load.
func (c *Cache[K, V]) forget(key K) { c.entries.Delete(key) }

// begin starts a call on one key, and returns the key's text.
func (c *Cache[K, V]) begin(key K) (string, error) {
	if err := c.entries.Err(); err != nil {
		return "", err
	}
	return c.keyText(key)
}

func (c *Cache[K, V]) keyText(key K) (string, error) {
	if c.config.PlainKeys {
		text := any(key).(string)
		return text, encode.CheckSize("key", len(text), c.terms.MaxKeySize)
	}
	room := encode.Borrow()
	defer room.Return()
	text, err := encode.Key(c.config.KeyCodec, room, key)
	return string(text), cmp.Or(err, encode.CheckSize("key", len(text), c.terms.MaxKeySize))
}

// encode returns bytes that are valid until room is returned, and that must
// not be changed: a store only borrows them, so a plain value need not be copied.
func (c *Cache[K, V]) encode(room *encode.Arena, value V) ([]byte, error) {
	if c.config.PlainValues {
		switch raw := any(&value).(type) {
		case *string:
			return unsafe.Slice(unsafe.StringData(*raw), len(*raw)), encode.CheckSize("value", len(*raw), store.MaxValueSize)
		case *[]byte:
			return *raw, encode.CheckSize("value", len(*raw), store.MaxValueSize)
		}
	}
	return encode.Value(c.config.Codec, room, value)
}

// decode turns bad data into a miss, so that the caller's next Set repairs it.
// Deleting it here could remove a newer value. In a bare store it may be another
// program's, so it is an error.
func (c *Cache[K, V]) decode(data []byte) (none V, found bool, err error) {
	value, err := c.config.Codec.Decode(data)
	if err == nil {
		return value, true, nil
	}
	c.undecodable.Warn(c.entries.Log(), "shardcache: a stored value does not decode", "cache", c.config.Spec.Name, "error", err)
	if c.terms.Bare {
		return none, false, fmt.Errorf("shardcache: a stored value does not decode: %w", err)
	}
	return none, false, nil
}

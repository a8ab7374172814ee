package shardcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/remote"
	"github.com/shardcache/shardcache/store"
)

// Update reads keys at one instant, lets fn change them through tx, and makes
// all those changes or none, with no other write to the keys in between. If fn
// returns an error, nothing changes and Update returns that error.
//
// fn runs under no lock that a read or a plain write waits for. If one of the keys
// is written meanwhile, fn is called again, until it succeeds or ctx ends. So it
// should have no effect but through tx, and must not change a value in place.
// A Cache's Updates of one key take turns, so fn must not start another.
//
// Update takes up to [store.MaxUpdateKeys] keys. In a remote store they must be on
// one node, or the error wraps [ErrKeysApart]; a local tier is bypassed. After an
// error from the store, the changes may have been made, but never twice.
func (c *Cache[K, V]) Update(ctx context.Context, keys []K, fn func(tx *Tx[K, V]) error) error {
	tx, err := newTx(c, keys)
	if err != nil {
		return err
	}
	entries := &c.local.entries
	hashes := make([]uint64, 0, engine.FewKeys)
	for i := range tx.cells {
		hashes = append(hashes, entries.Hash(tx.cells[i].Key))
	}
	var removed engine.Removals[K, V]
	defer entries.Notify(&removed) // after the keys are unlocked, as a listener may want one
	if hashes, err = c.updating.Lock(ctx, hashes); err != nil {
		return err
	}
	defer c.updating.Unlock(hashes)

	run := func() error { return tx.run(fn) }
	if c.remote != nil && len(keys) > 0 {
		return c.remote.Transact(ctx, tx.cells, run, &removed)
	}
	if tagger := c.local.tagger; tagger != nil {
		run = func() error { return tagger.Transact(ctx, tx.cells, func() error { return tx.run(fn) }) }
	}
	for {
		if err := entries.Err(); err != nil {
			return err
		}
		if conflict, err := entries.Transact(tx.cells, run, &removed); !conflict {
			return err
		}
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("shardcache: other writes kept overtaking an Update: %w", err)
		}
	}
}

// A Tx is the keys of one [Cache.Update], for its function alone to use while it
// runs. Using any other key makes the Update fail.
type Tx[K comparable, V any] struct {
	cache *Cache[K, V]
	cells []engine.Cell[K, V]
	index map[K]int // nil for few keys, which are quicker to search
	err   error
}

var errUndeclaredKey = errors.New("shardcache: Update's function used a key that was not passed to Update")

func newTx[K comparable, V any](c *Cache[K, V], keys []K) (*Tx[K, V], error) {
	if len(keys) > store.MaxUpdateKeys {
		return nil, fmt.Errorf("shardcache: an Update of %d keys is %w of %d", len(keys), ErrTooLarge, store.MaxUpdateKeys)
	}
	tx := &Tx[K, V]{cache: c, cells: make([]engine.Cell[K, V], 0, len(keys))}
	if len(keys) > engine.FewKeys {
		tx.index = make(map[K]int, len(keys))
	}
	for _, key := range keys {
		if key != key {
			return nil, engine.ErrUnequalKey
		}
		if tx.find(key) != nil {
			continue
		}
		if tx.index != nil {
			tx.index[key] = len(tx.cells)
		}
		tx.cells = append(tx.cells, engine.Cell[K, V]{Key: key})
	}
	return tx, nil
}

func (tx *Tx[K, V]) find(key K) *engine.Cell[K, V] {
	if tx.index != nil {
		if i, ok := tx.index[key]; ok {
			return &tx.cells[i]
		}
		return nil
	}
	for i := range tx.cells {
		if tx.cells[i].Key == key {
			return &tx.cells[i]
		}
	}
	return nil
}

// use returns a cell that nobody reads if the key is not one of the Update's.
func (tx *Tx[K, V]) use(key K) *engine.Cell[K, V] {
	c := tx.find(key)
	if c == nil {
		c, tx.err = new(engine.Cell[K, V]), errUndeclaredKey
	}
	return c
}

func (tx *Tx[K, V]) run(fn func(*Tx[K, V]) error) error {
	err := fn(tx)
	return cmp.Or(tx.err, err)
}

// Get returns the value that key had, or that the function has since given it.
func (tx *Tx[K, V]) Get(key K) (value V, found bool) {
	c := tx.use(key)
	return c.Value, c.Found
}

// TTL returns how long key has left, IdleTTL aside. That is zero if it has no value,
// and [NoExpiry] if it does not expire. Passing the result to [Tx.SetWithTTL] keeps the
// key's expiry exactly as it is, however often that is done.
//
// If Remote cannot tell, the Update fails with an error that wraps [errors.ErrUnsupported].
func (tx *Tx[K, V]) TTL(key K) time.Duration {
	switch c := tx.use(key); {
	case !c.Found:
		return 0
	case c.Written || c.KeepEnd:
		return c.TTL
	case tx.cache.remote != nil && !tx.cache.remote.TellsTTLs():
		tx.err = remote.ErrNoTTLs
		return 0
	default:
		c.TTL, c.KeepEnd = max(c.End.Sub(tx.cache.local.entries.Clock().Now()), 1), true
		return c.TTL
	}
}

// Set is [Cache.Set] as part of the Update. It starts the key's TTL anew.
func (tx *Tx[K, V]) Set(key K, value V) {
	c := tx.use(key)
	c.Value, c.Found, c.Written = value, true, true
	c.TTL, c.KeepEnd = tx.cache.local.entries.TTLOf(key, &c.Value), false
}

// SetWithTTL is [Cache.SetWithTTL] as part of the Update.
func (tx *Tx[K, V]) SetWithTTL(key K, value V, ttl time.Duration) {
	if ttl <= 0 {
		value = *new(V)
	}
	c := tx.use(key)
	c.Value, c.Found, c.Written = value, ttl > 0, true
	c.TTL, c.KeepEnd = ttl, c.KeepEnd && ttl == c.TTL
}

// Delete is [Cache.Delete] as part of the Update.
func (tx *Tx[K, V]) Delete(key K) { tx.SetWithTTL(key, *new(V), 0) }

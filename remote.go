package shardcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/puzpuzpuz/xsync/v3"

	"github.com/shardcache/shardcache/store"
)

// remote is a cache's typed view of Options.Remote. It runs no goroutine, and
// all its encoding and decoding is done by the caller, under no lock.
type remote[K comparable, V any] struct {
	namespace store.Namespace
	terms     store.Terms
	keyCodec  store.KeyCodec[K]
	ownText   bool // a key is a string that needs no encoding
	codec     store.Codec[V]
	rawValues bool // the codec is the default, which leaves strings and bytes as they are
	name      string
	local     *Local[K, V] // for the cache's TTLs and log, and whether it is closed

	hits, misses *xsync.Counter
	undecodable  atomic.Uint64
}

func newRemote[K comparable, V any](options *Options[K, V], local *Local[K, V]) (*remote[K, V], error) {
	keyCodec, err := options.keyCodec()
	if err != nil {
		return nil, err
	}
	codec, err := options.codec()
	if err != nil {
		return nil, err
	}
	namespace, err := options.Remote.Open(store.Spec{
		Name:     options.Name,
		Shape:    store.Shape(codec),
		Expires:  options.defaultTTL() != NoExpiry || options.TTLFunc != nil,
		Grace:    options.StaleIfError,
		Ages:     options.RefreshAfter > 0,
		Absences: options.NotFoundTTL > 0,
		Copies:   options.bounded(),
	})
	if err != nil {
		return nil, fmt.Errorf("shardcache: Options.Remote refuses the cache: %w", err)
	}
	return &remote[K, V]{
		namespace: namespace,
		terms:     namespace.Terms(),
		keyCodec:  keyCodec,
		ownText:   options.keysAreTheirOwnText(),
		codec:     codec,
		rawValues: options.Codec == nil,
		name:      options.Name,
		local:     local,
		hits:      xsync.NewCounter(),
		misses:    xsync.NewCounter(),
	}, nil
}

func (r *remote[K, V]) get(ctx context.Context, key K) (value V, found bool, err error) {
	text, err := r.begin(key)
	if err != nil {
		return value, false, err
	}
	data, found, err := r.namespace.Get(ctx, text)
	if err != nil {
		return value, false, err
	}
	if found {
		if value, found, err = r.decode(data); err != nil {
			return value, false, err
		}
	}
	if found {
		r.hits.Inc()
	} else {
		r.misses.Inc()
	}
	return value, found, nil
}

func (r *remote[K, V]) set(ctx context.Context, key K, value V, ttl time.Duration) error {
	text, err := r.begin(key)
	if err != nil {
		return err
	}
	if ttl <= 0 {
		return r.namespace.Delete(ctx, text)
	}
	room := borrowArena()
	defer room.giveBack()
	data, err := r.encode(room, value)
	if err != nil && r.terms.Durable {
		return err
	} else if err != nil {
		// The caller has moved on to the new value, so the old one is stale.
		return errors.Join(err, r.namespace.Delete(ctx, text))
	}
	return r.namespace.Set(ctx, text, data, ttl)
}

func (r *remote[K, V]) delete(ctx context.Context, key K) error {
	text, err := r.begin(key)
	if err != nil {
		return err
	}
	return r.namespace.Delete(ctx, text)
}

func (r *remote[K, V]) clear(ctx context.Context) error {
	if r.local.closed.Load() {
		return ErrClosed
	}
	return r.namespace.Clear(ctx)
}

// begin starts a call on one key, and returns the key's text.
func (r *remote[K, V]) begin(key K) (string, error) {
	if r.local.closed.Load() {
		return "", ErrClosed
	}
	return r.keyText(key)
}

func (r *remote[K, V]) keyText(key K) (string, error) {
	if r.ownText {
		text := any(key).(string)
		return text, checkSize("key", len(text), r.terms.MaxKeySize)
	}
	room := borrowArena()
	defer room.giveBack()
	text, err := encodeKey(r.keyCodec, room, key)
	return string(text), cmp.Or(err, checkSize("key", len(text), r.terms.MaxKeySize))
}

// encode returns bytes that are valid until room is given back, and that must
// not be changed: a store only borrows them, so a raw value need not be copied.
func (r *remote[K, V]) encode(room *arena, value V) ([]byte, error) {
	if r.rawValues {
		switch raw := any(&value).(type) {
		case *string:
			return unsafe.Slice(unsafe.StringData(*raw), len(*raw)), checkSize("value", len(*raw), store.MaxValueSize)
		case *[]byte:
			return *raw, checkSize("value", len(*raw), store.MaxValueSize)
		}
	}
	return encodeValue(r.codec, room, value)
}

// decode turns bad data into a miss, so that the caller's next Set repairs it.
// Deleting it here could remove a newer value. In a bare store it may be another
// program's, so it is an error.
func (r *remote[K, V]) decode(data []byte) (V, bool, error) {
	value, err := r.codec.Decode(data)
	if err == nil {
		return value, true, nil
	}
	var zero V
	if r.terms.Bare {
		r.undecodable.Add(1)
		return zero, false, fmt.Errorf("shardcache: a stored value does not decode: %w", err)
	}
	r.local.countAndWarn(&r.undecodable, "shardcache: a stored value does not decode, and counts as a miss", "cache", r.name, "error", err)
	return zero, false, nil
}

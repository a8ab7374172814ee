package remote

import (
	"context"
	"errors"
	"slices"

	"github.com/shardcache/shardcache/internal/encode"
	"github.com/shardcache/shardcache/internal/load"
	"github.com/shardcache/shardcache/store"
)

// The calls on many keys pass each key that fails to fail, and go on with the rest.

// GetMany reads keys in a cache that has no tier.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K, fail func(K, error)) map[K]V {
	keys, texts := c.keyTexts(keys, fail)
	stored := make([][]byte, len(keys))
	unread := eachFailure(keys, c.namespace.GetMany(ctx, texts, stored), fail)
	if unread == len(keys) {
		stored = nil // a store that was interrupted may have filled in some
	}

	present := 0
	for _, data := range stored {
		if data != nil {
			present++
		}
	}
	values, hits := make(map[K]V, present), 0
	for i, data := range stored {
		if data == nil {
			continue
		}
		if value, ok, err := c.decode(data); ok {
			values[keys[i]] = value
			hits++
		} else if err != nil {
			fail(keys[i], err)
			unread++
		}
	}
	c.hits.Add(int64(hits))
	c.misses.Add(int64(len(keys) - unread - hits))
	return values
}

// FetchMany reads keys that have no copy into values, and into the tier.
func (c *Cache[K, V]) FetchMany(ctx context.Context, keys []K, values map[K]V, fail func(K, error)) {
	if len(keys) == 0 {
		return
	}
	l := &lookup[K, V]{cache: c}
	l.begin(load.NewRequests[K, V](keys))
	l.read(ctx)
	load.Collect(l.requests, values, fail)
}

// SetMany stores values with their default TTLs.
func (c *Cache[K, V]) SetMany(ctx context.Context, values map[K]V, fail func(K, error)) {
	defer func() {
		for key := range values {
			c.forget(key)
		}
	}()
	room := encode.Borrow()
	defer room.Return()
	var (
		keys    = make([]K, 0, len(values))
		entries = make([]store.Entry, 0, len(values))
		spent   []K      // their TTL has run out
		refused []string // their new values cannot be stored, so their old ones are stale
	)
	refuse := func(key K, text string, err error) {
		fail(key, err)
		refused = append(refused, text)
	}
	for key, value := range values {
		ttl := c.entries.TTLOf(key, &value)
		if ttl <= 0 {
			spent = append(spent, key)
			continue
		}
		text, err := c.keyText(key)
		if err != nil {
			fail(key, err)
			continue
		}
		data, err := c.encode(room, value)
		if err != nil {
			refuse(key, text, err)
			continue
		}
		keys, entries = append(keys, key), append(entries, store.Entry{Key: text, Value: data, TTL: ttl})
	}
	if c.config.Tagger != nil {
		keys, entries = c.sealMany(ctx, keys, entries, values, refuse)
	}
	eachFailure(keys, c.namespace.SetMany(ctx, entries), fail)
	if len(spent) > 0 {
		c.DeleteMany(ctx, spent, fail)
	}
	if len(refused) > 0 && c.mayDrop() {
		// These are reported already, and the store goes on trying if it fails now.
		_ = c.namespace.DeleteMany(ctx, refused)
	}
}

// DeleteMany removes keys.
func (c *Cache[K, V]) DeleteMany(ctx context.Context, keys []K, fail func(K, error)) {
	valid, texts := c.keyTexts(keys, fail)
	eachFailure(valid, c.namespace.DeleteMany(ctx, texts), fail)
	for _, key := range keys {
		c.forget(key)
	}
}

// keyTexts returns the keys that have a text, and those texts.
func (c *Cache[K, V]) keyTexts(keys []K, fail func(K, error)) ([]K, []string) {
	if c.config.PlainKeys {
		texts := any(keys).([]string)
		if !slices.ContainsFunc(texts, func(text string) bool { return len(text) > c.terms.MaxKeySize }) {
			return keys, texts
		}
	}
	valid, texts := make([]K, 0, len(keys)), make([]string, 0, len(keys))
	for _, key := range keys {
		if text, err := c.keyText(key); err != nil {
			fail(key, err)
		} else {
			valid, texts = append(valid, key), append(texts, text)
		}
	}
	return valid, texts
}

// eachFailure passes on the items for which a store's batch call failed, and returns their number.
func eachFailure[T any](items []T, err error, fail func(T, error)) int {
	if err == nil {
		return 0
	}
	if partial, ok := errors.AsType[*store.BatchError](err); ok {
		for _, failure := range partial.Failed {
			fail(items[failure.Index], failure.Err)
		}
		return len(partial.Failed)
	}
	for _, item := range items {
		fail(item, err)
	}
	return len(items)
}

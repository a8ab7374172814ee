package remote

import (
	"context"
	"time"

	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/load"
	"github.com/shardcache/shardcache/internal/tags"
	"github.com/shardcache/shardcache/store"
)

// With a Tagger, the namespace hides invalidated entries from every read. Writes need
// their keys and values to find their tags, so they come through here.

func (c *Config[K, V]) open(spec store.Spec) (store.Namespace, error) {
	if c.Tagger == nil {
		return c.Store.Open(spec)
	}
	return c.Tagger.Space.Open(c.Store, spec)
}

// ask is Look. For a tier with tags, it also returns those of each entry.
func (l *lookup[K, V]) ask(ctx context.Context, texts []string, found []store.Found) ([][]*engine.Tag, error) {
	if tagged, ok := l.namespace().(*tags.Namespace); ok && l.cache.tier != nil && !l.timed {
		return tagged.LookToCopy(ctx, texts, found)
	}
	return nil, l.namespace().Look(ctx, texts, found)
}

// seal adds its tags to the encoding of a value.
func (c *Cache[K, V]) seal(ctx context.Context, key K, value V, ttl time.Duration, data []byte) ([]byte, error) {
	writes := []tags.Write{c.config.Tagger.Write(key, value, ttl)}
	c.config.Tagger.Bind(ctx, nil, writes)
	return writes[0].Seal(data)
}

// sealMany is seal for a batch. It takes out the entries that it refuses.
func (c *Cache[K, V]) sealMany(
	ctx context.Context, keys []K, entries []store.Entry, values map[K]V, refuse func(key K, text string, err error),
) ([]K, []store.Entry) {
	writes := make([]tags.Write, len(keys))
	for i, key := range keys {
		writes[i] = c.config.Tagger.Write(key, values[key], entries[i].TTL)
	}
	c.config.Tagger.Bind(ctx, nil, writes)
	sealed := 0
	for i, e := range entries {
		var err error
		if e.Value, err = writes[i].Seal(e.Value); err != nil {
			refuse(keys[i], e.Key, err)
			continue
		}
		keys[sealed], entries[sealed] = keys[i], e
		sealed++
	}
	return keys[:sealed], entries[:sealed]
}

// sealFill adds its tags to the outcome of a load.
func sealFill(fill store.Fill, tagging *load.Tagging) (_ store.Fill, err error) {
	fill.NotFound = false // the header says so
	fill.Value, err = tags.Seal(tagging.Header, fill.Value)
	return fill, err
}

package contender

import (
	"context"
	"time"

	"github.com/shardcache/shardcache"
)

func newLocal[K comparable, V any](cfg Config) (*Cache[K, V], error) {
	options := shardcache.Options[K, V]{MaxEntries: cfg.Capacity, TTL: cfg.TTL}
	if cfg.Weighted {
		options.MaxEntries, options.MaxWeight = 0, int64(cfg.Capacity)
		options.Weigher = func(_ K, v V) int64 { return int64(any(v).(uint64)) }
	}
	c, err := shardcache.NewLocal(options)
	if err != nil {
		return nil, err
	}
	return &Cache[K, V]{
		Get:   func(k K) (V, bool) { return c.Get(k) },
		Set:   func(k K, v V) { c.Set(k, v) },
		Len:   c.Len,
		Close: func() { _ = c.Close() },
		CountHits: func(keys []K) (hits int) {
			for _, k := range keys {
				if _, ok := c.Get(k); ok {
					hits++
				}
			}
			return hits
		},
		setWithTTL: func(k K, v V, ttl time.Duration) { c.SetWithTTL(k, v, ttl) },
	}, nil
}

// newLayered drops errors: with no remote store only a closed cache has any, and
// they would show as misses.
func newLayered[K comparable, V any](cfg Config) (*Cache[K, V], error) {
	c, err := shardcache.New(shardcache.Options[K, V]{MaxEntries: cfg.Capacity, TTL: cfg.TTL})
	if err != nil {
		return nil, err
	}
	// A request's context can be cancelled, which makes it dearer to check.
	ctx, cancel := context.WithCancel(context.Background())
	return &Cache[K, V]{
		Get: func(k K) (V, bool) {
			v, ok, _ := c.Get(ctx, k)
			return v, ok
		},
		Set: func(k K, v V) { _ = c.Set(ctx, k, v) },
		Len: func() int { return c.Stats().Entries },
		Close: func() {
			cancel()
			_ = c.Close()
		},
		CountHits: func(keys []K) (hits int) {
			for _, k := range keys {
				if _, ok, err := c.Get(ctx, k); ok && err == nil {
					hits++
				}
			}
			return hits
		},
		setWithTTL: func(k K, v V, ttl time.Duration) { _ = c.SetWithTTL(ctx, k, v, ttl) },
	}, nil
}

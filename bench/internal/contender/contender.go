// Package contender puts shardcache and its peers behind one thin interface.
package contender

import (
	"errors"
	"fmt"
	"time"
)

// The names of the caches.
const (
	Shardcache = "shardcache" // shardcache.Local
	Layered    = "shardcache.Cache"
	Otter      = "otter"
	OtterStats = "otter+stats" // otter that counts hits and misses, as shardcache always does
	Theine     = "theine"
	Ristretto  = "ristretto"
	FreeLRU    = "freelru"
	Phuslu     = "phuslu"
	LRU        = "LRU" // golang-lru: one lock and exact LRU order, the baseline for hit ratios
)

// Default lists the caches that are compared unless others are asked for.
var Default = []string{Shardcache, Otter, Theine, Ristretto, FreeLRU, Phuslu}

// ErrUnsupported reports a cache that cannot take the key type or the Config.
var ErrUnsupported = errors.New("unsupported")

// Config is what a workload asks of a cache. All else is the cache's default, or
// what its documentation recommends.
type Config struct {
	Capacity int
	TTL      time.Duration // zero for none
	// MixedTTL gives each entry one of twelve TTLs, from 2 s to TTL, by its
	// value. That must be a uint64.
	MixedTTL bool
	// Synchronous makes Set finish the work that the cache would do in the
	// background. Hit ratios need this: no write is lost, and no cache gains by
	// holding more than its capacity.
	Synchronous bool
	// Weighted makes Capacity a total weight, and each value its entry's weight. That
	// must be a uint64. Only shardcache and otter are set up for it.
	Weighted bool
}

// A Cache is any cache. Get and Set are always closures around the cache's own
// call, so that every cache pays for one indirect call and no more.
type Cache[K comparable, V any] struct {
	Get    func(K) (V, bool)
	Set    func(K, V)
	Len    func() int
	Settle func() // waits for background work
	Close  func()
	// CountHits gets every key in a loop of direct calls. Only shardcache's two
	// types have it: the indirect call would water down the gap between them.
	CountHits func([]K) int

	setWithTTL func(K, V, time.Duration) // nil where the cache asks mixedTTL itself
}

// mixedTTL returns the TTL of a value under [Config.MixedTTL].
func mixedTTL[V any](cfg Config) func(V) time.Duration {
	return any(func(v uint64) time.Duration { return max(2*time.Second, cfg.TTL>>(v%12)) }).(func(V) time.Duration)
}

// New makes the cache of the given name.
func New[K comparable, V any](name string, cfg Config) (*Cache[K, V], error) {
	build, known := map[string]func(Config) (*Cache[K, V], error){
		Shardcache: newLocal[K, V],
		Layered:    newLayered[K, V],
		Otter:      newOtter[K, V],
		OtterStats: newOtterWithStats[K, V],
		Theine:     newTheine[K, V],
		Ristretto:  newRistretto[K, V],
		FreeLRU:    newFreeLRU[K, V],
		Phuslu:     newPhuslu[K, V],
		LRU:        newLRU[K, V],
	}[name]
	if !known {
		return nil, fmt.Errorf("unknown cache %q", name)
	}
	if cfg.Weighted && name != Shardcache && name != Otter {
		return nil, fmt.Errorf("%s: weights: %w", name, ErrUnsupported)
	}
	c, err := build(cfg)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if cfg.MixedTTL && c.setWithTTL != nil {
		set, ttlOf := c.setWithTTL, mixedTTL[V](cfg)
		c.Set = func(k K, v V) { set(k, v, ttlOf(v)) }
	}
	if c.Settle == nil {
		c.Settle = func() {}
	} else if cfg.Synchronous {
		set := c.Set
		c.Set = func(k K, v V) {
			set(k, v)
			c.Settle()
		}
	}
	if c.Close == nil {
		c.Close = func() {}
	}
	return c, nil
}

// SettleEvery is the number of writes that every cache can queue without loss.
const SettleEvery = 1024

// Fill sets entry(i) for each i below n, slowly enough that no write is dropped.
func (c *Cache[K, V]) Fill(n int, entry func(i int) (K, V)) {
	for i := range n {
		c.Set(entry(i))
		if i%SettleEvery == 0 {
			c.Settle()
		}
	}
	c.Settle()
}

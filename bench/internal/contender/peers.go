package contender

import (
	"fmt"
	"hash/maphash"
	"math/bits"
	"time"

	"github.com/Yiling-J/theine-go"
	"github.com/dgraph-io/ristretto/v2"
	"github.com/elastic/go-freelru"
	golanglru "github.com/hashicorp/golang-lru/v2"
	"github.com/maypok86/otter/v2"
	"github.com/maypok86/otter/v2/stats"
	phuslu "github.com/phuslu/lru"
)

// Peers run without statistics wherever those are optional, but for OtterStats.

func newOtter[K comparable, V any](cfg Config) (*Cache[K, V], error) {
	return newOtterOf[K, V](cfg, nil)
}

func newOtterWithStats[K comparable, V any](cfg Config) (*Cache[K, V], error) {
	return newOtterOf[K, V](cfg, stats.NewCounter())
}

func newOtterOf[K comparable, V any](cfg Config, recorder stats.Recorder) (*Cache[K, V], error) {
	options := &otter.Options[K, V]{MaximumSize: cfg.Capacity, StatsRecorder: recorder}
	if cfg.Weighted {
		options.MaximumSize, options.MaximumWeight = 0, uint64(cfg.Capacity)
		options.Weigher = func(_ K, v V) uint32 { return uint32(any(v).(uint64)) }
	}
	if cfg.MixedTTL {
		ttlOf := mixedTTL[V](cfg)
		options.ExpiryCalculator = otter.ExpiryWritingFunc(func(e otter.Entry[K, V]) time.Duration { return ttlOf(e.Value) })
	} else if cfg.TTL > 0 {
		options.ExpiryCalculator = otter.ExpiryWriting[K, V](cfg.TTL)
	}
	if cfg.Synchronous {
		options.Executor = func(task func()) { task() }
	}
	c, err := otter.New(options)
	if err != nil {
		return nil, err
	}
	adapter := &Cache[K, V]{
		Get:   func(k K) (V, bool) { return c.GetIfPresent(k) },
		Set:   func(k K, v V) { c.Set(k, v) },
		Len:   c.EstimatedSize,
		Close: func() { c.StopAllGoroutines() },
	}
	if !cfg.Synchronous {
		adapter.Settle = c.CleanUp
	}
	return adapter, nil
}

// newTheine leaves the entry pool off, as theine warns that it races.
func newTheine[K comparable, V any](cfg Config) (*Cache[K, V], error) {
	c, err := theine.NewBuilder[K, V](int64(cfg.Capacity)).Build()
	if err != nil {
		return nil, err
	}
	return &Cache[K, V]{
		Get:    func(k K) (V, bool) { return c.Get(k) },
		Set:    func(k K, v V) { c.SetWithTTL(k, v, 1, cfg.TTL) },
		Len:    c.Len,
		Settle: c.Wait,
		Close:  c.Close,

		setWithTTL: func(k K, v V, ttl time.Duration) { c.SetWithTTL(k, v, 1, ttl) },
	}, nil
}

func newRistretto[K comparable, V any](cfg Config) (*Cache[K, V], error) {
	for _, build := range []any{newRistrettoOf[string, V], newRistrettoOf[uint64, V]} {
		if build, ok := build.(func(Config) (*Cache[K, V], error)); ok {
			return build(cfg)
		}
	}
	return nil, fmt.Errorf("keys of type %T are %w", *new(K), ErrUnsupported)
}

func newRistrettoOf[K string | uint64, V any](cfg Config) (*Cache[K, V], error) {
	c, err := ristretto.NewCache(&ristretto.Config[K, V]{
		NumCounters:        10 * int64(cfg.Capacity),
		MaxCost:            int64(cfg.Capacity),
		BufferItems:        64,
		IgnoreInternalCost: true, // or it would hold a small part of its capacity
	})
	if err != nil {
		return nil, err
	}
	return &Cache[K, V]{
		Get:    func(k K) (V, bool) { return c.Get(k) },
		Set:    func(k K, v V) { c.SetWithTTL(k, v, 1, cfg.TTL) },
		Len:    func() int { return cfg.Capacity - int(c.RemainingCost()) },
		Settle: c.Wait,
		Close:  c.Close,

		setWithTTL: func(k K, v V, ttl time.Duration) { c.SetWithTTL(k, v, 1, ttl) },
	}, nil
}

func newFreeLRU[K comparable, V any](cfg Config) (*Cache[K, V], error) {
	c, err := freelru.NewSharded[K, V](uint32(cfg.Capacity), fastHash[K]())
	if err != nil {
		return nil, err
	}
	c.SetLifetime(cfg.TTL)
	return &Cache[K, V]{
		Get: func(k K) (V, bool) { return c.Get(k) },
		Set: func(k K, v V) { c.Add(k, v) },
		Len: c.Len,

		setWithTTL: func(k K, v V, ttl time.Duration) { c.AddWithLifetime(k, v, ttl) },
	}, nil
}

// fastHash returns a hash made for K, as freelru leaves hashing to its user.
func fastHash[K comparable]() func(K) uint32 {
	seed := maphash.MakeSeed()
	for _, hash := range []any{
		func(k string) uint32 { return uint32(maphash.String(seed, k)) },
		func(k uint64) uint32 {
			high, low := bits.Mul64(k, 0x9e3779b97f4a7c15)
			return uint32(high ^ low)
		},
	} {
		if hash, ok := hash.(func(K) uint32); ok {
			return hash
		}
	}
	return func(k K) uint32 { return uint32(maphash.Comparable(seed, k)) }
}

// newPhuslu picks the leaner of two types when there is no TTL.
func newPhuslu[K comparable, V any](cfg Config) (*Cache[K, V], error) {
	if cfg.TTL > 0 {
		c := phuslu.NewTTLCache[K, V](cfg.Capacity)
		return &Cache[K, V]{
			Get: func(k K) (V, bool) { return c.Get(k) },
			Set: func(k K, v V) { c.Set(k, v, cfg.TTL) },
			Len: c.Len,

			setWithTTL: func(k K, v V, ttl time.Duration) { c.Set(k, v, ttl) },
		}, nil
	}
	c := phuslu.NewLRUCache[K, V](cfg.Capacity)
	return &Cache[K, V]{
		Get: func(k K) (V, bool) { return c.Get(k) },
		Set: func(k K, v V) { c.Set(k, v) },
		Len: c.Len,
	}, nil
}

func newLRU[K comparable, V any](cfg Config) (*Cache[K, V], error) {
	if cfg.TTL > 0 {
		return nil, fmt.Errorf("a TTL is %w", ErrUnsupported)
	}
	c, err := golanglru.New[K, V](cfg.Capacity)
	if err != nil {
		return nil, err
	}
	return &Cache[K, V]{
		Get: func(k K) (V, bool) { return c.Get(k) },
		Set: func(k K, v V) { c.Add(k, v) },
		Len: c.Len,
	}, nil
}

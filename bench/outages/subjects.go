package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/go-redis/cache/v9"
	"github.com/maypok86/otter/v2"
	"github.com/redis/go-redis/v9"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/redisbackend"
)

// The two versions of a service. The new one has added a field.
type (
	oldUser struct{ Name string }
	newUser struct{ Name, Email string }
)

// grace is how long a cache may serve an old value.
const grace = time.Minute

// A setup is what one instance of the service gives its cache.
type setup[V any] struct {
	redisAddr string
	ttl       time.Duration
	load      func(context.Context, string) (V, error)
}

// An instance is one process's cache.
type instance[V any] struct {
	get   func(context.Context, string) (V, error)
	close func() error
}

// A subject opens one kind of cache, for either version.
type subject struct {
	name    string
	openOld func(context.Context, setup[oldUser]) (instance[oldUser], error)
	openNew func(context.Context, setup[newUser]) (instance[newUser], error)
}

var subjects = []subject{
	{"shardcache", openShardcache[oldUser], openShardcache[newUser]},
	{"otter", openOtter[oldUser], openOtter[newUser]},
	{"go-redis/cache", openGoRedis[oldUser], openGoRedis[newUser]},
}

func openShardcache[V any](ctx context.Context, s setup[V]) (instance[V], error) {
	silent := slog.New(slog.DiscardHandler)
	backend, err := redisbackend.New(ctx, redisbackend.Options{URL: "redis://" + s.redisAddr, Logger: silent})
	if err != nil {
		return instance[V]{}, err
	}
	c, err := shardcache.New(shardcache.Options[string, V]{
		Remote: backend, Name: "users", TTL: s.ttl, MaxEntries: 2 * keys, Logger: silent,
		StaleIfError: grace, StaleIfOffline: grace, MaxLoads: 50,
	})
	if err != nil {
		return instance[V]{}, errors.Join(err, backend.Close())
	}
	return instance[V]{
		get:   func(ctx context.Context, key string) (V, error) { return c.GetOrLoad(ctx, key, s.load) },
		close: func() error { return errors.Join(c.Close(), backend.Close()) },
	}, nil
}

// openOtter uses a refresh at the TTL, which is otter's way to serve old values.
func openOtter[V any](_ context.Context, s setup[V]) (instance[V], error) {
	c, err := otter.New(&otter.Options[string, V]{
		MaximumSize: 2 * keys, Logger: &otter.NoopLogger{},
		RefreshCalculator: otter.RefreshWriting[string, V](s.ttl), ExpiryCalculator: otter.ExpiryWriting[string, V](s.ttl + grace),
	})
	return instance[V]{
		get: func(ctx context.Context, key string) (V, error) {
			return c.Get(ctx, key, otter.LoaderFunc[string, V](s.load))
		},
		close: func() error { c.StopAllGoroutines(); return nil },
	}, err
}

func openGoRedis[V any](_ context.Context, s setup[V]) (instance[V], error) {
	client := redis.NewClient(&redis.Options{Addr: s.redisAddr, ContextTimeoutEnabled: true})
	c := cache.New(&cache.Options{Redis: client, LocalCache: cache.NewTinyLFU(20*keys, min(s.ttl, grace))})
	return instance[V]{
		get: func(ctx context.Context, key string) (value V, err error) {
			err = c.Once(&cache.Item{
				Ctx: ctx, Key: key, Value: &value, TTL: s.ttl,
				Do: func(*cache.Item) (any, error) { return s.load(ctx, key) },
			})
			return value, err
		},
		close: client.Close,
	}, nil
}

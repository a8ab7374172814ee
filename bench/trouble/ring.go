package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/shardcache/shardcache/internal/testkit/trouble"
)

// ring is go-redis Ring with its default options, used as a cache usually is: any
// failure of a read is a miss.
var ring = trouble.Subject{Name: "go-redis Ring", Connect: func(_ context.Context, addrs []string) (trouble.Client, error) {
	shards := map[string]string{}
	for i, addr := range addrs {
		shards[strconv.Itoa(i)] = addr
	}
	return ringClient{redis.NewRing(&redis.RingOptions{Addrs: shards})}, nil
}}

type ringClient struct{ *redis.Ring }

func (c ringClient) GetOrLoad(ctx context.Context, key string, load func() string) (string, error) {
	value, err := c.Get(ctx, key).Result()
	if err == nil {
		return value, nil
	}
	if value = load(); errors.Is(err, redis.Nil) {
		_ = c.Set(ctx, key, value) // the caller has its value either way
	}
	return value, nil
}

func (c ringClient) Set(ctx context.Context, key, value string) error {
	return c.Ring.Set(ctx, key, value, time.Hour).Err()
}

package trouble

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/redisbackend"
)

// Remap is this library with its default options, over all the servers.
var Remap = Backend("shardcache", func(addrs []string) redisbackend.Options {
	return redisbackend.Options{Nodes: Nodes(addrs)}
})

// Nodes names servers by their position, as each client has other addresses for them.
func Nodes(addrs []string) (nodes []redisbackend.Node) {
	for i, addr := range addrs {
		nodes = append(nodes, redisbackend.Node{Name: strconv.Itoa(i), URL: addr})
	}
	return nodes
}

// Backend returns the subject that is a cache over a Redis backend.
func Backend(name string, options func(addrs []string) redisbackend.Options) Subject {
	return Subject{name, func(ctx context.Context, addrs []string) (Client, error) {
		o := options(addrs)
		o.Logger = slog.New(slog.DiscardHandler)
		backend, err := redisbackend.New(ctx, o)
		if err != nil {
			return nil, err
		}
		cache, err := shardcache.New(shardcache.Options[string, string]{Remote: backend, Name: "trouble", TTL: time.Hour})
		if err != nil {
			return nil, errors.Join(err, backend.Close())
		}
		return cacheClient{cache, backend}, nil
	}}
}

type cacheClient struct {
	*shardcache.Cache[string, string]
	backend *redisbackend.Backend
}

func (c cacheClient) GetOrLoad(ctx context.Context, key string, load func() string) (string, error) {
	return c.Cache.GetOrLoad(ctx, key, func(context.Context, string) (string, error) { return load(), nil })
}

func (c cacheClient) Close() error { return errors.Join(c.Cache.Close(), c.backend.Close()) }

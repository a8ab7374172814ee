// This program is built inside the source of a release. Its arguments are the name of
// a cache and the addresses of servers. It serves that cache by net/rpc on its standard streams.
package main

import (
	"context"
	"io"
	"log"
	"log/slog"
	"net/rpc"
	"os"
	"strconv"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/redisbackend"
)

type Cache struct {
	cache *shardcache.Cache[string, string]
}

func (c Cache) Get(key string, value *string) (err error) {
	*value, _, err = c.cache.Get(context.Background(), key)
	return err
}

func (c Cache) Set(entry [2]string, _ *bool) error {
	return c.cache.Set(context.Background(), entry[0], entry[1])
}

func (c Cache) GetOrLoad(entry [2]string, value *string) (err error) {
	*value, err = c.cache.GetOrLoad(context.Background(), entry[0], func(context.Context, string) (string, error) { return entry[1], nil })
	return err
}

func (c Cache) Delete(key string, _ *bool) error { return c.cache.Delete(context.Background(), key) }

func main() {
	options := redisbackend.Options{Logger: slog.New(slog.DiscardHandler)}
	for i, addr := range os.Args[2:] {
		options.Nodes = append(options.Nodes, redisbackend.Node{Name: strconv.Itoa(i), URL: addr})
	}
	backend, err := redisbackend.New(context.Background(), options)
	if err != nil {
		log.Fatal(err)
	}
	cache, err := shardcache.New(shardcache.Options[string, string]{Remote: backend, Name: os.Args[1], TTL: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	if err := rpc.Register(Cache{cache}); err != nil {
		log.Fatal(err)
	}
	rpc.ServeConn(struct {
		io.Reader
		io.WriteCloser
	}{os.Stdin, os.Stdout})
}

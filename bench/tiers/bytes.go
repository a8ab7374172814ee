package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/internal/toolkit/heapsize"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/redisbackend"
)

const (
	tierBytes = 4_000_000
	heapBatch = 500
)

// A heapRow gives the live heap of a tier over its MaxBytes: when full, and resized to a third.
type heapRow struct {
	name    string
	measure func(ctx context.Context, server *redisproc.Server) (full, resized float64, err error)
}

// heapOf reads keys at random, of which the tier must hold fewer than all.
func heapOf[V any](name string, options shardcache.Options[int, V], keys int, value func(int) V) heapRow {
	return heapRow{name, func(ctx context.Context, server *redisproc.Server) (full, resized float64, err error) {
		if options.StaleIfOffline > 0 {
			if _, err := server.DoAs(ctx, "", "", "ACL", "SETUSER", "default", "-client|tracking"); err != nil {
				return 0, 0, err
			}
		}
		backend, err := redisbackend.New(ctx, redisbackend.Options{Nodes: []redisbackend.Node{{URL: server.Addr()}}, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			return 0, 0, err
		}
		defer backend.Close()
		options := options // so that the row keeps nothing alive
		if options.Remote, options.Name, options.TTL = backend, "heap", ttl; options.TagFunc != nil {
			if options.Tags, err = shardcache.NewTags(shardcache.TagOptions{Remote: backend, Name: "heap"}); err != nil {
				return 0, 0, err
			}
		}
		if err := storeAll(ctx, options, keys, value); err != nil {
			return 0, 0, err
		}
		options.MaxBytes = tierBytes
		c, err := shardcache.New(options)
		if err != nil {
			return 0, 0, err
		}
		defer c.Close()
		time.Sleep(300 * time.Millisecond) // for the connection that tracks keys, whose buffers are the backend's

		baseline, batch := heapsize.Live(), make([]int, heapBatch)
		for range 2 * keys / heapBatch {
			for i := range batch {
				batch[i] = rand.IntN(keys)
			}
			if _, err := c.GetMany(ctx, batch); err != nil {
				return 0, 0, err
			}
		}
		if c.Stats().Evictions == 0 {
			return 0, 0, errors.New("the tier did not fill")
		}
		full = float64(heapsize.Live()-baseline) / tierBytes
		err = c.Resize(tierBytes / 3)
		return full, float64(heapsize.Live()-baseline) / (tierBytes / 3), err
	}}
}

func storeAll[V any](ctx context.Context, like shardcache.Options[int, V], keys int, value func(int) V) error {
	c, err := shardcache.New(shardcache.Options[int, V]{Remote: like.Remote, Name: like.Name, TTL: like.TTL, Tags: like.Tags, TagFunc: like.TagFunc})
	if err != nil {
		return err
	}
	defer c.Close()
	for first := 0; first < keys && err == nil; first += heapBatch {
		batch := map[int]V{}
		for key := first; key < first+heapBatch; key++ {
			batch[key] = value(key)
		}
		err = c.SetMany(ctx, batch)
	}
	return err
}

// tagged gives each entry some tags of its own, and some that all share.
func tagged(own, shared int) shardcache.Options[int, int] {
	return shardcache.Options[int, int]{TagFunc: func(key, _ int, _ bool) (tags []string) {
		for i := range own {
			tags = append(tags, fmt.Sprint(key, ":", i))
		}
		for i := range shared {
			tags = append(tags, strconv.Itoa(i))
		}
		return tags
	}}
}

func measureHeaps(ctx context.Context, _ settings) (*mdtable.Table, error) {
	type integers = shardcache.Options[int, int]
	number := func(i int) int { return i }
	table := mdtable.New("Values", "Full", "Resized to a third")
	for _, row := range []heapRow{
		heapOf("integers", integers{}, 100_000, number),
		heapOf("integers, with RefreshAfter", integers{RefreshAfter: time.Minute}, 100_000, number),
		heapOf("integers, with StaleIfOffline and no tracking", integers{StaleIfOffline: time.Minute}, 100_000, number),
		heapOf("integers, each with a tag of its own", tagged(1, 1), 30_000, number),
		heapOf("integers, each with 10 tags of its own", tagged(10, 0), 7_000, number),
		heapOf("integers that share 20 tags", tagged(0, 20), 30_000, number),
		heapOf("strings of 64 B", shardcache.Options[int, string]{}, 50_000, func(int) string { return strings.Repeat("x", 64) }),
		heapOf("byte slices of 16 B", shardcache.Options[int, []byte]{}, 60_000, func(int) []byte { return make([]byte, 16) }),
		heapOf("byte slices of 4 KB", shardcache.Options[int, []byte]{}, 2_000, func(int) []byte { return make([]byte, 4096) }),
		heapOf("structs", shardcache.Options[int, profile]{}, 20_000, newProfile),
	} {
		server, err := redisproc.Start()
		if err != nil {
			return nil, err
		}
		full, resized, err := row.measure(ctx, server)
		if err = errors.Join(err, server.Close()); err != nil {
			return nil, fmt.Errorf("%s: %w", row.name, err)
		}
		table.Add(row.name, fmt.Sprintf("%.2f", full), fmt.Sprintf("%.2f", resized))
	}
	return table, nil
}

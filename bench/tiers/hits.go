package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-redis/cache/v9"
	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/rounds"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/internal/toolkit/zipf"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

const (
	hotKeys = 10_000
	ttl     = time.Hour
)

type small struct {
	ID   int64
	Name string
}

type profile struct {
	ID          int64
	Name, Email string
	Admin       bool
	Balance     float64
	Roles       []string
	About       string
}

func newSmall(id int) small { return small{int64(id), "user " + strconv.Itoa(id)} }

func newProfile(id int) profile {
	name := "user" + strconv.Itoa(id)
	return profile{int64(id), name, name + "@example.com", id%2 == 0, float64(id) / 3, []string{"reader", "editor"}, strings.Repeat("x", 100)}
}

// A contender reads a value that it holds in the process.
type contender[V any] struct {
	set   func(ctx context.Context, key string, value V) error
	get   func(ctx context.Context, key string) (V, error)
	close func() error
}

var errMiss = errors.New("a key is missing")

func dialShardcache[V any](ctx context.Context, addr string, loading bool) (contender[V], error) {
	backend, err := redisbackend.New(ctx, redisbackend.Options{Nodes: []redisbackend.Node{{URL: addr}}})
	if err != nil {
		return contender[V]{}, err
	}
	c, err := shardcache.New(shardcache.Options[string, V]{Remote: backend, Name: fmt.Sprint(loading), TTL: ttl, MaxEntries: 2 * hotKeys})
	if err != nil {
		return contender[V]{}, errors.Join(err, backend.Close())
	}
	get := func(ctx context.Context, key string) (V, error) {
		value, found, err := c.Get(ctx, key)
		if !found && err == nil {
			err = errMiss
		}
		return value, err
	}
	if loading {
		loader := func(context.Context, string) (none V, _ error) { return none, errMiss }
		get = func(ctx context.Context, key string) (V, error) { return c.GetOrLoad(ctx, key, loader) }
	}
	return contender[V]{c.Set, get, func() error { return errors.Join(c.Close(), backend.Close()) }}, nil
}

// dialRueidis decodes with this library's default codec, which is faster than JSON.
func dialRueidis[V any](addr string) (contender[V], error) {
	codec, err := store.DefaultCodec[V]()
	if err != nil {
		return contender[V]{}, err
	}
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}})
	if err != nil {
		return contender[V]{}, err
	}
	return contender[V]{
		set: func(ctx context.Context, key string, value V) error {
			data, err := codec.Append(nil, value)
			return errors.Join(err, client.Do(ctx, client.B().Set().Key(key).Value(string(data)).Px(ttl).Build()).Error())
		},
		get: func(ctx context.Context, key string) (none V, _ error) {
			data, err := client.DoCache(ctx, client.B().Get().Key(key).Cache(), ttl).AsBytes()
			if err != nil {
				return none, err
			}
			return codec.Decode(data)
		},
		close: func() error { client.Close(); return nil },
	}, nil
}

// goRedisCache has no Redis behind it, so a read that is no local hit ends the run.
func goRedisCache[V any]() contender[V] {
	c := cache.New(&cache.Options{LocalCache: cache.NewTinyLFU(20*hotKeys, ttl)})
	return contender[V]{
		set: func(ctx context.Context, key string, value V) error {
			return c.Set(&cache.Item{Ctx: ctx, Key: key, Value: value, TTL: ttl})
		},
		get: func(ctx context.Context, key string) (value V, err error) {
			err = c.Get(ctx, key, &value)
			return value, err
		},
		close: func() error { return nil },
	}
}

func compareHits(ctx context.Context, s settings) (_ *mdtable.Table, err error) {
	server, err := redisproc.Start()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	table := mdtable.New("Value", "Goroutines", "Get, M/s", "GetOrLoad", "rueidis DoCache", "go-redis/cache", "Get / rueidis", "Get / go-redis/cache")
	return table, errors.Join(
		addHits(ctx, s, table, server.Addr(), "2 fields", newSmall),
		addHits(ctx, s, table, server.Addr(), "7 fields", newProfile))
}

func addHits[V any](ctx context.Context, s settings, table *mdtable.Table, addr, label string, newValue func(int) V) (err error) {
	keys := make([]string, hotKeys)
	for i := range keys {
		keys[i] = "user:" + strconv.Itoa(i)
	}
	var contenders []contender[V]
	for _, dial := range []func() (contender[V], error){
		func() (contender[V], error) { return dialShardcache[V](ctx, addr, false) },
		func() (contender[V], error) { return dialShardcache[V](ctx, addr, true) },
		func() (contender[V], error) { return dialRueidis[V](addr) },
		func() (contender[V], error) { return goRedisCache[V](), nil },
	} {
		c, dialErr := dial()
		if dialErr != nil {
			return dialErr
		}
		defer func() { err = errors.Join(err, c.close()) }()
		if err := c.warm(ctx, keys, newValue); err != nil {
			return err
		}
		contenders = append(contenders, c)
	}
	for _, goroutines := range []int{1, max(2, runtime.GOMAXPROCS(0))} {
		sequences := zipf.Sequences(len(keys), goroutines)
		rates, err := rounds.Medians(s.rounds, contenders, func(c contender[V]) (float64, error) { return c.rate(ctx, keys, sequences, s.turn) })
		if err != nil {
			return err
		}
		row := []string{label, strconv.Itoa(goroutines)}
		for _, rate := range rates {
			row = append(row, fmt.Sprintf("%.2f", rate/1e6))
		}
		table.Add(append(row, fmt.Sprintf("%.1fx", rates[0]/rates[2]), fmt.Sprintf("%.1fx", rates[0]/rates[3]))...)
	}
	return nil
}

func (c contender[V]) warm(ctx context.Context, keys []string, newValue func(int) V) error {
	const callers = 16
	errs := make([]error, callers)
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			for i := caller; i < len(keys) && errs[caller] == nil; i += callers {
				errs[caller] = c.set(ctx, keys[i], newValue(i))
				for range 3 { // a client may spread its reads over connections
					_, err := c.get(ctx, keys[i])
					errs[caller] = errors.Join(errs[caller], err)
				}
			}
		})
	}
	running.Wait()
	return errors.Join(errs...)
}

// rate returns the reads a second of one goroutine for each sequence.
func (c contender[V]) rate(ctx context.Context, keys []string, sequences [][]uint32, turn time.Duration) (float64, error) {
	const burst = 256
	var reads atomic.Int64
	var running sync.WaitGroup
	errs, start := make([]error, len(sequences)), time.Now()
	for g, sequence := range sequences {
		running.Go(func() {
			n := 0
			for ; time.Since(start) < turn; n += burst {
				at := n % (len(sequence) - burst)
				for _, i := range sequence[at : at+burst] {
					if _, err := c.get(ctx, keys[i]); err != nil {
						errs[g] = err
						return
					}
				}
			}
			reads.Add(int64(n))
		})
	}
	running.Wait()
	return float64(reads.Load()) / time.Since(start).Seconds(), errors.Join(errs...)
}

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/bench/codecs/orderpb"
	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/rounds"
	"github.com/shardcache/shardcache/bench/internal/server"
	"github.com/shardcache/shardcache/contrib/compress/compresscodec"
	"github.com/shardcache/shardcache/contrib/protobuf/protocodec"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

const ttl = time.Hour

// A contender stores the document under its name. Get compares it only if asked.
type contender struct {
	name string
	set  func(context.Context) error
	get  func(ctx context.Context, compare bool) error
}

var errLost = errors.New("the document did not come back")

// A field holds the contenders of one table, and what they share.
type field struct {
	backend    *redisbackend.Backend
	client     *redis.Client
	contenders []contender
	cleanups   []func() error
}

func addPeer[V any](f *field, name string, value V, equal func(a, b V) bool) {
	c := cache.New(&cache.Options{Redis: f.client})
	f.contenders = append(f.contenders, contender{
		name,
		func(ctx context.Context) error {
			return c.Set(&cache.Item{Ctx: ctx, Key: name, Value: value, TTL: ttl})
		},
		func(ctx context.Context, compare bool) error {
			var got V
			err := c.Get(ctx, name, &got)
			if err == nil && compare && !equal(value, got) {
				return errLost
			}
			return err
		},
	})
}

// addOurs adds a codec as it is, and under each compression. Nil is the default, as in Options.
func addOurs[V any](f *field, label string, plain store.Codec[V], value V, equal func(a, b V) bool) (err error) {
	inner := plain
	if inner == nil {
		if inner, err = store.DefaultCodec[V](); err != nil {
			return err
		}
	}
	for i, codec := range []store.Codec[V]{plain, compresscodec.S2(inner), compresscodec.Zstd(inner)} {
		name := "shardcache, " + label + []string{"", " + S2", " + Zstd"}[i]
		c, err := shardcache.New(shardcache.Options[string, V]{Remote: f.backend, Name: "bench", TTL: ttl, Codec: codec})
		if err != nil {
			return err
		}
		f.cleanups = append(f.cleanups, c.Close)
		f.contenders = append(f.contenders, contender{
			name,
			func(ctx context.Context) error { return c.Set(ctx, name, value) },
			func(ctx context.Context, compare bool) error {
				got, found, err := c.Get(ctx, name)
				if err == nil && (!found || compare && !equal(value, got)) {
					return errLost
				}
				return err
			},
		})
	}
	return nil
}

func addValues(f *field, document page, text []byte) error {
	message := new(orderpb.Page)
	protobuf, protobufErr := protocodec.New[*orderpb.Page]()
	if err := errors.Join(protobufErr, protojson.Unmarshal(text, message)); err != nil {
		return err
	}
	equal := func(a, b page) bool { return reflect.DeepEqual(a, b) }
	addPeer(f, "go-redis/cache, MessagePack + S2", document, equal)
	return errors.Join(
		addOurs(f, "CBOR", nil, document, equal),
		addOurs(f, "protobuf", protobuf, message, func(a, b *orderpb.Page) bool { return proto.Equal(a, b) }),
	)
}

func addTexts(f *field, text []byte) error {
	addPeer(f, "go-redis/cache, raw", text, bytes.Equal)
	// The peer compresses text only if its type is not string or []byte.
	addPeer(f, "go-redis/cache, json.RawMessage + S2", json.RawMessage(text), func(a, b json.RawMessage) bool { return bytes.Equal(a, b) })
	return addOurs(f, "raw", nil, text, bytes.Equal)
}

func documentSuite(ctx context.Context, s settings) error {
	document, text, err := newPage(1000 * s.kilobytes)
	if err != nil {
		return err
	}
	conditions, err := server.Conditions(ctx)
	if err != nil {
		return err
	}
	values, err := compare(ctx, s, func(f *field) error { return addValues(f, document, text) })
	if err != nil {
		return err
	}
	texts, err := compare(ctx, s, func(f *field) error { return addTexts(f, text) })
	if err != nil {
		return err
	}
	s.report.Put("codecs/document", "%d bytes of JSON. %s.\n\nAs a Go value:\n\n%s\nAs JSON text:\n\n%s", len(text), conditions, values, texts)
	return nil
}

// compare measures what add adds, on a server of its own. The first is the peer.
func compare(ctx context.Context, s settings, add func(*field) error) (_ *mdtable.Table, err error) {
	redisServer, err := redisproc.Start()
	if err != nil {
		return nil, err
	}
	f := &field{client: redis.NewClient(&redis.Options{Addr: redisServer.Addr()})}
	f.cleanups = []func() error{redisServer.Close, f.client.Close}
	defer func() {
		for _, cleanup := range slices.Backward(f.cleanups) {
			err = errors.Join(err, cleanup())
		}
	}()
	if f.backend, err = redisbackend.New(ctx, redisbackend.Options{Nodes: []redisbackend.Node{{URL: redisServer.Addr()}}}); err != nil {
		return nil, err
	}
	f.cleanups = append(f.cleanups, f.backend.Close)
	if err := add(f); err != nil {
		return nil, err
	}

	var sizes []float64
	var calls []func() error // a Set and a Get for each contender
	for _, c := range f.contenders {
		size, err := f.sizeOf(ctx, c)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		sizes = append(sizes, float64(size))
		calls = append(calls, func() error { return c.set(ctx) }, func() error { return c.get(ctx, false) })
	}
	times, err := rounds.Medians(s.rounds, calls, func(call func() error) (float64, error) { return microseconds(call, s.turn) })
	if err != nil {
		return nil, err
	}
	table := mdtable.New("Client and codec", "Bytes in Redis", "Set, µs", "Get, µs")
	beside := func(figure, peer float64) string { return fmt.Sprintf("%.0f (%.2f×)", figure, figure/peer) }
	for i, c := range f.contenders {
		table.Add(c.name, beside(sizes[i], sizes[0]), beside(times[2*i], times[0]), beside(times[2*i+1], times[1]))
	}
	return table, nil
}

// sizeOf stores the document, checks it, and returns the length of its value in Redis.
func (f *field) sizeOf(ctx context.Context, c contender) (int64, error) {
	if err := errors.Join(c.set(ctx), c.get(ctx, true)); err != nil {
		return 0, err
	}
	keys, err := f.client.Keys(ctx, "*"+c.name).Result()
	if err != nil || len(keys) != 1 {
		return 0, errors.Join(err, fmt.Errorf("found the keys %q", keys))
	}
	return f.client.StrLen(ctx, keys[0]).Result()
}

// microseconds returns the mean time of call over one turn.
func microseconds(call func() error, turn time.Duration) (float64, error) {
	start := time.Now()
	for count := 1.0; ; count++ {
		if err := call(); err != nil {
			return 0, err
		}
		if took := time.Since(start); took >= turn {
			return float64(took) / float64(time.Microsecond) / count, nil
		}
	}
}

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shardcache/shardcache"
)

// An account is the struct value.
type account struct {
	ID      int64
	Name    string
	Email   string
	Active  bool
	Balance float64
	Roles   []string
	Created time.Time
}

// A driver makes a cell's calls on one client.
type driver struct {
	name  string
	fills []func(context.Context) error // each stores some of the keys
	call  func(context.Context, *rand.Rand) error
	close func() error
}

// newDriver connects a client, which [fill] then gives the cell's keys. Clients are
// new for each cell, since rueidis is fastest for one caller until it has seen two.
func (c cell) newDriver(ctx context.Context, name string, addrs []string) (driver, error) {
	switch c.value {
	case "64KB":
		return newDriver(ctx, c, name, addrs, 500, strings.Repeat("v", 64<<10))
	case "struct":
		return newDriver(ctx, c, name, addrs, 10_000, account{
			ID: 8_000_123, Name: "Test Account", Email: "test.account@example.com", Active: true, Balance: 1234.56,
			Roles: []string{"reader", "editor", "billing"}, Created: time.Date(2024, 2, 29, 12, 0, 0, 0, time.UTC),
		})
	}
	return newDriver(ctx, c, name, addrs, 10_000, strings.Repeat("v", 128))
}

func newDriver[V any](ctx context.Context, c cell, name string, addrs []string, keyCount int, value V) (driver, error) {
	client, err := dial[V](ctx, name, addrs)
	if err != nil {
		return driver{}, err
	}
	w := workload[V]{client: client, value: value, batchSize: max(c.keysPerCall(), usualBatch)}
	switch c.variant {
	case oneHotKey:
		w.keys = keysOf(name, 1, 0)
	case longKeys:
		w.keys = keysOf(name, keyCount, longKeySize)
	default:
		w.keys = keysOf(name, keyCount, 0)
	}
	for keys := range slices.Chunk(w.keys, w.batchSize) {
		w.batches = append(w.batches, batchOf(keys, value))
	}
	var fills []func(context.Context) error
	for keys := range slices.Chunk(w.keys, usualBatch) {
		fills = append(fills, func(ctx context.Context) error { return client.SetMany(ctx, batchOf(keys, value)) })
	}
	call := w.calls()[c.call]
	if c.variant == withDeadline {
		return driver{name, fills, func(ctx context.Context, random *rand.Rand) error {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			return call(ctx, random)
		}, client.Close}, nil
	}
	return driver{name, fills, call, client.Close}, nil
}

// fill has the drivers of one cell store their keys in turns. Where keys share a bucket,
// Redis finds the latest first, which would favour the client that came last.
func fill(ctx context.Context, drivers ...driver) error {
	for i := range drivers[0].fills {
		for _, d := range drivers {
			if err := d.fills[i](ctx); err != nil {
				return fmt.Errorf("%s: %w", d.name, err)
			}
		}
	}
	return nil
}

// keysOf returns keys that no other client of the same servers has, padded to size.
func keysOf(client string, count, size int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = fmt.Sprintf("%*s", size, fmt.Sprintf("%.4s:%07d", client, i))
	}
	return keys
}

func batchOf[V any](keys []string, value V) map[string]V {
	batch := make(map[string]V, len(keys))
	for _, key := range keys {
		batch[key] = value
	}
	return batch
}

// A miss would be cheaper than a hit, so it ends the run.
var errMiss = errors.New("a stored key was not found")

// A workload picks its keys evenly.
type workload[V any] struct {
	client    client[V]
	value     V
	keys      []string
	batchSize int
	batches   []map[string]V
}

func (w *workload[V]) calls() map[string]func(context.Context, *rand.Rand) error {
	return map[string]func(context.Context, *rand.Rand) error{
		"get": w.get, "set": w.set, "mixed": w.mixed, "getmany": w.getMany, "setmany": w.setMany,
		"update": w.update, "load": w.load,
	}
}

func (w *workload[V]) get(ctx context.Context, random *rand.Rand) error {
	_, found, err := w.client.Get(ctx, w.keys[random.IntN(len(w.keys))])
	if err == nil && !found {
		return errMiss
	}
	return err
}

func (w *workload[V]) set(ctx context.Context, random *rand.Rand) error {
	return w.client.Set(ctx, w.keys[random.IntN(len(w.keys))], w.value)
}

// mixed makes one call in five a Set.
func (w *workload[V]) mixed(ctx context.Context, random *rand.Rand) error {
	if random.IntN(5) == 0 {
		return w.set(ctx, random)
	}
	return w.get(ctx, random)
}

func (w *workload[V]) update(ctx context.Context, random *rand.Rand) error {
	keys := w.keys[random.IntN(len(w.keys)):][:1]
	return w.client.(shardcacheClient[V]).Update(ctx, keys, func(tx *shardcache.Tx[string, V]) error {
		value, found := tx.Get(keys[0])
		if !found {
			return errMiss
		}
		tx.Set(keys[0], value)
		return nil
	})
}

// load asks for a key that nobody has, from a loader that takes no time.
func (w *workload[V]) load(ctx context.Context, random *rand.Rand) error {
	_, err := w.client.(shardcacheClient[V]).GetOrLoad(ctx, strconv.FormatUint(random.Uint64(), 36),
		func(context.Context, string) (V, error) { return w.value, nil })
	return err
}

func (w *workload[V]) getMany(ctx context.Context, random *rand.Rand) error {
	return getAll(ctx, w.client.GetMany, w.keys[random.IntN(len(w.keys)-w.batchSize+1):][:w.batchSize])
}

func getAll[V any](ctx context.Context, getMany func(context.Context, []string) (map[string]V, error), keys []string) error {
	values, err := getMany(ctx, keys)
	if err == nil && len(values) != len(keys) {
		return errMiss
	}
	return err
}

func (w *workload[V]) setMany(ctx context.Context, random *rand.Rand) error {
	return w.client.SetMany(ctx, w.batches[random.IntN(len(w.batches))])
}

package cachetest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/store/storetest"
)

// ErrDatabase is the error of a Database that is down.
var ErrDatabase = errors.New("the database is down")

// DiscardLog keeps expected faults out of a test's output.
var DiscardLog = slog.New(slog.DiscardHandler)

// Answered returns the Answer with these parts.
func Answered(value int, err error) Answer { return Answer{value, err} }

// NewCache returns a quiet cache for a test in a synctest bubble.
func NewCache(t *testing.T, options intOptions) *intCache {
	t.Helper()
	options.Logger = DiscardLog
	c, err := shardcache.New(options)
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = c.Close()
		Elapse(time.Hour) // Close does not wait for loaders, but the bubble must
	})
	return c
}

// InEveryPlace runs a test under fake time with entries local, remote and both.
func InEveryPlace(t *testing.T, options intOptions, test func(t *testing.T, c *intCache)) {
	for _, place := range []string{"local", "remote", "both"} {
		t.Run(place, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				options := options
				if place != "remote" {
					options.MaxEntries = 1000
				}
				if place != "local" {
					options.Remote = storetest.NewMemory()
				}
				test(t, NewCache(t, options))
			})
		})
	}
}

// A Database answers with key+version after a delay, and has no negative keys.
type Database struct {
	Delay   time.Duration
	Version atomic.Int64
	Down    atomic.Bool

	mu    sync.Mutex
	asked [][]int
}

// LoadMany is a batch loader.
func (db *Database) LoadMany(_ context.Context, keys []int) (map[int]int, error) {
	db.mu.Lock()
	db.asked = append(db.asked, slices.Sorted(slices.Values(keys)))
	db.mu.Unlock()
	values := map[int]int{}
	for _, key := range keys {
		if key >= 0 {
			values[key] = key + int(db.Version.Load())
		}
	}
	time.Sleep(db.Delay)
	if db.Down.Load() {
		return nil, ErrDatabase
	}
	return values, nil
}

// Load is a loader.
func (db *Database) Load(ctx context.Context, key int) (int, error) {
	values, err := db.LoadMany(ctx, []int{key})
	if _, found := values[key]; err == nil && !found {
		err = fmt.Errorf("no row: %w", shardcache.ErrNotFound)
	}
	return values[key], err
}

// Calls returns the sorted keys of each call so far.
func (db *Database) Calls() [][]int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return slices.Clone(db.asked)
}

// An Answer is the result of a GetOrLoad.
type Answer struct {
	Value int
	Err   error
}

// GetOrLoad loads key from db.
func GetOrLoad(t *testing.T, c *intCache, key int, db *Database) Answer {
	value, err := c.GetOrLoad(t.Context(), key, db.Load)
	return Answer{value, err}
}

// Begin starts a GetOrLoad, and returns once that is waiting or done.
func Begin(ctx context.Context, c *intCache, key int, loader func(context.Context, int) (int, error)) <-chan Answer {
	done := make(chan Answer, 1)
	go func() {
		value, err := c.GetOrLoad(ctx, key, loader)
		done <- Answer{value, err}
	}()
	synctest.Wait()
	return done
}

// Cached returns what Get gives, or -1 for a miss.
func Cached(t *testing.T, c *intCache, key int) int {
	value, found, err := c.Get(t.Context(), key)
	assert.NoError(t, err)
	if !found {
		return -1
	}
	return value
}

// Writes are the ways to overtake a load of key 1, with what Get gives afterwards.
var Writes = map[string]struct {
	Do   func(context.Context, *intCache) error
	Want int
}{
	"Set":        {func(ctx context.Context, c *intCache) error { return c.Set(ctx, 1, 50) }, 50},
	"SetMany":    {func(ctx context.Context, c *intCache) error { return c.SetMany(ctx, map[int]int{1: 50}) }, 50},
	"spent TTL":  {func(ctx context.Context, c *intCache) error { return c.SetWithTTL(ctx, 1, 50, 0) }, -1},
	"Delete":     {func(ctx context.Context, c *intCache) error { return c.Delete(ctx, 1) }, -1},
	"DeleteMany": {func(ctx context.Context, c *intCache) error { return c.DeleteMany(ctx, []int{1}) }, -1},
	"Clear":      {func(ctx context.Context, c *intCache) error { return c.Clear(ctx) }, -1},
}

// FailedKeys returns the keys of a BatchError.
func FailedKeys[K comparable](t *testing.T, err error) []K {
	t.Helper()
	var failed *shardcache.BatchError[K]
	require.ErrorAs(t, err, &failed)
	require.Len(t, failed.Errs, len(failed.Keys))
	return failed.Keys
}

// NewRealTimeCache is newCache outside a synctest bubble.
func NewRealTimeCache(t *testing.T, options intOptions) *intCache {
	c, err := shardcache.New(options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

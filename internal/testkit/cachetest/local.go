// Package cachetest holds the caches, loaders and checks that the tests of several
// packages share. Those tests use the public API, and live beside the code that they cover.
package cachetest

import (
	"fmt"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/strategies"
)

type (
	intOptions = shardcache.Options[int, int]
	intLocal   = shardcache.Local[int, int]
	intCache   = shardcache.Cache[int, int]
)

// Engine returns the map behind a Local.
func Engine[K comparable, V any](l *shardcache.Local[K, V]) *engine.Map[K, V] {
	return (*engine.Map[K, V])(reflect.ValueOf(l).Elem().FieldByName("entries").Addr().UnsafePointer())
}

// Audit checks the accounts of a Local at rest.
func Audit[K comparable, V any](t testing.TB, l *shardcache.Local[K, V]) {
	t.Helper()
	require.NoError(t, Engine(l).Audit())
}

// NewLocal returns a Local that is closed with the test.
func NewLocal[K comparable, V any](t testing.TB, options shardcache.Options[K, V]) *shardcache.Local[K, V] {
	t.Helper()
	l, err := shardcache.NewLocal(options)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// Has reports whether Get finds key.
func Has[K comparable, V any](l *shardcache.Local[K, V], key K) bool {
	_, found := l.Get(key)
	return found
}

// Fill sets the keys from first up to end, each to itself.
func Fill(l *intLocal, first, end int) {
	for key := first; key < end; key++ {
		l.Set(key, key)
	}
}

// WeighByValue is a Weigher.
func WeighByValue(_, value int) int64 { return int64(value) }

// RemovalLog records calls of OnRemove as "key=value cause".
type RemovalLog struct {
	mu    sync.Mutex
	lines []string
}

// Add is an OnRemove.
func (r *RemovalLog) Add(key, value int, cause shardcache.Cause) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, fmt.Sprintf("%d=%d %v", key, value, cause))
}

// Take returns the calls since the last Take.
func (r *RemovalLog) Take() (lines []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	lines, r.lines = r.lines, nil
	return lines
}

// Elapse moves a bubble's clock on, and lets any sweep finish.
func Elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Replay gets each key, sets it on a miss, and returns the hit ratio.
func Replay[K comparable](l *shardcache.Local[K, int], requests int, key func(i int) K) float64 {
	hits := 0
	for i := range requests {
		if k := key(i); Has(l, k) {
			hits++
		} else {
			l.Set(k, 0)
		}
	}
	return float64(hits) / float64(requests)
}

// ParseStrategy returns the strategy that text names.
func ParseStrategy(t *testing.T, text string) strategies.Strategy {
	strategy, err := strategies.Parse(text)
	require.NoError(t, err)
	return strategy
}

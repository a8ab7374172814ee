package engine_test

import (
	"math"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
	"github.com/shardcache/shardcache/internal/toolkit/heapsize"
)

func TestMemoryFollowsTheLiveEntries(t *testing.T) {
	const n = 100_000
	before := heapsize.Live()
	l := cachetest.NewLocal(t, intOptions{MaxEntries: math.MaxInt, TTL: time.Hour})
	held := func() int64 { return heapsize.Live() - before }

	fill(l, 0, n)
	full := held()
	fill(l, 0, n)
	fill(l, 0, n)
	assert.Less(t, held(), full+full/10, "overwrites")
	for key := 10; key < n; key++ {
		l.Delete(key)
	}
	assert.Less(t, held(), full/10, "deletes")
}

func TestRemovedValuesAreCollectable(t *testing.T) {
	type blob = [64]byte
	t.Run("inline", func(t *testing.T) { testCollectable(t, func(b *blob) *blob { return b }) })
	t.Run("large", func(t *testing.T) { testCollectable(t, func(b *blob) [29]*blob { return [29]*blob{28: b} }) })
	t.Run("boxed", func(t *testing.T) { testCollectable(t, func(b *blob) [40]*blob { return [40]*blob{b} }) })
}

func testCollectable[V any](t *testing.T, wrap func(*[64]byte) V) {
	type key = *[64]byte
	type local = shardcache.Local[key, V]
	for name, remove := range map[string]func(*local, key){
		"Delete": func(l *local, k key) { l.Delete(k) },
		"Set":    func(l *local, k key) { l.Set(k, wrap(nil)) },
		"evict":  func(l *local, _ key) { l.Set(nil, wrap(nil)) },
		"Clear":  func(l *local, _ key) { l.Clear() },
		"Close":  func(l *local, _ key) { _ = l.Close() },
	} {
		l := cachetest.NewLocal(t, shardcache.Options[key, V]{MaxEntries: 1})
		k, value := new([64]byte), new([64]byte)
		weakKey, weakValue := weak.Make(k), weak.Make(value)
		l.Set(k, wrap(value))
		runtime.GC()
		assert.NotNil(t, weakValue.Value(), name)
		remove(l, k)
		runtime.GC()
		assert.Nil(t, weakValue.Value(), name)
		assert.Equal(t, name == "Set", weakKey.Value() != nil, name)
	}
}

func TestDroppedLocalIsCollected(t *testing.T) {
	l, err := shardcache.NewLocal(intOptions{MaxEntries: 10, TTL: time.Hour})
	assert.NoError(t, err)
	l.Set(1, 1)
	dropped := weak.Make(l)
	runtime.GC()
	assert.Nil(t, dropped.Value())
}

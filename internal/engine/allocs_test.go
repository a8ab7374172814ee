// Under the race detector sync.Pool drops things at random, so the counters allocate.

//go:build !race

package engine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
)

func TestSteadyStateAllocatesNothing(t *testing.T) {
	keys := make([]string, 20_000)
	for i := range keys {
		keys[i] = fmt.Sprint("key", i)
	}
	for name, options := range map[string]shardcache.Options[string, int]{
		"count":    {MaxEntries: 2000},
		"ttl":      {MaxEntries: 2000, TTL: time.Hour, IdleTTL: time.Minute},
		"weight":   {MaxWeight: 2000, Weigher: func(string, int) int64 { return 1 }},
		"listener": {MaxEntries: 2000, OnRemove: func(string, int, shardcache.Cause) {}},
	} {
		l, next := cachetest.NewLocal(t, options), 0
		calls := func() {
			for range 1000 {
				key := keys[next%len(keys)]
				next++
				l.Get(key)
				l.Set(key, 1)
				l.Set(key, 2)
				l.Get(key)
				l.Compute(key, func(old int, _ bool) (int, shardcache.Op) { return old + 1, shardcache.Store })
			}
		}
		for range 10 {
			calls()
		}
		assert.Zero(t, testing.AllocsPerRun(20, calls), name)
	}
}

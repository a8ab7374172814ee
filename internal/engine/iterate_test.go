package engine_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
)

func TestAllYieldsWhatTheCacheHoldsAtThatMoment(t *testing.T) {
	const n = 100
	overwrite := func(l *shardcache.Local[int, int]) {
		for key := range n {
			l.Set(key, -1)
		}
	}
	for name, c := range map[string]struct {
		change func(*shardcache.Local[int, int])
		rest   int
	}{
		"overwritten":              {overwrite, n - 1},
		"overwritten after growth": {func(l *shardcache.Local[int, int]) { fill(l, n, 10*n); overwrite(l) }, n - 1},
		"cleared":                  {(*shardcache.Local[int, int]).Clear, 0},
		"expired":                  {func(*shardcache.Local[int, int]) { time.Sleep(time.Millisecond) }, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := cachetest.NewLocal(t, intOptions{MaxEntries: 10 * n, Shards: 1, TTL: time.Millisecond})
			fill(l, 0, n)
			rest := -1
			for _, value := range l.All() {
				if rest++; rest == 0 {
					c.change(l)
				} else {
					assert.Equal(t, -1, value, name)
				}
			}
			assert.Equal(t, c.rest, rest, name)
		})
	}
}

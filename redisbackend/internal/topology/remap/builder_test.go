package remap

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/strategies"
)

func TestASlowPlacementHoldsUpCallsOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop, built := runloop.New(time.Second), new(strategies.Placement)
		u := &builder{loop: loop}
		taking := func(d time.Duration) func() *strategies.Placement {
			return u.lazily(func() *strategies.Placement { time.Sleep(d); return built })
		}
		assert.Same(t, built, taking(time.Millisecond)())
		assert.Zero(t, u.guesses.Load())

		slow, start := taking(8*time.Second), time.Now()
		assert.Nil(t, slow())
		assert.Nil(t, slow())
		assert.Equal(t, buildWait, time.Since(start))
		assert.NotZero(t, u.guesses.Load())

		time.Sleep(8 * time.Second)
		assert.Same(t, built, slow())
		assert.Same(t, built, taking(time.Millisecond)())
	})
}

package redisbackend_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend"
)

// Once requests have overlapped on a connection, a lone caller sends its own.
func TestACallerThatSendsItsOwnReadCanLeaveAStalledLink(t *testing.T) {
	t.Parallel()
	c := startFleet(t, 1).connectRelayed(redisbackend.Options{})
	c.set("k", "v")
	c.set("other", "w")
	c.links[0].SetDelay(time.Millisecond)
	var callers sync.WaitGroup
	for range 2 {
		callers.Go(func() {
			for range 50 {
				_, _, _ = c.Get(t.Context(), "k") // only the overlap matters
			}
		})
	}
	callers.Wait()

	c.links[0].Stall()
	// These are more than the client's ring holds.
	for range 200 {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Microsecond)
		_, found, _ := c.Get(ctx, "k")
		cancel()
		require.False(t, found)
	}
	c.links[0].Heal()
	eventually(t, "it hits", func() bool {
		value := c.get("other")
		require.NotEqual(t, "v", value, "the answer to a read that was given up")
		return value == "w"
	})

	c.links[0].SetDelay(0)
	for range 400 { // after which the queue has forgotten that crowd
		c.get("k")
	}
	c.links[0].Stall()
	defer c.links[0].Heal()
	start := time.Now()
	assert.Empty(t, c.get("k"))
	assert.Less(t, time.Since(start), 1200*time.Millisecond, "it waited for the link to be severed")
}

package redisbackend_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend"
)

func TestBareClearEndsWithItsCaller(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c := f.connectRelayed(redisbackend.Options{Mode: redisbackend.Fixed})
	c.set("k", "old")
	c.links[0].Stall()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, c.Clear(ctx), context.DeadlineExceeded)
	c.links[0].Heal()
	c.set("k", "later")
	time.Sleep(200 * time.Millisecond) // for a sweep that goes on
	assert.Equal(t, "later", c.get("k"))
}

func TestBareClearLeavesKeysOfOtherTypes(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c := f.connect(redisbackend.Options{Mode: redisbackend.Fixed})
	c.set("k", "v")
	f.servers[0].Do("SADD", "test:k:followers", "ann")
	require.NoError(t, c.Clear(t.Context()))
	assert.Equal(t, []any{"test:k:followers"}, f.servers[0].Do("KEYS", "test:*"))
}

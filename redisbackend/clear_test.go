package redisbackend_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/redistest/gateway"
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

func TestAWriteCannotOvertakeTheLastDeletesOfAClearThatHasEnded(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	pass := make(chan struct{})
	front := redistest.StartGateway(t, server.Addr(), func(c *gateway.Call) {
		if c.Is("DEL test:k") && ctx.Err() == nil {
			cancel()
			<-pass
		}
	})
	c := connect(t, oneAddress(redisbackend.Fixed, front.Addr()))
	c.set("k", "old")
	require.ErrorIs(t, c.Clear(ctx), context.Canceled)

	short, stop := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer stop()
	assert.Error(t, c.Set(short, "k", []byte("early"), time.Hour))
	close(pass)
	assert.NotEqual(t, "early", c.get("k"), "it was sent while the DEL was on its way")
	c.set("k", "later")
	assert.Equal(t, "later", c.get("k"))
	assert.Zero(t, c.BacklogBytes())
}

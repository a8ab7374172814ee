package ops

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend/internal/format"
	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/merge"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/tracking"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

func TestAStoreRefusesAbandonedDeletesOnlyWhenItIsFullAndLate(t *testing.T) {
	c := &Client{Config: Config{Semantics: Store, Tracker: tracking.New(nil, tracking.Config{})}, loop: runloop.New(time.Second)}
	c.backlog = newBacklog(c)
	ns := &namespace{client: c, cache: new(format.Cache)}

	answer := make(chan []link.Receipt)
	slow := merge.New(merge.Limits{Items: 1, Waiting: 1}, 1, func([]link.Change) []link.Receipt { return <-answer })
	defer slow.Close(wire.ErrClosed)
	defer close(answer)
	ticket, err := slow.Add(t.Context(), link.Change{}, 0)
	require.NoError(t, err)
	c.backlog.add(&leftover{write: write{ticket: ticket}, start: -int64(c.loop.WriteTicks())})
	c.backlog.pass()

	empty := c.FillBacklog()
	for _, err := range []error{ns.Delete(runloop.NoWait, "k"), ns.DeleteMany(runloop.NoWait, []string{"k", "other"})} {
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, err, wire.ErrUnavailable, "the caller is told to repeat it")
	}
	assert.False(t, c.backlog.holds(ns.key("k")))

	empty()
	assert.Equal(t, context.Canceled, ns.Delete(runloop.NoWait, "k"))
	assert.True(t, c.backlog.holds(ns.key("k")))
}

// An endingBarrier ends with its loop, just as a write is about to wait for it.
type endingBarrier struct{ loop *runloop.Loop }

func (endingBarrier) Passed(time.Duration) (passed, open bool) { return false, true }

func (b endingBarrier) Next(time.Duration) <-chan struct{} {
	b.loop.Close()
	return make(chan struct{})
}

func TestClosingEndsTheWaitForABarrier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Client{loop: runloop.New(time.Second)}
		assert.False(t, c.awaitBarrier(context.Background(), 0, barrier{Barrier: endingBarrier{c.loop}}))
	})
}

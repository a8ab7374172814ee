package ops

import (
	"context"
	"errors"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
)

var errUnreplicated = errors.New("its replicas have not confirmed the write")

// A barrier is where one applied write stands at its owner's [topology.Barrier], if
// that has one.
type barrier struct {
	topology.Barrier
	answeredAt time.Duration
}

// passed is for a write that was answered before now.
func (b *barrier) passed(now time.Duration) bool {
	if b.Barrier == nil {
		return true
	}
	if b.answeredAt == 0 {
		b.answeredAt = now
	}
	passed, _ := b.Passed(b.answeredAt)
	return passed
}

// pending reports whether the write must not be sent again, as it has passed or yet may.
func (b *barrier) pending() bool {
	if b.Barrier == nil {
		return false
	}
	passed, open := b.Passed(b.answeredAt)
	return passed || open
}

// awaitBarrier waits for a write that has not passed, until it does or cannot. Its time
// counts from the tick start.
func (c *Client) awaitBarrier(ctx context.Context, start int64, b *barrier) (passed bool) {
	for open := true; open && c.loop.Err(ctx) == nil && c.loop.TicksSince(start) < c.loop.WriteTicks()-1; {
		runloop.Await(ctx, b.Next())
		if passed, open = b.Passed(b.answeredAt); passed {
			break
		}
	}
	return passed
}

// replicate waits until all that an owner has answered so far has passed its barrier.
func (c *Client) replicate(ctx context.Context, o *topology.Owner) bool {
	b := barrier{Barrier: o.Barrier}
	return b.Barrier == nil || b.passed(c.loop.Now()) || c.awaitBarrier(ctx, c.loop.Ticks(), &b)
}

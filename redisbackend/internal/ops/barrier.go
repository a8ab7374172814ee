package ops

import (
	"context"
	"errors"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
)

var errUnreplicated = errors.New("its replicas have not confirmed the write")

// A barrier is where one applied write stands at its owner's [link.Barrier], if
// that has one.
type barrier struct {
	link.Barrier
	answeredAt time.Duration
}

func (b barrier) state() (passed, open bool) {
	if b.Barrier == nil {
		return true, false
	}
	return b.Passed(b.answeredAt)
}

func (b barrier) passed() bool { passed, _ := b.state(); return passed }

// pending reports whether the write has passed a barrier or yet may, and so must not be sent again.
func (b barrier) pending() bool {
	passed, open := b.state()
	return b.Barrier != nil && (passed || open)
}

// awaitBarrier waits until a write has passed or cannot. Its time counts from the tick start.
func (c *Client) awaitBarrier(ctx context.Context, start int64, b barrier) bool {
	for r := c.roundsFrom(start); r.next(ctx) && r.left() > 0; r.wake = b.Next(b.answeredAt) {
		if passed, open := b.state(); passed || !open {
			return passed
		}
	}
	return b.passed()
}

// replicate waits until all that an owner has answered so far has passed its barrier.
func (c *Client) replicate(ctx context.Context, o *topology.Owner) bool {
	return c.awaitBarrier(ctx, c.loop.Ticks(), barrier{o.Barrier, c.loop.Now()})
}

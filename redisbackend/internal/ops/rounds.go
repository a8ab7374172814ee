package ops

import (
	"cmp"
	"context"
	"errors"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// rounds paces a call that tries again whenever something has changed, and so at
// least at every tick. What changes during a round is not missed.
type rounds struct {
	loop  *runloop.Loop
	start int64 // the tick from which the call's time counts
	// wake, if a round sets it, starts the next one too.
	wake    <-chan struct{}
	changed <-chan struct{} // nil before the first round
}

func (c *Client) rounds() rounds { return c.roundsFrom(c.loop.Ticks()) }

func (c *Client) roundsFrom(start int64) rounds { return rounds{loop: c.loop, start: start} }

// next waits until a round is due. It returns false if the call must end, for the loop's Err.
func (r *rounds) next(ctx context.Context) bool {
	if r.changed != nil {
		select {
		case <-r.changed:
		case <-r.wake:
		case <-ctx.Done():
		}
	}
	r.changed, r.wake = r.loop.Changes(), nil
	return r.loop.Err(ctx) == nil
}

func (r *rounds) spent() int { return r.loop.TicksSince(r.start) }

// left returns the ticks for which a write may still wait. The last is kept for giving up.
func (r *rounds) left() int { return r.loop.WriteTicks() - 1 - r.spent() }

// retry repeats a step that fails with a [wire.Retryable], for as long as a write would wait.
func (c *Client) retry(ctx context.Context, step func(context.Context) error) error {
	for r := c.rounds(); r.next(ctx); {
		before := r.spent()
		err := step(ctx)
		cause, again := errors.AsType[wire.Retryable](err)
		if !again {
			return err
		}
		needed := 0
		if c.Kind == wire.Proxy { // where a hung server makes each step take the pool's timeout
			needed = r.spent() - before
		}
		if r.left() <= needed {
			return cmp.Or(c.loop.Err(ctx), cause.Err)
		}
	}
	return c.loop.Err(ctx)
}

package link

import (
	"context"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// While callers are too few to merge, the time of a call is mostly that of waking
// goroutines. So a caller sends its own request, where it can still leave in time.

// fewRequests in flight leave room in the client's ring, for which it would wait
// regardless of any context.
const fewRequests = 8

// ReadOne adds a key to Reads, or to TimedReads.
func (l *Link) ReadOne(ctx context.Context, k wire.Key, bytes int, timed bool) (ReadTicket, error) {
	queue, try := l.Reads, l.tryRead
	if timed {
		queue, try = l.TimedReads, l.tryTimedRead
	}
	// A context that can end makes the client start its goroutines, and one sender is quicker than those.
	if !l.pipelined.Load() || l.busy.Load() >= fewRequests {
		return queue.Add(ctx, k, bytes)
	}
	return queue.AddAndSend(ctx, k, bytes, try)
}

func (l *Link) tryRead(ctx context.Context, keys []wire.Key) ([]rueidis.RedisMessage, bool) {
	return l.readOnce(ctx, keys, false)
}

func (l *Link) tryTimedRead(ctx context.Context, keys []wire.Key) ([]rueidis.RedisMessage, bool) {
	return l.readOnce(ctx, keys, true)
}

// readOnce is read for one key. It gives up on anything but a plain answer, as
// redirects cannot be interrupted.
func (l *Link) readOnce(ctx context.Context, keys []wire.Key, timed bool) (_ []rueidis.RedisMessage, done bool) {
	b := l.newBatch()
	defer b.release()
	b.Add(b.readCommand(keys, timed, false))
	proven := l.Node.ProveRole.Load()
	if proven {
		b.Add(l.proofOfRole())
	}
	if _, has := ctx.Deadline(); has {
		ctx = withoutDeadline{ctx}
	}
	replies := b.send(ctx)
	values, _ := replies[0].ToArray()
	return values, len(values) == 1 && ctx.Err() == nil && l.reliable(replies, proven)
}

// withoutDeadline ends with its parent, but does not tell when.
type withoutDeadline struct{ context.Context }

func (withoutDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }

// WriteOne adds a change to Writes. Somebody must stay to learn the outcome of a
// write, so only a caller that cannot leave sends its own.
func (l *Link) WriteOne(ctx context.Context, c Change) (WriteTicket, error) {
	if ctx.Done() != nil {
		return l.Writes.Add(ctx, c, c.Size())
	}
	return l.Writes.AddAndSend(ctx, c, c.Size(), func(_ context.Context, changes []Change) ([]Receipt, bool) {
		return l.write(changes), true
	})
}

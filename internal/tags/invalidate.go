package tags

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardcache/shardcache/store"
)

const (
	// maxAppended keeps the log's head small, since every load reads it.
	maxAppended = 512
	// maxQueued bounds the ids that callers can leave behind while the store is away.
	maxQueued = 1 << 16
	// stepTimeout lets the calls for one append wait out a failover together, and not each in turn.
	stepTimeout = 4 * time.Second
	// repeatPause is how soon a process tries again to reach the log.
	repeatPause = time.Second / 2
)

// A queue merges a process's invalidations, so that they do not compete for the log's head.
// They go on when their callers leave.
type queue struct {
	mu sync.Mutex
	// next is the batch that callers add to, if any.
	next    *batch
	running bool
	// unlogged are the ids that the log has not heard of. A repeat is planned while it is not nil.
	unlogged map[id]struct{}
}

type batch struct {
	ids  []id
	done chan struct{}
	err  error
}

func (s *Space) invalidateShared(ctx context.Context, ids []id) error {
	// The store may take a while, and this process's copies need not wait for it.
	s.records.known.invalidate(ids...)
	for {
		b, joined := s.enqueue(ids)
		select {
		case <-b.done:
			if joined {
				return b.err
			}
		case <-ctx.Done():
			if !joined {
				// A store goes on with deletes that fail, and bounds what it keeps for that.
				_ = s.repeatAfter(s.log.drop(ctx), ids)
				_ = s.deleteRecords(ctx, ids)
			}
			return fmt.Errorf("shardcache: Invalidate goes on in the background: %w", ctx.Err())
		}
	}
}

// enqueue returns the next batch, and reports false if that has no room for ids.
func (s *Space) enqueue(ids []id) (b *batch, joined bool) {
	q := &s.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.next == nil {
		q.next = &batch{done: make(chan struct{})}
	}
	if len(q.next.ids) >= maxQueued {
		return q.next, false
	}
	if q.next.ids = append(q.next.ids, ids...); !q.running {
		q.running = true
		go s.drain()
	}
	return q.next, true
}

func (s *Space) drain() {
	for q := &s.queue; ; {
		q.mu.Lock()
		b := q.next
		q.next, q.running = nil, b != nil
		if q.mu.Unlock(); b == nil {
			return
		}
		var err error
		for ids := distinct(b.ids); len(ids) > 0 && err == nil; {
			n := min(len(ids), maxAppended)
			err, ids = s.step(ids[:n], ids[n:]), ids[n:]
		}
		if errors.Is(err, context.DeadlineExceeded) {
			err = errUnreachable // the deadline was no caller's
		}
		b.err = err
		close(b.done)
	}
}

// step logs ids, then deletes their records, and then tells the log that this is done.
// If it fails, further steps would wait as long. So it leaves the rest to the store too,
// which goes on with deletes that fail.
func (s *Space) step(ids, rest []id) error {
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	at := time.Now().UnixNano()
	switch err := cmp.Or(s.repeatAfter(s.log.append(ctx, ids, at), ids), s.deleteRecords(ctx, ids)); {
	case err == nil:
		_ = s.log.close(ctx, ids, at) // an opening also ends by itself
		return nil
	case len(rest) > 0:
		return cmp.Or(err, s.repeatAfter(s.log.drop(ctx), rest), s.deleteRecords(ctx, rest))
	default:
		return err
	}
}

// repeatAfter passes on the error of a change to the log. After one, a load under way may
// give the tags new records and be stored. So the invalidation is repeated once the log is back.
func (s *Space) repeatAfter(err error, ids []id) error {
	if err == nil || errors.Is(err, store.ErrClosed) {
		return err
	}
	q := &s.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.unlogged == nil {
		q.unlogged = map[id]struct{}{}
		time.AfterFunc(repeatPause, s.repeat)
	}
	for _, id := range ids {
		if len(q.unlogged) < maxQueued {
			q.unlogged[id] = struct{}{}
		}
	}
	return err
}

func (s *Space) repeat() {
	q := &s.queue
	q.mu.Lock()
	ids := slices.Collect(maps.Keys(q.unlogged))
	q.unlogged = nil
	q.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	if s.repeatAfter(s.log.drop(ctx), ids) == nil {
		_ = s.deleteRecords(ctx, ids) // the store goes on with deletes that fail
	}
}

func (s *Space) deleteRecords(ctx context.Context, ids []id) error {
	err := s.records.plain.DeleteMany(ctx, keysOf(ids))
	if partial, ok := errors.AsType[*store.BatchError](err); ok {
		return partial.Failed[0].Err // its positions mean nothing to the caller
	}
	return err
}

package tags

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/shardcache/shardcache/store"
)

const (
	// maxAppended keeps the log's head small, since every load reads it.
	maxAppended = 512
	// maxQueued bounds the ids that callers can leave behind while the store is away.
	maxQueued = 1 << 16
)

// A queue merges a process's invalidations, so that they do not compete for the log's head.
// They go on when their callers leave.
type queue struct {
	mu sync.Mutex
	// next is the batch that callers add to, if any.
	next    *batch
	running bool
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
				_ = s.log.drop(ctx)
				_ = s.records.plain.DeleteMany(ctx, keysOf(ids))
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
		if err := s.carryOut(distinct(b.ids)); err != nil {
			b.err = fmt.Errorf("shardcache: Invalidate: %w", err)
		}
		close(b.done)
	}
}

// carryOut logs ids, then deletes their records, and then tells the log that this is done.
func (s *Space) carryOut(ids []id) error {
	for len(ids) > 0 {
		n, at := min(len(ids), maxAppended), time.Now().UnixNano()
		first, then := func() error { return s.log.append(ids[:n], at) }, func() error { return s.deleteRecords(ids[:n]) }
		if s.off.logFirst {
			first, then = then, first
		}
		// After a failure, each further step would wait as long. The store goes on with deletes that fail.
		if err := first(); err != nil {
			return errors.Join(err, s.deleteRecords(ids))
		}
		if err := then(); err != nil {
			if n == len(ids) {
				return err
			}
			return errors.Join(err, s.log.drop(context.Background()), s.deleteRecords(ids[n:]))
		}
		_ = s.log.close(ids[:n], at) // an opening also ends by itself
		ids = ids[n:]
	}
	return nil
}

func (s *Space) deleteRecords(ids []id) error {
	err := s.records.plain.DeleteMany(context.Background(), keysOf(ids))
	if partial, ok := errors.AsType[*store.BatchError](err); ok {
		return partial.Failed[0].Err // its positions mean nothing to the caller
	}
	return err
}

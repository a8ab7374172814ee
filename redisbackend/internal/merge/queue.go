// Package merge turns concurrent calls into few requests. Whatever arrives while
// the allowed requests are in flight goes out together as the next one, so a
// lone call waits for no timer and a crowd shares a round trip. While callers are
// too few to merge, a small batch goes out sooner, and a caller may send its own.
package merge

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// Limits bounds a queue.
type Limits struct {
	Items   int // in one batch
	Bytes   int // in one batch, unless it has only one item
	Waiting int // batches not yet sent
	Early   int // batches in flight, beyond the window, while callers are few or split
	// Split sends a crowd in parts, so that the server works on one while the callers of another wake.
	Split bool
}

// A Queue merges items of type T into batches and sends them, for results of
// type R. An item never joins a batch that has been sent. Batches in flight
// together have no order.
type Queue[T, R any] struct {
	// What every call writes comes first, to share one cache line.
	mu      sync.Mutex     // guards all but what is set once
	waiting []*batch[T, R] // oldest first
	calls   int            // in the batches that wait or are in flight
	company int            // a moving average of the calls that a new one finds, in units of oneCall
	window  int            // the number of batches that may be in flight
	active  int            // senders that are not idle

	limits Limits
	closed error

	// Hold, unless it is nil, is given the results of a batch with several callers. They
	// sleep on until the channel that it returns is closed, unless that is nil. It spares
	// a waking to callers that would only go on to wait for that. Set it before any Add.
	Hold func(results []R) <-chan struct{}
	send func(items []T) []R

	senders sync.WaitGroup
	spare   sync.Pool // of *[]T, for the items of later batches

	work     sync.Cond // wakes an idle sender
	idle     int       // senders that wait for work and have not been woken
	inFlight []*batch[T, R]
	merged   bool // the latest batch had several items

	shared    context.Context
	endShared context.CancelFunc
}

const (
	oneCall = 1 << 10
	// crowd is the company from which the requests that merging saves are worth
	// more than the round trip that a call waits. It is measured.
	crowd = oneCall * 3 / 2
	// memory is the number of calls that the average spans.
	memory = 64
	// maxCompany bounds what one call adds to it, so that a crowd is soon forgotten.
	maxCompany = 1024
	// A part of a crowd has this share of the company, and minPart calls at least. Both are measured.
	partPercent, minPart = 40, 16
	// smallBatch is the most bytes that go early. Large ones are slower side by side.
	smallBatch = 16 << 10
)

type batch[T, R any] struct {
	items []T
	spare *[]T // where the items came from, and go back to
	bytes int
	calls int // of Add and AddAll; one that fills several batches counts in its first
	age   int // in calls of Expire
	sent  bool
	// interrupt, unless it is nil, calls back the caller that is sending the batch.
	interrupt context.CancelFunc

	done  chan struct{}
	ended atomic.Bool // done is closed, or will be
	// Set before ended.
	results []R
	err     error
}

// New returns a queue that calls send for each batch, on goroutines of its own.
// Send returns the results in the order of the items, or one for them all, or nil if
// all are zero. It must not change the items, or keep the slice.
func New[T, R any](limits Limits, window int, send func(items []T) []R) *Queue[T, R] {
	q := &Queue[T, R]{limits: limits, window: window, send: send}
	q.work.L = &q.mu
	return q
}

// Add queues an item of the given size. While the queue is full it waits.
func (q *Queue[T, R]) Add(ctx context.Context, item T, bytes int) (Ticket[T, R], error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.addOneLocked(ctx, &item, bytes)
}

func (q *Queue[T, R]) addOneLocked(ctx context.Context, item *T, bytes int) (Ticket[T, R], error) {
	t, err := q.addLocked(ctx, item, bytes)
	if err == nil {
		q.noteCallLocked(t.batch)
	}
	return t, err
}

// AddAndSend is Add, but while callers are few it spares them the two switches to a
// sender and back, and calls try instead. Try is the queue's send, except that it must
// give up when its context ends, as that does when the batch expires. If try gives
// up, for that or any other reason, the queue's own send takes over.
func (q *Queue[T, R]) AddAndSend(ctx context.Context, item T, bytes int, try func(context.Context, []T) (_ []R, done bool)) (Ticket[T, R], error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed != nil || len(q.waiting) > 0 || !q.goesEarlyLocked(bytes) || q.active >= q.window+q.limits.Early {
		return q.addOneLocked(ctx, &item, bytes)
	}
	b := q.newBatchLocked(&item, bytes)
	if ctx.Done() == nil {
		ctx, b.interrupt = q.sharedContextLocked()
	} else {
		ctx, b.interrupt = context.WithCancel(ctx)
		defer b.interrupt()
	}
	q.noteCallLocked(b)
	q.launchLocked(b)
	q.active++
	q.senders.Add(1)
	defer q.senders.Done()

	q.mu.Unlock()
	results, done := try(ctx, b.items)
	q.mu.Lock()

	if done {
		q.finishLocked(b, results)
		q.active--
		q.wakeSenderLocked()
	} else {
		q.senders.Go(func() { q.run(b) })
	}
	return Ticket[T, R]{batch: b}, nil
}

// sharedContextLocked spares a context of their own to callers that cannot leave. A batch
// that expires thus calls back the others too, and they lose only a round trip.
func (q *Queue[T, R]) sharedContextLocked() (context.Context, context.CancelFunc) {
	if q.shared == nil || q.shared.Err() != nil {
		q.shared, q.endShared = context.WithCancel(context.Background())
	}
	return q.shared, q.endShared
}

// AddAll is Add for n items that should travel together. Place is given the
// ticket of each; after an error, some have none. Both functions run under the
// queue's lock.
func (q *Queue[T, R]) AddAll(ctx context.Context, n int, item func(i int) (T, int), place func(i int, t Ticket[T, R])) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := range n {
		next, bytes := item(i)
		t, err := q.addLocked(ctx, &next, bytes)
		if err != nil {
			return err
		}
		if place(i, t); i == 0 {
			q.noteCallLocked(t.batch)
		}
	}
	return nil
}

func (q *Queue[T, R]) noteCallLocked(b *batch[T, R]) {
	q.company += (min(q.calls, maxCompany)*oneCall - q.company) / memory
	q.calls++
	if b.calls++; q.isPartLocked(b) {
		q.wakeSenderLocked()
	}
}

// isPartLocked reports whether a batch has enough of a crowd to go without the rest.
func (q *Queue[T, R]) isPartLocked(b *batch[T, R]) bool {
	return q.limits.Split && b.calls >= max(minPart, q.company/oneCall*partPercent/100)
}

// allowanceLocked returns the number of batches that may be in flight with
// the oldest of those that wait.
func (q *Queue[T, R]) allowanceLocked() int {
	switch b := q.waiting[0]; {
	case q.goesEarlyLocked(b.bytes), q.isPartLocked(b):
		return q.window + q.limits.Early
	case len(b.items) == q.limits.Items:
		// It has nothing to wait for, and the server can work on it while the last reply is read.
		return q.window + min(1, q.limits.Early)
	}
	return q.window
}

func (q *Queue[T, R]) goesEarlyLocked(bytes int) bool {
	return q.company < crowd && bytes <= smallBatch
}

func (q *Queue[T, R]) addLocked(ctx context.Context, item *T, bytes int) (Ticket[T, R], error) {
	for q.closed == nil {
		n := len(q.waiting)
		if n > 0 {
			if b := q.waiting[n-1]; len(b.items) < q.limits.Items && b.bytes+bytes <= q.limits.Bytes {
				b.items, b.bytes = append(b.items, *item), b.bytes+bytes
				return Ticket[T, R]{b, len(b.items) - 1}, nil
			}
		}
		if n < q.limits.Waiting {
			b := q.newBatchLocked(item, bytes)
			q.waiting = append(q.waiting, b)
			q.wakeSenderLocked()
			return Ticket[T, R]{batch: b}, nil
		}
		oldest := Ticket[T, R]{batch: q.waiting[0]}
		q.mu.Unlock()
		_, err := oldest.Wait(ctx)
		q.mu.Lock()
		if err != nil {
			return Ticket[T, R]{}, err
		}
	}
	return Ticket[T, R]{}, q.closed
}

func (q *Queue[T, R]) newBatchLocked(item *T, bytes int) *batch[T, R] {
	b := &batch[T, R]{bytes: bytes, done: make(chan struct{})}
	if b.spare, _ = q.spare.Get().(*[]T); b.spare == nil {
		b.spare = new([]T)
	}
	b.items = append(*b.spare, *item)
	return b
}

// wakeSenderLocked finds a sender for a waiting batch, if the window has room.
func (q *Queue[T, R]) wakeSenderLocked() {
	if len(q.waiting) > 0 && q.active < q.allowanceLocked() {
		if q.active++; q.idle > 0 {
			q.idle--
			q.work.Signal()
		} else {
			q.senders.Go(func() { q.run(nil) })
		}
	}
}

// run is a sender, which may start with a batch that is in flight. It stays on when
// there is no work, as a new goroutine would have to grow its stack all over again.
func (q *Queue[T, R]) run(first *batch[T, R]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if first != nil {
		q.sendLocked(first)
	}
	for q.closed == nil {
		if q.expectsMoreLocked() {
			q.mu.Unlock()
			runtime.Gosched()
			q.mu.Lock()
		}
		if q.closed != nil {
			return
		}
		if len(q.waiting) == 0 || q.active > q.allowanceLocked() {
			if q.active--; q.idle >= q.window+q.limits.Early {
				return
			}
			q.idle++
			q.work.Wait()
			continue
		}
		b := q.waiting[0]
		q.waiting = slices.Delete(q.waiting, 0, 1)
		q.launchLocked(b)
		q.sendLocked(b)
	}
}

// expectsMoreLocked reports whether a sender should let other goroutines run first.
// Callers come in bursts, as one reply wakes many.
func (q *Queue[T, R]) expectsMoreLocked() bool {
	if len(q.waiting) > 0 && q.isPartLocked(q.waiting[0]) {
		return false
	}
	return q.merged || q.company >= crowd && len(q.inFlight) > 0
}

func (q *Queue[T, R]) launchLocked(b *batch[T, R]) {
	q.inFlight = append(q.inFlight, b)
	b.sent = true
}

// sendLocked lets go of the lock while the batch is in flight.
func (q *Queue[T, R]) sendLocked(b *batch[T, R]) {
	q.mu.Unlock()
	results := q.send(b.items)
	q.mu.Lock()
	q.finishLocked(b, results)
}

func (q *Queue[T, R]) finishLocked(b *batch[T, R], results []R) {
	i := slices.Index(q.inFlight, b)
	q.inFlight = slices.Delete(q.inFlight, i, i+1)
	q.calls -= b.calls
	q.merged = len(b.items) > 1
	clear(b.items)
	*b.spare = b.items[:0]
	q.spare.Put(b.spare)
	if b.items, b.spare = nil, nil; !b.ended.Load() {
		b.results = results
		b.ended.Store(true)
		q.mu.Unlock()
		q.wakeCallers(b) // who should not find the lock held
		q.mu.Lock()
	}
}

func (q *Queue[T, R]) wakeCallers(b *batch[T, R]) {
	if q.Hold != nil && b.calls > 1 {
		if until := q.Hold(b.results); until != nil {
			go func() { <-until; close(b.done) }()
			return
		}
	}
	close(b.done)
}

// SetWindow changes the number of batches that may be in flight.
func (q *Queue[T, R]) SetWindow(window int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.window = window
	q.wakeSenderLocked()
}

// Amend changes an item if it has not been sent, and reports whether it did. The
// function runs under the queue's lock.
func (q *Queue[T, R]) Amend(t Ticket[T, R], change func(*T)) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.batch.sent || t.batch.ended.Load() {
		return false
	}
	change(&t.batch.items[t.index])
	return true
}

// EachInFlight calls visit, under the queue's lock, for every item that is being
// sent.
func (q *Queue[T, R]) EachInFlight(visit func(T)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, b := range q.inFlight {
		for _, item := range b.items {
			visit(item)
		}
	}
}

// Expire ages every batch by one, and fails with err those that have reached
// limit, whether sent or not. Calling it on a ticker spares each call a timer.
func (q *Queue[T, R]) Expire(limit int, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	expire := func(b *batch[T, R]) bool {
		if b.age++; b.age >= limit {
			b.failLocked(err)
		}
		return b.ended.Load()
	}
	for _, b := range q.inFlight {
		expire(b)
	}
	q.waiting = slices.DeleteFunc(q.waiting, func(b *batch[T, R]) bool {
		ended := expire(b)
		if ended {
			q.calls -= b.calls
		}
		return ended
	})
}

// Close is Refuse, and waits for the items in flight.
func (q *Queue[T, R]) Close(err error) {
	q.Refuse(err)
	q.senders.Wait()
}

// Refuse fails with err all items that have not been sent, now and later.
func (q *Queue[T, R]) Refuse(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = err
	for _, b := range q.waiting {
		b.failLocked(err)
	}
	q.waiting = nil
	q.work.Broadcast()
}

func (b *batch[T, R]) failLocked(err error) {
	if !b.ended.Load() {
		b.err = err
		b.ended.Store(true)
		close(b.done)
		if b.interrupt != nil {
			b.interrupt()
		}
	}
}

package load

import (
	"container/list"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// A limiter bounds the loaders that run at once. A nil one sets no bound.
//
// A loader that waits for another load lends its place meanwhile, but only to urgent
// loads: those that some loader waits for. So nested loads cannot deadlock, and the
// loaders that callers start directly still never exceed the limit.
type limiter struct {
	limit int
	// stall is how long the queue may stand still. It leaves loaders that time out a while to return.
	stall time.Duration
	// atLimit is whether a new load would have to wait, for those who do not hold mu.
	atLimit atomic.Bool

	mu sync.Mutex
	// taken counts the places that are held, and lent those of them that are lent.
	taken, lent int
	// admitted counts the places ever given, which shows that the queue is moving.
	admitted uint64
	// The queues hold *place. returning holds the *turn of loaders that want their place back.
	normal, urgent, returning list.List
}

// A place is a load's standing with its limiter.
type place struct {
	// granted is closed when a place that had to be queued for is given.
	granted chan struct{}
	queued  *list.Element
	urgent  bool
	held    bool
	// loans counts the loader's calls that are waiting for other loads.
	loans int
}

// A turn is the end of a loan, which waits until the place is free.
type turn struct {
	place   *place
	granted chan struct{}
}

func (l *limiter) full() bool { return l != nil && l.atLimit.Load() }

func (l *limiter) waiting() int {
	if l == nil {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.normal.Len() + l.urgent.Len()
}

// update changes a task's place, and then lets in whoever that makes room for.
func (l *limiter) update(t *task, change func(*place)) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.place == nil {
		t.place = new(place)
	}
	change(t.place)
	for l.admitOneLocked() {
	}
	l.atLimit.Store(l.taken >= l.limit)
}

func (l *limiter) admitOneLocked() bool {
	switch active := l.taken - l.lent; {
	case active >= l.limit:
		return false
	case l.returning.Len() > 0:
		turn := l.returning.Remove(l.returning.Front()).(*turn)
		l.endLoanLocked(turn.place)
		close(turn.granted)
	case l.urgent.Len() > 0:
		l.grantLocked(l.urgent.Front().Value.(*place))
	case l.normal.Len() > 0 && l.taken < l.limit:
		l.grantLocked(l.normal.Front().Value.(*place))
	default:
		return false
	}
	return true
}

func (l *limiter) queueOf(p *place) *list.List {
	if p.urgent {
		return &l.urgent
	}
	return &l.normal
}

func (l *limiter) dequeueLocked(p *place) {
	if p.queued != nil {
		l.queueOf(p).Remove(p.queued)
		p.queued = nil
	}
}

func (l *limiter) grantLocked(p *place) {
	l.dequeueLocked(p)
	p.held = true
	l.taken++
	l.admitted++
	close(p.granted)
}

// enter puts a load in the queue, where it stays only if there is no place.
func (l *limiter) enter(t *task) {
	l.update(t, func(p *place) { p.granted, p.queued = make(chan struct{}), l.queueOf(p).PushBack(p) })
}

// await returns once a load has its place or has ended. The wait does not count towards
// the load's timeout, but ends the load if no place at all comes free for longer than that.
func (l *limiter) await(t *task) {
	if l == nil || isClosed(t.place.granted) {
		return
	}
	t.Pause()
	for before := l.progress(); ; {
		select {
		case <-t.place.granted:
			t.Restart()
			return
		case <-t.Done():
			return
		case <-time.After(l.stall):
		}
		if now := l.progress(); now != before {
			before = now
			continue
		}
		t.End(fmt.Errorf("shardcache: the %d loaders that MaxLoads allows have all run for longer than LoadTimeout: %w",
			l.limit, context.DeadlineExceeded))
	}
}

func (l *limiter) progress() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.admitted
}

// exit gives up a load's place, or its wait for one. It can be repeated.
func (l *limiter) exit(t *task) {
	l.update(t, func(p *place) {
		if l.dequeueLocked(p); !p.held {
			return
		}
		p.held = false
		if l.taken--; p.loans > 0 {
			l.lent--
		}
	})
}

func (l *limiter) queued(t *task) (queued bool) {
	l.update(t, func(p *place) { queued = p.queued != nil })
	return queued
}

// hurry makes a load urgent.
func (l *limiter) hurry(t *task) {
	l.update(t, func(p *place) {
		if p.queued != nil && !p.urgent {
			l.dequeueLocked(p)
			p.queued = l.urgent.PushBack(p)
		}
		p.urgent = true
	})
}

// lend frees a loader's place for urgent loads, until takeBack.
func (l *limiter) lend(t *task) {
	l.update(t, func(p *place) {
		if p.loans++; p.loans == 1 && p.held {
			l.lent++
		}
	})
}

// takeBack ends a loan. The loader goes on once it is within the limit again, or ctx has ended.
func (l *limiter) takeBack(ctx context.Context, t *task) {
	var waiting *turn
	var queued *list.Element
	l.update(t, func(p *place) {
		if p.loans > 1 || !p.held {
			l.endLoanLocked(p)
			return
		}
		waiting = &turn{p, make(chan struct{})}
		queued = l.returning.PushBack(waiting)
	})
	if waiting == nil {
		return
	}
	select {
	case <-waiting.granted:
	case <-ctx.Done():
		l.update(t, func(p *place) {
			if !isClosed(waiting.granted) {
				l.returning.Remove(queued)
				l.endLoanLocked(p)
			}
		})
	}
}

func (l *limiter) endLoanLocked(p *place) {
	if p.loans--; p.loans == 0 && p.held {
		l.lent--
	}
}

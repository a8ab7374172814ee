package redisbackend

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v3"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
)

const (
	// A backlog that has been stuck for stuckAfter may hold some 50,000 short keys.
	// One that drains, as after a large batch was cancelled, may hold more.
	maxStuckBytes   = 16 << 20
	maxBacklogBytes = 128 << 20
	stuckAfter      = 500 * time.Millisecond
	backlogOverhead = 256 // of one write, in bytes
)

// A backlog holds the writes that failed or were abandoned, as deletes, until
// they have removed whatever their keys hold. Meanwhile those keys miss. A durable
// write is held as it was asked, and only until it has been sent and answered.
type backlog struct {
	backend *Backend
	wake    chan struct{}

	// keys also has the names of caches whose Clear is unfinished.
	keys *xsync.MapOf[name, pending]
	size atomic.Int64 // in bytes; while it is zero, calls need not look at keys

	inboxMu sync.Mutex
	inbox   []*leftover

	mu     sync.Mutex // held during a pass
	writes []*leftover
}

// pending counts the leftovers of one key.
type pending struct {
	count int
	// unsent says that one of them has yet to send its delete, which will thus
	// also serve for a write that fails now.
	unsent bool
}

type leftover struct {
	write
	unsent bool // it is the one that pending.unsent stands for
}

func newBacklog(b *Backend) *backlog {
	return &backlog{backend: b, wake: make(chan struct{}, 1), keys: xsync.NewMapOf[name, pending]()}
}

func (l *backlog) empty() bool { return l.size.Load() == 0 }

func (l *backlog) holds(n name) bool {
	if l.empty() {
		return false
	}
	_, held := l.keys.Load(n)
	return held
}

// hides reports whether a read must miss.
func (l *backlog) hides(n name) bool {
	return !l.empty() && (l.holds(n) || l.holds(clearMarker(n.prefix)))
}

// hold counts one more leftover for a key, unless it is an unsent one and there
// is such a one already.
func (l *backlog) hold(n name, unsent bool) (added bool) {
	l.keys.Compute(n, func(p pending, _ bool) (pending, bool) {
		if added = !unsent || !p.unsent; added {
			l.size.Add(int64(backlogOverhead + n.size()))
			p = pending{p.count + 1, p.unsent || unsent}
		}
		return p, false
	})
	return added
}

func (l *backlog) release(n name, unsent bool) {
	l.keys.Compute(n, func(p pending, _ bool) (pending, bool) {
		return pending{p.count - 1, p.unsent && !unsent}, p.count == 1
	})
	l.size.Add(-int64(backlogOverhead + n.size()))
}

func (l *backlog) add(w write) {
	o := &leftover{write: w, unsent: !w.ticket.Valid() && w.fate != doubtful}
	switch {
	case w.durable && !w.ticket.Valid() && !w.owed():
		return
	case w.durable:
		o.unsent = false
	case o.unsent:
		o.fate = undone
	case w.ticket.Valid() && w.sendsValue:
		if o.sendsValue = !w.link.writes.Amend(w.ticket, func(c *change) { c.value = nil }); o.sendsValue {
			w.link.recall(w.name)
		}
	}
	o.value, o.millis = nil, 0
	if !l.hold(o.name, o.unsent) {
		return
	}
	l.inboxMu.Lock()
	l.inbox = append(l.inbox, o)
	l.inboxMu.Unlock()
	if l.size.Load() > maxBacklogBytes {
		l.shed(maxBacklogBytes)
	}
	signal(l.wake)
}

// noWait is a context that has ended.
var noWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (l *backlog) run() {
	ctx := l.backend.ctx
	var movedAt time.Time
	for pause := time.Duration(0); ; {
		var retry <-chan time.Time
		if pause > 0 {
			retry = time.After(pause)
		}
		select {
		case <-l.wake:
		case <-retry:
		case <-ctx.Done():
			return
		}
		start := time.Now()
		left, progressed := l.pass()
		if progressed || pause == 0 {
			movedAt = start
		} else if start.Sub(movedAt) > stuckAfter && l.stuck() {
			l.shed(maxStuckBytes)
		}
		switch {
		case left == 0:
			pause = 0
		case progressed:
			pause = time.Millisecond
		default:
			pause = min(2*pause+time.Millisecond, tick)
		}
		// A long backlog must not take a core.
		sleep(ctx, min(4*time.Since(start), tick))
	}
}

// stuck reports whether a backlog that does not move has a fault to blame.
func (l *backlog) stuck() bool {
	return l.backend.state.Load().troubled(l.backend.clock.now())
}

func (l *backlog) drainInboxLocked() {
	l.inboxMu.Lock()
	defer l.inboxMu.Unlock()
	l.writes, l.inbox = append(l.writes, l.inbox...), nil
}

// pass moves every write on as far as it goes without waiting.
func (l *backlog) pass() (left int, progressed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drainInboxLocked()
	b, before := l.backend, len(l.writes)
	l.writes = slices.DeleteFunc(l.writes, func(o *leftover) bool {
		if o.ticket.Valid() {
			if b.collect(noWait, &o.write); o.fate == applied && o.sendsValue && !o.durable {
				o.fate = undone // the value has landed, and a delete must follow
			}
		}
		s, now := b.snapshot()
		late := o.durable && (b.ticks.Load() >= o.deadline || s.route(now, o.name).Verdict == membership.Unreachable)
		if o.durable && !o.ticket.Valid() && (!o.owed() || late && o.cause != nil) {
			o.fate = confirmed
		} else if o.plan(s, now) {
			if o.unsent {
				l.hold(o.name, false)
				l.release(o.name, true)
				o.unsent = false
			}
			o.ticket, _ = o.link.writes.Add(noWait, change{name: o.name}, o.size()) // or in the next pass
			progressed = progressed || !o.durable || o.cause == nil
		} else if late && !o.ticket.Valid() {
			o.fate = confirmed
		}
		if o.fate == confirmed {
			l.release(o.name, false)
		}
		return o.fate == confirmed
	})
	if len(l.writes) < before {
		b.announce()
	}
	if len(l.writes) == 0 {
		l.writes = nil
	}
	return len(l.writes), progressed
}

// shed makes room by voiding all the values of the node with the most leftovers,
// or without a lease, when no owner is certain, of the whole fleet.
func (l *backlog) shed(limit int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.drainInboxLocked(); l.size.Load() <= limit || len(l.writes) == 0 || l.writes[0].durable {
		return
	}
	b := l.backend
	s, now := b.snapshot()
	owners, counts := make([]int, len(l.writes)), make([]int, len(s.nodes))
	everything := now >= s.LeaseEnd
	for i, o := range l.writes {
		if owners[i] = s.route(now, o.name).Node; owners[i] >= 0 {
			counts[owners[i]]++
		} else {
			everything = true
		}
	}
	worst := -1
	if !everything {
		worst = slices.Index(counts, slices.Max(counts))
	}
	b.update(func(now time.Duration) {
		switch {
		case everything:
			b.machine.SpoilAll(now)
		default:
			b.machine.Spoil(now, s.nodes[worst].name, s.Nodes[worst].Term)
		}
	})
	kept := l.writes[:0]
	for i, o := range l.writes {
		if everything || owners[i] == worst {
			l.release(o.name, o.unsent)
		} else {
			kept = append(kept, o)
		}
	}
	clear(l.writes[len(kept):])
	l.writes = kept
}

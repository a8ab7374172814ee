package ops

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v3"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

const (
	// MaxStuckBytes bounds a backlog that has been stuck for stuckAfter, to some 50,000
	// short keys. One that drains, as after a large batch was cancelled, may hold more.
	MaxStuckBytes   = 16 << 20
	maxBacklogBytes = 128 << 20
	stuckAfter      = 500 * time.Millisecond
	backlogOverhead = 256 // of one write, in bytes
)

// A backlog holds the writes whose calls have failed, until nothing more can come of
// them. Meanwhile their keys cannot be read, and later writes to them wait, so that
// none is overtaken. What becomes of such a write depends on the semantics: see
// invalidate and finish.
type backlog struct {
	client *Client
	wake   chan struct{}

	// keys also has the prefixes of caches whose Clear is unfinished.
	keys *xsync.MapOf[wire.Key, pending]
	size atomic.Int64 // in bytes; while it is zero, calls need not look at keys

	overflow overflow    // of a cache
	late     atomic.Bool // of a store: its oldest write has outlasted the time of a write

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
	unsent bool  // of a cache: it is the one that pending.unsent stands for
	start  int64 // of a store: the tick at which its call began
}

func newBacklog(c *Client) *backlog {
	return &backlog{
		client: c, wake: make(chan struct{}, 1), keys: xsync.NewMapOf[wire.Key, pending](),
		overflow: overflow{wake: make(chan struct{}, 1)},
	}
}

func (l *backlog) empty() bool { return l.size.Load() == 0 && l.overflow.empty() }

func (l *backlog) holds(k wire.Key) bool {
	if l.size.Load() == 0 {
		return false
	}
	_, held := l.keys.Load(k)
	return held
}

// hides reports whether a read must miss.
func (l *backlog) hides(k wire.Key) bool {
	return !l.empty() && (l.holds(k) || l.holds(allKeys(k.Prefix)) || l.overflow.hides(k))
}

// hold counts one more leftover for a key, unless it is an unsent one and there
// is such a one already.
func (l *backlog) hold(k wire.Key, unsent bool) (added bool) {
	l.keys.Compute(k, func(p pending, _ bool) (pending, bool) {
		if added = !unsent || !p.unsent; added {
			l.size.Add(int64(backlogOverhead + k.Size()))
			p = pending{p.count + 1, p.unsent || unsent}
		}
		return p, false
	})
	return added
}

func (l *backlog) release(k wire.Key, unsent bool) {
	l.keys.Compute(k, func(p pending, _ bool) (pending, bool) {
		return pending{p.count - 1, p.unsent && !unsent}, p.count == 1
	})
	l.size.Add(-int64(backlogOverhead + k.Size()))
}

func (l *backlog) add(o *leftover) {
	if o.value, o.millis = nil, 0; !l.hold(o.key, o.unsent) {
		return
	}
	l.inboxMu.Lock()
	l.inbox = append(l.inbox, o)
	l.inboxMu.Unlock()
	if l.client.Semantics == Cache && l.size.Load() > maxBacklogBytes {
		l.shed(maxBacklogBytes)
	}
	runloop.Signal(l.wake)
}

func (l *backlog) run() {
	ctx := l.client.loop.Context()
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
		} else if start.Sub(movedAt) > stuckAfter && l.client.Semantics == Cache {
			l.shedIfStuck()
		}
		switch {
		case left == 0:
			pause = 0
		case progressed:
			pause = time.Millisecond
		default:
			pause = min(2*pause+time.Millisecond, runloop.Tick)
		}
		// A long backlog must not take a core.
		runloop.Sleep(ctx, min(4*time.Since(start), runloop.Tick))
	}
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
	c, before, advance := l.client, len(l.writes), l.advanceInvalidation
	if c.Semantics == Store {
		landing := map[wire.Key]bool{}
		advance = func(o *leftover) (sent, done bool) { return l.advanceAsAsked(o, landing) }
	}
	l.writes = slices.DeleteFunc(l.writes, func(o *leftover) bool {
		if o.ticket.Valid() {
			c.collect(runloop.NoWait, &o.write)
		}
		sent, done := advance(o)
		if progressed = progressed || sent; done {
			l.release(o.key, false)
		}
		return done
	})
	l.late.Store(c.Semantics == Store && len(l.writes) > 0 && l.isLate(l.writes[0]))
	if len(l.writes) < before {
		c.loop.Announce()
	}
	if len(l.writes) == 0 {
		l.writes = nil
	}
	return len(l.writes), progressed
}

// sendDelete queues the attempt that has been planned. If the queue is full, the next pass will.
func (o *leftover) sendDelete() {
	o.ticket, _ = o.link.Writes.Add(runloop.NoWait, link.Change{Key: o.key}, o.key.Size())
}

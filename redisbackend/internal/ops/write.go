package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/format"
	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/routing"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// A write is a Set or Delete on its way. It goes round plan, send, collect until
// it is confirmed. If its caller gives up first, it goes to the backlog.
type write struct {
	key     wire.Key
	value   []byte // lent by the caller
	millis  int64  // zero to remove the key
	deletes bool   // it was asked as a Delete

	unanswered bool // some attempt may have taken effect
	repeated   bool // a value that got no answer has been sent again under the same stamp

	// The latest attempt.
	route      routing.Route
	node       *link.Node
	link       *link.Link
	ticket     link.WriteTicket // while it is under way
	barrier    barrier
	sendsValue bool
	fate       fate
	cause      error // why it failed
}

// A fate is the outcome of an attempt.
type fate uint8

const (
	undone    fate = iota // another attempt may follow
	rejected              // another attempt would fail too, or would not be safe
	applied               // the server carried it out
	doubtful              // a cache's value got no answer, and may land at any time
	confirmed             // it was applied at the key's owner: the write is done
)

// Set implements [store.Namespace].
func (ns *namespace) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	return ns.writeOne(ctx, &[1]write{{key: ns.key(key), value: value, millis: ns.client.Format.Life(ttl)}})
}

// Delete implements [store.Namespace].
func (ns *namespace) Delete(ctx context.Context, key string) error {
	return ns.writeOne(ctx, &[1]write{{key: ns.key(key), deletes: true}})
}

// SetMany implements [store.Namespace].
func (ns *namespace) SetMany(ctx context.Context, entries []store.Entry) error {
	return ns.writeMany(ctx, len(entries), func(i int, w *write) {
		e := &entries[i]
		w.key, w.value, w.millis = ns.key(e.Key), e.Value, ns.client.Format.Life(e.TTL)
	})
}

// DeleteMany implements [store.Namespace].
func (ns *namespace) DeleteMany(ctx context.Context, keys []string) error {
	return ns.writeMany(ctx, len(keys), func(i int, w *write) { w.key, w.deletes = ns.key(keys[i]), true })
}

// writeOne takes an array, as a write is too large to copy into one.
func (ns *namespace) writeOne(ctx context.Context, one *[1]write) error {
	c, w := ns.client, &one[0]
	start := c.loop.Ticks()
	err := ns.writeAll(ctx, start, one[:])
	if err != nil {
		err = c.giveUp(w, start, err, c.backlog.overloaded())
	}
	c.Tracker.Changed(w.key)
	return err
}

func (ns *namespace) writeMany(ctx context.Context, n int, describe func(i int, w *write)) error {
	c := ns.client
	if n == 0 {
		return c.loop.Err(ctx)
	}
	var failed []store.Failure
	var failing sync.Mutex
	overloaded := c.backlog.overloaded() // asked once, so that a batch is taken on whole
	inSlices(n, batchSlice, func(first, end int, scratch *scratch) {
		writes, start := resize(&scratch.writes, end-first), c.loop.Ticks()
		for i := range writes {
			describe(first+i, &writes[i])
		}
		if err := ns.writeAll(ctx, start, writes); err != nil {
			failing.Lock()
			for i := range writes {
				if writes[i].fate != confirmed {
					failed = append(failed, store.Failure{Index: first + i, Err: c.giveUp(&writes[i], start, err, overloaded)})
				}
			}
			failing.Unlock()
		}
		for i := range writes {
			c.Tracker.Changed(writes[i].key)
		}
	})
	switch len(failed) {
	case 0:
		return nil
	case n:
		if c.Semantics == Cache || c.loop.Err(ctx) != nil { // or each names its node
			return failed[0].Err
		}
	}
	return &store.BatchError{Failed: failed}
}

// writeAll returns nil once all the writes are confirmed. Their time counts from the tick start.
func (ns *namespace) writeAll(ctx context.Context, start int64, writes []write) error {
	c := ns.client
	bounded := ctx // the watchdog bounds the first round, which thus needs no timer
	r := c.roundsFrom(start)
	for round := 0; r.next(ctx); round++ {
		if round == 1 {
			var cancel context.CancelFunc
			bounded, cancel = context.WithTimeout(ctx, time.Duration(max(1, r.left()))*runloop.Tick)
			defer cancel()
		} else if round > 1 && bounded.Err() != nil {
			return cmp.Or(ctx.Err(), wire.ErrUnavailable)
		}
		again := ns.attempt(bounded, writes)
		for i := range writes {
			if w := &writes[i]; w.fate == applied && !w.barrier.passed() {
				c.awaitBarrier(bounded, start, w.barrier)
			}
		}
		t, now := c.Fleet.Snapshot()
		left, hopeless := 0, 0
		for i := range writes {
			if w := &writes[i]; !w.confirm(t, now) {
				left++
				if w.fate == rejected || t.Route(now, w.key).Verdict == routing.Unreachable {
					hopeless++
				}
			}
		}
		switch {
		case left == 0:
			return nil
		case left == hopeless && c.loop.Err(ctx) == nil:
			return wire.ErrUnavailable
		case again:
			r.wake = runloop.NoWait.Done()
		default:
			r.wake = bounded.Done()
		}
	}
	return c.loop.Err(ctx)
}

// attempt sends the writes that can go now, and waits for all that are under way. It
// reports whether another attempt should follow at once.
func (ns *namespace) attempt(ctx context.Context, writes []write) (again bool) {
	var room link.Arena
	ns.send(ctx, &room, writes)
	succeeded := true
	for i := range writes {
		if w := &writes[i]; w.ticket.Valid() {
			again = ns.client.collect(ctx, w) || again
			succeeded = succeeded && !w.ticket.Valid() && w.cause == nil
		}
	}
	if succeeded {
		room.Release()
	}
	return again
}

// send queues the writes that can go now. A write whose key is in the backlog
// waits, as an abandoned one could otherwise overtake it.
func (ns *namespace) send(ctx context.Context, room *link.Arena, writes []write) {
	c := ns.client
	t, now := c.Fleet.Snapshot()
	if len(writes) == 1 {
		if w := &writes[0]; !c.backlog.holds(w.key) && w.plan(t, now) {
			var change link.Change
			ns.encode(room, w, t, &change)
			var err error
			if w.ticket, err = w.link.WriteOne(ctx, change); err != nil && ctx.Err() == nil {
				w.cause = err // an attempt that runs out of time leaves the cause of the one before
			}
		}
		return
	}
	scratch := borrowScratch()
	defer scratch.release()
	changes, owners := resize(&scratch.changes, len(writes)), resize(&scratch.owners, len(writes))
	for i := range writes {
		owners[i] = -1
		if w := &writes[i]; !c.backlog.holds(w.key) && w.plan(t, now) {
			ns.encode(room, w, t, &changes[i])
			owners[i] = w.route.Owner
		}
	}
	for _, group := range scratch.groupByOwner(len(t.Owners), len(writes), func(i int) int { return owners[i] }) {
		if len(group) == 0 {
			continue
		}
		// Every link in the group leads to the same server. After an error the
		// remaining writes have no ticket, and are planned again.
		l := writes[group[0]].link
		_ = l.Writes.AddAll(ctx, len(group),
			func(i int) (link.Change, int) { return changes[group[i]], changes[group[i]].Size() },
			func(i int, ticket link.WriteTicket) { writes[group[i]].ticket, writes[group[i]].link = ticket, l })
	}
}

// plan starts a new attempt, if one is needed and allowed.
func (w *write) plan(t *topology.Table, now time.Duration) bool {
	if w.ticket.Valid() || w.fate == rejected || w.confirm(t, now) {
		return false
	}
	if w.fate == applied && w.barrier.pending() {
		return false
	}
	route := t.Route(now, w.key)
	if route.Verdict > routing.Contested {
		return false
	}
	l := t.Link(route.Owner)
	if l == nil {
		return false
	}
	if w.fate == doubtful && route.Stamp == w.route.Stamp && l.Server == w.link.Server && !w.mayRepeat() {
		w.fate = rejected
		return false
	}
	w.route, w.node, w.link, w.fate = route, l.Node, l, undone
	w.barrier = barrier{Barrier: t.Owners[route.Owner].Barrier}
	w.sendsValue = w.millis != 0 && route.Verdict == routing.Serve
	return true
}

// mayRepeat is for a value that got no answer, and whose key has not moved. The write
// may succeed only if that value can no longer land, on top of a later one. Otherwise it
// fails, which costs its own key and no other.
func (w *write) mayRepeat() bool {
	switch {
	case !w.link.Killed():
		w.cause = fmt.Errorf("its connection broke, and to repeat a Set safely takes %s: %w", wire.FenceCommands, w.cause)
	case w.repeated:
		w.cause = fmt.Errorf("two connections broke under a value of %d bytes, which may be over the server's limit: %w", len(w.value), w.cause)
	default:
		w.repeated = true
		return true
	}
	return false
}

// encode fills in a zero change for the attempt that has been planned.
func (ns *namespace) encode(room *link.Arena, w *write, t *topology.Table, change *link.Change) {
	if change.Key = w.key; w.sendsValue {
		change.Value, change.Millis = ns.cache.Encode(room, &format.Entry{Value: w.value, Millis: w.millis, Stamp: w.route.Stamp, Epoch: t.Epoch})
	}
}

// collect waits for the outcome of an attempt, and reports whether another
// should follow at once.
func (c *Client) collect(ctx context.Context, w *write) (again bool) {
	receipt, err := w.ticket.Wait(ctx)
	if err != nil && !errors.Is(err, wire.ErrClosed) {
		return false // it is still under way
	}
	failure := receipt.Failure
	w.ticket, w.cause = link.WriteTicket{}, cmp.Or(err, failure)
	switch {
	case err != nil: // it was never sent
	// A slot that is on the move is cached nowhere, and its old server does not have the key.
	case failure == nil, w.route.Verdict == routing.Contested && wire.RefusedWith(failure, "ASK"):
		w.fate, w.barrier.answeredAt = applied, receipt.AnsweredAt
	case !wire.IsRefusal(failure):
		if w.unanswered = true; w.sendsValue && c.Semantics == Cache {
			w.fate = doubtful
		}
	default:
		full := wire.IsFull(failure) && w.sendsValue
		if full {
			w.node.Stats.RefusedWrites.Add(1)
		}
		if c.Semantics == Store && wire.IsFinal(failure) {
			w.fate = rejected
		} else if full {
			w.millis = 0 // a full server keeps the old value, so a cache's write becomes a delete
			return true
		} else if w.sendsValue && wire.IsFinal(failure) && !wire.RefusedWith(failure, "NOPERM") {
			w.fate = rejected // the value is at fault; a node that is will lose its keys
		}
	}
	return false
}

// confirm reports whether the write is done.
func (w *write) confirm(t *topology.Table, now time.Duration) bool {
	if w.fate == applied && w.barrier.passed() && t.Confirms(now, w.key, w.route) {
		w.fate = confirmed
	}
	return w.fate == confirmed
}

// giveUp hands a write to the backlog, and returns the error for its caller.
func (c *Client) giveUp(w *write, start int64, err error, overloaded bool) error {
	if errors.Is(err, store.ErrClosed) && w.node == nil {
		return err
	}
	callerLeft := !errors.Is(err, wire.ErrUnavailable)
	if c.Semantics == Store {
		c.backlog.finish(*w, start, callerLeft && !overloaded)
	} else {
		c.backlog.invalidate(*w)
	}
	if callerLeft && overloaded && w.deletes {
		return fmt.Errorf("%w; %w", err, errOverloaded)
	}
	if callerLeft {
		return err
	}
	if w.fate == applied && w.barrier.pending() {
		w.cause = errUnreplicated
	}
	if w.fate == rejected { // whatever else is wrong with the node
		return wire.Unavailable(w.node.Wrap(w.cause).Error())
	}
	t, now := c.Fleet.Snapshot()
	return t.Explain(now, w.key, w.node, w.cause)
}

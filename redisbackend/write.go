package redisbackend

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/redisbackend/internal/merge"
	"github.com/shardcache/shardcache/store"
)

// ErrUnavailable reports a call that the key's node could not serve in time. Under
// Remap only a write gives it, when too few nodes answer. A failed write may yet
// take effect; if not, the backend removes the key's old value as soon as it can,
// but only under Remap.
var ErrUnavailable = errors.New("redisbackend: unavailable")

// A write is a Set or Delete on its way. It goes round plan, send, collect until
// it is done; if its caller gives up, the backlog takes it on as a delete.
type write struct {
	name
	value   []byte // lent by the caller
	millis  int64  // zero for a delete
	durable bool   // if it fails, the old value must stay
	deletes bool   // it was asked as a Delete

	deadline   int64 // the tick at which its caller would stop waiting
	unanswered bool  // some attempt may have taken effect

	// The latest attempt.
	route      membership.Route
	node       *node
	link       *link
	ticket     merge.Ticket[change, error] // while it is under way
	sendsValue bool
	fate       fate
	cause      error // why it failed
}

// A fate is the outcome of an attempt.
type fate uint8

const (
	undone    fate = iota // it had no effect, or a harmless one
	rejected              // in a bare mode: the server refused it, and would again
	applied               // the server carried it out
	doubtful              // a value was sent and not answered, so it may land at any time
	confirmed             // it was applied at the key's owner: the write is done
)

// Set implements [store.Namespace].
func (ns *namespace) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	return ns.writeOne(ctx, write{name: name{ns.prefix, key}, value: value, millis: ns.lifeMillis(ttl)})
}

// Delete implements [store.Namespace].
func (ns *namespace) Delete(ctx context.Context, key string) error {
	return ns.writeOne(ctx, write{name: name{ns.prefix, key}, deletes: true})
}

// SetMany implements [store.Namespace].
func (ns *namespace) SetMany(ctx context.Context, entries []store.Entry) error {
	return ns.writeMany(ctx, len(entries), func(i int) write {
		e := &entries[i]
		return write{name: name{ns.prefix, e.Key}, value: e.Value, millis: ns.lifeMillis(e.TTL)}
	})
}

// DeleteMany implements [store.Namespace].
func (ns *namespace) DeleteMany(ctx context.Context, keys []string) error {
	return ns.writeMany(ctx, len(keys), func(i int) write { return write{name: name{ns.prefix, keys[i]}, deletes: true} })
}

func (ns *namespace) writeOne(ctx context.Context, w write) error {
	w.durable, w.deadline = ns.terms.Durable, ns.backend.ticks.Load()+int64(writeTicks)
	writes := [1]write{w}
	err := ns.carryOut(ctx, writes[:])
	if err != nil {
		err = ns.backend.giveUp(&writes[0], err)
	}
	ns.backend.watchers.changed(w.name)
	return err
}

func (ns *namespace) writeMany(ctx context.Context, n int, nth func(i int) write) error {
	if n == 0 {
		return ns.backend.interruption(ctx)
	}
	var failed []store.Failure
	scratch := borrowScratch()
	defer scratch.release()
	for start := 0; start < n; start += batchSlice {
		writes := resize(&scratch.writes, min(n-start, batchSlice))
		for i := range writes {
			writes[i] = nth(start + i)
			writes[i].durable, writes[i].deadline = ns.terms.Durable, ns.backend.ticks.Load()+int64(writeTicks)
		}
		if err := ns.carryOut(ctx, writes); err != nil {
			for i := range writes {
				if writes[i].fate != confirmed {
					failed = append(failed, store.Failure{Index: start + i, Err: ns.backend.giveUp(&writes[i], err)})
				}
			}
		}
		for i := range writes {
			ns.backend.watchers.changed(writes[i].name)
		}
	}
	switch len(failed) {
	case 0:
		return nil
	case n:
		if !ns.terms.Bare || ns.backend.interruption(ctx) != nil { // or each names its node
			return failed[0].Err
		}
	}
	return &store.BatchError{Failed: failed}
}

// carryOut returns nil once all the writes are confirmed.
func (ns *namespace) carryOut(ctx context.Context, writes []write) error {
	b := ns.backend
	start := b.ticks.Load()
	bounded := ctx // the watchdog bounds the first round, which thus needs no timer
	for round := 0; ; round++ {
		changed := b.changes()
		if err := b.interruption(ctx); err != nil {
			return err
		}
		if round == 1 {
			var cancel context.CancelFunc
			bounded, cancel = context.WithTimeout(ctx, time.Duration(max(1, writeTicks-1-b.ticksSince(start)))*tick)
			defer cancel()
		} else if round > 1 && bounded.Err() != nil {
			return ErrUnavailable
		}
		ns.send(bounded, writes)
		again := false
		for i := range writes {
			if w := &writes[i]; w.ticket.Valid() {
				again = b.collect(bounded, w) || again
			}
		}
		s, now := b.snapshot()
		left, hopeless := 0, 0
		for i := range writes {
			if w := &writes[i]; !w.confirm(s, now) {
				left++
				if w.fate == rejected || s.route(now, w.name).Verdict == membership.Unreachable {
					hopeless++
				}
			}
		}
		switch {
		case left == 0:
			return nil
		case left == hopeless && b.interruption(ctx) == nil:
			return ErrUnavailable
		case !again:
			select {
			case <-changed:
			case <-bounded.Done():
			}
		}
	}
}

// send queues the writes that can go now. A write whose key is in the backlog
// waits, as an abandoned one could otherwise overtake it.
func (ns *namespace) send(ctx context.Context, writes []write) {
	b := ns.backend
	s, now := b.snapshot()
	if len(writes) == 1 {
		if w := &writes[0]; !b.backlog.holds(w.name) && w.plan(s, now) {
			c := ns.changeFor(w, s)
			w.ticket, w.cause = w.link.writes.Add(ctx, c, c.size())
		}
		return
	}
	scratch := borrowScratch()
	defer scratch.release()
	changes, owners := resize(&scratch.changes, len(writes)), resize(&scratch.owners, len(writes))
	for i := range writes {
		owners[i] = -1
		if w := &writes[i]; !b.backlog.holds(w.name) && w.plan(s, now) {
			changes[i], owners[i] = ns.changeFor(w, s), w.route.Node
		}
	}
	for _, group := range scratch.groupByNode(len(s.nodes), len(writes), func(i int) int { return owners[i] }) {
		if len(group) == 0 {
			continue
		}
		// Every link in the group leads to the same server. After an error the
		// remaining writes have no ticket, and are planned again.
		l := writes[group[0]].link
		_ = l.writes.AddAll(ctx, len(group),
			func(i int) (change, int) { return changes[group[i]], changes[group[i]].size() },
			func(i int, t merge.Ticket[change, error]) { writes[group[i]].ticket, writes[group[i]].link = t, l })
	}
}

// plan starts a new attempt, if one is needed and allowed.
func (w *write) plan(s *state, now time.Duration) bool {
	if w.ticket.Valid() || w.fate == rejected || w.confirm(s, now) {
		return false
	}
	route := s.route(now, w.name)
	// Under the same stamp, an unanswered value could land on top of this attempt
	// or of any later write. In the bare modes, the next link has seen to that.
	if route.Verdict > membership.Contested || w.fate == doubtful && s.pins == nil && route.Stamp == w.route.Stamp {
		return false
	}
	l := s.linkTo(route.Node)
	if l == nil {
		return false
	}
	w.route, w.node, w.link, w.fate = route, s.nodes[route.Node], l, undone
	w.sendsValue = w.millis != 0 && route.Verdict == membership.Serve
	return true
}

func (ns *namespace) changeFor(w *write, s *state) change {
	c := change{name: w.name}
	if w.sendsValue {
		c.value, c.millis = ns.seal(w.value, false, w.millis, w.route.Stamp, s.Epoch)
	}
	return c
}

// collect waits for the outcome of an attempt, and reports whether another
// should follow at once.
func (b *Backend) collect(ctx context.Context, w *write) (again bool) {
	failure, err := w.ticket.Wait(ctx)
	if err != nil && !errors.Is(err, errConnClosed) {
		return false // it is still under way
	}
	w.ticket = merge.Ticket[change, error]{}
	if err != nil {
		w.cause = err // it was never sent
		return false
	}
	w.cause = failure
	if failure == nil {
		w.fate = applied
		return false
	}
	if w.durable {
		if _, answered := rueidis.IsRedisErr(failure); !answered {
			w.unanswered = true
		}
		if isFull(failure) {
			w.node.refusedWrites.Add(1)
		}
		if isFinal(failure) {
			w.fate = rejected
		}
		return false
	}
	if _, answered := rueidis.IsRedisErr(failure); !answered && w.sendsValue {
		w.fate = doubtful
		name, term := w.node.name, w.route.Term
		b.update(func(now time.Duration) { b.machine.Spoil(now, name, term) })
	}
	if isFull(failure) && w.sendsValue {
		// A full server keeps the old value, so the write becomes a delete.
		w.node.refusedWrites.Add(1)
		w.millis = 0
		return true
	}
	return false
}

// confirm reports whether the write is done.
func (w *write) confirm(s *state, now time.Duration) bool {
	if w.fate == applied && s.confirms(now, w.key, w.route) {
		w.fate = confirmed
	}
	return w.fate == confirmed
}

// owed reports whether a durable write whose caller has left must still be sent.
func (w *write) owed() bool { return w.deletes && w.fate == undone && !w.unanswered }

// giveUp hands a write to the backlog, and returns the error for its caller.
func (b *Backend) giveUp(w *write, err error) error {
	if errors.Is(err, store.ErrClosed) && w.node == nil {
		return err
	}
	w.deletes = w.deletes && !errors.Is(err, ErrUnavailable)
	b.backlog.add(*w)
	if !errors.Is(err, ErrUnavailable) {
		return err
	}
	return b.state.Load().explain(b.clock.now(), w.name, w.node, w.cause)
}

// unavailable keeps only the words of its cause. A probe's timeout must not pass
// for the end of the caller's context.
func unavailable(cause string) error { return fmt.Errorf("%w: %s", ErrUnavailable, cause) }

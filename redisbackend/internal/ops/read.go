package ops

import (
	"cmp"
	"context"
	"errors"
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

// A query says how much a call wants to know about its keys.
type query struct {
	timed  bool // it starts by asking how long they have left
	claims bool
	// patience, unless it is nil, replaces the usual time limit. Beyond it a read
	// waits only for a server that is sending.
	patience context.Context
	// guardedAt, unless it is zero, asks for guards, and is when the call began.
	guardedAt time.Time
}

func (q *query) queueOn(l *link.Link) *link.ReadQueue {
	switch {
	case q.timed:
		return l.TimedReads
	case q.patience != nil:
		return l.PatientReads
	}
	return l.Reads
}

// A read is one key of a query on its way.
type read struct {
	owner  int // negative once there is nothing to wait for
	stamp  uint64
	link   *link.Link
	guard  *store.Guard
	ticket link.ReadTicket
}

// valueQuery is that of Get. Under Grace a key outlives its value.
func (ns *namespace) valueQuery() query { return query{timed: ns.cache.GraceMillis > 0} }

// Get implements [store.Namespace].
func (ns *namespace) Get(ctx context.Context, key string) ([]byte, bool, error) {
	var found format.Result
	switch err := ns.readOne(ctx, ns.valueQuery(), key, &found); {
	case found.State == store.Present:
		return found.Value, true, nil
	case err != nil || found.State != store.Unreachable || ns.client.Semantics == Cache:
		return nil, false, err
	}
	values := make([][]byte, 1)
	failed, err := ns.reread(ctx, []string{key}, []int{0}, values)
	if len(failed) > 0 {
		err = failed[0].Err
	}
	return values[0], values[0] != nil, err
}

// GetMany implements [store.Namespace].
func (ns *namespace) GetMany(ctx context.Context, keys []string, values [][]byte) error {
	var open []int
	var opening sync.Mutex
	err := ns.readMany(ctx, ns.valueQuery(), keys, func(i int, found *store.Found, _ error) {
		if found.State == store.Present {
			values[i] = found.Value
		} else if found.State == store.Unreachable && ns.client.Semantics == Store {
			opening.Lock()
			open = append(open, i)
			opening.Unlock()
		}
	})
	if err != nil || len(open) == 0 {
		return err
	}
	failed, err := ns.reread(ctx, keys, open, values)
	if len(failed) > 0 {
		return &store.BatchError{Failed: failed}
	}
	return err
}

// Look implements [store.Coordinator].
func (ns *namespace) Look(ctx context.Context, keys []string, found []store.Found) error {
	q := query{timed: ns.cache.GraceMillis > 0 || ns.cache.Ages || ns.ttls, claims: true}
	if ns.watchers.Load() > 0 {
		ns.awaitFeeds(ctx)
		q.timed, q.guardedAt = true, time.Now()
	}
	if len(keys) == 1 {
		var result format.Result
		err := ns.readOne(ctx, q, keys[0], &result)
		found[0] = result.Found
		return err
	}
	return ns.readMany(ctx, q, keys, func(i int, f *store.Found, _ error) { found[i] = *f })
}

func (ns *namespace) readOne(ctx context.Context, q query, key string, found *format.Result) error {
	var r read
	t, err := ns.client.planReads(ctx, func(t *topology.Table, now time.Duration) (renewing bool) {
		return ns.plan(t, now, &q, key, &r)
	})
	if err != nil {
		return err
	}
	for k := ns.key(key); r.owner >= 0; q.timed = true {
		r.ticket, _ = r.link.ReadOne(ctx, k, k.Size()+ns.cache.ValueSize.Get(), q.timed) // without a ticket it misses
		_ = ns.await(ctx, t, &q, key, &r, found)
	}
	if found.State == store.Present {
		return nil
	}
	return ns.client.loop.Err(ctx)
}

// readMany delivers what it finds under each key, and why that is unreachable if a
// request has told. Calls of deliver may run at the same time, and must not keep found.
func (ns *namespace) readMany(ctx context.Context, q query, keys []string, deliver func(i int, found *store.Found, cause error)) error {
	inSlices(len(keys), ns.client.slice(readBatchSlice), func(first, end int, scratch *scratch) {
		ns.readSlice(ctx, q, keys[first:end], scratch, func(i int, found *store.Found, cause error) { deliver(first+i, found, cause) })
	})
	return ns.client.loop.Err(ctx)
}

func (ns *namespace) readSlice(ctx context.Context, q query, keys []string, scratch *scratch, deliver func(i int, found *store.Found, cause error)) {
	reads := resize(&scratch.reads, len(keys))
	t, err := ns.client.planReads(ctx, func(t *topology.Table, now time.Duration) (renewing bool) {
		for i, key := range keys {
			renewing = ns.plan(t, now, &q, key, &reads[i]) || renewing
		}
		return renewing
	})
	if err != nil {
		return
	}
	for i := range reads {
		if reads[i].owner < 0 {
			deliver(i, new(store.Found), nil)
		}
	}
	for again := true; again; q.timed = true {
		ns.sendReads(ctx, t, &q, keys, scratch)
		again = false
		for i := range reads {
			if r := &reads[i]; r.owner >= 0 {
				if cause := ns.await(ctx, t, &q, keys[i], r, &scratch.result); r.owner < 0 {
					deliver(i, &scratch.result.Found, cause)
				} else {
					again = true
				}
			}
		}
	}
}

// planReads runs plan on the table that it then returns. It waits a moment for a
// lease that lapsed while this process was paused, so that the first reads need not miss.
func (c *Client) planReads(ctx context.Context, plan func(*topology.Table, time.Duration) (renewing bool)) (*topology.Table, error) {
	for r := c.rounds(); r.next(ctx); {
		if t, now := c.Fleet.Snapshot(); !plan(t, now) || r.spent() >= runloop.ReadTicks {
			return t, nil
		}
	}
	return nil, c.loop.Err(ctx)
}

// readRoute returns the way to a key that may be read. Otherwise its owner is negative.
func (c *Client) readRoute(t *topology.Table, now time.Duration, k wire.Key) routing.Route {
	route := t.Route(now, k)
	if route.Verdict != routing.Serve || c.backlog.hides(k) {
		route.Owner = -1
	}
	return route
}

func (ns *namespace) plan(t *topology.Table, now time.Duration, q *query, key string, r *read) (renewing bool) {
	route := ns.client.readRoute(t, now, ns.key(key))
	if *r = (read{owner: route.Owner, stamp: route.Stamp}); r.owner < 0 {
		return route.Verdict == routing.Renewing
	}
	if !q.guardedAt.IsZero() {
		if f := ns.client.Tracker.FeedOf(&t.Owners[r.owner]); f != nil {
			r.link, r.guard = f.Link, f.GuardFor(t, ns.key(key), r.stamp)
			return false
		}
	}
	if r.link = t.Link(r.owner); r.link == nil {
		r.owner = -1
	}
	return false
}

func (ns *namespace) sendReads(ctx context.Context, t *topology.Table, q *query, keys []string, scratch *scratch) {
	reads, valueSize := scratch.reads, ns.cache.ValueSize.Get()
	for _, group := range scratch.groupByOwner(len(t.Owners), len(reads), func(i int) int { return reads[i].owner }) {
		// An owner's link can change between two keys, and a guard holds only for its own.
		for len(group) > 0 {
			l, run := reads[group[0]].link, 1
			for run < len(group) && reads[group[run]].link == l {
				run++
			}
			// After an error the remaining keys have no ticket, and miss.
			_ = q.queueOn(l).AddAll(ctx, run,
				func(i int) (wire.Key, int) { k := ns.key(keys[group[i]]); return k, k.Size() + valueSize },
				func(i int, ticket link.ReadTicket) { reads[group[i]].ticket = ticket })
			group = group[run:]
		}
	}
}

// await puts what a read yields in found, and ends the read, unless the entry
// calls for a timed one. A lease at the start of the call is enough: every write
// that it must see was acknowledged before then.
func (ns *namespace) await(ctx context.Context, t *topology.Table, q *query, key string, r *read, found *format.Result) (cause error) {
	*found = format.Result{}
	owner, ticket := r.owner, r.ticket
	if r.owner, r.ticket = -1, (link.ReadTicket{}); !ticket.Valid() {
		return nil
	}
	if q.patience != nil {
		if _, err := ticket.Wait(q.patience); err != nil && !r.link.Flowing() {
			return err
		}
	}
	reply, err := ticket.Result(ctx)
	if reply == nil {
		return cmp.Or(err, wire.ErrSilent)
	}
	cause = ns.cache.Decode(reply, &format.Query{Key: key, Stamp: r.stamp, Floors: t, Timed: q.timed, Claims: q.claims}, found)
	switch {
	case found.Again:
		r.owner = owner
	case q.guardedAt.IsZero() && !ns.ttls:
		found.TTL = 0
	case r.guard != nil && !found.Untracked && found.State != store.Unreachable:
		if found.Guard = r.guard; !r.guard.Holds() {
			r.guard.Confirm(q.guardedAt) // the reply proves as much as the feed's own check
		}
	}
	return cause
}

// rereadFor keeps a read under two seconds, with a look and a first attempt before it.
// Through a proxy the first attempt can take longer.
const rereadFor, rereadThroughProxyFor = 1400 * time.Millisecond, time.Second

// reread reads again the keys with the given indexes, which a first attempt did
// not reach. It is for a store, where a miss must mean that there is no value.
func (ns *namespace) reread(ctx context.Context, keys []string, open []int, values [][]byte) (failed []store.Failure, err error) {
	c := ns.client
	limit := rereadFor
	if c.Kind == wire.Proxy {
		limit = rereadThroughProxyFor
	}
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for r := c.rounds(); r.next(ctx); r.wake = bounded.Done() {
		asked := make([]string, len(open))
		for i, at := range open {
			asked[i] = keys[at]
		}
		answered, causes := make([]bool, len(open)), make([]error, len(open))
		_ = ns.readMany(ctx, query{patience: bounded}, asked, func(i int, found *store.Found, cause error) {
			answered[i], causes[i], values[open[i]] = found.State != store.Unreachable, cause, found.Value
		})
		if err := c.loop.Err(ctx); err != nil {
			return nil, err
		}
		t, now := c.Fleet.Snapshot()
		late, left := bounded.Err() != nil, open[:0]
		for i, at := range open {
			if answered[i] {
				continue
			}
			k := ns.key(keys[at])
			route := t.Route(now, k)
			if !late && route.Verdict != routing.Unreachable && !wire.IsFinal(causes[i]) {
				left = append(left, at)
				continue
			}
			var tried *link.Node
			if route.Owner >= 0 && !errors.Is(causes[i], context.DeadlineExceeded) {
				tried = t.Owners[route.Owner].Node
			}
			failed = append(failed, store.Failure{Index: at, Err: t.Explain(now, k, tried, causes[i])})
		}
		if open = left; len(open) == 0 {
			return failed, nil
		}
	}
	return nil, c.loop.Err(ctx)
}

package redisbackend

import (
	"context"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/redisbackend/internal/merge"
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

// A read is one key of a query on its way.
type read struct {
	node   int // negative once there is nothing to wait for
	stamp  uint64
	link   *link
	guard  *store.Guard
	ticket merge.Ticket[name, rueidis.RedisMessage]
}

// valueQuery is that of Get. Under Grace a key outlives its value.
func (ns *namespace) valueQuery() query { return query{timed: ns.graceMillis > 0} }

// Get implements [store.Namespace]. Under Remap, whatever goes wrong with a node
// is a miss.
func (ns *namespace) Get(ctx context.Context, key string) ([]byte, bool, error) {
	var found store.Found
	switch err := ns.readOne(ctx, ns.valueQuery(), key, &found); {
	case found.State == store.Present:
		return found.Value, true, nil
	case err != nil || found.State != store.Unreachable || !ns.terms.Bare:
		return nil, false, err
	}
	values := make([][]byte, 1)
	failed, err := ns.insist(ctx, []string{key}, []int{0}, values)
	if len(failed) > 0 {
		err = failed[0].Err
	}
	return values[0], values[0] != nil, err
}

// GetMany implements [store.Namespace].
func (ns *namespace) GetMany(ctx context.Context, keys []string, values [][]byte) error {
	var open []int
	err := ns.readMany(ctx, ns.valueQuery(), keys, func(i int, found store.Found, _ error) {
		if found.State == store.Present {
			values[i] = found.Value
		} else if found.State == store.Unreachable && ns.terms.Bare {
			open = append(open, i)
		}
	})
	if err != nil || len(open) == 0 {
		return err
	}
	failed, err := ns.insist(ctx, keys, open, values)
	if len(failed) > 0 {
		return &store.BatchError{Failed: failed}
	}
	return err
}

// Look implements [store.Coordinator].
func (ns *namespace) Look(ctx context.Context, keys []string, found []store.Found) error {
	q := query{timed: ns.graceMillis > 0 || ns.ages, claims: true}
	if ns.watchers.Load() > 0 {
		ns.awaitFeeds(ctx)
		q.timed, q.guardedAt = true, time.Now()
	}
	if len(keys) == 1 {
		return ns.readOne(ctx, q, keys[0], &found[0])
	}
	return ns.readMany(ctx, q, keys, func(i int, f store.Found, _ error) { found[i] = f })
}

func (ns *namespace) readOne(ctx context.Context, q query, key string, found *store.Found) error {
	s, now, err := ns.backend.stateForRead(ctx)
	if err != nil {
		return err
	}
	n := name{ns.prefix, key}
	for r := ns.plan(s, now, &q, key); r.node >= 0; q.timed = true {
		r.ticket, _ = r.link.queueFor(&q).Add(ctx, n, n.size()+ns.valueSize.get()) // without a ticket it misses
		_ = ns.await(ctx, s, &q, key, &r, found)
	}
	if found.State == store.Present {
		return nil
	}
	return ns.backend.interruption(ctx)
}

// readMany delivers what it finds under each key, and why that is unreachable if a
// request has told.
func (ns *namespace) readMany(ctx context.Context, q query, keys []string, deliver func(i int, found store.Found, cause error)) error {
	scratch := borrowScratch()
	defer scratch.release()
	slice := ns.slice(batchSlice)
	for start := 0; start < len(keys); start += slice {
		s, now, err := ns.backend.stateForRead(ctx)
		if err != nil {
			return err
		}
		keys := keys[start:min(start+slice, len(keys))]
		reads := resize(&scratch.reads, len(keys))
		for i, key := range keys {
			if reads[i] = ns.plan(s, now, &q, key); reads[i].node < 0 {
				deliver(start+i, store.Found{}, nil)
			}
		}
		pass := q
		for again := true; again; pass.timed = true {
			ns.sendReads(ctx, s, &pass, keys, scratch)
			again = false
			for i := range reads {
				if r := &reads[i]; r.node >= 0 {
					var found store.Found
					if cause := ns.await(ctx, s, &pass, keys[i], r, &found); r.node < 0 {
						deliver(start+i, found, cause)
					} else {
						again = true
					}
				}
			}
		}
	}
	return ns.backend.interruption(ctx)
}

func (ns *namespace) sendReads(ctx context.Context, s *state, q *query, keys []string, scratch *scratch) {
	reads, valueSize := scratch.reads, ns.valueSize.get()
	for _, group := range scratch.groupByNode(len(s.nodes), len(reads), func(i int) int { return reads[i].node }) {
		// A node's link can change between two keys, and a guard holds only for its own.
		for len(group) > 0 {
			l, run := reads[group[0]].link, 1
			for run < len(group) && reads[group[run]].link == l {
				run++
			}
			// After an error the remaining keys have no ticket, and miss.
			_ = l.queueFor(q).AddAll(ctx, run,
				func(i int) (name, int) { n := name{ns.prefix, keys[group[i]]}; return n, n.size() + valueSize },
				func(i int, t merge.Ticket[name, rueidis.RedisMessage]) { reads[group[i]].ticket = t })
			group = group[run:]
		}
	}
}

func (l *link) queueFor(q *query) *merge.Queue[name, rueidis.RedisMessage] {
	switch {
	case q.timed:
		return l.timedReads
	case q.patience != nil:
		return l.patientReads
	}
	return l.reads
}

// route returns the way to a key that may be read. Otherwise its node is negative.
func (ns *namespace) route(s *state, now time.Duration, key string) membership.Route {
	route := s.route(now, name{ns.prefix, key})
	if route.Verdict != membership.Serve || ns.backend.backlog.hides(name{ns.prefix, key}) {
		route.Node = -1
	}
	return route
}

func (ns *namespace) plan(s *state, now time.Duration, q *query, key string) read {
	route := ns.route(s, now, key)
	r := read{node: route.Node, stamp: route.Stamp}
	if r.node < 0 {
		return r
	}
	if !q.guardedAt.IsZero() {
		if f := s.feedOf(r.node); f != nil {
			r.link, r.guard = f.link, f.guardFor(s, key, r.stamp)
			return r
		}
	}
	if r.link = s.linkTo(r.node); r.link == nil {
		r.node = -1
	}
	return r
}

// await puts what a read yields in found, and ends the read, unless the entry
// calls for a timed one. A lease at the start of the call is enough: every write
// that it must see was acknowledged before then.
func (ns *namespace) await(ctx context.Context, s *state, q *query, key string, r *read, found *store.Found) (cause error) {
	node, ticket := r.node, r.ticket
	if r.node, r.ticket = -1, (merge.Ticket[name, rueidis.RedisMessage]{}); !ticket.Valid() {
		return nil
	}
	if q.patience != nil {
		if _, err := ticket.Wait(q.patience); err != nil && !r.link.flowing.Load() {
			return err
		}
	}
	reply, err := ticket.Wait(ctx)
	if err != nil {
		return err
	}
	again, tracked := false, true
	if ns.terms.Bare {
		tracked, cause = ns.describeBare(&reply, found)
		again = found.State == store.Missing && q.claims && !q.timed
	} else {
		again = ns.unseal(s, q, key, r.stamp, &reply, found)
	}
	switch {
	case again:
		r.node, *found = node, store.Found{}
	case q.guardedAt.IsZero():
		found.TTL = 0
	case r.guard != nil && tracked && found.State != store.Unreachable:
		if found.Guard = r.guard; !r.guard.Holds() {
			r.guard.Confirm(q.guardedAt) // the reply proves as much as the feed's own check
		}
	}
	return cause
}

// unseal says what the reply for an entry with a header amounts to, or that it
// takes a timed read to tell.
func (ns *namespace) unseal(s *state, q *query, key string, stamp uint64, reply *rueidis.RedisMessage, found *store.Found) (again bool) {
	stored, left, answered := parseFetched(reply)
	if !answered {
		return false
	}
	if stored != nil {
		ns.valueSize.note(len(stored))
	}
	var h header
	value, ok := h.parse(stored)
	ours := ok && h.stamp == stamp+ns.shape
	if !q.timed && (ours && h.tail > 0 || q.claims && h.tokenTail > 0) {
		return true
	}
	if !ours && h.token != 0 && left >= h.tokenTail {
		// During a deploy, two shapes would destroy each other's claims, and every miss
		// would load. The token is disguised: under an old stamp its load must not be joined.
		found.Loading = ^h.token
	}
	if found.State = store.Missing; ours {
		var floor uint64
		if h.token != 0 || !s.Accepts(key, stamp, uint64(h.epoch)) {
			floor = s.Floor(key, stamp)
		}
		ns.describe(&h, value, floor, left, found)
	}
	return false
}

// parseFetched returns one key's entry, if it has one, and from a timed read the
// milliseconds that the key has left.
func parseFetched(reply *rueidis.RedisMessage) (stored []byte, left int64, answered bool) {
	if reply.IsArray() {
		pair, _ := reply.ToArray() // an array has no error
		if len(pair) != 2 || !pair[1].IsInt64() {
			return nil, 0, false
		}
		left, _ = pair[1].ToInt64()
		reply = &pair[0]
	}
	if !reply.IsString() {
		return nil, 0, reply.IsNil()
	}
	stored, _ = reply.AsBytes()
	return stored, left, true
}

// stateForRead waits a moment for a lease that lapsed while this process was
// paused, so that its first reads need not miss.
func (b *Backend) stateForRead(ctx context.Context) (*state, time.Duration, error) {
	for start := b.ticks.Load(); ; {
		changed := b.changes()
		s, now := b.snapshot()
		if err := b.interruption(ctx); err != nil {
			return nil, 0, err
		}
		if now < s.LeaseEnd || s.Lapsed != membership.Renewing || b.ticksSince(start) >= readTicks {
			return s, now, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// interruption returns why a call must end, if it must.
func (b *Backend) interruption(ctx context.Context) error {
	if b.closed.Load() {
		return store.ErrClosed
	}
	return ctx.Err()
}

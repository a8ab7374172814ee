package ops

import (
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
)

// finish takes on a store's failed write. One that is on the wire is held until it
// is answered or its link has ended. A Delete whose caller has left is still sent,
// as if the caller had waited. Nothing else is sent any more.
func (l *backlog) finish(w write, start int64, callerLeft bool) {
	w.deletes = w.deletes && callerLeft
	if !w.owed() && (!w.ticket.Valid() || w.link.Withdraw(w.ticket)) {
		return
	}
	l.add(&leftover{write: w, start: start})

	// No Delete may be dropped for room, so a flood of them has to wait after all.
	// Each leaves the backlog within the time of a write.
	for loop := l.client.loop; l.size.Load() > maxBacklogBytes; {
		if !runloop.Await(loop.Context(), loop.Changes()) {
			return
		}
	}
}

// owed reports whether a write is a Delete that is known to have had no effect so far.
func (w *write) owed() bool { return w.deletes && w.fate == undone && !w.unanswered }

func (l *backlog) advanceAsAsked(o *leftover) (sent, done bool) {
	if o.ticket.Valid() || !o.owed() {
		return false, !o.ticket.Valid()
	}
	c := l.client
	t, now := c.Fleet.Snapshot()
	late, refused := c.loop.TicksSince(o.start) >= c.loop.WriteTicks(), o.cause != nil
	if late && refused || !o.plan(t, now) {
		return false, late || t.Route(now, o.key).Verdict == topology.Unreachable
	}
	o.sendDelete()
	return !refused, false
}

package ops

import (
	"github.com/shardcache/shardcache/redisbackend/internal/routing"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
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
}

var errOverloaded = wire.Unavailable("too many Deletes whose callers have left are still to be sent")

// overloaded reports whether a store must take on no more Deletes. Its backlog is then
// both full and late, so a caller that waited would not have been served in time either.
// Beyond being full, it thus grows by no more than is abandoned in the time of a write.
func (l *backlog) overloaded() bool { return l.late.Load() && l.size.Load() > maxBacklogBytes }

func (l *backlog) isLate(o *leftover) bool {
	return l.client.loop.TicksSince(o.start) >= l.client.loop.WriteTicks()
}

// owed reports whether a write is a Delete that is known to have had no effect so far.
func (w *write) owed() bool { return w.deletes && w.fate == undone && !w.unanswered }

// advanceAsAsked is given the leftovers in their order. Landing collects the keys whose
// values are on the wire, which a later Delete must not overtake.
func (l *backlog) advanceAsAsked(o *leftover, landing map[wire.Key]bool) (sent, done bool) {
	if o.ticket.Valid() && o.sendsValue {
		landing[o.key] = true
	}
	if o.ticket.Valid() || !o.owed() {
		return false, !o.ticket.Valid()
	}
	c := l.client
	t, now := c.Fleet.Snapshot()
	late, refused := l.isLate(o), wire.IsRefusal(o.cause)
	if late && refused || landing[o.key] || !o.plan(t, now) {
		return false, late || t.Route(now, o.key).Verdict == routing.Unreachable
	}
	o.sendDelete()
	return !refused, false
}

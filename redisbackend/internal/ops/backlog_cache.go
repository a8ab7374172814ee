package ops

import (
	"slices"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
)

// invalidate takes on a cache's failed write as a delete, until that has removed
// whatever the key holds. The caller's database has changed all the same.
func (l *backlog) invalidate(w write) {
	o := &leftover{write: w, unsent: !w.ticket.Valid()}
	if o.unsent {
		o.fate = undone
	} else if w.sendsValue {
		if o.sendsValue = !w.link.Writes.Amend(w.ticket, func(c *link.Change) { c.Value = nil }); o.sendsValue {
			w.link.Recall(w.key)
		}
	}
	l.add(o)
}

func (l *backlog) advanceInvalidation(o *leftover) (sent, done bool) {
	if o.sendsValue {
		o.fate = undone // whatever has become of the value, a delete must follow
	}
	if sent = o.plan(l.client.Fleet.Snapshot()); sent {
		if o.unsent {
			l.hold(o.key, false)
			l.release(o.key, true)
			o.unsent = false
		}
		o.sendDelete()
	}
	return sent, o.fate == confirmed
}

// shedIfStuck cuts down a backlog that does not move, if there is a fault to blame.
func (l *backlog) shedIfStuck() {
	if t, now := l.client.Fleet.Snapshot(); t.Troubled(now) {
		l.shed(MaxStuckBytes)
	}
}

// shed makes room by moving the deletes that are not under way to the overflow.
func (l *backlog) shed(limit int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.drainInboxLocked(); l.size.Load() <= limit {
		return
	}
	l.writes = slices.DeleteFunc(l.writes, func(o *leftover) bool {
		if o.ticket.Valid() {
			return false
		}
		l.overflow.add(o.key)
		l.release(o.key, o.unsent)
		return true
	})
}

package link

import (
	"slices"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/merge"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// Forever is the life, in milliseconds, of a key with no expiry.
const Forever = -1

// A Change is one key to set or delete.
type Change struct {
	Key    wire.Key
	Value  *Buffer // as it is stored, and the link's to release; nil to delete
	Millis int64   // the key's life

	withdrawn bool
}

// A WriteTicket stands for one change in a link's Writes.
type WriteTicket = merge.Ticket[Change, error]

// Size returns the bytes that the change adds to a request.
func (c Change) Size() int {
	if c.Value == nil {
		return c.Key.Size()
	}
	return c.Key.Size() + len(c.Value.Bytes)
}

// Withdraw takes a change out of its queue, unless it has been sent. The ticket
// then means nothing.
func (l *Link) Withdraw(t WriteTicket) (withdrawn bool) {
	return l.Writes.Amend(t, func(c *Change) { c.withdrawn = true })
}

// Recall sends a delete right behind an unanswered value. That may sit in a
// stalled server or proxy, and land after another client's newer one; this way
// it is gone again at once, even if this process is. It is only a head start
// for the backlog, so it may fail.
func (l *Link) Recall(k wire.Key) { _, _ = l.recalls.Add(runloop.NoWait, Change{Key: k}, k.Size()) }

// WrittenAt returns a time by which every write whose ticket has yielded was answered. It
// is the same for a whole batch, however late its callers wake.
func (l *Link) WrittenAt() time.Duration { return time.Duration(l.writtenAt.Load()) }

// write returns the failure of each change, or nil if there is none.
func (l *Link) write(changes []Change) []error {
	if slices.ContainsFunc(changes, isWithdrawn) {
		return l.writeRemaining(changes)
	}
	b := l.newBatch()
	defer b.release()
	failures := l.config.Encoder.Write(b, changes)
	for now := int64(l.config.Loop.Now()); ; {
		if last := l.writtenAt.Load(); last >= now || l.writtenAt.CompareAndSwap(last, now) {
			break
		}
	}
	for i, c := range changes {
		// After a failure the client may still hold the value.
		if c.Value != nil && (failures == nil || failures[i] == nil) {
			c.Value.Release()
		}
	}
	return failures
}

func isWithdrawn(c Change) bool { return c.withdrawn }

func (l *Link) writeRemaining(changes []Change) []error {
	remaining := slices.DeleteFunc(slices.Clone(changes), isWithdrawn)
	if len(remaining) == 0 {
		return nil
	}
	theirs, failures := l.write(remaining), make([]error, len(changes))
	for i, c := range changes {
		if !c.withdrawn && theirs != nil {
			failures[i], theirs = theirs[0], theirs[1:]
		}
	}
	return failures
}

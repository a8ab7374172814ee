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

// A Change is one key to set or delete. The link has done with its value once it has
// succeeded. After a failure, the client may still be writing it.
type Change struct {
	Key    wire.Key
	Value  []byte // as it is stored; nil to delete
	Millis int64  // the key's life

	withdrawn bool
}

// A Receipt is what came of a change.
type Receipt struct {
	Failure    error
	AnsweredAt time.Duration // the answer came no later
}

// A WriteTicket stands for one change in a link's Writes.
type WriteTicket = merge.Ticket[Change, Receipt]

// A Barrier holds back the writes of one term until they would outlast a failover.
type Barrier interface {
	// Passed reports whether a write that was answered before a time may be acknowledged,
	// and if not, whether that can still come. Otherwise the write may have been lost.
	Passed(answeredAt time.Duration) (passed, open bool)
	// Next asks for the barrier to be moved past that time. The channel is closed when that
	// has been tried, and within a few ticks.
	Next(answeredAt time.Duration) <-chan struct{}
}

// HoldWritersAt lets the callers of a batch of writes sleep on until a barrier has moved.
// That only saves time: each must still see to it that its write has passed.
func (n *Node) HoldWritersAt(b Barrier) { n.barrier.Store(&b) }

func (n *Node) holdWriters(receipts []Receipt) <-chan struct{} {
	b := n.barrier.Load()
	if b == nil || len(receipts) != 1 || receipts[0].Failure != nil {
		return nil
	}
	if passed, open := (*b).Passed(receipts[0].AnsweredAt); passed || !open {
		return nil
	}
	return (*b).Next(receipts[0].AnsweredAt)
}

// Size returns the bytes that the change adds to a request.
func (c *Change) Size() int { return c.Key.Size() + len(c.Value) }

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

// write returns a receipt for each change, or one for all if none has failed.
func (l *Link) write(changes []Change) []Receipt {
	failures := l.writeRemaining(changes)
	receipts, now := make([]Receipt, max(1, len(failures))), l.config.Loop.Now()
	for i := range receipts {
		if receipts[i].AnsweredAt = now; failures != nil {
			receipts[i].Failure = failures[i]
		}
	}
	return receipts
}

func isWithdrawn(c Change) bool { return c.withdrawn }

// writeRemaining sends the changes that have not been withdrawn. It returns the failure
// of each change, or nil if there is none.
func (l *Link) writeRemaining(changes []Change) []error {
	remaining := changes
	if slices.ContainsFunc(changes, isWithdrawn) {
		remaining = slices.DeleteFunc(slices.Clone(changes), isWithdrawn)
	}
	if len(remaining) == 0 {
		return nil
	}
	b := l.newBatch()
	defer b.release()
	theirs := l.config.Encoder.Write(b, remaining)
	if theirs == nil || len(remaining) == len(changes) {
		return theirs
	}
	failures := make([]error, len(changes))
	for i, c := range changes {
		if !c.withdrawn {
			failures[i], theirs = theirs[0], theirs[1:]
		}
	}
	return failures
}

package failover

import (
	"slices"
	"time"
)

// A Reading is a primary's answer to one beat. In this order, the server has read its
// clock, written something, waited for the replicas to have that, and reported on itself.
type Reading struct {
	Began, Ended time.Duration
	Clock        time.Duration // the server's

	Server    uint64        // names the process
	StartedBy time.Duration // the process began no later

	ReplID string // master_replid
	Offset int64  // master_repl_offset
	// PreviousID is master_replid2, or empty. The server has that history up to, and
	// not including, PreviousEnd.
	PreviousID  string
	PreviousEnd int64

	Replicas []Replica // those that are online, in the order of their IDs
	Acked    int       // how many of them had the beat's write
	// CannotWait says that this client may not ask that, so that Acked is always zero.
	CannotWait bool

	Record string // empty if there is none
	Home   int    // names the key that holds the record, which in a Cluster can change

	Survey Survey
	// NamedAt is when the latest question was asked whose answer named this server.
	NamedAt time.Duration
}

// A Replica is one as its primary lists it.
type Replica struct {
	ID     uint64
	Offset int64 // that it has acknowledged
}

func (r *Reading) history() history { return history{r.Server, r.ReplID} }

// continues reports whether the server has had no other data since it had h. Its replid
// also changes when a first replica attaches, but then it keeps no previous one.
func (r *Reading) continues(h history) bool {
	return r.Server == h.server && (r.ReplID == h.replID || r.PreviousID == "")
}

func (r *Reading) named() bool { return r.Began-r.NamedAt < LeaseTime }

// allAcked reports whether there are replicas, and each has the beat's write.
func (r *Reading) allAcked() bool { return len(r.Replicas) > 0 && r.Acked >= len(r.Replicas) }

func (r *Reading) replicaIDs() []uint64 {
	ids := make([]uint64, len(r.Replicas))
	for i, replica := range r.Replicas {
		ids[i] = replica.ID
	}
	return ids
}

func (r *Reading) listsExactly(roster []uint64) bool {
	return slices.EqualFunc(r.Replicas, roster, func(replica Replica, id uint64) bool { return replica.ID == id })
}

func (r *Reading) listsAllOf(roster []uint64) bool {
	listed := r.replicaIDs()
	return !slices.ContainsFunc(roster, func(id uint64) bool { return !slices.Contains(listed, id) })
}

func (r *Reading) lowestOffset() int64 {
	lowest := r.Offset
	for _, replica := range r.Replicas {
		lowest = min(lowest, replica.Offset)
	}
	return lowest
}

// A Write replaces the record, at the start of the next beat.
type Write struct {
	// Replaces is the head that the stored record must still have.
	Replaces string
	// Record is the new text, in which the server replaces each [Now].
	Record string
	// Deadline is the time on the server's clock from which the write must do nothing.
	Deadline time.Duration
}

// Head returns the start of a record, by which a change can be told.
func Head(record string) string { return record[:min(len(record), HeadSize)] }

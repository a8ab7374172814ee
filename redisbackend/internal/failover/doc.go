// Package failover keeps a cache warm and never stale on a Redis that promotes its
// own replicas. It is one client's side of the protocol for one primary, as a state
// machine with no I/O. docs/design/warm-failover.md has the argument.
//
// The words:
//
//   - The record is one key on the primary, and replicates with the values. It names
//     the server, a generation and a roster.
//   - A generation is a random number that stamps every value. A value with another
//     stamp is a miss, so a new generation starts the cache cold.
//   - The roster lists the replicas that have every acknowledged write.
//   - A beat is one round trip that waits for the replicas, and then reads the
//     replication state and the record. Its answer is a [Reading].
//   - A [Lease] is what the latest beats allow.
//   - The witness is what a client remembers of the primary, to judge its successor by.
//   - A server is named while whatever directs the clients still leads to it: the
//     address, most Sentinels, or most of a Cluster.
//
// Times are on the client's clock, unless they are said to be on the server's.
package failover

import "time"

const (
	// Heartbeat is the longest pause between two beats.
	Heartbeat = 100 * time.Millisecond
	// ReplicaWait is how long one beat waits for the replicas.
	ReplicaWait = 100 * time.Millisecond
	// LeaseTime is how long a beat allows reads, from when it was sent.
	LeaseTime = 650 * time.Millisecond
	// WriteWait is long enough for a write to outlast the death of a replica.
	WriteWait = dropAfter + settleTime + 900*time.Millisecond

	// settleTime outlasts every lease from before a change of the record.
	settleTime = LeaseTime + 100*time.Millisecond
	// pauseLimit is short enough that a client which never pauses for longer beats at
	// least once in every settleTime.
	pauseLimit = 400 * time.Millisecond

	// The roster is emptied once its replicas have missed dropBeats beats in a row, over
	// dropAfter. Until then they may have been promoted, which looks the same.
	dropAfter = 1750 * time.Millisecond
	dropBeats = 4
	// joinAfter is how long replicas must answer every beat to become the roster. It
	// grows fourfold with each strike, as every emptying stalls the writes.
	joinAfter  = 250 * time.Millisecond
	maxStrikes = 3
	// barTime is how long a client that cannot wait for replicas keeps them off the roster.
	// It renews that halfway. Otherwise it would empty each roster that the others make.
	barTime = 20 * time.Second

	// witnessWait is how long a client that cannot judge a new primary waits for one that can.
	witnessWait = 2 * time.Second
	// unrestTime is how long another failover is expected after a strike: a takeover, or the
	// loss of the roster. A roster that lasts so long clears the strikes.
	unrestTime = time.Minute
	// probationTime is how long that goes on once there is a roster again.
	probationTime = 10 * time.Second
)

// A rule is a check that the simulation can switch off, to show that it is needed.
type rule uint16

const (
	waitForReplicas rule = 1 << iota
	matchRoster
	settleTakeover
	settleEmptied
	settleFilled
	requireNaming
	checkOffset
	checkUptime
	checkPause
	checkRoster
	object
	endTerm
)

// Package membership is the failover protocol: it tells each client which node
// may hold a key, so that no client ever reads a value that another has
// replaced. It has no coordinator, and this package does no I/O and reads no
// clock. A driver asks a [Machine] what to send to each node, tells it the
// outcome, and routes calls by the [Routes] that it yields.
//
// # Glossary
//
//   - Placement: a strategy and a node list, as one client is configured. It
//     ranks the nodes for each key. The first that is up is the key's owner.
//   - Subject: a node or a placement.
//   - Term: a subject's counter. Odd means up, or for a placement live. Even
//     means down, or retired. A node's term also names the server process that
//     stands behind the name.
//   - View: a term for each subject, and an identity. Under one identity terms
//     only grow and views merge by maximum. A higher identity replaces the view.
//   - Record: the view as one node holds it, with the time since which it has
//     held each term. A node without one is blank.
//   - Mark: a short-lived note in a record, which clients keep alive.
//   - Voter: a node that counts towards a quorum. Voters follow the nodes that are up.
//   - Arbiter: the one client that may break a tie between the last two voters.
//   - Lease: the time until which a client knows that nobody acts on a term that
//     it has not seen. Reading a quorum of records renews it.
//   - Settled: a term that a quorum has held for longer than a lease. Every
//     other client has seen it or lost its lease.
//   - Stamp: a hash of the identity and the terms of a key's owner and of every
//     node ranked above. A value carries the stamp under which it was written.
//
// # Why no read is stale
//
// A client uses a stamp only under a lease, and only once its terms have
// settled. So all clients that use a key at one moment use one stamp, and hence
// one server, where a write replaces the value for all of them. Terms never
// recur, so neither do stamps, and what an earlier owner still holds is a miss.
//
// That needs every two quorums to meet, whatever refuses connections. So voters
// change only through the view, and in two steps (voters.go).
//
// It needs a view that is never forgotten, and nodes do forget. So a
// client starts a lease only on evidence that the view is whole, only lease
// holders fill blank nodes, and a client that finds no such evidence starts a
// new identity (lease.go).
//
// It also needs all clients to rank alike. So the view lists the placements in
// use, and a key is served only where they give one stamp (routes.go).
//
// # Why trouble stays local
//
// Every new term makes keys cold for all clients, so one client's word is never
// enough for it. A client that loses a node challenges it, and ejects it only if
// no other client vouches for it (challenge.go). Until then the loss is its own.
package membership

import "time"

// The timing is part of the stored format: all clients of a fleet must agree on
// Lease and Settle. Times are durations since an origin of the driver's choice,
// or on a node's clock since 1970.
const (
	// Heartbeat is how often a driver probes each node and calls Step.
	Heartbeat = 100 * time.Millisecond
	// Lease is how long an answer counts, from when its question was sent.
	Lease = 500 * time.Millisecond
	// Settle exceeds Lease by a margin for clocks that run at different rates.
	Settle = Lease + 50*time.Millisecond

	// suspectAfter is the silence, beyond its usual round trips, after which one client
	// stops using a node.
	suspectAfter = 200 * time.Millisecond
	// challengeAfter is how long a node may go without a prompt answer until a client
	// challenges it, and ejectAfter until it is ejected. Forks and live migrations
	// stall a healthy server for a second or so.
	challengeAfter = time.Second
	ejectAfter     = 2 * time.Second
	// pauseGap is a time between steps that shows that the client itself slept.
	pauseGap = 3 * Heartbeat

	never   time.Duration = 1 << 61 // the start of what has not begun
	longAgo               = -never  // the time of what has never happened
)

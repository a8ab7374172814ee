package redisbackend

import (
	"strconv"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
)

// A State is a node's standing in its fleet.
type State uint8

// The states of a node.
const (
	Down    State = iota // its keys have moved to other nodes, or outside Remap give errors
	Joining              // it is about to take its keys; they miss, and their writes wait
	Up                   // it serves its keys
	Suspect              // it still has its keys, but this client gets no answer from it
	Unused               // from Inspect only: no node knows of this fleet
)

// String returns the state's name in lower case.
func (s State) String() string {
	if s > Unused {
		return "State(" + strconv.Itoa(int(s)) + ")"
	}
	return [...]string{"down", "joining", "up", "suspect", "unused"}[s]
}

// Status is a fleet as one backend sees it.
type Status struct {
	// Fenced says that too few nodes answer: reads miss, and writes fail. For a
	// Cluster it says that none has told the slots, and all calls fail.
	Fenced bool
	// Rollout says that clients with another node list or strategy are running,
	// or have only just stopped. Keys on whose owner they differ are not cached.
	Rollout bool
	// Nodes is in the order of the node list. For a Cluster it holds the
	// primaries that have slots, by address.
	Nodes []NodeStatus
}

// NodeStatus is one node as one backend sees it.
type NodeStatus struct {
	Name  string
	Addr  string // the one in use, without credentials
	State State
	// Err is why the latest probe failed, if it did.
	Err error
	// RefusedWrites counts the values that the server had no memory for. Each such
	// Set removed the key and returned nil, or outside Remap failed.
	RefusedWrites uint64
	// Requests counts the round trips that carried data, each for any number of
	// calls, and RequestTime is their total duration. FailedRequests counts those
	// that ended in an error.
	Requests, FailedRequests uint64
	RequestTime              time.Duration
	// Ejections counts the times that this backend saw the node go down.
	Ejections uint64
}

// Status returns at once, with no I/O.
func (b *Backend) Status() Status {
	s := b.state.Load()
	status := Status{
		Fenced:  b.closed.Load() || len(s.nodes) == 0 || b.clock.now() >= s.LeaseEnd && s.Lapsed != membership.Renewing,
		Rollout: s.pins == nil && s.Rollout(),
		Nodes:   make([]NodeStatus, len(s.nodes)),
	}
	for i, n := range s.nodes {
		status.Nodes[i] = NodeStatus{
			Name: n.name, Addr: n.String(), State: stateOf(s.Nodes[i]),
			Err: s.fault(i), RefusedWrites: n.refusedWrites.Load(),
			Requests: n.requests.Load(), FailedRequests: n.failedRequests.Load(),
			RequestTime: time.Duration(n.requestTime.Load()), Ejections: n.ejections.Load(),
		}
		if s.pins != nil && s.pins.lost[i] {
			status.Nodes[i].State = Down
		}
	}
	return status
}

func stateOf(n membership.NodeState) State {
	switch {
	case !n.Up && (n.Known || n.Suspect):
		return Down
	case n.Suspect:
		return Suspect
	case !n.Settled:
		return Joining
	}
	return Up
}

package redisbackend

import (
	"strconv"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/topology"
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

var states = [...]State{
	topology.Down: Down, topology.Joining: Joining, topology.Up: Up, topology.Suspect: Suspect, topology.Unused: Unused,
}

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
	t, now := b.fleet.Snapshot()
	status := Status{
		Fenced: b.loop.Closed() || len(t.Owners) == 0 || t.Fenced(now), Rollout: t.Rollout, Nodes: make([]NodeStatus, len(t.Owners)),
	}
	for i, o := range t.Owners {
		stats := &o.Node.Stats
		status.Nodes[i] = NodeStatus{
			Name: o.Node.Name, Addr: o.Node.String(), State: states[o.State()],
			Err: o.Fault, RefusedWrites: stats.RefusedWrites.Load(),
			Requests: stats.Requests.Load(), FailedRequests: stats.FailedRequests.Load(),
			RequestTime: time.Duration(stats.RequestTime.Load()), Ejections: stats.Ejections.Load(),
		}
	}
	return status
}

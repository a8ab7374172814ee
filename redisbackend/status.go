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
	Down    State = iota // its keys have moved to other nodes, or without Remap are out of reach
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

	// WarmFailovers and ColdFailovers count, with Options.URL, the times that this backend
	// has gone on with another primary or a restarted one, and the values stayed or did not.
	WarmFailovers, ColdFailovers uint64
}

// NodeStatus is one node as one backend sees it.
type NodeStatus struct {
	Name  string
	Addr  string // the one in use, without credentials
	State State
	// Err is why the latest probe failed, if it did.
	Err error
	// RefusedWrites counts the values that the server had no memory for. Each such
	// Set removed the key and returned nil, or in a store mode failed.
	RefusedWrites uint64
	// Requests counts the round trips that carried data, each for any number of
	// calls, and RequestTime is their total duration. FailedRequests counts those
	// that ended in an error.
	Requests, FailedRequests uint64
	RequestTime              time.Duration
	// Ejections counts the times that this backend saw the node go down.
	Ejections uint64

	// Service is zero without Options.URL.
	Service ServiceStatus
}

// ServiceStatus is what a primary behind Options.URL allows.
type ServiceStatus struct {
	// Tracking says that it tells of changes, without which a local tier keeps its
	// copies for under a second.
	Tracking bool
	// Wait says that it takes the WAIT command, without which every failover is cold.
	Wait bool
	// Replicas counts those that are online.
	Replicas int
	// Warm says that a failover now would keep the cache: the replicas have every
	// acknowledged write. It comes a second or two after they have caught up. With
	// TrustFailover nothing is checked, and it is never set.
	Warm bool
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
		if l := t.Link(i); l != nil && o.Node.Locator != nil {
			status.Nodes[i].Addr = l.Located
		}
	}
	if s := b.service(); s != nil {
		status.WarmFailovers, status.ColdFailovers = s.Failovers()
		for i := range status.Nodes {
			h := s.HealthOf(t, i)
			status.Nodes[i].Service = ServiceStatus{Tracking: h.Tracking, Wait: h.Wait, Replicas: h.Replicas, Warm: h.Warm}
		}
	}
	return status
}

// Package topology says who owns a key. It knows neither how a value is stored nor
// what a lost server means to a caller.
//
// A [Topology] is one way to decide that: package remap moves a lost node's keys to
// the survivors, and package pinned keeps each key with its owner. A [Fleet] drives
// either: it keeps the nodes, has them probed, and publishes the [Table] by which
// calls find their way.
package topology

import (
	"context"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/strategies"
)

// A Topology turns what probes find into tables. The methods that take the time
// run under the fleet's lock, and do no I/O.
type Topology interface {
	// Prepare checks a node list, which is first the one given to New. Install puts
	// it in force, or refuses it in the light of what Connect has found.
	Prepare(list List) (install func(now time.Duration) error, err error)
	// Connect tries out a node that SetNodes is about to add.
	Connect(ctx context.Context, n *link.Node) error
	// Probe checks a node, thoroughly if it is doubted. Record notes the outcome,
	// unless the node has been removed meanwhile, and returns the node's fault.
	Probe(ctx context.Context, n *link.Node, doubted bool) (record func(now time.Duration) error)

	// Join is called once, when the first probes have found nothing set up wrongly.
	// Until then the topology must leave no trace on the servers.
	Join(now time.Duration)
	// Step lets time pass, and acts on the probes that have been recorded.
	Step(now time.Duration)
	// Table returns where keys go now, and whether waiting calls should look again.
	Table(now time.Duration) (_ *Table, changed bool)

	// CheckOwner fails if an owner of an earlier table, to which l leads, no longer
	// has all the keys that it had there.
	CheckOwner(ctx context.Context, earlier *Table, owner int, l *link.Link) error
}

// A Leaver is a topology that has something to tell other clients before its own ends.
type Leaver interface {
	// Leave is called under the fleet's lock until it is done, for a moment at most.
	Leave(now time.Duration) (done bool)
}

// A Layout is a node list as it was configured.
type Layout struct {
	Members   []strategies.Node
	Endpoints [][]wire.Endpoint // of each member, its URL first
}

// A List is a layout with a node for each endpoint.
type List struct {
	Members []strategies.Node
	Servers [][]*link.Node // of each member
	Fresh   []*link.Node   // those that the present list lacks
}

package topology

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

const (
	// Heartbeat is how often each node is probed when nothing is amiss.
	Heartbeat = 100 * time.Millisecond

	// Acting on a probe takes time in proportion to the fleet. So beyond smallFleet
	// that is done for many at once, every restPerNode for each node.
	smallFleet  = 16
	restPerNode = 40 * time.Microsecond
)

// A Fleet is the nodes of one backend, and the driver of their topology. It is safe
// for concurrent use, but for the methods that end in Locked.
type Fleet struct {
	loop     *runloop.Loop
	links    *link.Config
	topology Topology
	attend   func(context.Context, *link.Node)

	table         atomic.Pointer[Table]
	reconfiguring chan struct{} // a lock that SetNodes can give up waiting for
	recorded      chan struct{} // says that probes have ended which nothing has acted on

	mu    sync.Mutex   // guards what follows, and the topology
	nodes []*link.Node // replaced, never changed
	stops map[*link.Node]context.CancelFunc
}

// NewFleet returns a fleet that has no nodes until Start.
func NewFleet(links *link.Config) *Fleet {
	return &Fleet{
		loop: links.Loop, links: links, stops: map[*link.Node]context.CancelFunc{},
		reconfiguring: make(chan struct{}, 1), recorded: make(chan struct{}, 1),
	}
}

// Loop returns the backend's loop.
func (f *Fleet) Loop() *runloop.Loop { return f.loop }

// Table returns the latest table.
func (f *Fleet) Table() *Table { return f.table.Load() }

// Snapshot returns the table and the time to judge it by. Only a lease needs a clock.
func (f *Fleet) Snapshot() (*Table, time.Duration) {
	t := f.Table()
	if t.LeaseEnd == NoLease {
		return t, 0
	}
	return t, f.loop.Now()
}

// Locked runs do under the fleet's lock.
func (f *Fleet) Locked(do func(now time.Duration)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do(f.loop.Now())
}

// Update is Locked, and publishes the table that results.
func (f *Fleet) Update(change func(now time.Duration)) {
	f.Locked(func(now time.Duration) {
		change(now)
		f.publishLocked(now)
	})
}

func (f *Fleet) publishLocked(now time.Duration) {
	t, changed := f.topology.Table(now)
	t.Nodes = f.nodes
	if f.table.Store(t); changed {
		f.loop.Announce()
	}
	for _, o := range t.Owners {
		if !o.Up && o.Suspect {
			o.Node.FailRequests() // its keys have gone elsewhere, and their writers can follow
		}
	}
}

// NodesLocked returns all nodes. The caller must not change the slice.
func (f *Fleet) NodesLocked() []*link.Node { return f.nodes }

// AddLocked starts a node that the topology has found by itself, in a fleet of
// about this size. The loop must not be closed.
func (f *Fleet) AddLocked(e wire.Endpoint, fleetSize int) *link.Node {
	n := link.NewNode(f.links, e, fleetSize)
	f.nodes = append(slices.Clip(f.nodes), n)
	f.startLocked(n)
	return n
}

// ReplaceLocked stops the nodes that are not among next, and starts those that are new.
func (f *Fleet) ReplaceLocked(next []*link.Node) {
	for _, n := range f.nodes {
		if !slices.Contains(next, n) {
			f.stops[n]()
			delete(f.stops, n)
		}
	}
	f.nodes = next
	for _, n := range next {
		if f.stops[n] == nil {
			f.startLocked(n)
		}
	}
}

func (f *Fleet) startLocked(n *link.Node) {
	ctx, stop := context.WithCancel(f.loop.Context())
	f.stops[n] = stop
	f.loop.Go(func() { f.attend(ctx, n) })
	f.loop.Go(func() { n.Run(ctx, func(doubted bool) { f.probe(ctx, n, doubted) }) })
}

func (f *Fleet) probe(ctx context.Context, n *link.Node, doubted bool) {
	record := f.topology.Probe(ctx, n, doubted)
	f.Locked(func(now time.Duration) {
		if ctx.Err() != nil { // under the lock, or the node may have been removed
			return
		}
		if n.SetFault(record(now)); len(f.nodes) > smallFleet {
			runloop.Signal(f.recorded)
			return
		}
		f.topology.Step(now)
		f.publishLocked(now)
	})
}

// digest acts on what a large fleet's probes have recorded.
func (f *Fleet) digest() {
	for ctx := f.loop.Context(); runloop.Await(ctx, f.recorded); {
		f.Update(f.topology.Step)
		runloop.Sleep(ctx, time.Duration(len(f.Table().Nodes))*restPerNode)
	}
}

// tick drives the heartbeat and the watchdogs.
func (f *Fleet) tick() {
	beat := f.loop.Ticks()%int64(Heartbeat/runloop.Tick) == 0
	f.Update(f.topology.Step)
	for _, n := range f.Table().Nodes {
		if n.Tick(); beat {
			n.Kick()
		}
	}
}

// Close closes the loop, at a moment when no node is being added.
func (f *Fleet) Close() {
	f.Locked(func(time.Duration) { f.loop.Close() })
	leaver, leaving := f.topology.(Leaver)
	for start := time.Now(); leaving && f.Table() != nil && time.Since(start) < Heartbeat; {
		if f.Update(func(now time.Duration) { leaving = !leaver.Leave(now) }); leaving {
			time.Sleep(time.Millisecond)
		}
	}
}

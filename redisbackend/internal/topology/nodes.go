package topology

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

const (
	// FirstProbeWait bounds the wait for a silent node in Start and SetNodes.
	FirstProbeWait = time.Second
	// stragglerWait bounds that for one which the fleet has ejected.
	stragglerWait = 20 * time.Millisecond
)

// Start connects to the nodes of a layout, and starts the loop. It fails for a node
// that is set up wrongly, but not for one that is down. Attend runs on a goroutine
// of its own for each node, with a context that ends when that is removed.
func (f *Fleet) Start(ctx context.Context, t Topology, layout Layout, attend func(context.Context, *link.Node)) error {
	f.topology, f.attend = t, attend
	list := f.enlist(layout, nil)
	install, err := t.Prepare(list)
	if err == nil {
		err = f.install(list, install)
	}
	if err != nil {
		return err
	}
	f.loop.Start(f.tick)
	f.loop.Go(f.digest)
	if err := f.awaitFirstProbes(ctx); err != nil {
		return err
	}
	f.Update(t.Join)
	return cmp.Or(f.awaitSteady(ctx), f.Table().Barred)
}

// SetNodes replaces the node list, or else changes nothing. If ctx ends, the change
// may have been made.
func (f *Fleet) SetNodes(ctx context.Context, layout Layout) error {
	select {
	case f.reconfiguring <- struct{}{}:
		defer func() { <-f.reconfiguring }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if f.loop.Closed() {
		return store.ErrClosed
	}
	list := f.enlist(layout, f.Table().Nodes)
	install, err := f.topology.Prepare(list)
	if err == nil {
		err = f.tryOut(ctx, list.Fresh)
	}
	if err == nil {
		err = f.install(list, install)
	}
	if err != nil {
		for _, n := range list.Fresh {
			n.Close()
		}
		return err
	}
	return f.awaitSteady(ctx)
}

// enlist finds a node for each endpoint, among old if it can.
func (f *Fleet) enlist(layout Layout, old []*link.Node) List {
	list := List{Members: layout.Members, Servers: make([][]*link.Node, len(layout.Endpoints))}
	for i, endpoints := range layout.Endpoints {
		for _, e := range endpoints {
			if at := slices.IndexFunc(old, func(n *link.Node) bool { return n.Endpoint == e }); at >= 0 {
				list.Servers[i] = append(list.Servers[i], old[at])
			} else {
				n := link.NewNode(f.links, e, len(layout.Endpoints))
				list.Servers[i], list.Fresh = append(list.Servers[i], n), append(list.Fresh, n)
			}
		}
	}
	return list
}

func (f *Fleet) install(list List, install func(now time.Duration) error) (err error) {
	f.Locked(func(now time.Duration) {
		if f.loop.Closed() {
			err = store.ErrClosed
		} else if err = install(now); err == nil {
			f.ReplaceLocked(slices.Concat(list.Servers...))
			f.publishLocked(now)
		}
	})
	return err
}

// tryOut connects to nodes that are not in use yet.
func (f *Fleet) tryOut(ctx context.Context, nodes []*link.Node) error {
	bounded, cancel := context.WithTimeout(ctx, FirstProbeWait)
	defer cancel()
	var dials sync.WaitGroup
	for _, n := range nodes {
		dials.Go(func() {
			if err := f.topology.Connect(bounded, n); err != nil {
				n.SetFault(err)
				n.Disconnect()
			}
		})
	}
	dials.Wait()
	return cmp.Or(ctx.Err(), firstSetupError(nodes))
}

func firstSetupError(nodes []*link.Node) error {
	for _, n := range nodes {
		if err := n.Fault(); wire.IsSetupError(err) {
			return n.Wrap(err)
		}
	}
	return nil
}

func (f *Fleet) awaitFirstProbes(ctx context.Context) error {
	for start := time.Now(); ; {
		t, pending := f.Table(), false
		for _, n := range t.Nodes {
			select {
			case <-n.Probed():
			default:
				ejected := func(o Owner) bool { return o.Node == n && o.Known && !o.Up }
				pending = pending || time.Since(start) < stragglerWait || !slices.ContainsFunc(t.Owners, ejected)
			}
		}
		if !pending {
			f.Update(f.topology.Step)
			pending = !slices.Equal(t.Nodes, f.Table().Nodes) // a probe may have found more nodes
		}
		if err := firstSetupError(t.Nodes); err != nil || !pending || time.Since(start) > FirstProbeWait {
			return err
		}
		if !runloop.Sleep(ctx, time.Millisecond) {
			return ctx.Err()
		}
	}
}

// awaitSteady waits until calls can be served, unless that is not about to
// happen. It fails only with the context.
func (f *Fleet) awaitSteady(ctx context.Context) error {
	for start := f.loop.Ticks(); ; {
		changed := f.loop.Changes()
		t, now := f.Snapshot()
		if t.Steady(now) || t.Hopeless(now) || f.loop.Closed() || f.loop.TicksSince(start) >= f.loop.WriteTicks() || !runloop.Await(ctx, changed) {
			return ctx.Err()
		}
	}
}

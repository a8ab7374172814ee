package redisbackend

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/strategies"
)

const (
	// firstProbeWait bounds the wait for a silent node in New and SetNodes, and
	// stragglerWait that for one which the fleet has ejected.
	firstProbeWait = time.Second
	stragglerWait  = 20 * time.Millisecond
	// closeWait bounds the time that Close gives to the backlog.
	closeWait = time.Second

	// Acting on a probe takes time in proportion to the fleet. So beyond smallFleet
	// that is done for many at once, every restPerNode for each node.
	smallFleet  = 16
	restPerNode = 40 * time.Microsecond
)

// A Backend is a [store.Store] over a fleet of Redis or Valkey servers. It is
// safe for concurrent use, and serves any number of caches.
type Backend struct {
	options Options
	clock   *clock
	backlog *backlog
	builder builder
	clears  clears
	names   nameTree

	watchers       watchers
	trackingDenied atomic.Bool // that has been logged

	state   atomic.Pointer[state]
	changed atomic.Pointer[chan struct{}] // closed when a waiter should look again
	ticks   atomic.Int64
	closed  atomic.Bool

	slotsAskedAt atomic.Int64 // on the clock

	ctx        context.Context // ends the goroutines
	cancel     context.CancelFunc
	goroutines sync.WaitGroup
	closing    sync.Once

	reconfiguring chan struct{} // a lock that SetNodes can give up waiting for

	learned chan struct{} // says that probes have ended which nothing has acted on

	mu      sync.Mutex          // guards what follows, and the start of goroutines
	machine *membership.Machine // under Remap
	roster  *roster             // in the other modes
	nodes   []*node             // replaced, never changed
}

var _ store.Store = (*Backend)(nil)

// New connects to a fleet. A node that is down does not stop it; one that
// rejects the credentials, the certificate or a command does. The context
// bounds only this call.
//
// Under Remap, joining a fleet in use takes a few round trips. With a fleet or a
// node list that is new, it takes about 0.6 s.
func New(ctx context.Context, options Options) (*Backend, error) {
	options, err := options.checked()
	if err != nil {
		return nil, err
	}
	layout, err := options.place(options.Nodes)
	if err != nil {
		return nil, err
	}
	if _, builtin := strategies.Format(options.Strategy); !builtin && options.Mode == Remap && options.StrategyID == "" {
		return nil, errors.New("redisbackend: a strategy of your own needs an Options.StrategyID, " +
			"by which clients tell whether they place keys alike")
	}
	b := &Backend{options: options, clock: newClock(), reconfiguring: make(chan struct{}, 1), learned: make(chan struct{}, 1)}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.backlog, b.clears.next = newBacklog(b), map[string]*clearJob{}
	b.builder.backend, b.watchers.bare = b, options.Mode.bare()
	b.changed.Store(new(make(chan struct{})))
	b.update(func(now time.Duration) { b.beginLocked(now, layout) })
	b.goroutines.Go(b.watch)
	b.goroutines.Go(b.digest)
	b.goroutines.Go(b.backlog.run)

	// A client that is set up wrongly must leave no trace in the view.
	if err = b.awaitFirstProbes(ctx); err == nil && options.Mode == Remap {
		b.update(b.machine.Join)
		err = b.awaitSteady(ctx)
	}
	if err != nil {
		_ = b.Close() // it has no failure
		return nil, fmt.Errorf("redisbackend: %w", err)
	}
	b.goroutines.Go(b.logChanges)
	return b, nil
}

func (b *Backend) beginLocked(now time.Duration, l layout) {
	owners, all, _ := enrol(l, nil)
	switch mode := b.options.Mode; mode {
	case Remap:
		b.machine = membership.New(now, l.shared, membership.Quorum(b.options.Quorum))
		b.machine.BuildWith(b.builder.lazily)
		b.replaceNodesLocked(all, all)
	case Cluster:
		for _, n := range all {
			n.seed = true
		}
		b.roster = &roster{mode: mode, slots: newSlotTable(nil)}
		b.replaceNodesLocked(all, all)
	default:
		b.roster = &roster{mode: mode, placement: l.placement}
		b.installLocked(owners, all, all)
	}
}

// replaceNodesLocked stops the nodes that are not among next, and starts fresh.
func (b *Backend) replaceNodesLocked(next, fresh []*node) {
	for _, n := range b.nodes {
		if !slices.Contains(next, n) {
			n.stop()
		}
	}
	b.nodes = next
	for _, n := range fresh {
		b.startLocked(n)
	}
}

func (b *Backend) awaitFirstProbes(ctx context.Context) error {
	start := time.Now()
	for {
		s, pending := b.state.Load(), false
		for i, n := range s.all {
			select {
			case <-n.tried:
			default:
				ejected := s.pins == nil && s.Nodes[i].Known && !s.Nodes[i].Up
				pending = pending || time.Since(start) < stragglerWait || !ejected
			}
		}
		if !pending {
			b.update(b.stepLocked)
			pending = !slices.Equal(s.all, b.state.Load().all) // a probe may have found more nodes
		}
		if err := firstSetupError(s.all); err != nil || !pending || time.Since(start) > firstProbeWait {
			return err
		}
		if !sleep(ctx, time.Millisecond) {
			return ctx.Err()
		}
	}
}

func firstSetupError(nodes []*node) error {
	for _, n := range nodes {
		if err := n.lastFault(); isSetupError(err) {
			return n.wrap(err)
		}
	}
	return nil
}

// awaitSteady waits until calls can be served, unless that is not about to
// happen. It fails only with the context.
func (b *Backend) awaitSteady(ctx context.Context) error {
	for start := b.ticks.Load(); ; {
		changed, s, now := b.changes(), b.state.Load(), b.clock.now()
		if s.Steady(now) || s.Hopeless(now) || b.closed.Load() || b.ticksSince(start) >= writeTicks {
			return ctx.Err()
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// SetNodes replaces the node list while calls go on. Nodes are matched by name,
// so a new URL under an old name moves a node. It checks new addresses as New
// does, and changes nothing if one is rejected.
//
// Under Remap, the new list must keep at least one name, since clients hear of
// each other only through nodes that they share. It returns once other clients
// know of the new list, or when ctx ends; by then the change may have been made.
// Keys whose owner changes are not cached until the last client has left the old list.
//
// Under Fixed it refuses whatever would strand keys: other names, weights or
// order, and addresses that leave out a node's working primary or add a second.
// Proxies can be replaced freely. A Cluster keeps its own list, so there it fails.
func (b *Backend) SetNodes(ctx context.Context, nodes []Node) error {
	layout, err := b.options.place(nodes)
	if err != nil {
		return err
	}
	select {
	case b.reconfiguring <- struct{}{}:
		defer func() { <-b.reconfiguring }()
		err = b.reconfigure(ctx, layout)
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("redisbackend: SetNodes: %w", err)
	}
	return nil
}

func (b *Backend) reconfigure(ctx context.Context, l layout) error {
	if b.closed.Load() {
		return store.ErrClosed
	}
	if b.options.Mode.bare() {
		return b.readdress(ctx, l)
	}
	old := b.state.Load().nodes
	_, next, fresh := enrol(l, old)
	var moved []string
	for _, n := range fresh {
		if slices.ContainsFunc(old, func(was *node) bool { return was.name == n.name }) {
			moved = append(moved, n.name)
		}
	}
	if len(fresh)-len(moved) == len(next) {
		return errors.New("the new list shares no node name with the present one: add the new nodes first, then remove the old")
	}

	err := b.tryOut(ctx, fresh, func(ctx context.Context, n *node) error { return n.connect(ctx, b) })
	b.update(func(now time.Duration) {
		if b.closed.Load() {
			err = store.ErrClosed
		}
		if err == nil {
			b.machine.Reconfigure(now, l.shared, moved...)
			b.replaceNodesLocked(next, fresh)
		}
	})
	if err != nil {
		disconnect(fresh)
		return err
	}
	return b.awaitSteady(ctx)
}

// tryOut connects to nodes that are not in use yet.
func (b *Backend) tryOut(ctx context.Context, nodes []*node, connect func(context.Context, *node) error) error {
	bounded, cancel := context.WithTimeout(ctx, firstProbeWait)
	defer cancel()
	var dials sync.WaitGroup
	for _, n := range nodes {
		dials.Go(func() {
			if err := connect(bounded, n); err != nil {
				n.fault.Store(&err)
				n.disconnect()
			}
		})
	}
	dials.Wait()
	if err := ctx.Err(); err != nil {
		return err
	}
	return firstSetupError(nodes)
}

func disconnect(nodes []*node) {
	for _, n := range nodes {
		n.disconnect()
	}
}

// Close ends all calls and connections. First it gives writes that failed or
// were abandoned up to a second to remove their old values. It can be repeated,
// and always returns nil.
func (b *Backend) Close() error {
	b.closing.Do(func() {
		b.update(func(time.Duration) { b.closed.Store(true) })
		b.announce()
		for start := time.Now(); !b.backlog.empty() && time.Since(start) < closeWait; {
			if b.state.Load().Hopeless(b.clock.now()) {
				break
			}
			time.Sleep(time.Millisecond)
		}
		b.cancel()
		b.goroutines.Wait()
		if !b.backlog.empty() {
			b.options.Logger.Warn("shardcache: closed before failed writes could remove their old values",
				"fleet", b.options.Fleet)
		}
	})
	return nil
}

// spawn starts a goroutine that Close waits for, unless the backend is closed.
func (b *Backend) spawn(run func()) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed.Load() {
		return false
	}
	b.goroutines.Go(run)
	return true
}

// update runs step on the machine or the roster, and publishes the routes that result.
func (b *Backend) update(step func(now time.Duration)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.clock.now()
	step(now)
	b.publishLocked(now)
}

// learn is update for the outcome of a probe, which note records.
func (b *Backend) learn(note func(now time.Duration)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.clock.now()
	if note(now); len(b.nodes) > smallFleet {
		signal(b.learned)
		return
	}
	b.stepLocked(now)
	b.publishLocked(now)
}

// digest acts on what a large fleet's probes have learned.
func (b *Backend) digest() {
	for {
		select {
		case <-b.learned:
		case <-b.ctx.Done():
			return
		}
		b.update(b.stepLocked)
		sleep(b.ctx, time.Duration(len(b.state.Load().all))*restPerNode)
	}
}

func (b *Backend) stepLocked(now time.Duration) {
	if b.machine != nil {
		b.machine.Step(now)
	}
}

func (b *Backend) publishLocked(now time.Duration) {
	if b.roster != nil {
		last := b.state.Load()
		next := b.roster.state(now, last, b.nodes)
		if b.state.Store(next); last != nil && (last.Routes != next.Routes || !slices.Equal(last.pins.lost, next.pins.lost)) {
			b.announce()
		}
		return
	}
	next := &state{Routes: b.machine.Routes(), nodes: b.nodes, all: b.nodes}
	last := b.state.Swap(next)
	if last == nil {
		return
	}
	if !last.SameAs(next.Routes) || last.LeaseEnd <= now && now < next.LeaseEnd {
		b.announce()
	}
	for i, n := range b.nodes {
		if b.machine.Behind(now, n.name) {
			n.kick()
		}
		if i < len(last.nodes) && last.nodes[i] == n && last.Nodes[i].Up && next.Nodes[i].Known && !next.Nodes[i].Up {
			n.ejections.Add(1)
		}
		// Writers that wait for a node which has been ejected can go elsewhere.
		if l := n.link.Load(); l != nil && !next.Nodes[i].Up && next.Nodes[i].Suspect && l.busy.Load() > 0 {
			l.sever()
		}
	}
}

// watch drives the heartbeat and the watchdog.
func (b *Backend) watch() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-b.ctx.Done():
			return
		}
		beat := b.ticks.Add(1)%int64(membership.Heartbeat/tick) == 0
		b.update(b.stepLocked)
		for _, n := range b.state.Load().all {
			if l := n.link.Load(); l != nil {
				l.watch()
			}
			if f := n.feed.Load(); f != nil {
				f.watch()
			}
			if beat {
				n.kick()
			}
		}
		b.announce()
	}
}

// changes returns a channel that is closed at the next change that may matter to
// a waiting call, and at the next tick. Take it before looking at the state.
func (b *Backend) changes() <-chan struct{} { return *b.changed.Load() }

func (b *Backend) announce() { close(*b.changed.Swap(new(make(chan struct{})))) }

func (b *Backend) ticksSince(start int64) int { return int(b.ticks.Load() - start) }

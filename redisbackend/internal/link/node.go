package link

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// A Node is a server at one address. One goroutine probes it, and only that may
// use its control connection, or open and close its link.
type Node struct {
	wire.Endpoint
	Stats Stats

	// ProveRole makes each read prove that the server is still a primary. It is for
	// a node whose successor could take writes before a probe has seen it step down.
	ProveRole atomic.Bool

	config   *Config
	capacity wire.Capacity
	alone    bool                 // the fleet had no other node when it was made
	link     atomic.Pointer[Link] // nil while there is none
	tracked  atomic.Pointer[Link] // likewise

	barrier atomic.Pointer[Barrier]       // nil if writes have none
	reached atomic.Pointer[wire.Endpoint] // where the latest control connection led

	login       atomic.Pointer[wire.Login]
	stopLocator func()

	wake    chan struct{}
	doubted atomic.Bool
	moved   atomic.Bool // its address may no longer lead where the control connection does
	probed  chan struct{}
	fault   atomic.Pointer[error]

	// For the probing goroutine alone.
	control  *wire.Conn
	dialedAt time.Duration // of control
	lastLink *linkID       // nil unless the server has told it
}

// Stats counts what has happened at a node.
type Stats struct {
	Requests, FailedRequests, RefusedWrites, Ejections atomic.Uint64
	RequestTime                                        atomic.Int64
}

// NewNode returns a node with no connection, for a fleet of the given size.
func NewNode(config *Config, e wire.Endpoint, fleetSize int) *Node {
	n := &Node{
		Endpoint: e, config: config, capacity: wire.DataCapacity(fleetSize), alone: fleetSize == 1,
		wake: make(chan struct{}, 1), probed: make(chan struct{}), stopLocator: func() {},
	}
	if e.Locator != nil {
		n.stopLocator = e.Locator.Start(config.Loop)
	}
	return n
}

// Kind returns the kind of server that the node must be.
func (n *Node) Kind() wire.Kind { return n.config.Dialer.Kind }

// FollowsRedirects reports whether calls go on to the server that a Cluster names.
func (n *Node) FollowsRedirects() bool { return n.config.Redirect != nil }

// probeGap spaces the starts of one node's probes. After a slow probe there is no
// pause, from which a starved process would be slow to wake.
const probeGap = 5 * time.Millisecond

// Run probes the node at once and after each Kick, until ctx ends. Doubted says
// that a call has failed or stalled since the last probe began.
func (n *Node) Run(ctx context.Context, probe func(doubted bool)) {
	defer n.Close()
	n.config.Loop.Go(func() { n.renewLogins(ctx) })
	n.config.Loop.Go(func() { n.followName(ctx) })
	probe(n.doubted.Swap(false))
	close(n.probed)
	for runloop.Await(ctx, n.wake) {
		start := time.Now()
		probe(n.doubted.Swap(false))
		if rest := probeGap - time.Since(start); rest > 0 {
			runloop.Sleep(ctx, rest)
		}
	}
}

// Kick asks for a probe.
func (n *Node) Kick() { runloop.Signal(n.wake) }

// doubt asks for a thorough probe.
func (n *Node) doubt() {
	n.doubted.Store(true)
	n.Kick()
}

// Probed is closed once the first probe has ended.
func (n *Node) Probed() <-chan struct{} { return n.probed }

// Fault returns why the latest probe failed, if it did.
func (n *Node) Fault() error {
	if fault := n.fault.Load(); fault != nil {
		return *fault
	}
	return nil
}

// SetFault records the outcome of a probe.
func (n *Node) SetFault(err error) { n.fault.Store(&err) }

// Link returns the node's link, or nil if it has none that works.
func (n *Node) Link() *Link {
	if l := n.link.Load(); l != nil && !l.Broken() {
		return l
	}
	return nil
}

// LinkTo is Link, provided that it leads to the given server process.
func (n *Node) LinkTo(server uint64) *Link {
	if l := n.Link(); l != nil && l.Server == server {
		return l
	}
	return nil
}

// Tick drives the watchdogs of the node's links.
func (n *Node) Tick() {
	for _, l := range [...]*Link{n.link.Load(), n.tracked.Load()} {
		if l != nil {
			l.tick()
		}
	}
}

// FailRequests ends the link if it has requests in flight, so that their callers
// can go elsewhere.
func (n *Node) FailRequests() {
	if l := n.link.Load(); l != nil && l.busy.Load() > 0 {
		l.sever()
	}
}

// Control returns the control connection, or nil.
func (n *Node) Control() *wire.Conn { return n.control }

// OpenControl opens the control connection if there is none, and checks a new one.
// After an error the caller closes it.
func (n *Node) OpenControl(ctx context.Context, check func(context.Context, *wire.Conn) error) error {
	if n.control != nil && n.Locator != nil && n.Locator.Left(n.control.Located) {
		n.Redial()
	}
	if n.Link() == nil {
		n.closeLink()
	}
	now := n.config.Loop.Now()
	if now-n.dialedAt >= redialGap && n.moved.Swap(false) {
		if n.control != nil && n.control.Anonymous() { // nothing will show whether the link is still right
			n.closeLink()
		}
		n.CloseControl()
	}
	if n.control != nil {
		_ = n.control.Renew(n.Login(), n.control.Sender(ctx)) // the link's rejection is logged
		return nil
	}
	n.dialedAt = now
	c, err := n.dialControl(ctx)
	if err != nil {
		return err
	}
	n.control = c
	ctx, done := c.Within(ctx, wire.ProbeTimeout)
	defer done()
	err = check(ctx, c)
	n.reached.Store(new(n.Beside(c)))
	return err
}

func (n *Node) dialControl(ctx context.Context) (*wire.Conn, error) {
	if n.reached.Load() == nil {
		return n.config.Dialer.DialFirst(ctx, n.Endpoint)
	}
	return n.config.Dialer.Dial(ctx, n.Endpoint, wire.ControlCapacity, nil)
}

// OpenLink sees to it that the link leads to the same server as the control connection.
func (n *Node) OpenLink(ctx context.Context) error {
	if n.LinkTo(n.control.Server) != nil {
		return nil
	}
	n.retireLink()
	c, err := n.config.Dialer.Dial(ctx, *n.reached.Load(), n.capacity, nil)
	if err != nil {
		return err
	}
	var id *linkID
	if c.Server != n.control.Server {
		err = fmt.Errorf("two connections to %s reached different servers", n.Address)
	} else if n.config.KillPrevious && !c.Anonymous() { // on another process, the ID is a stranger's
		id, err = n.killPrevious(ctx, c)
	}
	if err != nil {
		c.Close()
		return err
	}
	l := newLink(n, c)
	l.id, n.lastLink = id, id
	n.link.Store(l)
	return nil
}

// A linkID is a connection as its server knows it.
type linkID struct {
	server uint64
	client int64
	killed atomic.Bool
}

// Killed reports whether the server has dropped the link on request, so that nothing
// which was sent on it can still be carried out.
func (l *Link) Killed() bool { return l.id != nil && l.id.killed.Load() }

// killPrevious has the server drop c's forerunner, and returns c's own ID. A server
// that denies these commands is used all the same.
func (n *Node) killPrevious(ctx context.Context, c *wire.Conn) (*linkID, error) {
	ctx, done := c.Within(ctx, wire.ProbeTimeout)
	defer done()
	// HELLO tells the ID to any user, where CLIENT ID would fill the log of denied commands.
	commands, previous := []rueidis.Completed{c.Command("HELLO")}, n.lastLink
	if previous != nil && previous.server == c.Server {
		commands = append(commands, c.Command("CLIENT", "KILL", "ID", strconv.FormatInt(previous.client, 10)))
	}
	replies := c.Client.DoMulti(ctx, commands...)
	if err := replies[len(replies)-1].NonRedisError(); err != nil {
		return nil, err
	}
	if len(replies) > 1 && replies[1].Error() == nil {
		previous.killed.Store(true)
	}
	hello, _ := replies[0].AsMap() // none before Redis 6.2
	field := hello["id"]
	id, err := field.AsInt64()
	if err != nil {
		reply := c.Client.Do(ctx, c.Command("CLIENT", "ID"))
		if id, err = reply.AsInt64(); err != nil {
			return nil, reply.NonRedisError()
		}
	}
	return &linkID{server: c.Server, client: id}, nil
}

// OpenTracked opens a second link, on which the server tracks the keys that are
// read. Hear gets its notices. Any one goroutine may use it, and then calls closeLink.
func (n *Node) OpenTracked(ctx context.Context, hear func([]rueidis.RedisMessage)) (l *Link, closeLink func(), err error) {
	e := n.reached.Load()
	if e == nil {
		return nil, nil, wire.ErrSilent
	}
	c, err := n.config.Dialer.Dial(ctx, *e, n.capacity, hear)
	if err != nil {
		return nil, nil, err
	}
	l = newLink(n, c)
	n.tracked.Store(l)
	unhook := c.CloseOnCancel(ctx)
	return l, func() { unhook(); n.tracked.Store(nil); l.close() }, nil
}

// CloseControl is for a failed probe. It leaves the link alone, as closing that
// would put its writes in doubt.
func (n *Node) CloseControl() {
	if n.control != nil {
		n.control.Close()
		n.control = nil
	}
}

func (n *Node) closeLink() {
	if l := n.link.Swap(nil); l != nil {
		l.close()
	}
}

// Close is Disconnect for good. Run ends with it.
func (n *Node) Close() {
	n.stopLocator()
	n.Disconnect()
}

// Disconnect closes the control connection and the link.
func (n *Node) Disconnect() {
	n.CloseControl()
	n.closeLink()
}

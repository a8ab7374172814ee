package redisbackend

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
)

const (
	probeTimeout = time.Second
	// probeGap spaces the probes that do not wait for a heartbeat.
	probeGap = 5 * time.Millisecond
	// writableEvery is the number of probes per check that a node takes writes.
	writableEvery = 5
)

// A node is a server at one address, and the goroutine that probes it.
type node struct {
	endpoint
	capacity capacity
	link     atomic.Pointer[link] // nil while there is none
	feed     atomic.Pointer[feed] // likewise

	wake    chan struct{} // asks for a probe
	watched chan struct{} // says that the watchers have changed
	doubted atomic.Bool   // a call has failed or stalled since the latest probe began
	stop    context.CancelFunc
	tried   chan struct{} // closed once the first probe has ended

	fault atomic.Pointer[error] // why the latest probe failed, or nil

	// rivalled says that the node's owner has other addresses.
	rivalled atomic.Bool

	// For the roster, under Backend.mu.
	standing standing
	server   uint64        // of a primary
	seed     bool          // it was listed, not found
	namedAt  time.Duration // when its cluster last mentioned it

	// For Status.
	requests, failedRequests, refusedWrites, ejections atomic.Uint64
	requestTime                                        atomic.Int64

	// For the node's goroutine alone.
	register register
	probes   int
	lastLink linkID
	vetted   uint64 // the server process that has been found to be of the right cluster
}

func newNode(e endpoint, fleetSize int) *node {
	return &node{
		endpoint: e, capacity: dataCapacity(fleetSize),
		wake: make(chan struct{}, 1), watched: make(chan struct{}, 1), tried: make(chan struct{}),
	}
}

func (n *node) kick() { signal(n.wake) }

func (n *node) alert() {
	n.doubted.Store(true)
	n.kick()
}

func (n *node) lastFault() error {
	if fault := n.fault.Load(); fault != nil {
		return *fault
	}
	return nil
}

func (n *node) wrap(err error) error { return fmt.Errorf("node %q (%s): %w", n.name, n.endpoint, err) }

// linkTo returns the node's link, if it leads to the given server process.
func (n *node) linkTo(server uint64) *link {
	if l := n.link.Load(); l != nil && l.server == server && !l.broken.Load() {
		return l
	}
	return nil
}

// startLocked begins to probe a node.
func (b *Backend) startLocked(n *node) {
	ctx, stop := context.WithCancel(b.ctx)
	n.stop = stop
	probe := b.probe
	if b.options.Mode.bare() {
		probe = b.probeRole
	}
	if b.options.Mode != Proxy {
		b.goroutines.Go(func() { b.follow(ctx, n) })
	}
	b.goroutines.Go(func() {
		defer n.disconnect()
		probe(ctx, n)
		close(n.tried)
		for sleep(ctx, probeGap) {
			select {
			case <-n.wake:
				probe(ctx, n)
			case <-ctx.Done():
			}
		}
	})
}

// probe asks the machine what to send to a node, and tells it the outcome.
func (b *Backend) probe(ctx context.Context, n *node) {
	var request membership.Request
	b.mu.Lock()
	if ctx.Err() == nil { // under the lock, or the node may have been removed
		request = b.machine.Ask(b.clock.now(), n.name)
	}
	b.mu.Unlock()

	answer, err := n.probe(ctx, b, request)
	if err != nil {
		n.fault.Store(&err)
		n.closeRegister()
	} else {
		n.fault.Store(nil)
	}
	b.learn(func(now time.Duration) {
		switch {
		case ctx.Err() != nil:
		case err != nil:
			b.machine.Failed(now, n.name, refused(err))
		default:
			b.machine.Answered(now, n.name, answer)
		}
	})
}

// probe succeeds only if the node is fit for data too.
func (n *node) probe(ctx context.Context, b *Backend, request membership.Request) (membership.Answer, error) {
	doubted := n.doubted.Swap(false)
	if err := n.connect(ctx, b); err != nil {
		return membership.Answer{}, err
	}
	ctx, done := n.register.within(ctx, probeTimeout)
	defer done()
	var err error
	if n.probes++; doubted {
		err = n.register.check(ctx)
	} else if n.probes%writableEvery == 0 {
		err = n.register.checkWritable(ctx)
	}
	if err != nil {
		return membership.Answer{}, err
	}
	return n.register.exchange(ctx, request)
}

// connect opens whichever of the node's two connections is missing. A failed
// probe leaves the link alone, as closing it would put its writes in doubt.
func (n *node) connect(ctx context.Context, b *Backend) error {
	if err := n.openRegister(ctx, &b.options); err != nil {
		return err
	}
	return n.openLink(ctx, b)
}

func (n *node) openRegister(ctx context.Context, o *Options) error {
	if l := n.link.Load(); l != nil && l.broken.Load() {
		n.closeLink()
	}
	if n.register.conn != nil {
		return nil
	}
	c, err := o.dial(ctx, n.endpoint, probeCapacity, nil)
	if err != nil {
		return err
	}
	n.register = register{c, viewKey(o.Fleet)}
	ctx, done := c.within(ctx, probeTimeout)
	defer done()
	if o.Mode.bare() {
		return c.checkBare(ctx)
	}
	return n.register.check(ctx)
}

func (n *node) openLink(ctx context.Context, b *Backend) error {
	if n.linkTo(n.register.server) != nil {
		return nil
	}
	n.closeLink()
	c, err := b.options.dial(ctx, n.endpoint, n.capacity, nil)
	if err != nil {
		return err
	}
	if c.server != n.register.server {
		err = fmt.Errorf("two connections to %s reached different servers", n.address)
	} else if c.mode == Fixed || c.mode == Cluster {
		err = n.succeedLink(ctx, c)
	}
	if err != nil {
		c.close()
		return err
	}
	n.link.Store(newLink(b, c, n))
	return nil
}

// A linkID is a connection as its server knows it.
type linkID struct {
	server uint64
	client int64
}

// succeedLink has the server drop c's forerunner. A bare value has no stamp, so
// one that is held up there could else land on top of a later write. A server
// that denies these commands is used all the same.
func (n *node) succeedLink(ctx context.Context, c *conn) error {
	ctx, done := c.within(ctx, probeTimeout)
	defer done()
	commands := []rueidis.Completed{c.command("CLIENT", "ID")}
	if n.lastLink.server == c.server {
		commands = append(commands, c.command("CLIENT", "KILL", "ID", strconv.FormatInt(n.lastLink.client, 10)))
	}
	replies := c.client.DoMulti(ctx, commands...)
	if err := replies[len(replies)-1].NonRedisError(); err != nil {
		return err
	}
	if id, err := replies[0].AsInt64(); err == nil {
		n.lastLink = linkID{c.server, id}
	}
	return nil
}

func (n *node) closeRegister() {
	if n.register.conn != nil {
		n.register.close()
		n.register.conn = nil
	}
}

func (n *node) closeLink() {
	if l := n.link.Swap(nil); l != nil {
		l.close()
	}
}

func (n *node) disconnect() {
	n.closeRegister()
	n.closeLink()
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

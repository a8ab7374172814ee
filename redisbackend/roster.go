package redisbackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/strategies"
)

// lostAfter is how long calls wait for an owner that has no primary. A handover
// takes less.
const lostAfter = time.Duration(writeTicks) * tick

var (
	errReplica  = errors.New("it is a replica")
	errUnprobed = errors.New("it has yet to answer")
)

// A roster is the bare modes' counterpart of the failover protocol. Keys stay with
// their owners, so clients need not agree on anything: each asks the servers
// which of them are primaries. It is guarded by Backend.mu.
type roster struct {
	mode      Mode
	owners    []*owner
	placement *strategies.Placement // except under Cluster

	// Under Cluster.
	slots     *slotTable
	memberIDs map[string]bool // of the servers in the latest slots
	toldAt    int64           // the tick at which those came
}

// An owner is a place for keys, and the servers that may stand there.
type owner struct {
	servers []*node

	inUse         *node         // its latest primary, or else its first server
	rivalry       bool          // it has been seen with two primaries
	lost          bool          // as in the latest state
	troubledSince time.Duration // zero while it serves
}

// A standing is what a server's latest probe found.
type standing uint8

const (
	unprobed standing = iota
	primary
	replica
	silent
	absent // nothing listens
)

// state says where keys go now. It keeps last's Routes if none has moved.
func (r *roster) state(now time.Duration, last *state, all []*node) *state {
	n := len(r.owners)
	s := &state{
		Routes: &membership.Routes{LeaseEnd: math.MaxInt64, Registered: true, Nodes: make([]membership.NodeState, n)},
		nodes:  make([]*node, n), all: all,
		pins: &pins{placement: r.placement, slots: r.slots, faults: make([]error, n), lost: make([]bool, n)},
	}
	for i, o := range r.owners {
		for _, n := range o.servers {
			// A host that is gone takes longer to time out than calls can wait.
			if n.standing == unprobed && now >= firstProbeWait {
				n.standing = silent
			}
		}
		fault := o.choose()
		s.nodes[i], s.pins.faults[i] = o.inUse, fault
		s.Nodes[i] = membership.NodeState{Known: true, Up: true, Settled: true, Suspect: fault != nil}
		if fault == nil {
			o.troubledSince = 0
			s.Nodes[i].Server, s.Nodes[i].Term = o.inUse.server, o.inUse.server
		} else {
			o.troubledSince = cmp.Or(o.troubledSince, now)
			s.pins.lost[i] = now-o.troubledSince >= lostAfter || o.all(absent)
		}
		if s.pins.lost[i] && !o.lost {
			o.inUse.ejections.Add(1)
		}
		o.lost = s.pins.lost[i]
		if r.mode == Proxy {
			s.pins.up = append(s.pins.up, fault == nil)
		}
	}
	if last != nil && last.pins.slots == r.slots && last.pins.placement == r.placement && slices.Equal(last.Nodes, s.Nodes) {
		s.Routes = last.Routes
	}
	return s
}

func newOwner(servers ...*node) *owner { return &owner{servers: servers, inUse: servers[0]} }

func (o *owner) all(want standing) bool {
	return !slices.ContainsFunc(o.servers, func(n *node) bool { return n.standing != want })
}

// choose puts the owner's one primary in use, or says why there is none.
func (o *owner) choose() error {
	var chosen, unsure *node
	for _, n := range o.servers {
		switch {
		// A rival that falls silent may still take others' writes.
		case n.standing == unprobed || n.standing == silent && o.rivalry:
			unsure = n
		case n.standing != primary:
		case chosen == nil:
			chosen = n
		case chosen.server != n.server:
			o.rivalry = true
			return fmt.Errorf("it has two primaries, %s and %s: stop one, or make it a replica of the other", chosen.endpoint, n.endpoint)
		}
	}
	switch {
	case chosen != nil && unsure == nil:
		o.inUse, o.rivalry = chosen, false
		return nil
	case len(o.servers) == 1:
		return o.inUse.trouble()
	case chosen != nil:
		return fmt.Errorf("%s may be a second primary: %w", unsure.endpoint, unsure.trouble())
	}
	err := errors.New("it has no primary")
	for _, n := range o.servers {
		err = fmt.Errorf("%w; %s: %w", err, n.endpoint, n.trouble())
	}
	return err
}

// trouble is for a server that is not known to be a primary.
func (n *node) trouble() error {
	if fault := n.lastFault(); fault != nil {
		return fault
	}
	return errUnprobed
}

// probeRole is the probe of the bare modes.
func (b *Backend) probeRole(ctx context.Context, n *node) {
	doubted := n.doubted.Swap(false)
	err := n.askRole(ctx, b)
	answered := err == nil || errors.Is(err, errReplica)
	var slots []slotRange
	if answered && b.options.Mode == Cluster && (n.vetted != n.register.server || b.slotsDue(doubted)) {
		var failure error
		if slots, failure = n.register.askSlots(ctx, n.endpoint); failure != nil {
			err, answered = failure, false
		}
	}
	b.learn(func(now time.Duration) {
		if ctx.Err() != nil {
			return
		}
		if len(slots) > 0 {
			n.vetted = n.register.server
			if foreign := b.vetSlotsLocked(slots); foreign != nil {
				err, slots, n.vetted = foreign, nil, 0
			}
		}
		was := n.standing
		if n.noteRole(err); n.standing != was {
			b.roster.kickRivals(n)
		}
		if len(slots) > 0 {
			b.adoptSlotsLocked(now, slots)
		}
	})
	if !answered {
		n.closeRegister()
	}
}

// askRole returns nil if the server is a primary, and then the node has a link.
func (n *node) askRole(ctx context.Context, b *Backend) error {
	if err := n.openRegister(ctx, &b.options); err != nil {
		return err
	}
	if err := n.register.checkRole(ctx); err != nil {
		return err
	}
	return n.openLink(ctx, b)
}

func (n *node) noteRole(err error) {
	switch {
	case err == nil:
		n.standing, n.server = primary, n.register.server
		n.fault.Store(nil)
		return
	case errors.Is(err, errReplica):
		n.standing = replica
	case refused(err):
		n.standing = absent
	default:
		n.standing = silent
	}
	n.fault.Store(&err)
}

// kickRivals shortens a handover: one server's new role calls the others' in doubt.
func (r *roster) kickRivals(n *node) {
	for _, o := range r.owners {
		if len(o.servers) > 1 && slices.Contains(o.servers, n) {
			for _, rival := range o.servers {
				rival.kick()
			}
		}
	}
}

func (c *conn) checkRole(ctx context.Context) error {
	ctx, done := c.within(ctx, probeTimeout)
	defer done()
	if c.mode == Proxy {
		return c.client.Do(ctx, c.command("PING")).Error()
	}
	info, err := c.client.Do(ctx, c.command("INFO", "replication")).ToString()
	if err == nil && !parseInfo(info).primary() {
		return errReplica
	}
	return err
}

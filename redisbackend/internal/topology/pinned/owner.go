package pinned

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// A role is what a server's latest probe found.
type role uint8

const (
	unprobed role = iota
	primary
	replica
	silent
	absent // nothing listens
)

// A server is what is known of one address.
type server struct {
	wire.Endpoint
	node *link.Node // nil in an inspection

	role    role
	process uint64 // of a primary
	fault   error  // of any other

	// In a Cluster.
	seed    bool          // it was listed, not found
	namedAt time.Duration // when its cluster last mentioned it
	askedAt time.Duration // when it was last asked for the slots
	vetted  uint64        // the process that has been found to be of the right cluster
}

var errUnprobed = errors.New("it has yet to answer")

func newServer(n *link.Node) *server {
	return &server{Endpoint: n.Endpoint, node: n, fault: errUnprobed}
}

// note takes the error of a question about the server's role, which was asked on c.
func (s *server) note(c *wire.Conn, err error) {
	switch s.fault = err; {
	case err == nil:
		s.role, s.process = primary, c.Server
	case errors.Is(err, wire.ErrReplica):
		s.role = replica
	case wire.NothingListens(err):
		s.role = absent
	default:
		s.role = silent
	}
}

// An owner is a place for keys, and the servers that may stand there.
type owner struct {
	servers []*server

	inUse         *server       // its latest primary, or else its first server
	rivalry       bool          // it has been seen with two primaries
	lost          bool          // as in the latest table
	troubledSince time.Duration // zero while it serves
}

func newOwner(servers ...*server) *owner { return &owner{servers: servers, inUse: servers[0]} }

// judge returns the owner's line of a table. Calls wait for a primary until lostAfter.
func (o *owner) judge(now, lostAfter time.Duration) topology.Owner {
	fault := o.choose()
	line := topology.Owner{Node: o.inUse.node, Fault: fault, Known: true, Up: true, Settled: true, Suspect: fault != nil}
	if fault == nil {
		o.troubledSince, line.Server, line.Term = 0, o.inUse.process, o.inUse.process
	} else {
		o.troubledSince = cmp.Or(o.troubledSince, now)
		line.Lost = now-o.troubledSince >= lostAfter || !slices.ContainsFunc(o.servers, func(s *server) bool { return s.role != absent })
	}
	if line.Lost && !o.lost {
		line.Node.Stats.Ejections.Add(1)
	}
	o.lost = line.Lost
	return line
}

// choose puts the owner's one primary in use, or says why there is none.
func (o *owner) choose() error {
	var chosen, unsure *server
	for _, s := range o.servers {
		switch {
		// A rival that falls silent may still take others' writes.
		case s.role == unprobed || s.role == silent && o.rivalry:
			unsure = s
		case s.role != primary:
		case chosen == nil:
			chosen = s
		case chosen.process != s.process:
			o.rivalry = true
			return fmt.Errorf("it has two primaries, %s and %s: stop one, or make it a replica of the other", chosen.Endpoint, s.Endpoint)
		}
	}
	switch {
	case chosen != nil && unsure == nil:
		o.inUse, o.rivalry = chosen, false
		return nil
	case len(o.servers) == 1:
		return o.inUse.fault
	case chosen != nil:
		return fmt.Errorf("%s may be a second primary: %w", unsure.Endpoint, unsure.fault)
	}
	err := errors.New("it has no primary")
	for _, s := range o.servers {
		err = fmt.Errorf("%w; %s: %w", err, s.Endpoint, s.fault)
	}
	return err
}

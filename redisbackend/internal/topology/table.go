package topology

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/routing"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// An Owner is a place for keys, as this client sees it.
type Owner struct {
	Node   *link.Node // the server that stands there, or last did
	Server uint64     // the only process there that may be used
	Term   uint64     // changes when its values may have been lost
	Fault  error      // why it does not serve, as far as that is known
	// Barrier, unless it is nil, must be passed by each write that the server applies.
	Barrier link.Barrier

	Known   bool // the topology has made up its mind about it
	Up      bool // it has keys
	Settled bool // all clients agree on that
	Suspect bool // this client does not use it for now
	Lost    bool // calls need not wait for it
}

// A State sums up an owner for people.
type State uint8

// The states, as redisbackend.State documents them.
const (
	Down State = iota
	Joining
	Up
	Suspect
	Unused
)

// State sums up the owner.
func (o *Owner) State() State {
	switch {
	case o.Lost || !o.Up && (o.Known || o.Suspect):
		return Down
	case o.Suspect:
		return Suspect
	case !o.Settled:
		return Joining
	}
	return Up
}

const (
	// NoLease is the LeaseEnd of a table that needs no lease.
	NoLease time.Duration = math.MaxInt64
	// LeasePerOwner is that of a table whose Route checks a lease for each owner.
	LeasePerOwner = NoLease - 1
)

// A Table is an immutable answer to where keys go. Calls know no other.
type Table struct {
	Router
	Owners []Owner
	Nodes  []*link.Node // all servers, with those that own no keys at present

	LeaseEnd time.Duration   // until when the table may be used
	Lapsed   routing.Verdict // for every key after that
	Epoch    uint64          // goes into values, beside the stamp

	// Barred, unless it is nil, is why this client must stay out of the fleet.
	Barred error

	Rollout bool // clients with another placement may be running
	Partial bool // some keys have no owner at all
}

// A Router is the part of a table that differs between topologies.
type Router interface {
	// Route returns the way to a key for a call that has begun by now.
	Route(now time.Duration, k wire.Key) routing.Route
	// Confirms reports whether a write that was sent by a route, and applied before
	// now, may be acknowledged.
	Confirms(now time.Duration, k wire.Key, sent routing.Route) bool
	// Steady reports whether every key can be written, but for those of suspects.
	Steady(now time.Duration) bool
	// Unowned returns the error for a key that has no owner in t.
	Unowned(t *Table, k wire.Key) error

	// Floor returns the earliest epoch from which an entry with its key's present
	// stamp counts. Accepts reports whether epoch is at least that, and is quicker.
	Floor(key string, stamp uint64) (epoch uint64)
	Accepts(key string, stamp, epoch uint64) bool
	// Guesses counts the times that an answer was too cautious for lack of knowledge.
	// A miss while it has moved may hide a value.
	Guesses() uint64

	// PlacesLike reports whether another router of the same topology is sure to give
	// every key the same stamp.
	PlacesLike(other Router) bool
	// Upholds reports whether all the keys that an earlier router served under a
	// stamp have stayed with it. Sample is any one of them.
	Upholds(earlier Router, sample wire.Key, stamp uint64) bool
}

// Link returns the link to an owner, or nil.
func (t *Table) Link(owner int) *link.Link {
	return t.Owners[owner].Node.LinkTo(t.Owners[owner].Server)
}

// Leased reports whether the lease that covers a key holds.
func (t *Table) Leased(now time.Duration, k wire.Key) bool {
	return now < t.LeaseEnd && (t.LeaseEnd != LeasePerOwner || t.Route(now, k).Verdict == routing.Serve)
}

// Fenced reports whether the lease has ended, and is not about to be renewed.
func (t *Table) Fenced(now time.Duration) bool {
	return now >= t.LeaseEnd && t.Lapsed != routing.Renewing
}

// Hopeless reports whether every key is Unreachable.
func (t *Table) Hopeless(now time.Duration) bool {
	return now >= t.LeaseEnd && t.Lapsed == routing.Unreachable
}

// Troubled reports whether some keys are out of reach, and not merely slow.
func (t *Table) Troubled(now time.Duration) bool {
	return t.Fenced(now) || slices.ContainsFunc(t.Owners, func(o Owner) bool { return o.Up && o.Suspect })
}

// Explain returns the error of a call that could not reach a key. Tried, unless
// it is nil, is the node of the last attempt, and cause what came of that.
func (t *Table) Explain(now time.Duration, k wire.Key, tried *link.Node, cause error) error {
	switch owner := t.Route(now, k).Owner; {
	case owner < 0:
		return t.Unowned(t, k)
	case now >= t.LeaseEnd:
		return t.NoQuorum()
	case tried != nil && cause != nil && t.Owners[owner].Fault == nil:
		return wire.Unavailable(tried.Wrap(cause).Error())
	default:
		return t.Owners[owner].Err()
	}
}

// Err returns the error of a call that the owner could not serve.
func (o *Owner) Err() error {
	return wire.Unavailable(o.Node.Wrap(cmp.Or(o.Fault, wire.ErrSilent)).Error())
}

// NoQuorum returns the error of a call that found no lease.
func (t *Table) NoQuorum() error {
	if t.Barred != nil {
		return wire.Unavailable(t.Barred.Error())
	}
	return t.Blame("too few nodes answer")
}

// Blame adds to a problem the fault of some owner.
func (t *Table) Blame(problem string) error {
	for _, o := range t.Owners {
		if o.Fault != nil {
			return wire.Unavailable(problem + "; " + o.Node.Wrap(o.Fault).Error())
		}
	}
	return wire.Unavailable(problem)
}

package store

import (
	"context"
	"time"

	"github.com/shardcache/shardcache/internal/expiry"
)

// TokenLife is how long a claim lasts after it was made or renewed. It is what
// the death of a loading process can cost the others.
const TokenLife = 1500 * time.Millisecond

// A Token names one load. It is random, and never zero.
type Token uint64

// State is what a key holds.
type State uint8

const (
	// Unreachable means that the store cannot tell just now.
	Unreachable State = iota
	// Missing means nothing that this namespace can use.
	Missing
	// Present means a value whose TTL has not run out.
	Present
	// Stale means a value whose TTL ran out less than [Spec.Grace] ago.
	Stale
	// NotFound means a record, made by a [Fill], that the key has no value.
	NotFound
)

// Found is what [Claimer.Look] saw under a key.
type Found struct {
	State State
	// Value is set for Present and Stale. It belongs to the caller.
	Value []byte
	// Loading is the token of the claim on the key, in any State, or zero. A claim
	// that is of no use to this namespace, as under another shape, may show as a
	// token that nobody holds, so that callers wait for it but never join it.
	Loading Token
	// TTL is a time for which a Present or NotFound entry was sure to last when
	// Look was called. It is only set if the namespace is watched, or under
	// [Spec.TTLs].
	TTL time.Duration
	// Age is how long ago a Present value was written. It is only set under
	// [Spec.Ages]. It may be zero for a value that was written without.
	Age time.Duration
	// Guard, if not nil, vouches that the namespace's listeners will hear of any
	// change to the key after this look. They may hear of it before Look returns.
	Guard *Guard
	// Seen is the store's own record of what it saw, for Claim.
	Seen uint64
}

// A Fill is the outcome of a load for one key.
type Fill struct {
	Key string
	// Value and TTL are stored as by Set, unless NotFound is set, which stores
	// that fact for the TTL instead. A TTL of zero or less removes the key.
	Value    []byte
	NotFound bool
	TTL      time.Duration
}

// A Coordinator is the part of a [Namespace] that lets processes share loads
// and keep copies.
type Coordinator interface {
	Claimer
	Watcher
}

// A Claimer lets processes share loads, and keeps a load from overwriting a newer write.
//
// A claim marks a key as being loaded. It leaves a value of its shape as it is, and
// Get and GetMany see neither it nor a Stale or NotFound entry. Every write to the
// key by any process, and Clear, destroys it for good. A claim is as fresh as a
// value: none is seen, renewed or filled by a call that starts after such a write
// returned nil.
//
// A cache can always ask its loader instead, so these calls do not wait for a
// store to recover: they give up on a key within about a quarter of a second.
// They return an error only for an ended context or a closed store.
type Claimer interface {
	// Look puts what keys[i] holds in found[i], which is zero when passed in.
	// It writes nothing. Keys may repeat.
	Look(ctx context.Context, keys []string, found []Found) error

	// Claim puts token on each of keys, which are distinct, for [TokenLife], unless
	// the key has a claim, or has gained a value or a NotFound record since Look
	// gave found[i]. It sets found[i].Loading to token where it succeeds, and
	// found[i].State to Unreachable where it cannot tell. Such a claim may still
	// land, after any write, so that key must not be claimed or filled with this
	// token again. The same goes for every key after an error.
	Claim(ctx context.Context, token Token, keys []string, found []Found) error

	// Renew restarts the life of token on those keys that still have it.
	Renew(ctx context.Context, token Token, keys []string) error

	// Release takes token off those keys that still have it.
	Release(ctx context.Context, token Token, keys []string) error

	// Fill carries out each fill whose key still has token, atomically with
	// taking it off, and drops the others.
	//
	// It may keep what the key holds under another shape, for the rest of that entry's
	// own life, so that two versions of a program do not undo each other's loads. It
	// must not if it removes the key, or if one is a value and the other NotFound.
	Fill(ctx context.Context, token Token, fills []Fill) error
}

// A Watcher tells of writes, so that a process can keep copies. The [Guard] that
// vouches for a copy comes from [Claimer.Look].
type Watcher interface {
	// Watch tells listener of changes under this namespace's name until stop is
	// called. It does no I/O, so the first looks may come without a guard. A write,
	// Fill or Clear through any namespace of the same Store and name, failed or not,
	// is told after it is done and before it returns. Other writes are told as far
	// as a [Guard] vouches for it.
	Watch(listener Listener) (stop func())

	// Changes returns a number that differs after each write to key or Clear through
	// any namespace of the same Store and name, by the time that Watch would tell of
	// it. It needs no Watch, does no I/O, and may now and then differ for other causes.
	Changes(key string) uint32
}

// A Listener hears of changes. Its methods are quick, do not call the store, and
// may be called from many goroutines, and when nothing has changed.
type Listener interface {
	// Changed says that a copy of key from an earlier Look may be out of date.
	Changed(key string)
	// Cleared says the same of every key.
	Cleared()
}

// MaxLag bounds how long a copy may be served after a write elsewhere made it
// out of date.
const MaxLag = 900 * time.Millisecond

// A Guard stands for one unbroken stream of change notices, such as a connection
// to one server. Copies that were made under it may be served while it holds.
// It is safe for concurrent use, and the zero value does not hold.
type Guard expiry.Lease

func (g *Guard) lease() *expiry.Lease { return (*expiry.Lease)(g) }

// Confirm says that every write acknowledged before at has been told to the
// listeners. That makes the guard hold until [MaxLag] after at. A store whose
// stream has lost a notice must Revoke the guard and start a new one.
func (g *Guard) Confirm(at time.Time) { g.lease().ExtendFrom(at, MaxLag) }

// Revoke ends the guard for good.
func (g *Guard) Revoke() { g.lease().Revoke() }

// Holds reports whether copies that were made under the guard may be served now.
func (g *Guard) Holds() bool { return g.lease().Holds() }

// HoldsAt is Holds for a caller that has just read the clock.
func (g *Guard) HoldsAt(now time.Time) bool { return g.lease().HoldsAt(now) }

// Package store is the interface between a shardcache.Cache and the place outside
// the process that holds its entries.
//
// A [Store] moves bytes and knows nothing of Go types. The codecs in this
// package turn a cache's keys and values into those bytes. Package storetest
// checks a Store against the contract, and package redisbackend fulfils it
// with Redis or Valkey.
//
// A store of your own needs only the three methods of [Basic]. [Adapt] supplies
// the rest of a [Namespace], or refuses it by name.
package store

import (
	"context"
	"math"
	"time"

	"github.com/shardcache/shardcache/store/internal/limit"
)

// The limits on encoded keys and values, in bytes. Callers keep to them, and a
// store accepts everything within them.
const (
	MaxKeySize   = 64 << 10
	MaxValueSize = limit.ValueSize // 16 MiB
)

// NoExpiry is the TTL of an entry that should stay until it is replaced or
// removed. A store that needs every entry to expire may give such an entry a
// long, finite life instead.
const NoExpiry time.Duration = math.MaxInt64

// A Store holds the entries of any number of named caches. Whoever made it
// closes it; a cache never does.
type Store interface {
	// Open returns the part of the store that belongs to one cache, or an
	// error that says why the store cannot serve such a cache. Any I/O that it
	// does is brief. The result holds nothing that needs releasing.
	Open(spec Spec) (Namespace, error)
}

// Spec describes the cache that asks for a [Namespace].
type Spec struct {
	// Name may hold any bytes. Namespaces of one name share their entries,
	// also across processes; those of different names share none. A store may
	// refuse the empty name.
	Name string

	// Shape identifies the encoding of the values. It is kept with each value
	// and is no part of the key: a value written under another shape is a
	// miss, and yet a write under any shape replaces or removes it. Only
	// [Claimer.Fill] may leave it beside its own.
	Shape uint64

	// Expires says that the cache gives its entries a TTL. A store that can
	// lose track of entries refuses a cache that does not.
	Expires bool

	// Grace is how long the store keeps a value after its TTL has run out, for
	// [Claimer.Look] alone. Namespaces of one name may differ in it.
	Grace time.Duration

	// Ages asks for [Found.Age].
	Ages bool

	// TTLs asks for [Found.TTL] though the namespace is not watched. See [Terms.TTLs].
	TTLs bool

	// Absences says that the cache stores [NotFound] records.
	Absences bool

	// Copies says that the cache has a local tier, which needs a [Guard].
	Copies bool
}

// A Namespace holds the entries of one cache. It is safe for concurrent use.
//
// A read that starts after a write returned nil never yields an older value,
// nor one whose TTL has run out. A miss is always allowed. A write that
// returns an error may still take effect, and otherwise removes the old value
// as soon as it can.
//
// Every wait obeys its context, and returns an error that wraps the context's.
// One caller's cancellation never fails another. Once the store is closed,
// calls return an error that wraps [ErrClosed].
//
// Keys and values may hold any bytes, and may be empty. Slices passed in are
// only lent: the store does not change them (the results of GetMany aside),
// and does not touch them once the call has returned, even with an error. It
// may keep key strings. Values handed out belong to the caller, who may keep
// or change them: the store does not touch them again, and no two overlap.
//
// A batch equals its single calls, made in no particular order and not
// atomically. If it fails for some keys only, the error is a [*BatchError];
// any other error applies to every key.
type Namespace interface {
	Basic
	Batcher
	Clearer
	Updater
	Scanner
	Coordinator

	// Terms says how the namespace departs from the above. They never change.
	Terms() Terms
}

// Basic is the part of a [Namespace] that every store has to write. [Adapt] makes
// the other parts optional.
type Basic interface {
	// Get returns the value of key, and whether there is one.
	Get(ctx context.Context, key string) (value []byte, found bool, err error)

	// Set stores value for ttl, which is positive.
	Set(ctx context.Context, key string, value []byte, ttl time.Duration) error

	// Delete removes key. An absent key is no error.
	Delete(ctx context.Context, key string) error
}

// A Batcher reads and writes many keys in one call.
type Batcher interface {
	// GetMany puts the value of keys[i] in values[i]. The caller passes as many
	// nil values as keys. A miss or a failure stays nil, and an empty value is
	// empty but not nil. Keys may repeat.
	GetMany(ctx context.Context, keys []string, values [][]byte) error

	// SetMany stores entries, whose keys are distinct.
	SetMany(ctx context.Context, entries []Entry) error

	// DeleteMany removes keys, which may repeat.
	DeleteMany(ctx context.Context, keys []string) error
}

// A Clearer can empty a namespace.
type Clearer interface {
	// Clear removes every entry of this name, whatever its shape, and nothing
	// else. Entries written while it runs may stay.
	Clear(ctx context.Context) error
}

// An Updater can change several keys in one atomic step.
type Updater interface {
	// Update is an atomic read-modify-write of keys, which are distinct, and from 1
	// to [MaxUpdateKeys] in number. It reads them at one instant, calls edit with a
	// [Cell] for each, and carries out all the writes that edit asks for, or none.
	// If a key no longer holds what was read, it starts over, for as long as ctx
	// allows. It returns edit's error as it is.
	//
	// Unlike Get, it never reports a miss for a key that it could not read. It
	// returns [ErrKeysApart], without calling edit, unless the keys live together.
	// After any other error the writes may yet take effect, but never twice.
	Update(ctx context.Context, keys []string, edit func(cells []Cell) error) error
}

// A Scanner can list its entries.
type Scanner interface {
	// Partitions divides the entries into parts that can be scanned at the same
	// time. A part that is out of reach is listed too, and its scan fails. A store
	// that cannot list its keys returns an error that wraps [errors.ErrUnsupported].
	Partitions(ctx context.Context) ([]Partition, error)
}

// Terms are the ways in which a [Namespace] may depart from its contract.
type Terms struct {
	// Bare says that other programs share the entries, so nothing is kept with a
	// value. A miss then means that there is none: a key that cannot be read gives
	// an error, and so should a value that does not decode. Shapes are not told
	// apart, only a Missing key can be claimed, and Open refuses Grace, Ages, and
	// a name that continues another after a colon.
	Bare bool

	// Durable says that the entries may exist nowhere else, so a failed Set keeps
	// the old value. A Delete whose caller has left is still carried out.
	Durable bool

	// Blind says that the store can neither list its keys nor hear of others'
	// writes. Clear returns [errors.ErrUnsupported], and no look has a guard.
	Blind bool

	// TTLs says that the store tells how long an entry has left: it honours
	// [Spec.TTLs] and [Cell.KeepTTL], and hands each [Cell] in with its TTL.
	TTLs bool

	// MaxKeySize is the limit on keys, which is at most the package's.
	MaxKeySize int

	// Lacks holds the optional interfaces that the store behind [Adapt] does not have.
	Lacks Capabilities
}

// An Entry is one write of a batch.
type Entry struct {
	Key   string
	Value []byte
	TTL   time.Duration // positive
}

// MaxUpdateKeys is the most keys that one Update takes.
const MaxUpdateKeys = 1024

// A Cell is one key of an Update.
type Cell struct {
	// Value comes as from GetMany, and goes back as to Set.
	Value []byte
	// Write asks to store Value for TTL. A TTL of zero or less removes the key.
	// Under [Terms.TTLs], TTL comes as the time that Value has left, or NoExpiry.
	Write bool
	TTL   time.Duration
	// KeepTTL asks that the new value run out exactly when the old one would have.
	// TTL is then an estimate of that.
	KeepTTL bool
}

// A Partition is the part of a namespace that one server holds.
type Partition struct {
	Name string
	// Scan calls visit with each entry that Get would find, until it returns false.
	// If Scan then returns nil, it has visited each entry that was there throughout
	// exactly once, and any other at most once. Visit may call the store.
	Scan func(ctx context.Context, visit func(key string, value []byte) bool) error
}

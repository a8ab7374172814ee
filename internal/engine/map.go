// Package engine is the bounded map behind every cache: shards of tables that share
// one capacity, with eviction, expiry and notices of removal.
//
// The layers above it build on three things. A [Meta] stays with an entry. A
// [Reservation] is the right to store a key later, which any write cancels.
// [Map.Transact] changes several keys at once.
package engine

import (
	"cmp"
	"errors"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/internal/counter"
	"github.com/shardcache/shardcache/internal/eviction"
	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/table"
)

// NoExpiry is the TTL of an entry that never expires.
const NoExpiry time.Duration = math.MaxInt64

// ErrUnequalKey is the error for a key that no map could find again.
var ErrUnequalKey = errors.New("shardcache: the key is not equal to itself (it holds a NaN), so it could never be read")

// Config describes a Map. The caller has validated it.
type Config[K comparable, V any] struct {
	Shards int
	// Place, if not nil, chooses a key's shard in place of the one that its hash gives.
	Place func(key K, byHash int) int
	// Bound is a number of entries, or their total weight if there is a Weigher. With
	// zero the map stores nothing, and only keeps reservations.
	Bound   int64
	Weigher func(K, V) int64
	heap    *heapScale[K, V] // set by BoundBy

	// TTL is the default life of an entry, or NoExpiry. TTLFunc takes its place if set.
	TTL     time.Duration
	TTLFunc func(K, V) time.Duration
	IdleTTL time.Duration
	// Grace is how long an expired entry is kept, for Stale, before it is reclaimed.
	Grace time.Duration

	// HasMeta lets entries have a Meta.
	HasMeta bool
	// Refreshes lets entries have a time at which they are due. RefreshAfter, if positive,
	// is that time for each value that is written.
	Refreshes    bool
	RefreshAfter time.Duration

	OnRemove func(K, V, Cause)
	Logger   *slog.Logger
	// ErrClosed is the error of calls on a closed map.
	ErrClosed error
}

// Map is a bounded map for use by many goroutines. It must not be copied after Init.
type Map[K comparable, V any] struct {
	shards []shard[K, V]
	// tables is embedded for its Lookup. A method that passed the call on could not be inlined.
	tables[K, V]

	ttl time.Duration // NoExpiry if there is none
	// idle is the idle TTL, or NoExpiry.
	idle                time.Duration
	ttlFunc             func(K, V) time.Duration
	weigher             func(K, V) int64
	heap                *heapScale[K, V] // nil unless the bound is in bytes
	onRemove            func(K, V, Cause)
	logger              *slog.Logger
	janitor             *expiry.Janitor
	capacity            atomic.Int64
	refreshAfter, grace time.Duration
	errClosed           error
	queue               *removalQueue

	_ [table.CacheLine]byte
	// room is capacity less the weight of all entries. A writer that takes it below
	// zero evicts until it no longer is, before it returns. A full cache bounded by
	// count swaps one entry for another, and so only reads it.
	room atomic.Int64
	_    [table.CacheLine]byte
}

type tables[K comparable, V any] = table.Shards[K, V]

// shard is a table with its own lock and eviction policy.
type shard[K comparable, V any] struct {
	table table.Table[K, V]

	// mu guards the fields below, and the table as that describes. It is released
	// only through Map.unlock. Whoever holds one shard's mu only ever tries another's,
	// but for a transaction, which takes all that it needs in order.
	mu        sync.Mutex
	weight    int64
	evictions uint64
	// nextVictim is the policy's guess, on the mutex's line so that it arrives with the lock.
	nextVictim  uint64
	balance     balance
	policy      eviction.Policy
	expirations uint64
	// nextExpiry is Map.reclaimAt, for those who do not hold mu.
	nextExpiry atomic.Int64
	reserved   reservations[K]
	index      int // in Map.shards
	_          [table.CacheLine - 40]byte
}

// Init prepares an empty map. One that is dropped without Close is collected like any other value.
func (m *Map[K, V]) Init(c *Config[K, V]) {
	*m = Map[K, V]{
		shards: make([]shard[K, V], c.Shards),
		tables: table.Shards[K, V]{
			Place: c.Place,
			Reads: counter.New(),
			Config: table.Config[K]{
				Hasher:    table.NewHasher[K](),
				Clock:     expiry.NewClock(),
				Idle:      c.IdleTTL,
				Weighted:  c.Weigher != nil,
				HasMeta:   c.HasMeta,
				Refreshes: c.Refreshes,
				Tight:     c.heap != nil,
				Trend:     eviction.NewTrend(c.Shards),
			},
		},
		ttl:          c.TTL,
		idle:         cmp.Or(c.IdleTTL, NoExpiry),
		ttlFunc:      c.TTLFunc,
		weigher:      c.Weigher,
		heap:         c.heap,
		onRemove:     c.OnRemove,
		logger:       c.Logger,
		refreshAfter: c.RefreshAfter,
		grace:        c.Grace,
		errClosed:    c.ErrClosed,
		queue:        new(removalQueue),
	}
	m.setCapacity(c.Bound)
	m.janitor = newJanitor(m)
	for i := range m.shards {
		s := &m.shards[i]
		m.Add(&s.table)
		s.policy.Init(&s.table, &s.table.Recency)
		s.nextExpiry.Store(int64(expiry.Never))
		s.index, s.balance.neighbour = i, int32(i)
	}
}

// Clock returns the clock that the map's deadlines are on.
func (m *Map[K, V]) Clock() *expiry.Clock { return &m.tables.Clock }

// Hash returns the map's hash of a key.
func (m *Map[K, V]) Hash(key K) uint64 { return m.Hasher.Hash(key) }

// Shards returns the number of shards.
func (m *Map[K, V]) Shards() int { return len(m.shards) }

// Err returns Config.ErrClosed once the map is closed, and nil before.
func (m *Map[K, V]) Err() error {
	if m.Closed.Load() {
		return m.errClosed
	}
	return nil
}

// route returns a key's shard and hash.
func (m *Map[K, V]) route(key K) (*shard[K, V], uint64) {
	index, hash := m.Route(key)
	return &m.shards[index], hash
}

// Get is Lookup for a caller that has no use for the Meta.
func (m *Map[K, V]) Get(key K) (value V, found bool) {
	_, _, found = m.Lookup(key, &value)
	return
}

// lock takes mu. It is held so briefly that polling for it beats the long
// pauses of sync.Mutex's own spinning.
func (s *shard[K, V]) lock() {
	const polls = 1000
	for range polls {
		if s.mu.TryLock() {
			return
		}
	}
	s.mu.Lock()
}

// unlock releases a shard, and does what every change to one calls for.
func (m *Map[K, V]) unlock(s *shard[K, V]) {
	if next := m.reclaimAt(s); next != expiry.Time(s.nextExpiry.Load()) {
		s.nextExpiry.Store(int64(next))
		m.janitor.Expect(next)
	}
	s.mu.Unlock()
	if m.Closed.Load() {
		m.discard(s)
	}
}

// Close drops all entries, without calling OnRemove. Afterwards reads miss and
// writes do nothing. It may be called at any time, and waits for nothing.
func (m *Map[K, V]) Close() {
	m.Closed.Store(true)
	m.janitor.Stop()
	for i := range m.shards {
		m.discard(&m.shards[i])
	}
}

// discard empties a shard of a closed cache. It must not wait for a Compute, so
// it leaves a locked shard to the holder, who comes here from unlock.
func (m *Map[K, V]) discard(s *shard[K, V]) {
	if s.mu.TryLock() {
		m.clearLocked(s)
		s.mu.Unlock()
	}
}

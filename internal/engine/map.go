// Package engine is the bounded map behind every cache: shards of tables that share
// one capacity, with eviction, expiry and notices of removal.
//
// The layers above it build on three things. A [Meta] stays with an entry. A
// [Reservation] is the right to store a key later, which any write cancels.
// [Map.Transact] changes several keys at once.
package engine

import (
	"errors"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v3"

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

	// TTL is the default life of an entry, or NoExpiry. TTLFunc takes its place if set.
	TTL     time.Duration
	TTLFunc func(K, V) time.Duration
	IdleTTL time.Duration
	// Grace is how long an expired entry is kept, for Stale, before it is reclaimed.
	Grace time.Duration

	// HasMeta lets entries have a Meta, and Leases lets that have a lease. Such a
	// map is read with Lookup, as Get knows of neither.
	HasMeta, Leases bool
	// RefreshAfter, if positive, gives each value a Meta that says when it is due.
	RefreshAfter time.Duration

	OnRemove func(K, V, Cause)
	Logger   *slog.Logger
	// ErrClosed is the error of calls on a closed map.
	ErrClosed error
}

// Map is a bounded map for use by many goroutines. It must not be copied after Init.
type Map[K comparable, V any] struct {
	shards       []shard[K, V]
	place        func(K, int) int // nil routes by hash
	config       table.Config[K]
	hits, misses *xsync.Counter
	closed       atomic.Bool
	timed        bool // most reads need the time

	ttl                 time.Duration // NoExpiry if there is none
	ttlFunc             func(K, V) time.Duration
	weigher             func(K, V) int64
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

// shard is a table with its own lock and eviction policy.
type shard[K comparable, V any] struct {
	table table.Table[K, V]

	// mu guards the fields below, and the table as that describes. It is released
	// only through Map.unlock. Whoever holds one shard's mu only ever tries another's,
	// but for a transaction, which takes all that it needs in order.
	mu                     sync.Mutex
	weight                 int64
	evictions, expirations uint64
	balance                balance
	policy                 eviction.Policy
	// nextExpiry is Map.reclaimAt, for those who do not hold mu.
	nextExpiry atomic.Int64
	reserved   reservations[K]
	index      int // in Map.shards
	_          [table.CacheLine - 32]byte
}

// Init prepares an empty map. One that is dropped without Close is collected like any other value.
func (m *Map[K, V]) Init(c *Config[K, V]) {
	*m = Map[K, V]{
		shards: make([]shard[K, V], c.Shards),
		place:  c.Place,
		config: table.Config[K]{
			Hasher:   table.NewHasher[K](),
			Clock:    expiry.NewClock(),
			Idle:     c.IdleTTL,
			Weighted: c.Weigher != nil,
			HasMeta:  c.HasMeta,
		},
		hits:         xsync.NewCounter(),
		misses:       xsync.NewCounter(),
		timed:        c.TTL != NoExpiry || c.IdleTTL > 0 || c.RefreshAfter > 0 || c.Leases,
		ttl:          c.TTL,
		ttlFunc:      c.TTLFunc,
		weigher:      c.Weigher,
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
		s.table.Init(&m.config)
		s.policy.Init(&s.table, &s.table.Recency)
		s.nextExpiry.Store(int64(expiry.Never))
		s.index, s.balance.neighbour = i, int32(i)
	}
}

// Clock returns the clock that the map's deadlines are on.
func (m *Map[K, V]) Clock() *expiry.Clock { return &m.config.Clock }

// Hash returns the map's hash of a key.
func (m *Map[K, V]) Hash(key K) uint64 { return m.config.Hasher.Hash(key) }

// Shards returns the number of shards.
func (m *Map[K, V]) Shards() int { return len(m.shards) }

// Err returns Config.ErrClosed once the map is closed, and nil before.
func (m *Map[K, V]) Err() error {
	if m.closed.Load() {
		return m.errClosed
	}
	return nil
}

// route returns a key's shard and hash.
func (m *Map[K, V]) route(key K) (*shard[K, V], uint64) {
	hash := m.config.Hasher.Hash(key)
	s := &m.shards[table.ShardOf(hash, len(m.shards))]
	if m.place != nil {
		s = m.placed(key, hash)
	}
	return s, hash
}

// placed returns the shard that Config.Place gives a key.
func (m *Map[K, V]) placed(key K, hash uint64) *shard[K, V] {
	return &m.shards[m.place(key, table.ShardOf(hash, len(m.shards)))]
}

// Get returns the value for key, unless it is absent or has expired. It takes
// no lock and allocates nothing.
func (m *Map[K, V]) Get(key K) (value V, found bool) {
	if m.closed.Load() {
		return value, false
	}
	// This is route with one call fewer in the usual case.
	hash := m.config.Hasher.Hash(key)
	s := &m.shards[table.ShardOf(hash, len(m.shards))]
	if m.place != nil {
		s = m.placed(key, hash)
	}
	// Midway through reading the clock, the processor waits for all earlier work.
	// Between the hash and the lookup, each of those overlaps one half of it.
	now := expiry.Unread
	if m.timed {
		now = m.config.Clock.Now()
	}
	value, found = s.table.Get(key, hash, now)
	if found {
		m.hits.Add(1)
	} else {
		m.misses.Add(1)
	}
	return value, found
}

// GetMany is Get for each key. It returns the keys that are missing, if asked to.
// Keys share readings of the clock and the counting, both of which would keep their
// cache misses from overlapping.
func (m *Map[K, V]) GetMany(keys []K, listMissing bool) (values map[K]V, missing []K) {
	const keysPerReading = 64
	values = make(map[K]V, len(keys))
	now, hits := expiry.Unread, 0
	for i, key := range keys {
		if m.timed && i%keysPerReading == 0 {
			now = m.config.Clock.Now()
		}
		s, hash := m.route(key)
		if value, found := s.table.Get(key, hash, now); found {
			values[key] = value
			hits++
		} else if listMissing {
			missing = append(missing, key)
		}
	}
	m.hits.Add(int64(hits))
	if hits < len(keys) {
		m.misses.Add(int64(len(keys) - hits))
	}
	return values, missing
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
	if m.closed.Load() {
		m.discard(s)
	}
}

// Close drops all entries, without calling OnRemove. Afterwards reads miss and
// writes do nothing. It may be called at any time, and waits for nothing.
func (m *Map[K, V]) Close() {
	m.closed.Store(true)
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

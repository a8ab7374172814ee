// Package table is the hash table of one shard. Reads take no lock, an
// overwrite locks only its own slot, and all else runs under the shard's mutex.
//
// # Terms
//
//   - A slot holds one entry in place, behind a state word with a version. A
//     reader copies what it needs and trusts the copy if the version stood still.
//   - A group describes eight slots: a 7-bit tag of each one's hash, and counts of
//     the entries that found the group full and went on to the next.
//   - A segment is an array of groups with their slots, probed linearly. An entry
//     never moves within its segment, and removal leaves no tombstone.
//   - The directory maps the top bits of a hash to a segment (extendible hashing).
//
// # Growing and shrinking
//
// A segment that is too full or too empty is rebuilt: copied into a new one,
// split in two or merged with its sibling. Segments have a bounded size, so a
// rebuild takes bounded time. The old slots are frozen and stay readable: whoever
// still looks at them began before the new ones were published, when the old
// ones were current.
//
// # Locking
//
// The methods of [Shards], and Read, Peek, Inspect, Postpone, Current, Lines and Overwrite, may be
// called at any time. Every other method needs the shard's mutex.
package table

import (
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/internal/eviction"
	"github.com/shardcache/shardcache/internal/expiry"
)

// CacheLine is the padding that keeps written words away from those that every hit reads.
const CacheLine = 64

// Config is what the tables of one cache have in common.
type Config[K comparable] struct {
	Hasher Hasher[K]
	Clock  expiry.Clock
	// Idle, if positive, is how far a hit pushes an entry's deadline out.
	Idle time.Duration
	// Weighted tables keep a weight for each entry; in others it is 1.
	Weighted bool
	// HasMeta makes a table keep a Meta for each entry; otherwise that is nil.
	HasMeta bool
	// Refreshes makes a table keep a RefreshAt for each entry; otherwise that is never.
	Refreshes bool
	// Tight tables rebuild more often, to stay close to SlotBytes for each entry.
	Tight bool
	// Trend is kept for the eviction policies.
	Trend *eviction.Trend
	// Expected is the number of entries at which a table will probably stop
	// growing, or zero. It only saves the table from growing past it.
	Expected atomic.Int64
	// Incoming is the number of entries that a table is about to get, or zero. It
	// grows towards that in a few large steps.
	Incoming atomic.Int64
}

// An EntrySpec says how long an entry stays and how much room it takes.
type EntrySpec struct {
	// Deadline is when the entry expires.
	Deadline expiry.Time
	// Limit is the latest that hits may push Deadline to.
	Limit expiry.Time
	// RefreshAt is when hits start to report that the entry is due to be renewed.
	RefreshAt expiry.Time
	Weight    int64
	Meta      *Meta
}

// Entry is a copy of what a slot held.
type Entry[K comparable, V any] struct {
	Key      K
	Value    V
	Deadline expiry.Time
	Weight   int64
	Meta     *Meta
}

// Table maps keys to values with their specs and eviction marks. It must not be
// copied after Init.
type Table[K comparable, V any] struct {
	directory atomic.Pointer[directory]
	// only is the directory's segment if it has just one, and otherwise nil. It
	// saves a lookup two dependent loads.
	only   atomic.Pointer[segment]
	config *Config[K]
	layout layout[K, V]
	// Recency is the eviction policy's clock, by which hits update marks.
	Recency eviction.Clock
	// extras is set if segments keep anything beside their slots, and checked if a hit needs some of it.
	extras, checked bool
	_               [CacheLine - 42]byte
	// spare is the box of the last large entry to leave, for the next to come.
	spare *box[K, V]
	_     [CacheLine - 8]byte // starts the shard's written words on a line of their own

	count int
}

// Init prepares an empty table, which holds no memory of its own.
func (t *Table[K, V]) Init(config *Config[K]) {
	t.config, t.checked = config, config.HasMeta || config.Refreshes || config.Idle > 0
	t.extras = t.checked || config.Weighted
	t.layout = newLayout[K, V]()
	t.publish(func() { t.directory.Store(emptyDirectory) })
}

func (t *Table[K, V]) segment(hash uint64) *segment {
	if s := t.only.Load(); s != nil {
		return s
	}
	return t.directory.Load().segment(hash)
}

// publish runs a change to the directory. The shortcut is off meanwhile, or it
// could lead a reader to an old segment after a write had reached the new one.
func (t *Table[K, V]) publish(change func()) {
	t.only.Store(nil)
	change()
	if s := t.directory.Load().segment(0); s.depth == 0 {
		t.only.Store(s)
	}
}

// sizeOf returns the number of entries in a segment. One that is alone goes by
// the table's count, which spares each insert a cache line that other cores write.
func (t *Table[K, V]) sizeOf(s *segment) int {
	if s.depth == 0 {
		return t.count
	}
	return s.count
}

func (t *Table[K, V]) addToSize(s *segment, delta int) {
	t.count += delta
	if s.depth > 0 {
		s.count += delta
	}
}

// Len returns the number of entries, expired or not.
func (t *Table[K, V]) Len() int { return t.count }

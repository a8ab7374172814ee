package engine

import "github.com/shardcache/shardcache/internal/eviction"

const (
	// balanceWindow is the number of evictions over which a shard compares itself
	// with one neighbour. It is long enough that chance alone almost never makes
	// evenly loaded shards look different.
	balanceWindow = 128
	// A shard of fewer entries than that, as when they are heavy, takes its own
	// size for a window, and at least this. One spare entry matters more there
	// than a false alarm, which only ever takes unused entries.
	minBalanceWindow = 4
	// A shard takes room from a neighbour whose entries stay this many times as long.
	balanceRatio = 2
	// A quiet neighbour may be using all that it has. After this many windows
	// in which it gave nothing, the next one gets a turn.
	maxFruitless = 8
)

// balance moves room from quiet shards to busy ones. A full shard evicts its own
// entries, so without it shards would keep for ever the sizes that they had when
// the cache filled, wherever the traffic went.
type balance struct {
	arrivals uint32 // new keys so far; it wraps
	// neighbour is the shard being watched, and neighbourArrivals its count when
	// the window began.
	neighbour           int32
	neighbourArrivals   uint32
	window, untilReview uint8
	// credit is how many more times this window may ask the neighbour for room.
	credit    uint8
	fruitless uint8
}

// borrowLocked evicts an unused entry of a quieter shard in place of one of
// s's own, if there is one. It returns the weight freed.
func (m *Map[K, V]) borrowLocked(s *shard[K, V], removed *Removals[K, V]) (freed int64) {
	b := &s.balance
	if b.untilReview == 0 {
		m.reviewLocked(s)
	}
	b.untilReview--
	if b.credit == 0 {
		return 0
	}
	b.credit--
	donor := &m.shards[b.neighbour]
	if !donor.mu.TryLock() {
		return 0
	}
	if donor.table.Len() > 0 {
		if ref, hash := donor.policy.Idle(); ref != eviction.NoRef {
			freed = m.evictLocked(donor, ref, hash, removed)
			donor.policy.Trim()
			b.fruitless = 0
		}
	}
	m.unlock(donor)
	return freed
}

// reviewLocked ends a window. It keeps a neighbour that proved quiet, and
// otherwise starts to watch the next one that has entries.
func (m *Map[K, V]) reviewLocked(s *shard[K, V]) {
	b := &s.balance
	ended := int64(b.window)
	b.window = uint8(min(max(s.table.Len(), minBalanceWindow), balanceWindow))
	b.untilReview, b.credit = b.window, 0
	if entries, arrivals := m.glance(b.neighbour); entries > 0 && b.fruitless < maxFruitless {
		// An entry stays for about entries/arrivals windows.
		arrived := int64(arrivals - b.neighbourArrivals)
		if int64(entries)*ended > balanceRatio*int64(s.table.Len())*arrived {
			b.neighbourArrivals, b.credit = arrivals, uint8(min(entries/8+minBalanceWindow, int(b.window)))
			b.fruitless++
			return
		}
	}
	b.fruitless = 0
	for range m.shards {
		b.neighbour = (b.neighbour + 1) % int32(len(m.shards))
		if entries, arrivals := m.glance(b.neighbour); entries > 0 {
			b.neighbourArrivals = arrivals
			return
		}
	}
}

// glance returns a shard's size and arrivals. One that is locked, as the
// caller's own is, looks empty.
func (m *Map[K, V]) glance(index int32) (entries int, arrivals uint32) {
	if s := &m.shards[index]; s.mu.TryLock() {
		entries, arrivals = s.table.Len(), s.balance.arrivals
		m.unlock(s)
	}
	return entries, arrivals
}

package engine

import (
	"math/rand/v2"

	"github.com/shardcache/shardcache/internal/eviction"
	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/table"
)

// maxEntryWeight keeps the debts of many writers at once from overflowing Map.room.
const maxEntryWeight = 1 << 48

func (m *Map[K, V]) setCapacity(bound int64) {
	m.room.Add(bound - m.capacity.Swap(bound))
	if m.weigher == nil {
		m.Expected.Store(bound / int64(len(m.shards)))
	}
}

// makeRoomLocked tries to free room for a new entry of weight need. It returns the
// weight freed, which it has not added to the cache's room.
//
// It evicts one entry at most, and leaves the rest to evictToBound. A heavy entry thus
// takes the worst of all shards, where it would otherwise empty its own.
func (m *Map[K, V]) makeRoomLocked(s *shard[K, V], need int64, now expiry.Time, removed *Removals[K, V]) (freed int64) {
	s.balance.arrivals++
	if m.reached(m.reclaimAt(s), &now) {
		freed = m.expireLocked(s, now, removed)
	}
	// Expired entries go before live ones, and evictToBound finds them in any shard.
	if need <= freed || need-freed <= m.room.Load() || s.table.Len() == 0 || m.reached(m.janitor.Due(), &now) {
		return freed
	}
	if borrowed := m.borrowLocked(s, removed); borrowed > 0 {
		return freed + borrowed
	}
	ref, hash := s.policy.Victim(eviction.NoRef)
	return freed + m.evictLocked(s, ref, hash, removed)
}

func (m *Map[K, V]) evictLocked(s *shard[K, V], ref eviction.Ref, hash uint64, removed *Removals[K, V]) int64 {
	var old table.Entry[K, V]
	s.table.Evict(ref, hash, &old)
	return m.evicted(s, removed, &old)
}

// evicted is dropped for an entry that left to make room.
func (m *Map[K, V]) evicted(s *shard[K, V], removed *Removals[K, V], old *table.Entry[K, V]) int64 {
	cause := Evicted
	if m.grace > 0 {
		cause = m.causeOf(old.Deadline, expiry.Unread, cause)
	}
	return m.dropped(s, removed, old, cause)
}

// evictToBound removes entries from any shard until the cache is within its bound.
// It spares the key that the caller has just written to home, unless a Resize has
// since made it too heavy.
func (m *Map[K, V]) evictToBound(home *shard[K, V], key K, hash uint64, removed *Removals[K, V]) {
	// Each shard owes one victim a round. An empty one passes its share on, or
	// each victim could cost a visit to every shard.
	now, owed := expiry.Unread, 0
	for next := rand.IntN(len(m.shards)); m.room.Load() < 0 && !m.Closed.Load(); {
		if m.reached(m.janitor.Due(), &now) {
			next = m.expireSome(now, next, removed)
			continue
		}
		next = (next + 1) % len(m.shards)
		s := &m.shards[next]
		s.lock()
		for owed++; owed > 0; owed-- {
			spare, victims := eviction.NoRef, s.table.Len()
			if s == home && (victims > 1 || s.weight <= m.capacity.Load()) {
				if spare = s.table.RefOf(key, hash); spare != eviction.NoRef {
					victims--
				}
			}
			if victims == 0 || !m.claimDebt() {
				break
			}
			ref, victimHash := s.policy.Victim(spare)
			m.room.Add(m.evictLocked(s, ref, victimHash, removed) - 1)
			s.policy.Trim()
		}
		m.unlock(s)
	}
}

// claimDebt credits the cache, if it is overdrawn, with the first unit of an
// eviction to come, so that two writers never both evict for one entry too many.
// Under weights they still may, which costs only a miss.
func (m *Map[K, V]) claimDebt() bool {
	for room := m.room.Load(); room < 0; room = m.room.Load() {
		if m.room.CompareAndSwap(room, room+1) {
			return true
		}
	}
	return false
}

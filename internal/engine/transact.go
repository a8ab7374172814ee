package engine

import (
	"slices"
	"time"

	"github.com/shardcache/shardcache/internal/expiry"
)

// FewKeys is the size up to which a transaction needs no memory but its cells.
const FewKeys = 8

// A Cell is one key of a transaction.
type Cell[K comparable, V any] struct {
	Key   K
	Value V
	Found bool
	// End is when the value that was read runs out, IdleTTL aside.
	End expiry.Time

	// Written asks to store Value for TTL. A TTL of zero or less removes the key.
	Written bool
	TTL     time.Duration
	// KeepEnd makes a written value run out at End, of which TTL is then an estimate.
	KeepEnd bool
	// Tags go with a written value.
	Tags []*Tag

	shard     *shard[K, V]
	hash      uint64
	existed   bool
	draft     Draft
	overdrawn bool
}

// Transact reads the cells' keys at one instant, and calls run with no lock held.
// It then makes all the writes that run asked for, or reports a conflict and makes none.
//
// It locks the keys' shards twice: to read and pin the keys, and to write them if
// they are still pinned. Every write unpins its key. Expiry, eviction and tags do not, and
// show as a key that has gone. Callers take turns, so a key has one pin at most.
func (m *Map[K, V]) Transact(cells []Cell[K, V], run func() error, removed *Removals[K, V]) (conflict bool, err error) {
	order := make([]int, 0, FewKeys)
	for i := range cells {
		c := &cells[i]
		s, hash := m.route(c.Key)
		*c = Cell[K, V]{Key: c.Key, shard: s, hash: hash}
		order = append(order, s.index)
	}
	slices.Sort(order)
	order = slices.Compact(order)

	m.lockAll(order)
	for i := range cells {
		m.pinLocked(&cells[i])
	}
	m.unlockAll(order)

	ready := false
	defer func() { // also after a panic
		m.lockAll(order)
		if ready {
			conflict = !m.commitLocked(cells, removed)
		}
		for i := range cells {
			c := &cells[i]
			delete(c.shard.reserved.pinned, c.Key)
			c.shard.releaseLocked(c.Key, c.hash)
		}
		m.unlockAll(order)
		for i := range cells {
			if c := &cells[i]; c.overdrawn {
				m.evictToBound(c.shard, c.Key, c.hash, removed)
			}
		}
	}()
	if err := run(); err != nil {
		return false, err
	}
	for i := range cells {
		if c := &cells[i]; c.Written && c.TTL > 0 {
			if c.draft = m.Draft(c.Key, &c.Value, c.TTL); c.KeepEnd {
				m.EndBy(&c.draft, c.End)
			}
			if m.Tag(&c.draft, c.Tags); m.tooHeavy(c.draft.spec.Weight) {
				return false, m.weightError(c.Key, &c.Value, c.draft.spec.Weight)
			}
		}
	}
	ready = true
	return false, m.Err()
}

func (m *Map[K, V]) lockAll(order []int) {
	for _, index := range order {
		m.shards[index].lock()
	}
}

func (m *Map[K, V]) unlockAll(order []int) {
	for _, index := range order {
		m.unlock(&m.shards[index])
	}
}

func (m *Map[K, V]) pinLocked(c *Cell[K, V]) {
	s := c.shard
	if s.reserved.pinned == nil {
		s.reserved.pinned = map[K]struct{}{}
	}
	s.reserved.pinned[c.Key] = struct{}{}
	s.table.Hold(c.Key, c.hash)
	var value V
	meta, found := s.table.Read(c.Key, c.hash, &value)
	if c.existed = found && m.isValue(meta); c.existed {
		e, _ := s.table.Inspect(c.Key, c.hash)
		c.Value, c.Found, c.End = value, true, e.Limit
	}
}

// releaseLocked lets overwrites at a key again, unless a transaction has pinned it.
func (s *shard[K, V]) releaseLocked(key K, hash uint64) {
	if _, pinned := s.reserved.pinned[key]; !pinned {
		s.table.Release(key, hash)
	}
}

// commitLocked carries out the writes, unless a key has changed.
func (m *Map[K, V]) commitLocked(cells []Cell[K, V], removed *Removals[K, V]) bool {
	for i := range cells {
		c := &cells[i]
		_, pinned := c.shard.reserved.pinned[c.Key]
		_, meta, found := c.shard.table.Peek(c.Key, c.hash)
		if !pinned || c.existed != (found && m.isValue(meta)) {
			return false
		}
	}
	for i := range cells {
		switch c := &cells[i]; {
		case !c.Written:
		case c.TTL <= 0:
			m.deleteLocked(c.shard, c.Key, c.hash, expiry.Unread, removed)
		default:
			// Only a Resize can have made it too heavy since, and that is an eviction.
			c.overdrawn, _ = m.storeLocked(c.shard, c.Key, c.hash, &c.Value, &c.draft, removed)
		}
	}
	return true
}

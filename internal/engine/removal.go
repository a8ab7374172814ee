package engine

import (
	"cmp"
	"log/slog"
	"runtime/debug"

	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/table"
)

// Cause is why a value left the map. It is numbered as shardcache.Cause is.
type Cause int

// The causes, which package shardcache describes.
const (
	Deleted Cause = iota + 1
	Replaced
	Expired
	Evicted
)

type removal[K comparable, V any] struct {
	key   K
	value V
	cause Cause
}

// Removals holds what was removed under a lock, until OnRemove can be told. The
// first needs no allocation, and most writes have no more.
type Removals[K comparable, V any] struct {
	first removal[K, V]
	rest  []removal[K, V]
}

func (r *Removals[K, V]) any() bool { return r.first.cause != 0 }

// causeOf returns Expired if the deadline has passed, and otherwise cause.
func (m *Map[K, V]) causeOf(deadline, now expiry.Time, cause Cause) Cause {
	if m.tables.Clock.Passed(deadline, now) {
		return Expired
	}
	return cause
}

// dropped accounts for an entry that has left a locked shard's table. It
// returns the weight freed, which the caller uses or adds to the cache's room.
func (m *Map[K, V]) dropped(s *shard[K, V], removed *Removals[K, V], old *table.Entry[K, V], cause Cause) int64 {
	m.record(s, removed, old, cause)
	s.weight -= old.Weight
	return old.Weight
}

// record counts a removal from a locked shard, and queues it for OnRemove.
func (m *Map[K, V]) record(s *shard[K, V], removed *Removals[K, V], old *table.Entry[K, V], cause Cause) {
	switch cause {
	case Evicted:
		s.evictions++
	case Expired:
		s.expirations++
	}
	switch {
	case m.onRemove == nil || old.Meta.IsAbsent():
	case !removed.any():
		removed.first = removal[K, V]{old.Key, old.Value, cause}
	default:
		removed.rest = append(removed.rest, removal[K, V]{old.Key, old.Value, cause})
	}
}

// Notify calls OnRemove for what was removed. The caller holds no lock.
func (m *Map[K, V]) Notify(removed *Removals[K, V]) {
	if removed.any() {
		m.notifyEach(removed)
	}
}

func (m *Map[K, V]) notifyEach(removed *Removals[K, V]) {
	m.notify(removed.first.key, removed.first.value, removed.first.cause)
	for _, r := range removed.rest {
		m.notify(r.key, r.value, r.cause)
	}
}

// notify calls OnRemove, with no lock held. A panic is logged and goes no
// further: it has nothing to do with whichever call happened to evict the
// entry, and after an expiry there is no caller at all.
func (m *Map[K, V]) notify(key K, value V, cause Cause) {
	defer func() {
		if p := recover(); p != nil {
			m.Log().Error("shardcache: OnRemove panicked",
				"panic", p, "stack", string(debug.Stack()))
		}
	}()
	m.onRemove(key, value, cause)
}

// Log returns the logger for faults that have no caller to go to.
func (m *Map[K, V]) Log() *slog.Logger { return cmp.Or(m.logger, slog.Default()) }

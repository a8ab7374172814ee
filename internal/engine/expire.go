package engine

import (
	"time"
	"weak"

	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/table"
)

// sweepBatch is how many groups of a table the janitor clears before it lets
// writers have the lock.
const sweepBatch = 32

// maxQueuedExpiries is how far OnRemove may fall behind the janitor.
const maxQueuedExpiries = 1 << 16

// sweepPause is the least time between two sweeps.
const sweepPause = 100 * time.Millisecond

// newJanitor returns a janitor for m that does not keep m alive.
func newJanitor[K comparable, V any](m *Map[K, V]) *expiry.Janitor {
	weakMap := weak.Make(m)
	return expiry.NewJanitor(m.tables.Clock, sweepPause, func() bool {
		m := weakMap.Value()
		if m != nil {
			m.sweep(m.notifyExpired)
		}
		return m != nil
	})
}

// notifyExpired keeps a slow OnRemove from holding up the janitor. Once the queue is
// full, the janitor makes the calls itself, and so waits for them.
func (m *Map[K, V]) notifyExpired(removed *Removals[K, V]) {
	if m.Queued() < maxQueuedExpiries {
		m.NotifyLater(removed)
	} else {
		m.Notify(removed)
	}
}

// sweep removes every entry that had expired when it began.
func (m *Map[K, V]) sweep(notify func(*Removals[K, V])) {
	now := m.tables.Clock.Now()
	for i := range m.shards {
		for s := &m.shards[i]; s.due(now) && !m.Closed.Load(); {
			var removed Removals[K, V]
			m.expire(s, now, sweepBatch, &removed)
			notify(&removed)
		}
	}
	m.janitor.Refresh(m.nextExpiry)
}

// expireSome clears one due group, looking from the shard at start onwards, and
// returns where to look next. If there is none, it tells the janitor so.
func (m *Map[K, V]) expireSome(now expiry.Time, start int, removed *Removals[K, V]) (next int) {
	for i := range m.shards {
		if next = (start + i) % len(m.shards); m.shards[next].due(now) {
			m.expire(&m.shards[next], now, 1, removed)
			return next
		}
	}
	m.janitor.Refresh(m.nextExpiry)
	return start
}

// expire clears up to this many due groups of a shard.
func (m *Map[K, V]) expire(s *shard[K, V], now expiry.Time, groups int, removed *Removals[K, V]) {
	s.lock()
	var freed int64
	for ; groups > 0 && m.reclaimAt(s) <= now; groups-- {
		freed += m.expireLocked(s, now, removed)
	}
	m.room.Add(freed)
	m.unlock(s)
}

// expireLocked clears one due group, and returns the weight freed.
func (m *Map[K, V]) expireLocked(s *shard[K, V], now expiry.Time, removed *Removals[K, V]) (freed int64) {
	s.table.Expire(now-expiry.Time(m.grace), func(old table.Entry[K, V]) { freed += m.dropped(s, removed, &old, Expired) })
	s.policy.Trim()
	return freed
}

// reached reports whether it is time to reclaim, which need not be exact. If it needs
// the time and *now is expiry.Unread, it takes a reading.
func (m *Map[K, V]) reached(at expiry.Time, now *expiry.Time) bool {
	return at <= *now && at <= m.read(now)
}

func (m *Map[K, V]) read(now *expiry.Time) expiry.Time {
	if *now == expiry.Unread {
		*now = m.tables.Clock.Recent()
	}
	return *now
}

// reclaimAt returns a time before which a locked shard has nothing to reclaim.
func (m *Map[K, V]) reclaimAt(s *shard[K, V]) expiry.Time { return s.table.NextExpiry().Add(m.grace) }

func (s *shard[K, V]) due(now expiry.Time) bool { return expiry.Time(s.nextExpiry.Load()) <= now }

func (m *Map[K, V]) nextExpiry() expiry.Time {
	next := expiry.Never
	for i := range m.shards {
		next = min(next, expiry.Time(m.shards[i].nextExpiry.Load()))
	}
	return next
}

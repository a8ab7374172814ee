package engine_test

import (
	"maps"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
)

type modelEntry struct {
	value           int
	deadline, limit time.Time
}

// A model is a plain map that follows a cache. It cannot predict which entries
// are evicted, so it learns that from OnRemove and checks that it was justified.
type model struct {
	t       *testing.T
	options intOptions
	entries map[int]modelEntry
	// leaving are the values that OnRemove must still be told of, with the cause.
	leaving map[int]shardcache.Cause
	// sleeps shows the race detector that a sweep comes after the steps before it.
	sleeps atomic.Int32
}

func (m *model) weight() (total int64) {
	for key, entry := range m.entries {
		if m.options.Weigher == nil {
			total++
		} else {
			total += m.options.Weigher(key, entry.value)
		}
	}
	return total
}

func (m *model) get(key int, use bool) (int, bool) {
	entry, found := m.entries[key]
	if !found || !time.Now().Before(entry.deadline) {
		return 0, false
	}
	if idleUntil := time.Now().Add(m.options.IdleTTL); use && m.options.IdleTTL > 0 {
		if entry.deadline = entry.limit; idleUntil.Before(entry.limit) {
			entry.deadline = idleUntil
		}
		m.entries[key] = entry
	}
	return entry.value, true
}

func (m *model) remove(key int, cause shardcache.Cause) {
	if _, live := m.get(key, false); !live {
		cause = shardcache.Expired
	}
	if entry, found := m.entries[key]; found {
		m.leaving[entry.value] = cause
		delete(m.entries, key)
	}
}

func (m *model) set(key, value int, ttl time.Duration) {
	if ttl <= 0 {
		m.remove(key, shardcache.Deleted)
		return
	}
	m.remove(key, shardcache.Replaced)
	m.entries[key] = modelEntry{value, time.Now().Add(ttl), time.Now().Add(ttl)}
	m.get(key, true)
}

func (m *model) onRemove(key, value int, cause shardcache.Cause) {
	m.sleeps.Load()
	want, expected := m.leaving[value]
	delete(m.leaving, value)
	if !expected {
		require.Equal(m.t, m.entries[key].value, value)
		want = shardcache.Expired
		if _, live := m.get(key, false); live {
			want = shardcache.Evicted
			require.True(m.t, m.options.Weigher != nil || len(m.entries) > m.options.MaxEntries, "evicted with room to spare")
		}
		delete(m.entries, key)
	}
	require.Equal(m.t, want, cause)
}

func (m *model) step(l *intLocal, op, key, value int, ttl time.Duration) {
	want, present := m.get(key, false)
	switch op {
	case 0, 1, 2:
		m.set(key, value, shardcache.NoExpiry)
		l.Set(key, value)
	case 3, 4, 5, 6:
		m.set(key, value, ttl)
		l.SetWithTTL(key, value, ttl)
	case 7, 8, 9:
		m.get(key, true)
		got, found := l.Get(key)
		require.Equal(m.t, []any{want, present}, []any{got, found})
	case 10:
		m.remove(key, shardcache.Deleted)
		require.Equal(m.t, present, l.Delete(key))
	case 11, 12:
		l.Compute(key, func(old int, found bool) (int, shardcache.Op) {
			require.Equal(m.t, []any{want, present}, []any{old, found})
			m.get(key, true)
			op := shardcache.Op(value % 3)
			switch op {
			case shardcache.Store:
				m.set(key, value, shardcache.NoExpiry)
			case shardcache.Remove:
				m.remove(key, shardcache.Deleted)
			}
			return value, op
		})
	case 13, 14:
		m.sleeps.Add(1)
		elapse(ttl / 4)
	case 15:
		if key == 0 {
			for key := range m.entries {
				m.remove(key, shardcache.Deleted)
			}
			l.Clear()
		}
	}
	require.Empty(m.t, m.leaving)
	require.Len(m.t, m.entries, l.Len())
	require.LessOrEqual(m.t, m.weight(), max(m.options.MaxWeight, int64(m.options.MaxEntries)))
}

func FuzzLocalAgainstAModel(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for setup := range 32 {
		script := make([]byte, 3*600)
		_, _ = random.Read(script)
		f.Add(uint8(setup), script)
	}
	f.Fuzz(func(t *testing.T, setup uint8, script []byte) {
		synctest.Test(t, func(t *testing.T) {
			m := &model{t: t, entries: map[int]modelEntry{}, leaving: map[int]shardcache.Cause{}}
			m.options = intOptions{MaxEntries: []int{3, 40}[setup&1], Shards: []int{1, 7}[setup>>1&1], OnRemove: m.onRemove}
			if setup&4 != 0 {
				m.options.MaxEntries, m.options.MaxWeight = 0, int64(m.options.MaxEntries*10)
				m.options.Weigher = func(_, value int) int64 { return int64(1 + value%30) }
			}
			if setup&8 != 0 {
				m.options.IdleTTL = 200 * time.Millisecond
			}
			l := cachetest.NewLocal(t, m.options)
			if setup&16 != 0 {
				cachetest.Engine(l).CollideHashes()
			}
			for value := 1; len(script) >= 3; value, script = value+1, script[3:] {
				m.step(l, int(script[0]%16), int(script[1]%64), value, time.Duration(int(script[2])-8)*time.Millisecond)
			}
			want := map[int]int{}
			for key := range m.entries {
				if value, live := m.get(key, false); live {
					want[key] = value
				}
			}
			require.Equal(t, want, maps.Collect(l.All()))
			cachetest.Audit(t, l)
		})
	})
}

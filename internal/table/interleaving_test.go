package table

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/counter"
	"github.com/shardcache/shardcache/internal/expiry"
)

// These tests stop one party halfway, where stress tests seldom land.

func oneEntry(idle time.Duration, spec *EntrySpec) (*Table[int, int], uint64) {
	table := newTable[int](&Config[int]{Hasher: NewHasher[int](), Clock: expiry.NewClock(), Idle: idle})
	insert(table, 1, 1, spec)
	return table, table.config.Hasher.Hash(1)
}

func TestLookupWaitsForAWriteUnderWay(t *testing.T) {
	table, hash := oneEntry(0, forever)
	at := table.locate(1, hash)
	require.True(t, at.slot.tryBeginWrite(at.state))
	table.layout.storeValue(at.slot, new(-1), nil)
	// The reader spins, which would stop a fake clock.
	time.AfterFunc(10*time.Millisecond, func() {
		table.fill(at.segment, at.index, new(2), nil, forever)
		at.slot.endWrite(0)
	})
	var got int
	shards := Shards[int, int]{tables: []*Table[int, int]{table}, Reads: counter.New(), Config: Config[int]{Hasher: table.config.Hasher}}
	shards.Lookup(1, &got)
	assert.Equal(t, 2, got)
}

func TestClearShutsOutALateOverwrite(t *testing.T) {
	table, hash := oneEntry(0, forever)
	at := table.locate(1, hash)
	for range table.Clear() {
		continue
	}
	assert.False(t, at.slot.tryBeginWrite(at.state))
}

func TestShortcutIsOffWhilePublishing(t *testing.T) {
	table, _ := oneEntry(0, forever)
	table.publish(func() { assert.Nil(t, table.only.Load()) })
}

func TestHitOnAReplacedSegmentRetries(t *testing.T) {
	table, hash := oneEntry(100, &EntrySpec{Deadline: 100, Limit: expiry.Never, Weight: 1})
	at := table.locate(1, hash)
	table.rebuild(hash, 0, at.segment)
	at.state = at.slot.state()
	assert.False(t, table.extend(at, hash, 190))
}

func TestExpireSparesAnEntryThatIsRenewedMeanwhile(t *testing.T) {
	expiring := &EntrySpec{Deadline: 100, Weight: 1}
	table, hash := oneEntry(0, expiring)
	table.config.Clock = expiry.Clock{} // it leaves the time to its callers
	var done atomic.Bool
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for i := 0; !done.Load(); i++ {
			table.Overwrite(1, hash, &i, forever, 0, nil)
			if i%1024 == 0 {
				runtime.Gosched()
			}
		}
	})
	defer renewer.Wait()
	defer done.Store(true)
	for start := time.Now(); time.Since(start) < 200*time.Millisecond; {
		table.Expire(100, func(old Entry[int, int]) { require.Equal(t, expiring.Deadline, old.Deadline) })
		table.Delete(1, hash, new(Entry[int, int]))
		insert(table, 1, 1, expiring)
	}
}

func TestHitDuringARebuildStillExtendsTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, hash := oneEntry(100, &EntrySpec{Deadline: 100, Limit: expiry.Never, Weight: 1})

		// The steps of a rebuild, with a hit after the copying.
		old, s := table.segment(hash), table.newSegment(1, 0)
		table.transfer(old, [2]*segment{s, s})
		time.Sleep(90 * time.Nanosecond)
		_, found := table.Read(1, hash, new(int))
		require.True(t, found)
		assert.False(t, table.Overwrite(1, hash, new(int), forever, 90, nil), "the write would be lost")
		table.publish(func() { table.directory.Load().install(0, s) })
		table.carryExtensions(old)

		time.Sleep(99 * time.Nanosecond)
		_, found = table.Read(1, hash, new(int))
		assert.True(t, found)
	})
}

type largeValue [100]int

func TestWritesAfterARebuildLeaveTheOldSlotAlone(t *testing.T) {
	for name, write := range map[string]func(*Table[int, largeValue], uint64){
		"overwrite": func(table *Table[int, largeValue], hash uint64) {
			require.True(t, table.Overwrite(1, hash, &largeValue{2}, forever, 0, nil))
		},
		"reuse": func(table *Table[int, largeValue], hash uint64) {
			require.True(t, table.Delete(1, hash, new(Entry[int, largeValue])))
			insert(table, 2, largeValue{2}, forever)
		},
	} {
		table := newTable[largeValue](&Config[int]{Hasher: NewHasher[int]()})
		insert(table, 1, largeValue{1}, forever)
		hash := table.config.Hasher.Hash(1)
		at := table.locate(1, hash)
		table.rebuild(hash, 0, at.segment)
		write(table, hash)

		var seen Scanned[int, largeValue]
		table.copyOut(at.segment, at.index, &seen)
		assert.Equal(t, largeValue{1}, seen.Value, name)
	}
}

func TestAReaderThatWritesKeepOvertakingLocksTheSlot(t *testing.T) {
	table := newTable[largeValue](&Config[int]{Hasher: NewHasher[int]()})
	insert(table, 1, largeValue{}, forever)
	at := table.locate(1, table.config.Hasher.Hash(1))
	const mark = 5
	at.slot.remark(at.state, mark)
	first := at.slot.state()

	// The writer counts its writes in the value, and stops once another has locked the slot.
	var done atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		var value largeValue
		for next := first; !done.Load(); next += versionStep {
			value[0]++
			value[len(value)-1]++
			packed := table.layout.pack(at.slot, 1, &value)
			if !at.slot.tryBeginWrite(next) {
				return
			}
			table.layout.storeValue(at.slot, &value, packed)
			at.slot.endWrite(mark)
		}
	})
	defer writer.Wait()
	defer done.Store(true)

	var e Scanned[int, largeValue]
	for start := time.Now(); time.Since(start) < 3*time.Second; {
		previous := e.Value[0]
		table.copyOut(at.segment, at.index, &e)
		writes := e.Value[0]
		if writes != e.Value[len(e.Value)-1] {
			t.Fatal("the copy is torn")
		}
		if e.state != first+state(writes)*versionStep {
			assert.Greater(t, writes, previous, "only writes make a reader lock the slot")
			assert.Equal(t, first+state(writes+1)*versionStep, e.state)
			assert.Equal(t, e.state, at.slot.state(), "the slot is free, and the copy is current")
			return
		}
	}
	t.Skip("the writer never ran beside the reader")
}

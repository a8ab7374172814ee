package soak

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

const (
	rows = 256
	// allRows also has as many again, which are cached under tags.
	allRows = 2 * rows
	// promisedLag is how far a local tier may be behind another process's write.
	promisedLag = time.Second
	// maxVersions is room for twice the writes that the clients can make in maxDuration.
	maxVersions = 1 << 28
)

// A ledger is the source of truth behind the caches, and the record by which reads
// are judged. It lies in memory that all processes share. Nothing in it is waited
// for, so a client that is paused or killed holds up no other.
//
// A write takes a row, gives it a new version, and then tells the cache. Once that
// is acknowledged, the version is the row's floor. A read notes the floor before it
// starts, and is stale if it yields less. So order comes from memory, not from clocks.
type ledger struct {
	lastVersion atomic.Uint32
	rows        [allRows]row
	lastSerial  atomic.Uint32 // of Updates and their origins
	groups      [groups]groupFloors
	tallies     [clients]tally
	// acknowledged has a bit for each version that has landed for good. A Set without one may land at any time.
	acknowledged [maxVersions / 32]atomic.Uint32
}

type row struct {
	writer     atomic.Uint32 // 1 + the client that has taken the row, or 0
	version    atomic.Uint32
	lastAbsent atomic.Uint32 // the latest version in which the row did not exist
	floor      atomic.Uint32
	agedFloor  atomic.Uint32 // what floor was at least promisedLag ago

	// A removal is a write that may leave the row's key missing from a store.
	openRemovals   atomic.Int32  // those that may yet land
	removedThrough atomic.Uint32 // the latest version that any other may have removed
}

// An outcome is what the caller of a write knows of it.
type outcome int

const (
	failed   outcome = iota // it may land at any time, or never
	repeated                // it has landed, and may land again
	landed
)

// absent reports whether a version stands for a row that does not exist.
func absent(version uint32) bool { return version%8 == 0 }

// take gives a row a new version, unless a write to it is under way.
func (l *ledger) take(id, client int) (version uint32, ok bool) {
	r := &l.rows[id]
	if !r.writer.CompareAndSwap(0, uint32(client)+1) {
		return 0, false
	}
	if version = l.lastVersion.Add(1); absent(version) {
		r.lastAbsent.Store(version)
	}
	r.version.Store(version)
	return version, true
}

// release ends the write that took a row.
func (l *ledger) release(id int, o outcome) {
	r := &l.rows[id]
	version := r.version.Load()
	if o == landed {
		l.acknowledged[version/32].Or(1 << (version % 32))
	}
	if o != failed {
		r.floor.Store(version)
	}
	r.writer.Store(0)
}

// beginRemoval excuses a row's misses. Unless it lands, it does so until settle.
func (l *ledger) beginRemoval(id int) { l.rows[id].openRemovals.Add(1) }

// landRemoval leaves the row's misses excused until its next version is acknowledged.
func (l *ledger) landRemoval(id int) {
	r := &l.rows[id]
	for {
		if through := r.removedThrough.Load(); r.removedThrough.CompareAndSwap(through, r.version.Load()) {
			break
		}
	}
	r.openRemovals.Add(-1)
}

// settle is for when nothing is in flight, so that whatever has not landed never will.
func (l *ledger) settle() {
	for id := range l.rows {
		for l.rows[id].openRemovals.Load() > 0 {
			l.landRemoval(id)
		}
	}
}

// mustExist reports whether a store must have had a row during a read that began at floor.
// It is asked after the read.
func (l *ledger) mustExist(id int, floor uint32) bool {
	r := &l.rows[id]
	return r.openRemovals.Load() == 0 && r.removedThrough.Load() < floor
}

// abandon ends the writes of a client that is dead.
func (l *ledger) abandon(client int) {
	for id := range l.rows {
		l.rows[id].writer.CompareAndSwap(uint32(client)+1, 0)
	}
}

// age keeps the aged floors until ctx ends. Any delay only makes them more lenient.
func (l *ledger) age(ctx context.Context) {
	type sample struct {
		floors [allRows]uint32
		at     time.Time
	}
	var samples []*sample
	for sleep(ctx, 20*time.Millisecond) {
		s := new(sample)
		for id := range l.rows {
			s.floors[id] = l.rows[id].floor.Load()
		}
		s.at = time.Now()
		for samples = append(samples, s); s.at.Sub(samples[0].at) >= promisedLag; samples = samples[1:] {
			for id, floor := range samples[0].floors {
				l.rows[id].agedFloor.Store(floor)
			}
		}
	}
}

// A record is what the caches hold.
type record struct {
	Row     int
	Version uint32
	Loaded  bool // by a loader, and not given to Set
	Padding string
}

// judge returns an error unless a read of a row that began at floor may yield got.
// Nil stands for the answer that the row does not exist.
func (l *ledger) judge(id int, floor uint32, got *record) error {
	r := &l.rows[id]
	switch {
	case got == nil:
		if last := r.lastAbsent.Load(); last < floor {
			return fmt.Errorf("%w: row %d is not found, as in version %d, after version %d was acknowledged", errStale, id, last, floor)
		}
	case got.Row != id || got.Version > r.version.Load() || got.Padding != padding(got.Version):
		return fmt.Errorf("row %d has a value that was never written to it: row %d, version %d, %d bytes",
			id, got.Row, got.Version, len(got.Padding))
	case got.Version < floor && (got.Loaded || l.acknowledged[got.Version/32].Load()&(1<<(got.Version%32)) != 0):
		return fmt.Errorf("%w: row %d has version %d (from a loader: %t) after version %d was acknowledged",
			errStale, id, got.Version, got.Loaded, floor)
	}
	return nil
}

package soak

import (
	"fmt"
	"sync/atomic"
)

// A counter is one thing that the clients count.
type counter int

const (
	calls counter = iota
	failedCalls
	keysRead
	checkedAnswers
	localHits
	remoteHits
	loads
	acknowledgedWrites
	guardedReads
	updates
	invalidations
	taggedHits
	clears
	cachesOpened
	backendsOpened
	counters
)

func (c counter) String() string {
	return [counters]string{
		"calls", "calls that failed or gave up", "keys read", "answers checked", "local hits", "remote hits", "loads",
		"acknowledged writes", "reads that a lost write would fail", "updates of an earlier update",
		"acknowledged invalidations", "hits under tags", "clears", "caches opened", "backends opened",
	}[c]
}

// A tally is one client's counts, which outlive its process.
type tally struct {
	counts [counters]atomic.Uint64
	// longestWait is the most ticks of the watchdog that a call of each kind has lasted.
	longestWait [callKinds]atomic.Uint32
}

func (t *tally) add(c counter, n int) { t.counts[c].Add(uint64(n)) }

type counts [counters]uint64

func (l *ledger) counts() (each [clients]counts, total counts) {
	for client := range each {
		for c := range counters {
			each[client][c] = l.tallies[client].counts[c].Load()
			total[c] += each[client][c]
		}
	}
	return each, total
}

// workedSince returns an error unless every path that the checks watch has been taken.
func (c counts) workedSince(before counts) error {
	const least = 10
	for _, needed := range []counter{localHits, remoteHits, loads, acknowledgedWrites, updates} {
		if n := c[needed] - before[needed]; n < least {
			return fmt.Errorf("only %d %v", n, needed)
		}
	}
	return nil
}

func (c counts) hitPercent() uint64 {
	return 100 * (c[localHits] + c[remoteHits]) / max(c[keysRead], 1)
}

// proves returns an error if a run was too thin for its silence to mean anything.
func (p promises) proves(total counts, faults int) error {
	const leastHitPercent = 10
	err := total.workedSince(counts{})
	switch {
	case faults == 0:
		return fmt.Errorf("%w: there was no fault", errNoProof)
	case err != nil:
		return fmt.Errorf("%w: %w", errNoProof, err)
	case p.keepsWrites && total[guardedReads] == 0:
		return fmt.Errorf("%w: no read would have shown a lost write", errNoProof)
	case !p.keepsWrites && (total[invalidations] == 0 || total[taggedHits] == 0):
		return fmt.Errorf("%w: no read would have shown a missed invalidation", errNoProof)
	case total.hitPercent() < leastHitPercent:
		return fmt.Errorf("%w: only %d%% of reads hit", errNoProof, total.hitPercent())
	}
	return nil
}

package table

import (
	"runtime"
	"sync/atomic"

	"github.com/shardcache/shardcache/internal/eviction"
	"github.com/shardcache/shardcache/internal/expiry"
)

// state is a slot's first word: from the top, a version, four flags, and the
// eviction mark.
//
// While writing is set, only the writer changes the word. Every other change to a
// live slot is a compare-and-swap from a state without that flag.
type state uint64

const (
	markMask state = 1<<eviction.MarkBits - 1

	// live: the slot holds an entry. Setting it is the moment of an insert, and
	// clearing it the moment of a removal.
	live state = 1 << 28
	// writing: the value or the spec is being changed. Readers wait.
	writing state = 1 << 29
	// held: someone must learn of any change to the value, so it takes the shard's mutex.
	held state = 1 << 30
	// frozen: the slot is leaving the table with its segment, and its value will
	// not change again.
	frozen state = 1 << 31

	// versionStep is added when a write or removal begins. A reader could be
	// fooled only if exactly a multiple of 2^32 of them fell between two of its loads.
	versionStep state = 1 << 32
)

// The mark must fit below the flags.
const _ = live - markMask - 1

func (s state) mark() eviction.Mark { return eviction.Mark(s & markMask) }

func (s state) withMark(m eviction.Mark) state { return s&^markMask | state(m)&markMask }

// head is the part of a slot that does not depend on the key and value types.
type head struct {
	_            [0]atomic.Uint64 // aligns the fields on 32-bit platforms
	stateWord    uint64
	deadlineWord uint64
}

func (h *head) state() state { return state(atomic.LoadUint64(&h.stateWord)) }

func (h *head) setState(s state) { storeOrdered(&h.stateWord, uint64(s)) }

func (h *head) swapState(from, to state) bool {
	return atomic.CompareAndSwapUint64(&h.stateWord, uint64(from), uint64(to))
}

func (h *head) deadline() expiry.Time { return expiry.Time(atomic.LoadUint64(&h.deadlineWord)) }

func (h *head) setDeadline(t expiry.Time) { storeOrdered(&h.deadlineWord, uint64(t)) }

// unchanged reports whether what was read since the state was s belongs together.
func (h *head) unchanged(s state) bool { return h.state()^s < versionStep }

// settled returns the state once no write is under way.
func (h *head) settled() (s state) {
	if s = state(atomic.LoadUint64(&h.stateWord)); s&writing != 0 {
		s = h.awaitWriter()
	}
	return
}

// awaitWriter spins, since a write is a few stores with no user code in it,
// and yields in case the writer has lost its processor.
func (h *head) awaitWriter() state {
	const spinsPerYield = 256
	for spins := 1; ; spins++ {
		if s := h.state(); s&writing == 0 {
			return s
		}
		if spins%spinsPerYield == 0 {
			runtime.Gosched()
		}
	}
}

// tryBeginWrite locks the slot if its state is still s.
func (h *head) tryBeginWrite(s state) bool { return h.swapState(s, s+versionStep|writing) }

// endWrite unlocks the slot, with a new mark.
//
// The closing store takes its value from an atomic load, so no compiler can move it
// ahead of the write's plain stores. An atomic store would do too, for a tenth more time.
func (h *head) endWrite(m eviction.Mark) { h.setState((h.state() &^ writing).withMark(m)) }

// enliven publishes a new entry, in the same way.
func (h *head) enliven(m eviction.Mark) { h.setState((h.state() | live).withMark(m) + versionStep) }

// remark gives the slot a mark if its state is still s. Losing a race costs the
// policy one hit, which is not worth a retry.
func (h *head) remark(s state, m eviction.Mark) {
	if m != s.mark() {
		h.swapState(s, s.withMark(m))
	}
}

// update clears the bits in remove, then adds add, and returns the state before.
func (h *head) update(remove, add state) state {
	for {
		if s := h.settled(); h.swapState(s, s&^remove+add) {
			return s
		}
	}
}

// standBack waits for under a microsecond and touches no memory. It lets the
// winner of a race for a slot keep the cache line for its next writes too.
//
//go:noinline
func standBack() {
	for range 2000 {
	}
}

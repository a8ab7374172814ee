// Package counter counts hits and misses exactly, from many cores at once.
//
// A goroutine adds to one of several stripes, which it finds by the address of its
// stack. When it meets another goroutine there, it moves to another stripe. Running
// goroutines thus settle on cache lines of their own.
package counter

import (
	"math/bits"
	"runtime"
	"sync/atomic"
	"unsafe"
)

// An Outcome is what a read found.
type Outcome int

// The outcomes.
const (
	Hit Outcome = iota
	Miss
)

const (
	// stripesPerProcessor leaves most stripes free, so that one move is usually enough.
	stripesPerProcessor = 4
	// stackBits is the size of the smallest stack. Two goroutines differ in the bits above.
	stackBits  = 11
	choiceBits = 12
	// golden is 2^32 divided by the golden ratio.
	golden = 0x9e3779b9
)

// choices holds a stripe for each hash of a stack's address, for all counters. Any
// value is correct, so nothing is lost when a stack moves or two share a hash.
var choices [1 << choiceBits]atomic.Uint32

// A stripe fills two cache lines, which processors fetch together.
type stripe struct {
	counts [2]atomic.Uint64
	_      [128 - 16]byte
}

// Reads counts each Outcome. Its copies share their counts.
type Reads struct{ stripes []stripe }

// New returns a counter at zero.
func New() Reads {
	return Reads{make([]stripe, 1<<bits.Len(uint(stripesPerProcessor*runtime.GOMAXPROCS(0)-1)))}
}

// Count adds one. It must stay small enough to inline.
func (r *Reads) Count(o Outcome) {
	choice := &choices[uint32(uintptr(unsafe.Pointer(&o))>>stackBits)*golden>>(32-choiceBits)]
	count := &r.stripes[int(choice.Load())&(len(r.stripes)-1)].counts[o]
	if before := count.Load(); count.Add(1)-before != 1 {
		choice.Store(uint32(before)) // as good as random
	}
}

// Total returns the count of one outcome.
func (r *Reads) Total(o Outcome) (sum uint64) {
	for i := range r.stripes {
		sum += r.stripes[i].counts[o].Load()
	}
	return sum
}

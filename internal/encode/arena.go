package encode

import (
	"sync"

	"github.com/shardcache/shardcache/store"
)

// An Arena lends codecs room to append to, for the length of one call.
//
// It never adopts the slice that a codec returns. So a codec that ignores the
// room it was given, or returns its value's own memory, does no harm.
type Arena struct {
	block []byte
	// wasted counts the latest calls in a row that a large block was too large for.
	wasted int
}

const (
	minArenaBlock = 1 << 10
	// Blocks grow beyond usualArenaBlock only for one value that needs it. They are
	// given up after maxWasted calls with small values, which would else pin them.
	usualArenaBlock = 1 << 20
	maxWasted       = 64
)

var arenas = sync.Pool{New: func() any { return &Arena{block: make([]byte, 0, minArenaBlock)} }}

// Borrow returns an empty arena, which the caller must Return.
func Borrow() *Arena { return arenas.Get().(*Arena) }

// Reset takes back all the room that was lent.
func (a *Arena) Reset() { a.block = a.block[:0] }

// Return gives the arena back, with all the room that it lent.
func (a *Arena) Return() {
	if cap(a.block) <= max(usualArenaBlock, 4*len(a.block)) {
		a.wasted = 0
	} else if a.wasted++; a.wasted > maxWasted {
		return
	}
	a.Reset()
	arenas.Put(a)
}

// spare returns an empty slice over the room that is left.
func (a *Arena) spare() []byte { return a.block[len(a.block):] }

// take notes that n bytes were appended to the spare room. If they did not fit,
// they went elsewhere, and the next ones get a larger block.
func (a *Arena) take(n int) {
	switch {
	case n <= cap(a.spare()):
		a.block = a.block[:len(a.block)+n]
	case n <= store.MaxValueSize:
		a.block = make([]byte, 0, max(n+n/4, min(2*max(n, cap(a.block)), usualArenaBlock)))
	}
}

package link

import (
	"math/bits"
	"sync"
)

// An Arena is borrowed memory for the values of one call. The zero Arena is empty.
// One that is never released is left to the collector.
type Arena struct{ latest *block }

type block struct {
	bytes   []byte
	earlier *block
}

// Blocks double between these sizes. Only a value that needs it gets a larger one.
const minBlockSize, usualBlockSize = 64, 64 << 10

// blocks has a pool for each power of two. Small values thus never keep a large
// block in use, and the collector frees it once large values stop coming.
var blocks [bits.UintSize]sync.Pool

// Room returns an empty slice with room for size bytes.
func (a *Arena) Room(size int) []byte {
	if a.latest == nil {
		a.grow(max(size, minBlockSize))
	} else if b := a.latest.bytes; size > cap(b)-len(b) {
		a.grow(max(size, min(2*cap(b), usualBlockSize)))
	}
	b := a.latest
	used := len(b.bytes)
	b.bytes = b.bytes[:used+size]
	return b.bytes[used : used : used+size]
}

func (a *Arena) grow(size int) {
	power := bits.Len(uint(size - 1))
	b, ok := blocks[power].Get().(*block)
	if !ok {
		b = &block{bytes: make([]byte, 0, 1<<power)}
	}
	a.latest, b.earlier = b, a.latest
}

// Release takes back all the room that was given.
func (a *Arena) Release() {
	for a.latest != nil {
		b := a.latest
		a.latest, b.earlier, b.bytes = b.earlier, nil, b.bytes[:0]
		blocks[bits.Len(uint(cap(b.bytes)))-1].Put(b)
	}
}

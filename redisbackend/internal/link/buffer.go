package link

import (
	"math/bits"
	"sync"
)

// A Buffer is memory to borrow.
type Buffer struct{ Bytes []byte }

const minBufferSize = 64

// buffers has a pool for each power of two. Small values thus never keep a large
// buffer in use, and the collector frees it once large values stop coming.
var buffers [bits.UintSize]sync.Pool

// BorrowBuffer returns an empty buffer with room for size bytes.
func BorrowBuffer(size int) *Buffer {
	power := bits.Len(uint(max(size, minBufferSize) - 1))
	if b, ok := buffers[power].Get().(*Buffer); ok {
		return b
	}
	return &Buffer{make([]byte, 0, 1<<power)}
}

// Release gives the buffer back.
func (b *Buffer) Release() {
	b.Bytes = b.Bytes[:0]
	buffers[bits.Len(uint(cap(b.Bytes)))-1].Put(b)
}

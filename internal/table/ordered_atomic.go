//go:build !amd64 || !gc || go1.27 || race || purego

package table

import (
	"sync/atomic"
	"unsafe"
)

// An ordered store is indivisible, and others see it after every earlier store of
// its goroutine. Callers must not count on more: it may still be unseen when a
// later load runs. That is enough here, because every write either begins with a
// compare-and-swap that makes readers wait for its end, or ends with the release
// of the shard's mutex.

// plainCopies says that an assignment may move a key or value into or out of a
// slot, in place of one atomic operation for each word.
const plainCopies = false

// maxInline is the most bytes of key and value that sit in a slot. Beyond it, an
// allocation costs less than the copying by words.
const maxInline = 96

func storeOrdered(at *uint64, value uint64) { atomic.StoreUint64(at, value) }

func storePointerOrdered(at *unsafe.Pointer, value unsafe.Pointer) { atomic.StorePointer(at, value) }

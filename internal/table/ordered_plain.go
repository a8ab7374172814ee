//go:build amd64 && gc && !go1.27 && !race && !purego

package table

import "unsafe"

// amd64 keeps loads in order and stores in order, and the compiler moves neither
// across an atomic operation or another store. sync/atomic would add a full fence
// to each store, which doubles the cost of a write. See ordered_atomic.go for the
// contract.
//
// The language does not promise this, so the build line names the compiler and the
// releases whose output was checked. To admit a new one, raise it and run the
// tests of this package and of the engine without the race detector.

// An assignment never splits a pointer, since the collector relies on that too.
const plainCopies = true

// maxInline is the most bytes of key and value that sit in a slot. Beyond it, empty
// slots waste too much room, and a rebuild takes too long.
const maxInline = 240

func storeOrdered(at *uint64, value uint64) { *at = value }

func storePointerOrdered(at *unsafe.Pointer, value unsafe.Pointer) { *at = value }

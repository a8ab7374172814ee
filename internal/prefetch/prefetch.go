// Package prefetch lets cache misses overlap.
//
// A miss that evicts writes about ten cache lines, and another core has often written
// them last. Met one after the other, each is a wait of 40 to 200 ns.
package prefetch

import "unsafe"

// A Line names a cache line.
type Line struct{ at unsafe.Pointer }

// At returns the line on which *p starts.
func At[T any](p *T) Line { return Line{unsafe.Pointer(p)} }

// Write starts to fetch lines that are about to be written, and does not wait for them.
// It is a hint, which changes no result.
func Write(lines ...Line) { write(lines) }

// Read is Write for lines that are about to be read. Other cores keep their copies.
func Read(lines ...Line) { read(lines) }

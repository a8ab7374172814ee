package deepsize

import (
	"math/bits"
	"reflect"
	"slices"
	"sync"
	"unsafe"
)

// These are facts of Go's runtime. The tests compare them with the real heap.
const (
	wordSize = unsafe.Sizeof(uintptr(0))

	// Smaller objects without pointers share a block of tinySize, and any of them keeps it alive.
	tinySize = 16
	// An object with pointers has a header if it is over maxHeaderless.
	headerSize    = 8
	maxHeaderless = 8 * wordSize * wordSize
	// An object over maxSmall takes whole pages, and any other a size class.
	maxSmall  = 32 << 10
	pageSize  = 8 << 10
	classStep = 8

	mapHeaderSize  = 16 + 4*wordSize
	mapTableSize   = 32
	mapGroupSlots  = 8
	mapControlSize = 8
	mapTableSlots  = 1024
	// A larger key or value is allocated by itself.
	mapMaxInline = 128
)

// classes has the size class for each multiple of classStep. Growing a slice reveals them.
var classes = sync.OnceValue(func() *[maxSmall/classStep + 1]uint16 {
	var table [maxSmall/classStep + 1]uint16
	class := 0
	for i := range table {
		if size := i * classStep; size > class {
			class = cap(slices.Grow([]byte(nil), size))
		}
		table[i] = uint16(class)
	}
	return &table
})

// Allocation returns the heap that one object of this size takes.
func Allocation(size uintptr, hasPointers bool) int64 {
	switch {
	case size == 0:
		return 0
	case size > maxSmall-headerSize:
		return (int64(size) + pageSize - 1) &^ (pageSize - 1)
	case !hasPointers:
		size = max(size, tinySize)
	case size > maxHeaderless:
		size += headerSize
	}
	return int64(classes()[(size+classStep-1)/classStep])
}

func mapSlotSize(t reflect.Type) uintptr {
	inSlot := func(t reflect.Type) reflect.Type {
		if t.Size() > mapMaxInline {
			return reflect.PointerTo(t)
		}
		return t
	}
	return reflect.StructOf([]reflect.StructField{{Name: "Key", Type: inSlot(t.Key())}, {Name: "Elem", Type: inSlot(t.Elem())}}).Size()
}

// mapBytes returns the heap of a map that has grown to n entries, without what they point to.
func mapBytes(f *field, n int) int64 {
	bytes := int64(mapHeaderSize)
	for _, p := range []*plan{f.key, f.elem} {
		if p.size > mapMaxInline {
			bytes += int64(n) * Allocation(p.size, !p.isLeaf())
		}
	}
	groupSize, hasPointers := mapControlSize+mapGroupSlots*f.slotSize, !f.key.isLeaf() || !f.elem.isLeaf()
	if n <= mapGroupSlots {
		return bytes + int64(min(n, 1))*Allocation(groupSize, hasPointers)
	}
	// A table doubles, or splits, when it is seven eighths full.
	slots := int64(1) << bits.Len64(uint64(n-1)*8/7)
	tableSlots := min(slots, mapTableSlots)
	return bytes + slots/tableSlots*(int64(wordSize)+mapTableSize+Allocation(uintptr(tableSlots/mapGroupSlots)*groupSize, hasPointers))
}

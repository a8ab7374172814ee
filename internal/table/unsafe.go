package table

// This file holds the unsafe code that reads and writes slots. Its invariants:
//
//  1. Slot arrays are allocated with their real type, so the collector knows
//     where their pointers are. maxSlot alone decides which type that is.
//  2. The key and value of a published slot are written, and read by anyone
//     who has not shut writers out, so that each word moves whole: atomically,
//     unless plainCopies allows less. A word that holds a pointer moves as a pointer.
//  3. A copy made beside a writer may mix the words of two values. Each word is
//     valid alone, which is all that the collector needs. Callers use no copy
//     until head.unchanged has vouched for it.
//  4. A box is rewritten only where plainCopies holds, and only through the one slot
//     that points to it. A reader of that slot then finds its version changed.
//  5. An index given to a layout is less than the length of the slot array.

import (
	"encoding/binary"
	"reflect"
	"sync/atomic"
	"unsafe"
)

const (
	wordSize = unsafe.Sizeof(uintptr(0))
	// maxSlot is the size of the largest inlineSlot, whose words a wordMask must cover.
	maxSlot = unsafe.Sizeof(head{}) + maxInline
	// maxRewritten is the size of the largest box that is rewritten. Readers wait for
	// a write, so a larger one is replaced.
	maxRewritten = 8 << 10
)

// words is a T that starts on a word and fills whole words.
type words[T any] struct {
	_ [0]uintptr
	v T
}

type inlineSlot[K comparable, V any] struct {
	head
	value words[V]
	key   words[K]
}

type boxedSlot[K comparable, V any] struct {
	head
	box *box[K, V]
	// inherited is set while the box is the one that a frozen slot also points to.
	inherited bool
}

// box holds a large entry. It is part of its slot, and is rewritten under the slot's
// version. An inherited one never is, as its readers may go by another slot's version.
type box[K comparable, V any] struct {
	key   K
	value V
}

// slotArray points to the first inlineSlot or boxedSlot of a segment.
type slotArray struct{ first unsafe.Pointer }

// unusedSlots stands in for one group's slots of any type, none of which is live.
var unusedSlots = slotArray{unsafe.Pointer(new([groupSlots * maxSlot / unsafe.Sizeof(head{})]head))}

// wordMask has bit i set if word i of a value is a pointer.
type wordMask uint32

const _ = 32*wordSize - maxSlot

// layout reads and writes the slots for one key and value type.
type layout[K comparable, V any] struct{ keyPointers, valuePointers, slotPointers wordMask }

func newLayout[K comparable, V any]() (l layout[K, V]) {
	if unsafe.Sizeof(inlineSlot[K, V]{}) <= maxSlot {
		l.slotPointers = pointerWords(reflect.TypeFor[inlineSlot[K, V]]())
		l.keyPointers = pointerWords(reflect.TypeFor[K]())
		l.valuePointers = pointerWords(reflect.TypeFor[V]())
	}
	return l
}

func pointerWords(t reflect.Type) (mask wordMask) {
	switch t.Kind() {
	case reflect.Pointer, reflect.UnsafePointer, reflect.Map, reflect.Chan, reflect.Func, reflect.String, reflect.Slice:
		return 0b1
	case reflect.Interface:
		return 0b11
	case reflect.Array:
		element := pointerWords(t.Elem())
		for offset := uintptr(0); offset < t.Size(); offset += t.Elem().Size() {
			mask |= element << (offset / wordSize)
		}
	case reflect.Struct:
		for field := range t.Fields() {
			mask |= pointerWords(field.Type) << (field.Offset / wordSize)
		}
	}
	return mask
}

// The methods below test a slot's size themselves, where a shared method would
// read better. Only then is the test a constant that the compiler drops before it
// decides what to inline, and every one of them is on a hot path.

func (*layout[K, V]) allocate(slots int) slotArray {
	if unsafe.Sizeof(inlineSlot[K, V]{}) > maxSlot {
		return slotArray{unsafe.Pointer(&make([]boxedSlot[K, V], slots)[0])}
	}
	return slotArray{unsafe.Pointer(&make([]inlineSlot[K, V], slots)[0])}
}

func (*layout[K, V]) slot(array slotArray, index uint) *head {
	if unsafe.Sizeof(inlineSlot[K, V]{}) > maxSlot {
		return (*head)(unsafe.Add(array.first, uintptr(index)*unsafe.Sizeof(boxedSlot[K, V]{})))
	}
	return (*head)(unsafe.Add(array.first, uintptr(index)*unsafe.Sizeof(inlineSlot[K, V]{})))
}

// boxWord returns the box field of a boxedSlot.
func boxWord(h *head) *unsafe.Pointer {
	return (*unsafe.Pointer)(unsafe.Add(unsafe.Pointer(h), unsafe.Sizeof(*h)))
}

// key copies a slot's key.
func (l *layout[K, V]) key(h *head) (key words[K]) {
	if unsafe.Sizeof(inlineSlot[K, V]{}) <= maxSlot {
		if plainCopies {
			return (*inlineSlot[K, V])(unsafe.Pointer(h)).key
		}
		loadWords(unsafe.Pointer(&key), unsafe.Pointer(&(*inlineSlot[K, V])(unsafe.Pointer(h)).key), unsafe.Sizeof(key), l.keyPointers)
	} else {
		if b := (*box[K, V])(atomic.LoadPointer(boxWord(h))); b != nil {
			key.v = b.key
		}
	}
	return
}

// loadValue copies a slot's value.
func (l *layout[K, V]) loadValue(h *head, to *V) {
	if unsafe.Sizeof(inlineSlot[K, V]{}) <= maxSlot {
		if plainCopies {
			*to = (*inlineSlot[K, V])(unsafe.Pointer(h)).value.v
			return
		}
		var value words[V]
		loadWords(unsafe.Pointer(&value), unsafe.Pointer(&(*inlineSlot[K, V])(unsafe.Pointer(h)).value), unsafe.Sizeof(value), l.valuePointers)
		*to = value.v
	} else {
		if b := (*box[K, V])(atomic.LoadPointer(boxWord(h))); b != nil {
			*to = b.value
		}
	}
}

// ownBox returns the box of a slot if that may be rewritten, and otherwise nil.
func (*layout[K, V]) ownBox(h *head) *box[K, V] {
	if plainCopies && unsafe.Sizeof(inlineSlot[K, V]{}) > maxSlot && unsafe.Sizeof(box[K, V]{}) <= maxRewritten {
		if slot := (*boxedSlot[K, V])(unsafe.Pointer(h)); !slot.inherited {
			return slot.box
		}
	}
	return nil
}

// pack returns the box that storeValue needs for a large entry, unless the slot has its
// own. It is a step of its own so that no reader waits for an allocation.
func (l *layout[K, V]) pack(h *head, key K, value *V) *box[K, V] {
	if unsafe.Sizeof(inlineSlot[K, V]{}) > maxSlot {
		if l.ownBox(h) == nil {
			return &box[K, V]{key, *value}
		}
	}
	return nil
}

// storeKey writes the key of a slot that is not live. It takes the box in *spare, if any.
func (l *layout[K, V]) storeKey(h *head, key K, spare **box[K, V]) {
	if unsafe.Sizeof(inlineSlot[K, V]{}) <= maxSlot {
		if plainCopies {
			(*inlineSlot[K, V])(unsafe.Pointer(h)).key.v = key
			return
		}
		from := words[K]{v: key}
		storeWords(unsafe.Pointer(&(*inlineSlot[K, V])(unsafe.Pointer(h)).key), unsafe.Pointer(&from), unsafe.Sizeof(from), l.keyPointers)
	} else {
		if b := *spare; b != nil {
			b.key, *spare = key, nil
			setBox(h, b)
		}
	}
}

// storeValue writes the value of a slot that is not live, or is locked for writing.
func (l *layout[K, V]) storeValue(h *head, value *V, packed *box[K, V]) {
	if unsafe.Sizeof(inlineSlot[K, V]{}) <= maxSlot {
		if plainCopies {
			(*inlineSlot[K, V])(unsafe.Pointer(h)).value.v = *value
			return
		}
		from := words[V]{v: *value}
		storeWords(unsafe.Pointer(&(*inlineSlot[K, V])(unsafe.Pointer(h)).value), unsafe.Pointer(&from), unsafe.Sizeof(from), l.valuePointers)
	} else {
		if packed != nil {
			setBox(h, packed)
		} else {
			(*boxedSlot[K, V])(unsafe.Pointer(h)).box.value = *value
		}
	}
}

func setBox[K comparable, V any](h *head, b *box[K, V]) {
	storePointerOrdered(boxWord(h), unsafe.Pointer(b))
	(*boxedSlot[K, V])(unsafe.Pointer(h)).inherited = false
}

// release lets the collector have what a dead slot pointed to. It leaves an empty box
// in *spare if the slot had its own.
func (l *layout[K, V]) release(h *head, spare **box[K, V]) {
	if unsafe.Sizeof(inlineSlot[K, V]{}) <= maxSlot {
		clearPointers(unsafe.Pointer(h), l.slotPointers)
	} else {
		if own := l.ownBox(h); own != nil {
			*own, *spare = box[K, V]{}, own
		}
		storePointerOrdered(boxWord(h), nil)
	}
}

// move copies the key and value of a frozen slot into an unpublished one.
func (*layout[K, V]) move(to, from *head) {
	if unsafe.Sizeof(inlineSlot[K, V]{}) <= maxSlot {
		to, from := (*inlineSlot[K, V])(unsafe.Pointer(to)), (*inlineSlot[K, V])(unsafe.Pointer(from))
		to.key, to.value = from.key, from.value
	} else {
		*boxWord(to) = *boxWord(from)
		(*boxedSlot[K, V])(unsafe.Pointer(to)).inherited = true
	}
}

func loadWords(to, from unsafe.Pointer, size uintptr, pointers wordMask) {
	for i := uintptr(0); i < size; i += wordSize {
		if pointers&1 != 0 {
			*(*unsafe.Pointer)(unsafe.Add(to, i)) = atomic.LoadPointer((*unsafe.Pointer)(unsafe.Add(from, i)))
		} else {
			*(*uintptr)(unsafe.Add(to, i)) = atomic.LoadUintptr((*uintptr)(unsafe.Add(from, i)))
		}
		pointers >>= 1
	}
}

func storeWords(to, from unsafe.Pointer, size uintptr, pointers wordMask) {
	for i := uintptr(0); i < size; i += wordSize {
		if pointers&1 != 0 {
			storePointerOrdered((*unsafe.Pointer)(unsafe.Add(to, i)), *(*unsafe.Pointer)(unsafe.Add(from, i)))
		} else {
			atomic.StoreUintptr((*uintptr)(unsafe.Add(to, i)), *(*uintptr)(unsafe.Add(from, i)))
		}
		pointers >>= 1
	}
}

func clearPointers(at unsafe.Pointer, pointers wordMask) {
	for i := uintptr(0); pointers != 0; i, pointers = i+wordSize, pointers>>1 {
		if pointers&1 != 0 {
			storePointerOrdered((*unsafe.Pointer)(unsafe.Add(at, i)), nil)
		}
	}
}

// integerBits returns the bits of a key whose type is an integer.
func integerBits[K comparable](key K) uint64 {
	if unsafe.Sizeof(key) == 8 {
		return *(*uint64)(unsafe.Pointer(&key))
	}
	if unsafe.Sizeof(key) == 4 {
		return uint64(*(*uint32)(unsafe.Pointer(&key)))
	}
	if unsafe.Sizeof(key) == 2 {
		return uint64(*(*uint16)(unsafe.Pointer(&key)))
	}
	if unsafe.Sizeof(key) == 1 {
		return uint64(*(*uint8)(unsafe.Pointer(&key)))
	}
	return 0
}

// asText returns a key whose type is a string.
func asText[K comparable](key K) string {
	if unsafe.Sizeof(key) != unsafe.Sizeof("") {
		return ""
	}
	return *(*string)(unsafe.Pointer(&key))
}

// wordAt returns eight bytes, all of which the text must have.
func wordAt(text string, offset int) uint64 {
	return binary.LittleEndian.Uint64((*[8]byte)(unsafe.Add(unsafe.Pointer(unsafe.StringData(text)), offset))[:])
}

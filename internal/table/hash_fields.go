package table

import (
	"encoding/binary"
	"reflect"
	"unsafe"
)

// maxFieldsSize is the size of key beyond which the runtime's hash is the faster.
const maxFieldsSize = 64

// A fieldHasher hashes structs and arrays that hold only integers, booleans and strings.
// The runtime would make a call for each field, and each would wait for the one before.
type fieldHasher struct {
	words []maskedWord
	// texts are the offsets of the strings.
	texts []uintptr
}

// A maskedWord is eight bytes of a key. Its mask leaves out what == does not compare as bytes.
type maskedWord struct {
	offset int
	mask   uint64
}

// newFieldHasher returns nil for a type that it cannot hash.
func newFieldHasher(t reflect.Type) *fieldHasher {
	h, size := new(fieldHasher), int(t.Size())
	var masks [maxFieldsSize]byte
	if size < 8 || size > maxFieldsSize || !h.add(t, 0, &masks) {
		return nil
	}
	for next := 0; next < size; next += 8 {
		offset := min(next, size-8)
		if mask := binary.LittleEndian.Uint64(masks[offset:]); mask != 0 {
			h.words = append(h.words, maskedWord{offset, mask})
		}
	}
	return h
}

// add notes a part of the key, and reports whether it can be hashed.
func (h *fieldHasher) add(t reflect.Type, offset uintptr, masks *[maxFieldsSize]byte) bool {
	switch kind := t.Kind(); {
	case kind >= reflect.Bool && kind <= reflect.Uintptr:
		for i := range t.Size() {
			masks[offset+i] = 0xff
		}
	case kind == reflect.String:
		h.texts = append(h.texts, offset)
	case kind == reflect.Array:
		for at := uintptr(0); at < t.Size(); at += t.Elem().Size() {
			if !h.add(t.Elem(), offset+at, masks) {
				return false
			}
		}
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if field.Name != "_" && !h.add(field.Type, offset+field.Offset, masks) {
				return false
			}
		}
	default:
		return false
	}
	return true
}

// hash takes a key of the type that h was made for, and its size.
func (h *fieldHasher) hash(s *seeds, key unsafe.Pointer, size uintptr) uint64 {
	salts, bytes := &s.salts, unsafe.String((*byte)(key), size)
	sum := salts[0]
	for _, word := range h.words {
		sum = mix(wordAt(bytes, word.offset)&word.mask^salts[1], sum^salts[2])
	}
	for _, offset := range h.texts {
		sum = mix(s.text(*(*string)(unsafe.Add(key, offset)))^salts[3], sum^salts[2])
	}
	return mix(sum, s.multiplier)
}

// Package compresscodec compresses what another codec writes.
//
// A value is stored as the inner codec wrote it, unless it has at least [MinSize]
// bytes and shrinks. A compressed one is told by its first four bytes. A value that
// happens to start with those is always compressed, so none is misread.
//
// The limit of [store.MaxValueSize] applies before compression. Data that would
// expand beyond it is refused, with an error that wraps [store.ErrTooLarge].
//
// [S2] and [Zstd] read each other's values, so a service can change between them
// and keep its entries.
package compresscodec

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/shardcache/shardcache/store"
)

// MinSize is the size of the smallest value that is worth compressing, in bytes.
const MinSize = 512

// S2 wraps inner in the faster compression.
func S2[V any](inner store.Codec[V]) store.Codec[V] { return codec[V]{inner, packS2} }

// Zstd wraps inner in the stronger compression. What it compresses is a standard
// Zstandard frame, which clients in other languages can read.
func Zstd[V any](inner store.Codec[V]) store.Codec[V] { return codec[V]{inner, packZstd} }

type codec[V any] struct {
	inner store.Codec[V]
	pack  func(room, plain []byte) []byte
}

var errTooLarge = fmt.Errorf("compresscodec: the uncompressed value is %w of %d bytes", store.ErrTooLarge, store.MaxValueSize)

func (c codec[V]) Format() string { return "compressed " + c.inner.Format() }

func (c codec[V]) ValueShape() uint64 { return store.Shape(c.inner) }

// scratch is room for a value before and after compression.
type scratch struct{ plain, packed []byte }

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (c codec[V]) Append(dst []byte, v V) ([]byte, error) {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	data, err := c.inner.Append(s.plain, v)
	if err != nil {
		return dst, err
	}
	if len(data) > store.MaxValueSize {
		return dst, errTooLarge
	}
	if len(data) > cap(s.plain) {
		s.plain = make([]byte, 0, 2*len(data)) // data itself may be the value's own memory
	}
	if ambiguous := unpackerOf(data) != nil; ambiguous || len(data) >= MinSize {
		if s.packed = c.pack(s.packed[:0], data); ambiguous || len(s.packed) < len(data) {
			data = s.packed
		}
	}
	return append(dst, data...), nil
}

func (c codec[V]) Decode(data []byte) (v V, err error) {
	if unpack := unpackerOf(data); unpack != nil {
		if data, err = unpack(data); err != nil {
			return v, err
		}
	}
	return c.inner.Decode(data)
}

// unpackerOf returns nil for data that is not compressed.
func unpackerOf(data []byte) func([]byte) ([]byte, error) {
	switch {
	case bytes.HasPrefix(data, []byte(s2Magic)):
		return unpackS2
	case bytes.HasPrefix(data, []byte(zstdMagic)):
		return unpackZstd
	}
	return nil
}

package store

import (
	"encoding/json"
	"reflect"
	"unsafe"

	"github.com/shardcache/shardcache/store/internal/cborcodec"
	"github.com/shardcache/shardcache/store/internal/limit"
)

// A Codec turns values into bytes and back. It is safe for concurrent use.
type Codec[V any] interface {
	// Append appends the encoding of v to dst, which it must not keep.
	Append(dst []byte, v V) ([]byte, error)

	// Decode returns the value that data encodes. It may keep or change data.
	Decode(data []byte) (V, error)

	// Format names the encoding, and is part of the [Shape]. Change it when the
	// meaning of the bytes changes, and older values become misses.
	Format() string
}

// DefaultCodec returns the codec of a cache that names none. It stores string
// and byte slice types as they are, and everything else as CBOR. A value comes
// back equal to what was stored, times by their Equal method and byte slices at
// the top level by [bytes.Equal]. For a type whose values might not, it returns
// an error that names every such field. A field with the tag cbor:"-" is left
// out, and comes back as zero.
//
// A type with its own pair of CBOR, Binary or Text methods is stored by them, and
// Append tries each of its values. It refuses one that they cannot read back, or
// that comes back unequal. That is judged by the type's Equal method, or for a
// number, a string or bytes by their value. Any other type keeps what its methods keep.
func DefaultCodec[V any]() (Codec[V], error) {
	switch t := reflect.TypeFor[V](); {
	case t.Kind() == reflect.String:
		return stringCodec[V]{}, nil
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return bytesCodec[V]{}, nil
	}
	codec, err := cborcodec.New[V]()
	if err != nil {
		return nil, err
	}
	return codec, nil
}

// appendRaw checks the size first, so that a huge value is never copied.
func appendRaw[S string | []byte](dst []byte, value S) ([]byte, error) {
	if len(value) > MaxValueSize {
		return dst, limit.ErrValueTooLarge
	}
	return append(dst, value...), nil
}

// stringCodec serves a V whose underlying type is string, which is what makes
// its casts valid.
type stringCodec[V any] struct{}

func (stringCodec[V]) Format() string { return "raw" }

func (stringCodec[V]) Append(dst []byte, v V) ([]byte, error) {
	return appendRaw(dst, *(*string)(unsafe.Pointer(&v)))
}

func (stringCodec[V]) Decode(data []byte) (V, error) {
	s := unsafe.String(unsafe.SliceData(data), len(data)) // data is ours, and nothing will change it
	return *(*V)(unsafe.Pointer(&s)), nil
}

// bytesCodec serves a V that is a slice of bytes, which is what makes its casts
// valid.
type bytesCodec[V any] struct{}

func (bytesCodec[V]) Format() string { return "raw" }

func (bytesCodec[V]) Append(dst []byte, v V) ([]byte, error) {
	return appendRaw(dst, *(*[]byte)(unsafe.Pointer(&v)))
}

func (bytesCodec[V]) Decode(data []byte) (V, error) {
	return *(*V)(unsafe.Pointer(&data)), nil
}

// JSON returns a codec that uses [encoding/json], with that package's losses:
// it refuses no type, drops unexported fields, replaces invalid UTF-8, and
// decodes numbers held in interfaces as float64.
func JSON[V any]() Codec[V] { return jsonCodec[V]{} }

type jsonCodec[V any] struct{}

func (jsonCodec[V]) Format() string { return "json" }

func (jsonCodec[V]) Append(dst []byte, v V) ([]byte, error) {
	data, err := json.Marshal(&v) // by address, or methods on *V are not found
	return append(dst, data...), err
}

func (jsonCodec[V]) Decode(data []byte) (V, error) {
	var v V
	err := json.Unmarshal(data, &v)
	return v, err
}

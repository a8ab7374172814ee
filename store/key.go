package store

import (
	"fmt"
	"reflect"
	"unsafe"

	"github.com/shardcache/shardcache/store/internal/keylayout"
)

// A KeyCodec turns keys into the text that names them in a remote store and
// that a strategy places. Keys that are == must give the same text, and keys
// that differ must give different texts, in every process and every release.
// Its methods are called from many goroutines at once.
type KeyCodec[K any] interface {
	// AppendKey appends the key's text to dst, which it must not keep.
	AppendKey(dst []byte, key K) ([]byte, error)
	// DecodeKey returns the key that has the given text.
	DecodeKey(text string) (K, error)
}

// DefaultKeyCodec returns the built-in codec for K, or an error that names the
// part of K that it cannot encode. The texts are:
//
//   - A string is itself. Integers, floats and booleans are written as strconv
//     writes them, and -0 as 0. This holds for named types too, whatever their
//     methods.
//   - A struct or array with MarshalText and UnmarshalText is what MarshalText
//     gives, unless it may have those methods from an embedded field.
//   - Any other array of bytes is in hexadecimal.
//   - Any other struct or array is its parts in order, unexported fields too,
//     with colons between them: "user:42". Within a part, ":" is written "%3A"
//     and "%" is written "%25". Braces are neither added nor escaped, so a
//     hash tag in a field is the key's hash tag.
//
// Pointers, channels, interfaces, complex numbers and time.Time are refused.
// AppendKey fails for NaN, which equals no key, and for a value that does not
// come back equal from its own MarshalText and UnmarshalText.
func DefaultKeyCodec[K comparable]() (KeyCodec[K], error) {
	t := reflect.TypeFor[K]()
	if t.Kind() == reflect.String {
		return stringKeyCodec[K]{}, nil
	}
	codec, err := keylayout.New[K]()
	if err != nil {
		return nil, fmt.Errorf("store: keys of type %v need a KeyCodec: %w", t, err)
	}
	return codec, nil
}

// stringKeyCodec serves a K whose underlying type is string.
type stringKeyCodec[K any] struct{}

func (stringKeyCodec[K]) AppendKey(dst []byte, key K) ([]byte, error) {
	return append(dst, *(*string)(unsafe.Pointer(&key))...), nil
}

func (stringKeyCodec[K]) DecodeKey(text string) (K, error) {
	return *(*K)(unsafe.Pointer(&text)), nil
}

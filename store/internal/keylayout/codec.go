// Package keylayout is the default key codec for every type but a string.
package keylayout

import (
	"errors"
	"fmt"
	"reflect"
	"unsafe"
)

// A Codec turns keys into text and back.
type Codec[K comparable] struct{ layout layout }

// New returns the codec for K, or an error that names the part of K that has no text.
func New[K comparable]() (*Codec[K], error) {
	t := reflect.TypeFor[K]()
	c := &Codec[K]{layout{bare: marshalsItself(t)}}
	return c, c.layout.add(t, 0, t.String())
}

// AppendKey appends the key's text to dst.
func (c *Codec[K]) AppendKey(dst []byte, key K) ([]byte, error) {
	// Whatever is handed to a marshaler escapes. Giving those a copy lets every
	// other key stay on the stack.
	var echo *K
	if c.layout.marshals {
		echo = new(K)
		*echo = key
	}
	text, err := c.layout.append(dst, unsafe.Pointer(&key), unsafe.Pointer(echo))
	// Nothing in a type says whether its own text is one-to-one, so each key has
	// to prove it by coming back equal.
	if err == nil && echo != nil && *echo != key {
		err = fmt.Errorf("a %v does not come back equal from its text %.64q, so it needs a KeyCodec",
			reflect.TypeFor[K](), string(text[len(dst):]))
	}
	if err != nil {
		return dst, fmt.Errorf("store: cannot encode key: %w", err)
	}
	return text, nil
}

// DecodeKey returns the key that has the given text.
func (c *Codec[K]) DecodeKey(text string) (K, error) {
	var key, zero K
	err := c.layout.decode(text, unsafe.Pointer(&key))
	if err == nil {
		// "007" and "+7" parse, but are some other program's keys.
		if again, failed := c.AppendKey(make([]byte, 0, 64), key); failed != nil || string(again) != text {
			err = errors.New("no key is written that way")
		}
	}
	if err != nil {
		return zero, fmt.Errorf("store: cannot decode %.64q as a key of type %T: %w", text, zero, err)
	}
	return key, nil
}

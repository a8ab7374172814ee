// Package cborcodec is the default codec: CBOR, guarded so that a value comes back
// equal or is refused.
package cborcodec

import (
	"bytes"
	"fmt"
	"reflect"
	"sync"

	"github.com/fxamacker/cbor/v2"

	"github.com/shardcache/shardcache/store/internal/limit"
)

// The library's defaults lose nanoseconds, zone offsets and NaN payloads, zero
// types that only marshal to text, and refuse invalid UTF-8 and long slices.
var (
	encoder = must(cbor.EncOptions{
		Time:          cbor.TimeRFC3339Nano,
		TimeTag:       cbor.EncTagRequired,
		TextMarshaler: cbor.TextMarshalerTextString,
		NaNConvert:    cbor.NaNConvertNone,
		OmitEmpty:     cbor.OmitEmptyGoValue,
	}.UserBufferEncMode())
	decoder = must(cbor.DecOptions{
		UTF8:              cbor.UTF8DecodeInvalid,
		TextUnmarshaler:   cbor.TextUnmarshalerTextString,
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
		MaxArrayElements:  limit.ValueSize,
		MaxMapPairs:       limit.ValueSize,
		MaxNestedLevels:   2 * maxDepth, // room for what needs no inspection
	}.DecMode())
)

// must is for the options above, which are constant.
func must[M any](mode M, err error) M {
	if err != nil {
		panic(err)
	}
	return mode
}

// A Codec guards the CBOR library in two steps. A plan, made once, refuses
// the types that the library would damage. An inspection of each value catches
// what the type cannot show.
type Codec[V any] struct {
	plan    *plan
	scratch sync.Pool // of zeroed *scratch[V]
}

// scratch holds what would otherwise escape to the heap on every call.
type scratch[V any] struct {
	value V
	out   bytes.Buffer
}

// New returns the codec for V, or an error that names each part of V that it would damage.
func New[V any]() (*Codec[V], error) {
	t := reflect.TypeFor[V]()
	p, err := newPlan(t)
	if err != nil {
		return nil, fmt.Errorf("the default codec cannot store %v: %w", t, err)
	}
	c := &Codec[V]{plan: p}
	c.scratch.New = func() any { return new(scratch[V]) }
	return c, nil
}

// Format names the encoding.
func (c *Codec[V]) Format() string { return "cbor" }

// Append appends the encoding of v to dst.
func (c *Codec[V]) Append(dst []byte, v V) ([]byte, error) {
	s := c.scratch.Get().(*scratch[V])
	defer c.release(s)
	s.value, s.out = v, *bytes.NewBuffer(dst)

	var source any = &s.value
	if c.plan.inspected {
		value := reflect.ValueOf(source).Elem()
		var found inspection
		if err := found.visit(c.plan, value, 0); err != nil {
			return dst, err
		}
		if found.lossy {
			source = spellOut(c.plan, value)
		}
	}
	err := encoder.MarshalToBuffer(source, &s.out)
	return s.out.Bytes(), err
}

// Decode returns the value that data encodes.
func (c *Codec[V]) Decode(data []byte) (V, error) {
	s := c.scratch.Get().(*scratch[V])
	defer c.release(s)
	err := decoder.Unmarshal(data, &s.value)
	return s.value, err
}

func (c *Codec[V]) release(s *scratch[V]) {
	*s = scratch[V]{}
	c.scratch.Put(s)
}

package cborcodec

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"reflect"
	"sync"
)

// A selfPlan tries the values of a type that marshals itself. Nothing in a type
// says whether its methods can read what they write.
type selfPlan struct {
	*marshalling
	// equal compares two pointers. It is nil where only the type's author can tell.
	equal func(a, b reflect.Value) bool
	// losesZero reports whether the zero value fails to come back by the methods.
	losesZero func() bool
}

var errChanged = errors.New("it comes back different")

func newSelfPlan(t reflect.Type, m *marshalling) *selfPlan {
	s := &selfPlan{marshalling: m, equal: equality(t)}
	s.losesZero = sync.OnceValue(func() (lost bool) {
		defer func() { lost = recover() != nil || lost }() // some methods expect a constructor's work
		zero := reflect.New(t)
		echo, _, err := s.echo(zero)
		return err != nil || !isZero(echo.Elem()) && (s.equal == nil || !s.equal(zero, echo))
	})
	return s
}

// equality goes by the type's Equal method, or else by its kind.
func equality(t reflect.Type) func(a, b reflect.Value) bool {
	pointer := reflect.PointerTo(t)
	if m, found := pointer.MethodByName("Equal"); found {
		for _, other := range []reflect.Type{t, pointer} {
			if m.Type == reflect.FuncOf([]reflect.Type{pointer, other}, []reflect.Type{reflect.TypeFor[bool]()}, false) {
				return func(a, b reflect.Value) bool {
					if other == t {
						b = b.Elem()
					}
					return m.Func.Call([]reflect.Value{a, b})[0].Bool()
				}
			}
		}
	}
	switch zero := reflect.Zero(t); {
	case holdsBytes(t):
		return func(a, b reflect.Value) bool { return bytes.Equal(a.Elem().Bytes(), b.Elem().Bytes()) }
	case zero.CanFloat():
		return func(a, b reflect.Value) bool {
			x, y := a.Elem().Float(), b.Elem().Float()
			return math.Float64bits(x) == math.Float64bits(y) || math.IsNaN(x) && math.IsNaN(y)
		}
	case zero.CanInt(), zero.CanUint(), t.Kind() == reflect.String, t.Kind() == reflect.Bool:
		return func(a, b reflect.Value) bool { return a.Elem().Equal(b.Elem()) }
	}
	return nil
}

// echo writes what pointer points to, and reads it into a new value.
func (s *selfPlan) echo(pointer reflect.Value) (echo reflect.Value, data []byte, err error) {
	if data, err = s.write(pointer.Interface()); err != nil {
		return echo, nil, err
	}
	echo = reflect.New(pointer.Type().Elem())
	return echo, data, s.read(echo.Interface(), data)
}

// isLostZero reports whether v has to be written without its methods.
func (p *plan) isLostZero(v reflect.Value) bool {
	return p.form == selfForm && p.self.losesZero() && isZero(v)
}

// visitSelf refuses v unless it comes back.
func (in *inspection) visitSelf(p *plan, v reflect.Value, behindPointer bool) error {
	err := errChanged
	if !p.isLostZero(v) {
		err = in.try(p.self, v, behindPointer)
	} else if p.self.marshalling != cborMethods {
		// The library reads null as zero, unless it has an UnmarshalCBOR to call.
		in.lossy, err = true, nil
	}
	if err != nil {
		return fmt.Errorf("a %v does not survive its Marshal%s and Unmarshal%[2]s: %w", v.Type(), p.self.name, err)
	}
	return nil
}

func (in *inspection) try(s *selfPlan, v reflect.Value, behindPointer bool) error {
	if !v.CanAddr() {
		addressable := reflect.New(v.Type()).Elem()
		addressable.Set(v)
		v = addressable
	}
	echo, data, err := s.echo(v.Addr())
	in.size += len(data)
	switch {
	case err != nil:
		return err
	case s.equal != nil && !s.equal(v.Addr(), echo), in.key && !v.Equal(echo.Elem()):
		return errChanged
	case behindPointer && s.marshalling == cborMethods && isNull(data):
		return errors.New("it is written as null, so a pointer to it would come back nil")
	}
	return nil
}

// isNull reports whether the library reads data as a nil pointer.
func isNull(data []byte) bool {
	var pointer *ignored
	return decoder.Unmarshal(data, &pointer) == nil && pointer == nil
}

type ignored struct{}

func (*ignored) UnmarshalCBOR([]byte) error { return nil }

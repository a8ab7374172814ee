package cborcodec

import (
	"encoding"
	"reflect"

	"github.com/fxamacker/cbor/v2"
)

// A marshalling is a pair of methods by which a type encodes itself.
type marshalling struct {
	name               string // what follows Marshal and Unmarshal
	marshal, unmarshal func(reflect.Type) bool
}

var (
	cborMethods   = &marshalling{"CBOR", has[cbor.Marshaler], has[cbor.Unmarshaler]}
	binaryMethods = &marshalling{"Binary", has[encoding.BinaryMarshaler], has[encoding.BinaryUnmarshaler]}
	textMethods   = &marshalling{"Text", has[encoding.TextMarshaler], has[encoding.TextUnmarshaler]}
)

// has reports whether t, or a pointer to it, has the methods of I.
func has[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

// marshallingOf returns the methods with which the CBOR library encodes t, or nil.
func marshallingOf(t reflect.Type) *marshalling {
	for _, m := range []*marshalling{cborMethods, binaryMethods, textMethods} {
		if m.marshal(t) {
			return m
		}
	}
	return nil
}

// Methods names the methods with which t encodes itself, by what follows "Marshal".
// It is empty if there are none.
func Methods(t reflect.Type) string {
	if m := marshallingOf(t); m != nil {
		return m.name
	}
	return ""
}

// unmarshallingOf returns the methods with which the library decodes what it
// wrote for t, or nil. It goes by the kind of data, not by who wrote it.
func unmarshallingOf(t reflect.Type) *marshalling {
	written := marshallingOf(t)
	switch {
	case cborMethods.unmarshal(t):
		return cborMethods
	case written == nil && holdsBytes(t):
		written = binaryMethods
	case written == nil && t.Kind() == reflect.String:
		written = textMethods
	}
	if written != nil && written.unmarshal(t) {
		return written
	}
	return nil
}

// marshalsItself reports whether t has a pair of methods that can be trusted to
// cover all of it. What they do with it is their author's business.
func (pl planner) marshalsItself(t reflect.Type, path string) (bool, error) {
	m, u := marshallingOf(t), unmarshallingOf(t)
	switch {
	case u != nil && u != m:
		return false, refuse(path, "is a %v, which has Unmarshal%s but no Marshal%[2]s", t, u.name)
	case m == nil:
		return false, nil
	case u == nil:
		return false, refuse(path, "is a %v, which has Marshal%s but no Unmarshal%[2]s", t, m.name)
	case t.Kind() != reflect.Struct:
		return true, nil
	}
	// A method promoted from an embedded field knows nothing of the other
	// fields, and reflection cannot tell it from one that overrides it.
	for f := range t.Fields() {
		inherited := m.marshal(indirect(f.Type)) || m.unmarshal(indirect(f.Type))
		if !f.Anonymous || !inherited && f.Type.Kind() != reflect.Interface {
			continue
		}
		if t.NumField() > 1 || f.Type.Kind() == reflect.Pointer {
			return false, refuse(path+"."+f.Name, "is embedded, so its Marshal%s may stand for the whole struct; give the field a name", m.name)
		}
		if _, err := pl.plan(f.Type, path+"."+f.Name); err != nil {
			return false, err
		}
	}
	return true, nil
}

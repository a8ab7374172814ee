package cborcodec

import (
	"encoding"
	"net/netip"
	"reflect"

	"github.com/fxamacker/cbor/v2"
)

// A marshalling is a pair of methods by which a type encodes itself.
type marshalling struct {
	name               string // what follows Marshal and Unmarshal
	marshal, unmarshal func(reflect.Type) bool
	// write and read call the methods, on a pointer.
	write func(from any) ([]byte, error)
	read  func(to any, data []byte) error
}

var (
	cborMethods   = methods("CBOR", cbor.Marshaler.MarshalCBOR, readCBOR)
	binaryMethods = methods("Binary", encoding.BinaryMarshaler.MarshalBinary, encoding.BinaryUnmarshaler.UnmarshalBinary)
	textMethods   = methods("Text", encoding.TextMarshaler.MarshalText, encoding.TextUnmarshaler.UnmarshalText)
)

func methods[M, U any](name string, write func(M) ([]byte, error), read func(U, []byte) error) *marshalling {
	return &marshalling{
		name, has[M], has[U],
		func(from any) ([]byte, error) { return write(from.(M)) },
		func(to any, data []byte) error { return read(to.(U), data) },
	}
}

// readCBOR goes through the library, which checks the data and strips some tags.
func readCBOR(to cbor.Unmarshaler, data []byte) error { return decoder.Unmarshal(data, to) }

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

// marshaller plans a type that has marshalling methods. They must be a pair that
// covers all of it.
func (pl *planner) marshaller(t reflect.Type, path string) plan {
	m, u := marshallingOf(t), unmarshallingOf(t)
	switch {
	case u != nil && u != m:
		pl.refuse(path, "is a %v, which has Unmarshal%s but no Marshal%[2]s", t, u.name)
		return plan{}
	case u == nil:
		pl.refuse(path, "is a %v, which has Marshal%s but no Unmarshal%[2]s", t, m.name)
		return plan{}
	case t.Kind() == reflect.Struct:
		pl.checkPromoted(t, m, path)
	}
	if t == reflect.TypeFor[netip.Addr]() || t == reflect.TypeFor[netip.AddrPort]() {
		return plan{} // these are known to be exact, and come in long lists
	}
	return plan{form: selfForm, inspected: true, self: newSelfPlan(t, m)}
}

// checkPromoted refuses methods that may come from an embedded field. Those know
// nothing of the other fields, and reflection cannot tell them from an override.
func (pl *planner) checkPromoted(t reflect.Type, m *marshalling, path string) {
	for f := range t.Fields() {
		inherited := m.marshal(indirect(f.Type)) || m.unmarshal(indirect(f.Type))
		switch {
		case !f.Anonymous || !inherited && f.Type.Kind() != reflect.Interface:
		case t.NumField() > 1 || f.Type.Kind() == reflect.Pointer:
			pl.refuse(path+"."+f.Name, "is embedded, so its Marshal%s may stand for the whole struct; give the field a name", m.name)
		default:
			pl.plan(f.Type, path+"."+f.Name)
		}
	}
}

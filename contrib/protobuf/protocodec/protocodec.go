// Package protocodec stores protobuf messages in their wire format.
//
// A message comes back equal by [proto.Equal], with its oneofs, well-known types,
// extensions and unknown fields. The bytes have no wrapping, so other clients can
// read them where values are stored raw.
//
// The [store.Shape] follows the schema and not the generated code. Regenerating
// the code keeps the entries. Changing a field makes them misses, so that no version
// of a service reads a message that lacks a field which it expects.
package protocodec

import (
	"errors"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/shardcache/shardcache/store"
)

// New returns the codec for M, which is a pointer to a generated message, as in
// New[*pb.User](). It refuses to store a nil message, which would come back empty,
// and one that is cyclic or nested more than 1,000 deep.
func New[M proto.Message]() (store.Codec[M], error) {
	var zero M
	if t := reflect.TypeFor[M](); t.Kind() != reflect.Pointer || t.Elem().PkgPath() == dynamicPackage {
		return nil, fmt.Errorf("protocodec: %v names no one message; use a pointer to a generated type", t)
	}
	message := zero.ProtoReflect()
	return codec[M]{message.Type(), describe(message.Descriptor())}, nil
}

// dynamicPackage has the type whose every value brings its own schema.
const dynamicPackage = "google.golang.org/protobuf/types/dynamicpb"

type codec[M proto.Message] struct {
	messageType protoreflect.MessageType
	schema      schema
}

var (
	errNil      = errors.New("protocodec: the message is nil; to cache an absence, let the loader return ErrNotFound")
	errTooLarge = fmt.Errorf("protocodec: the message is %w of %d bytes", store.ErrTooLarge, store.MaxValueSize)
)

func (codec[M]) Format() string { return "protobuf" }

func (c codec[M]) ValueShape() uint64 { return c.schema.shape }

func (c codec[M]) Append(dst []byte, m M) ([]byte, error) {
	message := m.ProtoReflect()
	if !message.IsValid() {
		return dst, errNil
	}
	if c.schema.unbounded {
		if err := new(nesting).check(message, 1); err != nil {
			return dst, err
		}
	}
	data, err := proto.MarshalOptions{AllowPartial: true}.MarshalAppend(dst, m)
	if err == nil && len(data)-len(dst) > store.MaxValueSize {
		return dst, errTooLarge
	}
	return data, err
}

func (c codec[M]) Decode(data []byte) (M, error) {
	m := c.messageType.New().Interface().(M)
	// Merge spares the reset of a message that is new.
	return m, proto.UnmarshalOptions{AllowPartial: true, Merge: true}.Unmarshal(data, m)
}

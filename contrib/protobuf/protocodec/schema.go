package protocodec

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"io"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/shardcache/shardcache/store"
)

// A schema is what the codec needs to know of a message type.
type schema struct {
	shape uint64
	// unbounded says that messages can nest without end, by recursion or extensions.
	unbounded bool
}

// describe hashes a text whose grammar is stored data: any change to it turns every
// stored value into a miss.
func describe(root protoreflect.MessageDescriptor) (s schema) {
	text := fnv.New64a()
	finished := map[protoreflect.FullName]bool{} // false while a message's fields are described
	var visit func(protoreflect.MessageDescriptor)
	visit = func(message protoreflect.MessageDescriptor) {
		_, _ = io.WriteString(text, string(message.FullName()))
		if done, met := finished[message.FullName()]; met {
			s.unbounded = s.unbounded || !done
			return
		}
		finished[message.FullName()] = false
		s.unbounded = s.unbounded || message.ExtensionRanges().Len() > 0
		for _, f := range fieldsByNumber(message) {
			_, _ = fmt.Fprintf(text, "(%d %s %d %d %t ", f.Number(), f.Name(), f.Kind(), f.Cardinality(), f.HasPresence())
			if oneof := f.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
				_, _ = fmt.Fprintf(text, "%s ", oneof.Name())
			}
			if f.Message() != nil {
				visit(f.Message())
			}
			_, _ = io.WriteString(text, ")")
		}
		finished[message.FullName()] = true
	}
	visit(root)
	s.shape = text.Sum64()
	return s
}

func fieldsByNumber(message protoreflect.MessageDescriptor) []protoreflect.FieldDescriptor {
	fields := make([]protoreflect.FieldDescriptor, message.Fields().Len())
	for i := range fields {
		fields[i] = message.Fields().Get(i)
	}
	slices.SortFunc(fields, func(a, b protoreflect.FieldDescriptor) int { return cmp.Compare(a.Number(), b.Number()) })
	return fields
}

// maxDepth is that of the default codec. The library has no limit when it encodes,
// and a cycle would overflow the stack.
const maxDepth = 1000

var errTooDeep = fmt.Errorf("protocodec: the message is cyclic, or nested more than %d deep", maxDepth)

// nesting counts the messages of a walk. That ends it where shared pointers unfold
// into a huge tree.
type nesting struct{ messages int }

func (n *nesting) check(message protoreflect.Message, depth int) (err error) {
	const leastSize = 2 // a tag and a length
	if n.messages++; n.messages > store.MaxValueSize/leastSize {
		return errTooLarge
	}
	if depth > maxDepth {
		return errTooDeep
	}
	visit := func(v protoreflect.Value) bool {
		err = n.check(v.Message(), depth+1)
		return err == nil
	}
	message.Range(func(f protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case f.Message() == nil, f.IsMap() && f.MapValue().Message() == nil:
		case f.IsMap():
			v.Map().Range(func(_ protoreflect.MapKey, v protoreflect.Value) bool { return visit(v) })
		case f.IsList():
			list := v.List()
			for i := 0; i < list.Len() && err == nil; i++ {
				visit(list.Get(i))
			}
		default:
			visit(v)
		}
		return err == nil
	})
	return err
}

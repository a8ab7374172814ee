// Package deepsize counts the bytes of heap that a value points to.
//
// A plan, made once for each type, lists where the type's pointers are. A walk
// follows them, and counts each allocation once, at the size that the allocator gives
// it. Two things cannot be seen from a value, so the count is an estimate:
//
//   - What it shares with other values. That is counted for each of them.
//   - Memory that it holds without pointing to it: the rest of a string or array that
//     it was cut from, and the room that a map keeps after deletes.
package deepsize

import (
	"fmt"
	"reflect"
	"sync"
	"unsafe"
)

// MaxParts bounds the work for one value. Each allocation that a pointer leads to is a
// part, and so is each element that has pointers of its own.
const MaxParts = 1 << 20

// ErrTooManyParts is the error for a value of more than MaxParts parts.
var ErrTooManyParts = fmt.Errorf("it has more than %d parts", MaxParts)

// A Sizer measures values of one type. Many goroutines may use it at once.
type Sizer[T any] struct {
	plan  *plan
	walks sync.Pool // of *rootedWalk[T]
}

// rootedWalk has room for a copy of the value, which spares Size an allocation.
type rootedWalk[T any] struct {
	walk
	root T
}

// For returns the Sizer for T. If T cannot be walked safely, the error says which
// field is why. It calls the value itself name.
func For[T any](name string) (*Sizer[T], error) {
	p, err := planFor(reflect.TypeFor[T](), name)
	if err != nil {
		return nil, err
	}
	return &Sizer[T]{plan: p}, nil
}

// AlwaysZero reports whether no value of the type points to anything of its own.
func (s *Sizer[T]) AlwaysZero() bool { return s.plan.isLeaf() }

// Size returns the bytes that value points to, without its own. Nothing may write to
// them meanwhile. It fails for a value of too many parts, and for one with an interface
// that holds a type which For would refuse.
func (s *Sizer[T]) Size(value T) (int64, error) {
	switch fields := s.plan.fields; {
	case len(fields) == 0:
		return 0, nil
	case len(fields) == 1 && fields[0].isBuffer():
		_, bytes := fields[0].buffer(unsafe.Pointer(&value))
		return Allocation(bytes, false), nil
	}
	w, _ := s.walks.Get().(*rootedWalk[T])
	if w == nil {
		w = new(rootedWalk[T])
	}
	w.root = value
	bytes, err := w.measure(unsafe.Pointer(&w.root), s.plan)
	w.root = *new(T)
	s.walks.Put(w)
	return bytes, err
}

package deepsize

import (
	"fmt"
	"reflect"
	"strings"
	"sync"
	"unsafe"
)

// A plan says where the values of one type have pointers.
type plan struct {
	size uintptr
	// fields has the pointers of nested structs too.
	fields []field
	// direct is set if an interface holds such a value itself, and not a pointer to a copy.
	direct bool
}

func (p *plan) isLeaf() bool { return len(p.fields) == 0 }

// A field is a string, a pointer, a slice, a map, an interface, or an array with such in it.
type field struct {
	kind   reflect.Kind
	offset uintptr
	typ    reflect.Type
	// elem is the plan for what the field points to or holds, and key for a map's keys.
	elem, key *plan
	// slotSize is the room for one entry in a map.
	slotSize uintptr
}

// isBuffer reports whether the field points to one allocation with no pointers in it.
func (f *field) isBuffer() bool {
	return f.kind == reflect.String || f.kind == reflect.Slice && f.elem.isLeaf()
}

// buffer returns the memory behind a string or slice field of the value at base.
func (f *field) buffer(base unsafe.Pointer) (start unsafe.Pointer, bytes uintptr) {
	at := unsafe.Add(base, f.offset)
	if f.kind == reflect.String {
		s := *(*string)(at)
		return unsafe.Pointer(unsafe.StringData(s)), uintptr(len(s))
	}
	s := *(*[]struct{})(at)
	return unsafe.Pointer(unsafe.SliceData(s)), uintptr(cap(s)) * f.elem.size
}

// plans has the finished plan for each type that was asked for.
var plans sync.Map

// planFor calls the value name in an error, or by its type if name is empty.
func planFor(t reflect.Type, name string) (*plan, error) {
	if p, found := plans.Load(t); found {
		return p.(*plan), nil
	}
	if name == "" {
		name = "(" + t.String() + ")"
	}
	p, err := planner{}.plan(t, name)
	if err != nil {
		return nil, err
	}
	first, _ := plans.LoadOrStore(t, p)
	return first.(*plan), nil
}

// A planner has the plans that it has begun, so that a type can lead back to itself.
type planner map[reflect.Type]*plan

func (begun planner) plan(t reflect.Type, path string) (*plan, error) {
	if p := begun[t]; p != nil {
		return p, nil
	}
	p := &plan{size: t.Size()}
	if p.size == wordSize {
		zero := reflect.Zero(t).Interface()
		p.direct = *dataWord(unsafe.Pointer(&zero)) == nil
	}
	begun[t] = p
	return p, begun.addFields(p, t, 0, path)
}

// addFields adds to p the pointers of a t that lies at offset.
func (begun planner) addFields(p *plan, t reflect.Type, offset uintptr, path string) (err error) {
	if !ownsMemory(t) {
		return nil
	}
	f := field{kind: t.Kind(), offset: offset, typ: t}
	switch f.kind {
	case reflect.Struct:
		return begun.addStruct(p, t, offset, path)
	case reflect.Chan, reflect.Func, reflect.UnsafePointer:
		return fmt.Errorf("%s is a %s, which hides what it holds", path, t)
	case reflect.Pointer:
		f.elem, err = begun.plan(t.Elem(), path)
	case reflect.Slice, reflect.Array:
		f.elem, err = begun.plan(t.Elem(), path+"[i]")
	case reflect.Map:
		f.slotSize = mapSlotSize(t)
		if f.key, err = begun.plan(t.Key(), "a key of "+path); err == nil {
			f.elem, err = begun.plan(t.Elem(), path+"[k]")
		}
	}
	p.fields = append(p.fields, f)
	return err
}

// addStruct refuses what is made to be written while it is shared. To read a slice
// or an interface during a write is undefined, and to read a map ends the program.
func (begun planner) addStruct(p *plan, t reflect.Type, offset uintptr, path string) error {
	if pkg := t.PkgPath(); pkg == "sync" || pkg == "sync/atomic" {
		return fmt.Errorf("%s is a %s, which other goroutines may be writing", path, t)
	}
	for f := range t.Fields() {
		if hasLock(f.Type) {
			return fmt.Errorf("%s.%s is a lock, so other goroutines may be writing the fields beside it", path, f.Name)
		}
		if err := begun.addFields(p, f.Type, offset+f.Offset, path+"."+f.Name); err != nil {
			return err
		}
	}
	return nil
}

// ownsMemory reports whether a t can point to memory that is not everyone's.
func ownsMemory(t reflect.Type) bool {
	if t.Size() == 0 || isShared(t) {
		return false
	}
	switch t.Kind() {
	case reflect.Array:
		return ownsMemory(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if ownsMemory(f.Type) {
				return true
			}
		}
		return false
	case reflect.String, reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface,
		reflect.Chan, reflect.Func, reflect.UnsafePointer:
		return true
	}
	return false
}

// isShared knows the common types that point only to what the whole program shares.
func isShared(t reflect.Type) bool {
	pointer := ""
	if t.Kind() == reflect.Pointer {
		pointer, t = "*", t.Elem()
	}
	name, _, _ := strings.Cut(t.Name(), "[")
	switch pointer + t.PkgPath() + "." + name {
	case "*time.Location", "reflect.Type", "*reflect.rtype", "unique.Handle", "weak.Pointer",
		"google.golang.org/protobuf/internal/impl.MessageState":
		return true
	}
	return false
}

// hasLock reports whether a field of type t is a lock, points to one, or has one among
// its numbers. A lock beside pointers is found when those are planned.
func hasLock(t reflect.Type) bool {
	locker := reflect.TypeFor[sync.Locker]()
	switch {
	case t.Size() == 0: // a mark for go vet
		return false
	case t.Implements(locker) || reflect.PointerTo(t).Implements(locker):
		return true
	case t.Kind() == reflect.Array:
		return hasLock(t.Elem())
	case t.Kind() == reflect.Struct && !ownsMemory(t):
		for f := range t.Fields() {
			if hasLock(f.Type) {
				return true
			}
		}
	}
	return false
}

// dataWord returns the second word of the interface at i.
func dataWord(i unsafe.Pointer) *unsafe.Pointer { return (*unsafe.Pointer)(unsafe.Add(i, wordSize)) }

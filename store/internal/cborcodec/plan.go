package cborcodec

import (
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"time"
)

var (
	timeType     = reflect.TypeFor[time.Time]()
	bigIntType   = reflect.TypeFor[big.Int]()
	bigFloatType = reflect.TypeFor[big.Float]()
)

// A plan says how the CBOR library treats one type.
type plan struct {
	form form
	// inspected says that some values of the type need more than the library
	// gives them. It is never set for the other types, which skip inspection.
	inspected bool
	elem      *plan       // of a pointer, a list or a map
	fields    []fieldPlan // of a struct, with embedded structs flattened
	asArray   bool        // the struct has the toarray option
	self      *selfPlan   // of a type with its own methods
	key       *plan       // of a map
}

type form int

const (
	plainForm form = iota // a number, a string, bytes, or a type that is known to be exact
	selfForm              // a type with its own marshalling methods
	timeForm
	pointerForm
	listForm
	mapForm
	structForm
)

type fieldPlan struct {
	*plan
	path  string
	index []int
	key   any // a string, or an int under keyasint
	// omits reports whether a tag makes the library leave out a value that it
	// cannot restore. It is nil if that never happens.
	omits func(reflect.Value) bool
	// optional says that the field can be left out when it is zero.
	optional bool
}

// newPlan returns the plan for t, or names every part of t that would not
// survive the library.
func newPlan(t reflect.Type) (*plan, error) {
	pl := planner{plans: map[reflect.Type]*plan{}}
	p := pl.plan(t, "V")
	return p, errors.Join(pl.faults...)
}

// A planner holds the plans made so far, and those in the making. It goes on
// after a fault, and reports those of each type once.
type planner struct {
	plans  map[reflect.Type]*plan
	faults []error
}

func (pl *planner) refuse(path, format string, args ...any) {
	pl.faults = append(pl.faults, fmt.Errorf("%s %s", path, fmt.Sprintf(format, args...)))
}

func (pl *planner) plan(t reflect.Type, path string) *plan {
	if p, known := pl.plans[t]; known {
		return p
	}
	// Whatever meets this plan before it is finished is part of a recursive
	// type, whose values can be cyclic, and inherits the flag.
	p, before := &plan{inspected: true}, len(pl.faults)
	pl.plans[t] = p
	*p = pl.build(t, path)
	if len(pl.faults) > before && p.form == plainForm {
		delete(pl.plans, t) // the fault lies in the field that has this type, so each is named
	}
	return p
}

func (pl *planner) build(t reflect.Type, path string) plan {
	switch k := t.Kind(); {
	case t == timeType:
		return plan{form: timeForm, inspected: true}
	case t == bigIntType:
	case t == bigFloatType:
		pl.refuse(path, "is a big.Float, whose text form loses its precision")
	case marshallingOf(t) != nil || unmarshallingOf(t) != nil:
		return pl.marshaller(t, path)
	case isProtobuf(t):
		pl.refuse(path, "is a protobuf message; use protocodec.New from github.com/shardcache/shardcache/contrib/protobuf/protocodec")
	case k == reflect.Interface:
		pl.refuse(path, "is an interface, whose dynamic type would be lost")
	case slices.Contains([]reflect.Kind{reflect.Chan, reflect.Func, reflect.UnsafePointer, reflect.Uintptr, reflect.Complex64, reflect.Complex128}, k):
		pl.refuse(path, "is a %v, which has no encoding", k)
	case k == reflect.Pointer:
		if k := t.Elem().Kind(); k == reflect.Pointer || isNilable(k) && marshallingOf(t.Elem()) == nil {
			pl.refuse(path, "is a %v, and a pointer to nil would come back as a nil pointer", t)
			break
		}
		return pl.container(pointerForm, t, path)
	case holdsBytes(t):
	case k == reflect.Slice, k == reflect.Array:
		return pl.container(listForm, t, path+"[]")
	case k == reflect.Map:
		pl.checkMapKey(t.Key(), path+"[key]")
		key := pl.plan(t.Key(), path+"[key]")
		p := pl.container(mapForm, t, path+"[]")
		p.key, p.inspected = key, p.inspected || key.inspected
		return p
	case k == reflect.Struct:
		return pl.structure(t, path)
	}
	return plan{}
}

func isProtobuf(t reflect.Type) bool {
	_, found := reflect.PointerTo(t).MethodByName("ProtoReflect")
	return found
}

func isNilable(k reflect.Kind) bool { return k == reflect.Slice || k == reflect.Map }

func holdsBytes(t reflect.Type) bool {
	return (t.Kind() == reflect.Slice || t.Kind() == reflect.Array) && t.Elem().Kind() == reflect.Uint8
}

func (pl *planner) container(f form, t reflect.Type, elemPath string) plan {
	elem := pl.plan(t.Elem(), elemPath)
	return plan{form: f, elem: elem, inspected: elem.inspected}
}

// checkMapKey refuses keys that would not be == to the originals, since the map
// would no longer find them.
func (pl *planner) checkMapKey(t reflect.Type, path string) {
	switch {
	case t == timeType:
		pl.refuse(path, "is a time.Time in a map key, which == would not find again")
	case t.Kind() == reflect.Pointer:
		pl.refuse(path, "is a pointer in a map key, which == would not find again")
	case marshallingOf(t) != nil && !isWrapper(t):
		// Each such key is tried when it is stored.
	case t.Kind() == reflect.Array:
		pl.checkMapKey(t.Elem(), path+"[]")
	case t.Kind() == reflect.Struct:
		for f := range t.Fields() {
			if f.Tag.Get("cbor") == "-" && f.Name != "_" && f.Type.Size() > 0 {
				pl.refuse(path+"."+f.Name, `has the tag cbor:"-" in a map key, which == would not find again`)
			} else {
				pl.checkMapKey(f.Type, path+"."+f.Name)
			}
		}
	}
}

// isWrapper reports whether t is a struct that embeds one type and holds no more.
func isWrapper(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() == 1 && t.Field(0).Anonymous
}

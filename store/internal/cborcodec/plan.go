package cborcodec

import (
	"cmp"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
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
}

type form int

const (
	plainForm form = iota // a number, a string or bytes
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
}

// newPlan returns the plan for t, or names the first part of t that would not
// survive the library.
func newPlan(t reflect.Type) (*plan, error) {
	return planner{}.plan(t, "V")
}

func refuse(path, format string, args ...any) error {
	return fmt.Errorf("%s %s", path, fmt.Sprintf(format, args...))
}

// A planner holds the plans made so far, and those in the making.
type planner map[reflect.Type]*plan

func (pl planner) plan(t reflect.Type, path string) (*plan, error) {
	if p, known := pl[t]; known {
		return p, nil
	}
	// Whatever meets this plan before it is finished is part of a recursive
	// type, whose values can be cyclic, and inherits the flag.
	p := &plan{inspected: true}
	pl[t] = p
	built, err := pl.build(t, path)
	*p = built
	return p, err
}

func (pl planner) build(t reflect.Type, path string) (plan, error) {
	switch t {
	case timeType:
		return plan{form: timeForm, inspected: true}, nil
	case bigIntType:
		return plan{form: selfForm}, nil
	case bigFloatType:
		return plan{}, refuse(path, "is a big.Float, whose text form loses its precision")
	}
	if self, err := pl.marshalsItself(t, path); self || err != nil {
		return plan{form: selfForm}, err
	}
	switch t.Kind() {
	case reflect.Interface:
		return plan{}, refuse(path, "is an interface, whose dynamic type would be lost")
	case reflect.Chan, reflect.Func, reflect.UnsafePointer, reflect.Uintptr, reflect.Complex64, reflect.Complex128:
		return plan{}, refuse(path, "is a %v, which has no encoding", t.Kind())
	case reflect.Pointer:
		if k := t.Elem().Kind(); k == reflect.Pointer || isNilable(k) && marshallingOf(t.Elem()) == nil {
			return plan{}, refuse(path, "is a %v, and a pointer to nil would come back as a nil pointer", t)
		}
		return pl.container(pointerForm, t, path)
	case reflect.Slice, reflect.Array:
		if holdsBytes(t) {
			return plan{}, nil
		}
		return pl.container(listForm, t, path+"[]")
	case reflect.Map:
		if err := pl.checkMapKey(t.Key(), path+"[key]"); err != nil {
			return plan{}, err
		}
		return pl.container(mapForm, t, path+"[]")
	case reflect.Struct:
		return pl.structure(t, path)
	}
	return plan{}, nil
}

func isNilable(k reflect.Kind) bool { return k == reflect.Slice || k == reflect.Map }

func holdsBytes(t reflect.Type) bool {
	return (t.Kind() == reflect.Slice || t.Kind() == reflect.Array) && t.Elem().Kind() == reflect.Uint8
}

func (pl planner) container(f form, t reflect.Type, elemPath string) (plan, error) {
	elem, err := pl.plan(t.Elem(), elemPath)
	return plan{form: f, elem: elem, inspected: elem.inspected}, err
}

// checkMapKey refuses keys that would not be == to the originals, since the map
// would no longer find them.
func (pl planner) checkMapKey(t reflect.Type, path string) error {
	switch {
	case t == timeType:
		return refuse(path, "is a time.Time in a map key, which == would not find again")
	case t.Kind() == reflect.Pointer:
		return refuse(path, "is a pointer in a map key, which == would not find again")
	case marshallingOf(t) != nil && !isWrapper(t):
		// Its methods answer for its insides.
	case t.Kind() == reflect.Array:
		if err := pl.checkMapKey(t.Elem(), path+"[]"); err != nil {
			return err
		}
	case t.Kind() == reflect.Struct:
		for f := range t.Fields() {
			if err := pl.checkMapKey(f.Type, path+"."+f.Name); err != nil {
				return err
			}
		}
	}
	p, err := pl.plan(t, path)
	if err == nil && p.inspected {
		return refuse(path, "is a map key with a field that omitempty or omitzero could lose")
	}
	return err
}

// isWrapper reports whether t is a struct that embeds one type and holds no more.
func isWrapper(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() == 1 && t.Field(0).Anonymous
}

func (pl planner) structure(t reflect.Type, path string) (plan, error) {
	p := plan{form: structForm}
	if blank, found := t.FieldByName("_"); found {
		_, options := parseTag(blank.Tag.Get("cbor"))
		if slices.Contains(options, "toindefarray") {
			return p, refuse(path, "has the toindefarray option; use toarray")
		}
		p.asArray = slices.Contains(options, "toarray")
	}
	err := pl.addFields(&p, embedding{types: []reflect.Type{t}, path: path})
	return p, err
}

// An embedding is a struct whose fields are flattened into the outermost one.
type embedding struct {
	types         []reflect.Type // from the outermost struct to this one
	index         []int
	path          string
	behindPointer bool
}

// addFields follows the library's rules for tags and embedded structs, but
// refuses wherever the library would drop a field.
func (pl planner) addFields(p *plan, in embedding) error {
	for f := range in.types[len(in.types)-1].Fields() {
		if f.Name == "_" {
			continue
		}
		path, index := in.path+"."+f.Name, append(slices.Clone(in.index), f.Index...)
		tag := cmp.Or(f.Tag.Get("cbor"), f.Tag.Get("json"))
		name, options := parseTag(tag)
		flattened := f.Anonymous && name == "" && indirect(f.Type).Kind() == reflect.Struct

		var err error
		switch {
		case f.Type.Size() == 0 && (tag == "-" || !f.IsExported() && !f.Anonymous):
			// There is nothing in it to lose.
		case !f.IsExported() && (!flattened || f.Type.Kind() == reflect.Pointer):
			err = refuse(path, "is unexported, and would be lost")
		case f.Tag.Get("cbor") == "-":
			err = refuse(path, `has the tag cbor:"-", and would be lost`)
		case tag == "-":
			err = refuse(path, `has the tag json:"-", and would be lost; add the tag cbor:%q to keep it`, f.Name)
		case flattened:
			err = pl.addEmbedded(p, f.Type, embedding{in.types, index, path, in.behindPointer})
		default:
			field := fieldPlan{path: path, index: index, key: cmp.Or(name, f.Name)}
			err = pl.addField(p, field, f.Type, options, in.behindPointer)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (pl planner) addEmbedded(p *plan, t reflect.Type, in embedding) error {
	if slices.Contains(in.types, indirect(t)) {
		return refuse(in.path, "embeds its own type, and would be lost; give the field a name")
	}
	pointer, before := t.Kind() == reflect.Pointer, len(p.fields)
	in.types = append(slices.Clone(in.types), indirect(t))
	in.behindPointer = in.behindPointer || pointer
	if err := pl.addFields(p, in); err != nil {
		return err
	}
	// Only a field of its own tells the decoder that the pointer was not nil.
	own := func(f fieldPlan) bool { return !crossesPointer(indirect(t), f.index[len(in.index):]) }
	if pointer && (p.asArray || !slices.ContainsFunc(p.fields[before:], own)) {
		return refuse(in.path, "is an embedded pointer whose being nil would be lost; give the field a name")
	}
	return nil
}

// crossesPointer reports whether the field of t at index lies behind an
// embedded pointer.
func crossesPointer(t reflect.Type, index []int) bool {
	for _, i := range index[:len(index)-1] {
		if t = t.Field(i).Type; t.Kind() == reflect.Pointer {
			return true
		}
	}
	return false
}

func (pl planner) addField(p *plan, f fieldPlan, t reflect.Type, options []string, behindPointer bool) (err error) {
	if slices.Contains(options, "keyasint") {
		if f.key, err = strconv.Atoi(f.key.(string)); err != nil {
			return refuse(f.path, "has the keyasint option, but no integer for a name")
		}
	}
	for _, other := range p.fields {
		if other.key == f.key {
			return refuse(f.path, "shares the name %#v with %s, so one would be lost; rename one with a cbor tag", f.key, other.path)
		}
	}
	if f.plan, err = pl.plan(t, f.path); err != nil {
		return err
	}
	f.omits = lossyOmission(t, options, behindPointer)
	p.fields = append(p.fields, f)
	p.inspected = p.inspected || f.inspected || f.omits != nil
	return nil
}

// lossyOmission returns fieldPlan.omits. An omitted field comes back as its zero
// value, which is right for most. Where user code decides, it assumes the worst.
func lossyOmission(t reflect.Type, options []string, behindPointer bool) func(reflect.Value) bool {
	omitEmpty, omitZero := slices.Contains(options, "omitempty"), slices.Contains(options, "omitzero")
	switch {
	case behindPointer && (omitEmpty || omitZero):
		return func(reflect.Value) bool { return true } // the embedded pointer could vanish with it
	case t == timeType:
		return nil
	case omitZero && has[interface{ IsZero() bool }](indirect(t)), omitEmpty && marshallingOf(t) != nil:
		return func(v reflect.Value) bool { return !v.IsZero() }
	case omitEmpty && isNilable(t.Kind()):
		return func(v reflect.Value) bool { return v.Len() == 0 && !v.IsNil() }
	}
	return nil
}

func parseTag(tag string) (name string, options []string) {
	parts := strings.Split(tag, ",")
	return parts[0], parts[1:]
}

// indirect removes one level of pointer, if t has any.
func indirect(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

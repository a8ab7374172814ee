package cborcodec

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/shardcache/shardcache/store/internal/floats"
)

func (pl *planner) structure(t reflect.Type, path string) plan {
	p := plan{form: structForm}
	if blank, found := t.FieldByName("_"); found {
		_, options := parseTag(blank.Tag.Get("cbor"))
		if slices.Contains(options, "toindefarray") {
			pl.refuse(path, "has the toindefarray option; use toarray")
		}
		p.asArray = slices.Contains(options, "toarray")
	}
	pl.addFields(&p, embedding{types: []reflect.Type{t}, path: path})
	return p
}

// An embedding is a struct whose fields are flattened into the outermost one.
type embedding struct {
	types         []reflect.Type // from the outermost struct to this one
	index         []int
	path          string
	behindPointer bool
}

// addFields follows the library's rules for tags and embedded structs, but
// refuses wherever the library would drop a field unasked.
func (pl *planner) addFields(p *plan, in embedding) {
	for f := range in.types[len(in.types)-1].Fields() {
		path, index := in.path+"."+f.Name, append(slices.Clone(in.index), f.Index...)
		tag := cmp.Or(f.Tag.Get("cbor"), f.Tag.Get("json"))
		name, options := parseTag(tag)
		flattened := f.Anonymous && name == "" && indirect(f.Type).Kind() == reflect.Struct

		switch {
		case f.Name == "_", f.Tag.Get("cbor") == "-":
		case f.Type.Size() == 0 && (tag == "-" || !f.IsExported() && !f.Anonymous):
			// There is nothing in it to lose.
		case !f.IsExported() && (!flattened || f.Type.Kind() == reflect.Pointer):
			pl.refuse(path, `is unexported, and would be lost; export it, or add the tag cbor:"-" to leave it out`)
		case tag == "-":
			pl.refuse(path, `has the tag json:"-", and would be lost; add the tag cbor:%q to keep it, or cbor:"-" to leave it out`, f.Name)
		case flattened:
			pl.addEmbedded(p, f.Type, embedding{in.types, index, path, in.behindPointer})
		default:
			field := fieldPlan{path: path, index: index, key: cmp.Or(name, f.Name)}
			pl.addField(p, field, f.Type, options, in.behindPointer)
		}
	}
}

func (pl *planner) addEmbedded(p *plan, t reflect.Type, in embedding) {
	if slices.Contains(in.types, indirect(t)) {
		pl.refuse(in.path, "embeds its own type, and would be lost; give the field a name")
		return
	}
	pointer, before := t.Kind() == reflect.Pointer, len(p.fields)
	in.types = append(slices.Clone(in.types), indirect(t))
	in.behindPointer = in.behindPointer || pointer
	pl.addFields(p, in)
	// Only a field of its own tells the decoder that the pointer was not nil.
	own := func(f fieldPlan) bool { return !crossesPointer(indirect(t), f.index[len(in.index):]) }
	if pointer && (p.asArray || !slices.ContainsFunc(p.fields[before:], own)) {
		pl.refuse(in.path, "is an embedded pointer whose being nil would be lost; give the field a name")
	}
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

func (pl *planner) addField(p *plan, f fieldPlan, t reflect.Type, options []string, behindPointer bool) {
	if slices.Contains(options, "keyasint") {
		if number, err := strconv.Atoi(f.key.(string)); err == nil {
			f.key = number
		} else {
			pl.refuse(f.path, "has the keyasint option, but no integer for a name")
		}
	}
	if i := slices.IndexFunc(p.fields, func(other fieldPlan) bool { return other.key == f.key }); i >= 0 {
		pl.refuse(f.path, "shares the name %#v with %s, so one would be lost; rename one with a cbor tag", f.key, p.fields[i].path)
	}
	f.plan = pl.plan(t, f.path)
	f.omits, f.optional = lossyOmission(t, options, behindPointer), !behindPointer && !p.asArray
	p.fields = append(p.fields, f)
	p.inspected = p.inspected || f.inspected || f.omits != nil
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
		return func(v reflect.Value) bool { return !isZero(v) }
	case omitEmpty && isNilable(t.Kind()):
		return func(v reflect.Value) bool { return v.Len() == 0 && !v.IsNil() }
	case (omitEmpty || omitZero) && reflect.Zero(t).CanFloat():
		return floats.IsNegativeZero
	case omitZero && floats.In(t):
		return func(v reflect.Value) bool { return v.IsZero() && !isZero(v) }
	}
	return nil
}

// isZero is IsZero, except that it tells -0.0 from zero.
func isZero(v reflect.Value) bool {
	zero := v.IsZero()
	if zero {
		floats.NegativeZeros(v, func(reflect.Value) { zero = false })
	}
	return zero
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

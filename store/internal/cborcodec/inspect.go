package cborcodec

import (
	"fmt"
	"reflect"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/shardcache/shardcache/store/internal/limit"
)

// maxDepth limits how deep structs, slices and maps nest in a value. The library
// has no limit when it encodes, and a cycle would overflow the stack.
const maxDepth = 1000

var errTooDeep = fmt.Errorf("value is cyclic, or nested more than %d deep", maxDepth)

// An inspection is a walk over those parts of a value whose plan asks for one.
type inspection struct {
	// size is a lower bound on the encoding's length. It ends the walk over a
	// value whose shared pointers unfold into a huge tree.
	size int
	// lossy says that the library would change the value unless it is spelled out.
	lossy bool
	// key says that the walk is inside a map's key, which has to come back ==.
	key bool
}

func (in *inspection) visit(p *plan, v reflect.Value, depth int) error {
	behindPointer := p.form == pointerForm
	if behindPointer {
		if v.IsNil() {
			return nil
		}
		p, v = p.elem, v.Elem()
		// The zero time is written as null, which would make the pointer nil.
		in.lossy = in.lossy || p.form == timeForm && timeOf(v).IsZero()
	}
	if k := v.Kind(); p.form != selfForm && (k == reflect.String || k == reflect.Array || isNilable(k)) {
		in.size += min(v.Len(), limit.ValueSize) // each element takes a byte or more
	}
	switch {
	case in.size > limit.ValueSize:
		return limit.ErrValueTooLarge
	case !p.inspected:
		return nil
	case p.form == timeForm:
		return in.visitTime(timeOf(v))
	case p.form == selfForm:
		return in.visitSelf(p, v, behindPointer)
	case depth == maxDepth:
		return errTooDeep
	}
	return in.visitChildren(p, v, depth+1)
}

func (in *inspection) visitChildren(p *plan, v reflect.Value, depth int) error {
	switch p.form {
	case listForm:
		for i := range v.Len() {
			if err := in.visit(p.elem, v.Index(i), depth); err != nil {
				return err
			}
		}
	case mapForm:
		for entries := v.MapRange(); entries.Next(); {
			if p.key.inspected {
				in.key = true
				if err := in.visit(p.key, entries.Key(), depth); err != nil {
					return err
				}
				in.key = false
			}
			if err := in.visit(p.elem, entries.Value(), depth); err != nil {
				return err
			}
		}
	case structForm:
		for i := range p.fields {
			f := &p.fields[i]
			field, err := v.FieldByIndexErr(f.index)
			if err != nil {
				continue // it lies behind a nil embedded pointer
			}
			if f.form == pointerForm && !field.IsNil() {
				in.size++
			}
			if f.leftOut(field) {
				in.lossy = true
				continue
			}
			in.lossy = in.lossy || f.omits != nil && f.omits(field)
			if err := in.visit(f.plan, field, depth); err != nil {
				return err
			}
		}
	}
	return nil
}

// leftOut reports whether v is a zero that only its absence can stand for.
func (f *fieldPlan) leftOut(v reflect.Value) bool {
	return f.optional && f.isLostZero(v) && f.self.marshalling == cborMethods
}

func (in *inspection) visitTime(t time.Time) error {
	written := forRFC3339(t)
	if year := written.Year(); year < 0 || year > 9999 {
		return fmt.Errorf("time %v is outside the years 0 to 9999", t)
	}
	in.lossy = in.lossy || written.Location() != t.Location()
	return nil
}

// forRFC3339 moves t to UTC if RFC 3339 cannot write its offset, which would
// shift the instant. Most zones had an offset with seconds before 1900.
func forRFC3339(t time.Time) time.Time {
	const day = 24 * 60 * 60
	if _, offset := t.Zone(); offset%60 != 0 || offset <= -day || offset >= day {
		return t.UTC()
	}
	return t
}

func timeOf(v reflect.Value) time.Time {
	t, _ := reflect.TypeAssert[time.Time](v)
	return t
}

// spellOut returns a tree of maps and slices that the library encodes as it
// would v, except that no tag omits a field, every time is exact, and a zero
// value that its methods would lose is null or absent. It decodes
// into v's type like any other encoding. v has passed inspection.
func spellOut(p *plan, v reflect.Value) any {
	if p.isLostZero(v) {
		return nil
	}
	if !p.inspected || p.form == selfForm {
		return v.Interface()
	}
	if k := v.Kind(); (k == reflect.Pointer || isNilable(k)) && v.IsNil() {
		return nil
	}
	switch p.form {
	case timeForm:
		const rfc3339Tag = 0
		return cbor.Tag{Number: rfc3339Tag, Content: forRFC3339(timeOf(v)).Format(time.RFC3339Nano)}
	case pointerForm:
		if p.elem.isLostZero(v.Elem()) {
			// Null alone would make the pointer nil. This tag means nothing for a null.
			const base64Tag = 22
			return cbor.Tag{Number: base64Tag}
		}
		return spellOut(p.elem, v.Elem())
	case listForm:
		list := make([]any, v.Len())
		for i := range list {
			list[i] = spellOut(p.elem, v.Index(i))
		}
		return list
	case mapForm:
		entries := make(map[*any]any, v.Len()) // a key that is spelled out may not be comparable
		for key, elem := range v.Seq2() {
			entries[new(spellOut(p.key, key))] = spellOut(p.elem, elem)
		}
		return entries
	default:
		return spellOutStruct(p, v)
	}
}

func spellOutStruct(p *plan, v reflect.Value) any {
	if p.asArray {
		list := make([]any, len(p.fields))
		for i, f := range p.fields {
			list[i] = spellOut(f.plan, v.FieldByIndex(f.index))
		}
		return list
	}
	fields := make(map[any]any, len(p.fields))
	for _, f := range p.fields {
		if field, err := v.FieldByIndexErr(f.index); err == nil && !f.leftOut(field) {
			fields[f.key] = spellOut(f.plan, field)
		}
	}
	return fields
}

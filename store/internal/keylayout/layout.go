package keylayout

import (
	"encoding"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/shardcache/shardcache/store/internal/floats"
)

// A layout lists the parts of a key type, so that encoding needs no
// reflection. A type always has the same number of parts and no part's text
// holds a colon, which makes the joined text one-to-one.
//
// Every unsafe.Pointer here points to a whole value of the type that the layout
// was made from, and is read only at the offsets and types that reflect gave.
type layout struct {
	parts    []keyPart
	marshals bool // some part has its own MarshalText
	bare     bool // that part is the whole key, so it needs no escaping
}

type keyPart struct {
	kind   partKind
	offset uintptr
	size   uintptr
	typ    reflect.Type
	floats bool   // a marshaler that holds floats
	path   string // for errors
}

type partKind uint8

const (
	partString partKind = iota
	partInt
	partUint
	partBool
	partFloat
	partBytes
	partMarshaler
)

const maxKeyParts = 4096

type textValue interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

func marshalsItself(t reflect.Type) bool {
	marshals := func(t reflect.Type) bool {
		return reflect.PointerTo(t).Implements(reflect.TypeFor[textValue]())
	}
	if t.Kind() != reflect.Struct {
		return t.Kind() == reflect.Array && marshals(t)
	}
	for field := range t.Fields() {
		// A promoted MarshalText would leave out the other fields.
		if _, promotes := reflect.PointerTo(field.Type).MethodByName("MarshalText"); field.Anonymous &&
			(promotes || field.Type.Implements(reflect.TypeFor[encoding.TextMarshaler]())) {
			return false
		}
	}
	return marshals(t)
}

// add appends the parts of the value of type t that lies at offset in the key.
func (l *layout) add(t reflect.Type, offset uintptr, path string) error {
	part := keyPart{offset: offset, size: t.Size(), typ: t, path: path}
	zero := reflect.Zero(t)
	switch kind := t.Kind(); {
	case t.Size() == 0:
		return nil
	case t == reflect.TypeFor[time.Time]():
		return fmt.Errorf("%s is a time.Time, whose == tells apart values with the same text; its UnixNano would do", path)
	case marshalsItself(t):
		part.kind, part.floats, l.marshals = partMarshaler, floats.In(t), true
	case kind == reflect.String:
		part.kind = partString
	case kind == reflect.Bool:
		part.kind = partBool
	case zero.CanInt():
		part.kind = partInt
	case zero.CanUint():
		part.kind = partUint
	case zero.CanFloat():
		part.kind = partFloat
	case kind == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		part.kind = partBytes
	case kind == reflect.Array || kind == reflect.Struct:
		return l.addMembers(t, offset, path)
	default:
		return fmt.Errorf("%s is of kind %v, which has no default text", path, kind)
	}
	if len(l.parts) == maxKeyParts {
		return fmt.Errorf("it has more than %d parts", maxKeyParts)
	}
	l.parts = append(l.parts, part)
	return nil
}

func (l *layout) addMembers(t reflect.Type, offset uintptr, path string) error {
	if t.Kind() == reflect.Array {
		for i := range t.Len() {
			if err := l.add(t.Elem(), offset+uintptr(i)*t.Elem().Size(), fmt.Sprintf("%s[%d]", path, i)); err != nil {
				return err
			}
		}
		return nil
	}
	for field := range t.Fields() {
		if field.Name == "_" { // == ignores it
			continue
		}
		if err := l.add(field.Type, offset+field.Offset, path+"."+field.Name); err != nil {
			return err
		}
	}
	return nil
}

// append writes the key. If l.marshals, echo is a copy of it on the heap, in which
// each marshaler is replaced by what its text gives back.
func (l *layout) append(dst []byte, key, echo unsafe.Pointer) ([]byte, error) {
	for i := range l.parts {
		part := &l.parts[i]
		if i > 0 {
			dst = append(dst, ':')
		}
		switch p := unsafe.Add(key, part.offset); part.kind {
		case partString:
			dst = appendEscaped(dst, *(*string)(p))
		case partInt:
			unused := 64 - 8*part.size
			dst = strconv.AppendInt(dst, int64(loadUint(p, part.size)<<unused)>>unused, 10)
		case partUint:
			dst = strconv.AppendUint(dst, loadUint(p, part.size), 10)
		case partBool:
			dst = strconv.AppendBool(dst, *(*bool)(p))
		case partFloat:
			f := loadFloat(p, part.size)
			if math.IsNaN(f) {
				return nil, fmt.Errorf("%s is NaN, which equals nothing", part.path)
			}
			if f == 0 {
				f = 0 // -0 == 0
			}
			dst = strconv.AppendFloat(dst, f, 'g', -1, int(8*part.size))
		case partBytes:
			dst = hex.AppendEncode(dst, unsafe.Slice((*byte)(p), part.size))
		case partMarshaler:
			var err error
			if dst, err = part.marshal(dst, unsafe.Add(echo, part.offset), !l.bare); err != nil {
				return nil, fmt.Errorf("%s: %w", part.path, err)
			}
		}
	}
	return dst, nil
}

// marshal appends the text of the part at p, and reads that text back into p.
func (part *keyPart) marshal(dst []byte, p unsafe.Pointer, escape bool) ([]byte, error) {
	pointer := reflect.NewAt(part.typ, p)
	if part.floats {
		floats.NegativeZeros(pointer.Elem(), clearSign)
	}
	value := pointer.Interface().(textValue)
	text, err := value.MarshalText()
	if err != nil {
		return nil, err
	}
	if uintptr(unsafe.Pointer(unsafe.SliceData(text)))-uintptr(p) < part.size {
		text = slices.Clone(text) // a slice of the value, which is about to be cleared
	}
	if escape {
		dst = appendEscaped(dst, text)
	} else {
		dst = append(dst, text...)
	}
	pointer.Elem().SetZero()
	return dst, value.UnmarshalText(text)
}

// clearSign keeps a marshaler from writing two texts for equal keys.
func clearSign(zero reflect.Value) {
	reflect.NewAt(zero.Type(), zero.Addr().UnsafePointer()).Elem().SetFloat(0) // unexported fields too
}

func loadUint(p unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 8:
		return *(*uint64)(p)
	case 4:
		return uint64(*(*uint32)(p))
	case 2:
		return uint64(*(*uint16)(p))
	}
	return uint64(*(*uint8)(p))
}

func loadFloat(p unsafe.Pointer, size uintptr) float64 {
	if size == 4 {
		return float64(*(*float32)(p))
	}
	return *(*float64)(p)
}

func appendEscaped[T string | []byte](dst []byte, text T) []byte {
	start := 0
	for i := range len(text) {
		switch text[i] {
		case ':':
			dst, start = append(append(dst, text[start:i]...), "%3A"...), i+1
		case '%':
			dst, start = append(append(dst, text[start:i]...), "%25"...), i+1
		}
	}
	return append(dst, text[start:]...)
}

var unescaper = strings.NewReplacer("%3A", ":", "%25", "%")

// decode fills in a zero key. It accepts some texts that append never writes.
func (l *layout) decode(text string, key unsafe.Pointer) error {
	if !l.bare && strings.Count(text, ":") != max(len(l.parts)-1, 0) {
		return fmt.Errorf("want %d parts with colons between them", len(l.parts))
	}
	for _, part := range l.parts {
		field := text
		if !l.bare {
			field, text, _ = strings.Cut(text, ":")
			if strings.Contains(field, "%") {
				field = unescaper.Replace(field)
			}
		}
		if err := part.decode(field, reflect.NewAt(part.typ, unsafe.Add(key, part.offset)).Elem()); err != nil {
			return fmt.Errorf("%s: %w", part.path, err)
		}
	}
	return nil
}

func (part *keyPart) decode(text string, v reflect.Value) error {
	switch bits := int(8 * part.size); part.kind {
	case partString:
		v.SetString(text)
	case partInt:
		n, err := strconv.ParseInt(text, 10, bits)
		v.SetInt(n)
		return errors.Unwrap(err)
	case partUint:
		n, err := strconv.ParseUint(text, 10, bits)
		v.SetUint(n)
		return errors.Unwrap(err)
	case partBool:
		v.SetBool(text == "true")
	case partFloat:
		f, err := strconv.ParseFloat(text, bits)
		v.SetFloat(f)
		return errors.Unwrap(err)
	case partBytes:
		raw, err := hex.DecodeString(text)
		copy(v.Bytes(), raw)
		return err
	case partMarshaler:
		return v.Addr().Interface().(textValue).UnmarshalText([]byte(text))
	}
	return nil
}

package store

import (
	"fmt"
	"math/big"
	"reflect"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/shardcache/shardcache/store/internal/cborcodec"
)

// Shape returns the fingerprint of V under a codec, for [Spec]. It covers the
// codec's format, and the names, order, tags and kinds of all that V holds.
// Renaming or moving a type does not change it, unless the type marshals itself.
// It is the same in every process, on every platform and in every release.
// For a [Shaper], it covers the format and what ValueShape returns.
func Shape[V any](codec Codec[V]) uint64 {
	d := description{structs: map[reflect.Type]int{}}
	_, d.honoursDash = codec.(*cborcodec.Codec[V])
	fmt.Fprintf(&d, "1 %q ", codec.Format())
	if shaper, is := codec.(Shaper); is {
		fmt.Fprintf(&d, "=%x", shaper.ValueShape())
	} else {
		d.describe(reflect.TypeFor[V](), nil)
	}
	return xxhash.Sum64String(d.String())
}

// A Shaper is a [Codec] whose encoding does not follow the Go type of its values.
// A codec with a schema fingerprints that. One that wraps another returns the
// other's [Shape].
type Shaper interface {
	// ValueShape is the same in every process and release, until the schema changes.
	ValueShape() uint64
}

// A description is the text that a shape hashes. Its grammar is stored data:
// any change turns every stored value into a miss.
type description struct {
	strings.Builder
	// structs numbers those described so far. Each is described once, which
	// keeps the text no longer than the type's source.
	structs map[reflect.Type]int
	// honoursDash says that a field tagged cbor:"-" is no part of the encoding here.
	// Its type may be a mutex or a file, whose insides differ by platform and release.
	honoursDash bool
}

// describe writes t. The chain holds the types that lead to it from the nearest
// struct, since a type such as `type Tree []Tree` recurs without one.
func (d *description) describe(t reflect.Type, chain []reflect.Type) {
	for i, outer := range chain {
		if outer == t {
			fmt.Fprintf(d, "^%d", i)
			return
		}
	}
	if t == reflect.TypeFor[time.Time]() || t == reflect.TypeFor[big.Int]() { // their insides are no part of any encoding
		d.WriteString(t.String())
		return
	}
	if methods := cborcodec.Methods(t); methods != "" {
		fmt.Fprintf(d, "%s %q ", methods, t.Name())
		defer func(outside bool) { d.honoursDash = outside }(d.honoursDash)
		d.honoursDash = false
	}
	chain = append(chain, t)
	d.WriteString(t.Kind().String())
	switch t.Kind() {
	case reflect.Struct:
		d.describeFields(t)
		return
	case reflect.Array:
		fmt.Fprintf(d, "[%d]", t.Len())
	case reflect.Map:
		d.WriteString("[")
		d.describe(t.Key(), chain)
		d.WriteString("]")
	case reflect.Pointer, reflect.Slice:
	default:
		return
	}
	d.WriteString(" ")
	d.describe(t.Elem(), chain)
}

func (d *description) describeFields(t reflect.Type) {
	if number, known := d.structs[t]; known {
		fmt.Fprintf(d, "#%d", number)
		return
	}
	d.structs[t] = len(d.structs)
	d.WriteString("{")
	for f := range t.Fields() {
		if d.honoursDash && f.Tag.Get("cbor") == "-" && f.Name != "_" && f.Type.Size() > 0 {
			continue // blank and empty ones are in released shapes
		}
		fmt.Fprintf(d, "%s %t %q ", f.Name, f.Anonymous, f.Tag)
		d.describe(f.Type, nil)
		d.WriteString(";")
	}
	d.WriteString("}")
}

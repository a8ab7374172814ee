// Package floats finds the floats in a value, since both codecs have to deal with -0.0.
// It looks into structs and arrays, and not behind pointers.
package floats

import (
	"math"
	"reflect"
	"slices"
)

// In reports whether a float lies in t.
func In(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return In(t.Elem())
	case reflect.Struct:
		return slices.ContainsFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool { return In(f.Type) })
	}
	return reflect.Zero(t).CanFloat()
}

// IsNegativeZero reports whether the float v is -0.0.
func IsNegativeZero(v reflect.Value) bool { return math.Float64bits(v.Float()) == 1<<63 }

// NegativeZeros calls visit with each -0.0 in v.
func NegativeZeros(v reflect.Value, visit func(reflect.Value)) {
	switch {
	case v.Kind() == reflect.Array:
		for i := range v.Len() {
			NegativeZeros(v.Index(i), visit)
		}
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			NegativeZeros(v.Field(i), visit)
		}
	case v.CanFloat() && IsNegativeZero(v):
		visit(v)
	}
}

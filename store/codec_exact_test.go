package store_test

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type (
	// nullID writes nothing for null and cannot read that, as uuid.NullUUID does.
	nullID struct {
		ID    [2]byte
		Valid bool
	}
	// colour reads every number that it has no name for as red.
	colour int
	// handle panics unless it was made by its constructor.
	handle struct{ name *string }
	// maybe is written as null when it has no number.
	maybe struct {
		N     int8
		Valid bool
	}
	// rounded keeps its tens, and knows that this is a change.
	rounded struct{ n int }
	// message has the method of a generated protobuf message.
	message struct{ state, cache int }
)

func (n nullID) MarshalBinary() ([]byte, error) {
	if !n.Valid {
		return nil, nil
	}
	return n.ID[:], nil
}

func (n *nullID) UnmarshalBinary(data []byte) error {
	if len(data) != 2 {
		return errors.New("invalid ID")
	}
	*n = nullID{[2]byte(data), true}
	return nil
}

func (c colour) MarshalText() ([]byte, error) {
	return []byte(map[colour]string{1: "red", 2: "blue"}[c]), nil
}

func (c *colour) UnmarshalText(text []byte) error {
	if *c = 1; string(text) == "blue" {
		*c = 2
	}
	return nil
}

func (h handle) MarshalText() ([]byte, error)     { return []byte(*h.name), nil }
func (h *handle) UnmarshalText(text []byte) error { h.name = new(string(text)); return nil }

func (m maybe) MarshalCBOR() ([]byte, error) {
	if !m.Valid {
		return cbor.Marshal(nil)
	}
	return cbor.Marshal(m.N)
}

func (m *maybe) UnmarshalCBOR(data []byte) error {
	m.Valid = data[0] != 0xf6
	return cbor.Unmarshal(data, &m.N)
}

func (r rounded) Equal(other rounded) bool     { return r == other }
func (r rounded) MarshalText() ([]byte, error) { return []byte(strconv.Itoa(r.n / 10 * 10)), nil }
func (r *rounded) UnmarshalText(text []byte) (err error) {
	r.n, err = strconv.Atoi(string(text))
	return err
}

func (m *message) ProtoReflect() int { return m.state + m.cache }

var negativeZero = math.Copysign(0, -1)

func zeroSurvivesAnywhere[T any](t *testing.T, other T) {
	type row struct {
		_    struct{} `cbor:",toarray"`
		A, B T
	}
	var zero T
	survives(t, zero, other)
	survives(t, &zero, &other, nil)
	survives(t, []T{other, zero})
	survives(t, map[int]T{1: other, 2: zero})
	survives(t, row{A: other})
	survives(t, struct{ A, B T }{A: other})
}

func TestZeroValuesComeBackThoughTheirMethodsLoseThem(t *testing.T) {
	t.Run("by an error", func(t *testing.T) { zeroSurvivesAnywhere(t, nullID{Valid: true}) })
	t.Run("by a change", func(t *testing.T) { zeroSurvivesAnywhere[colour](t, 2) })
	t.Run("by a panic", func(t *testing.T) { zeroSurvivesAnywhere(t, handle{new("a")}) })
	survives(t, map[nullID]int{{}: 1, {Valid: true}: 2})
	survives(t, map[struct{ A, B colour }]int{{0, 1}: 1, {2, 0}: 2})
}

func TestValuesThatTheirMethodsWouldLoseAreRefused(t *testing.T) {
	for want, err := range map[string]error{
		"nullID does not survive its MarshalBinary and UnmarshalBinary: invalid ID": appendError(t, []nullID{{ID: [2]byte{1}}}),
		"colour does not survive":     appendError(t, map[int]colour{1: 7}),
		"rounded does not survive":    appendError(t, struct{ R rounded }{rounded{11}}),
		"handle does not survive":     appendError(t, map[handle]int{{new("a")}: 1}),
		"RawMessage does not survive": appendError(t, []cbor.RawMessage{nil}),
		"would come back nil":         appendError(t, struct{ M *maybe }{&maybe{}}),
	} {
		assert.ErrorContains(t, err, want)
	}
	survives(t, rounded{10})
	survives(t, &maybe{Valid: true}, nil)
}

func TestANilRawMessageStaysNil(t *testing.T) {
	survives(t, struct{ None, Null, One cbor.RawMessage }{nil, cbor.RawMessage{0xf6}, cbor.RawMessage{1}})
}

func TestNegativeZeroKeepsItsSign(t *testing.T) {
	type point struct{ X float32 }
	type value struct {
		Empty float64    `json:",omitempty"`
		Zero  float64    `json:",omitzero"`
		Point point      `json:",omitzero"`
		Pair  [2]float64 `json:",omitzero"`
	}
	for _, v := range []value{{Empty: negativeZero}, {Zero: negativeZero}, {Point: point{float32(negativeZero)}}, {Pair: [2]float64{0, negativeZero}}} {
		assert.Equal(t, fmt.Sprint(v), fmt.Sprint(throughCodec(t, v)))
	}
}

func TestFieldsTaggedToBeLeftOutComeBackZero(t *testing.T) {
	type value struct {
		Name  string
		Tags  []string   `json:",omitempty"`
		Memo  string     `cbor:"-"`
		Hook  func()     `json:"hook" cbor:"-"`
		mu    sync.Mutex `cbor:"-"`
		Owner `cbor:"-"`
	}
	for _, tags := range [][]string{nil, {}} {
		v := &value{Name: "a", Tags: tags, Memo: "b", Hook: func() {}, Owner: Owner{1}}
		v.mu.Lock()
		assert.Equal(t, &value{Name: "a", Tags: tags}, throughCodec(t, v))
	}
}

func TestEveryFaultOfATypeIsListed(t *testing.T) {
	err := refusal[struct {
		A, B   any
		Nested []struct{ hidden int }
		Fine   int
		Reply  *message
	}]()
	require.Error(t, err)
	lines := strings.Split(err.Error(), "\n")
	require.Len(t, lines, 4)
	for i, want := range []string{"V.A is an interface", "V.B is an interface", "V.Nested[].hidden is unexported", "V.Reply is a protobuf message; use protocodec.New"} {
		assert.Contains(t, lines[i], want)
	}
}

// Stored values must open in every later release: add cases, but change none.
func TestZerosWithoutTheirMethodsArePinned(t *testing.T) {
	type row struct {
		_       struct{} `cbor:",toarray"`
		Value   nullID
		Pointer *nullID
		Fields  struct{ Raw cbor.RawMessage }
	}
	data, err := defaultCodec[row](t).Append(nil, row{Pointer: &nullID{}})
	require.NoError(t, err)
	assert.Equal(t, "83f6d6f6a0", hex.EncodeToString(data))
}

// placed holds a T in every position that the codec treats differently.
type placed[T any] struct {
	Plain   T
	Empty   T            `json:",omitempty"`
	Zero    T            `json:",omitzero"`
	Pair    [2]T         `json:",omitzero"`
	Pointer *T           `json:",omitempty"`
	Pointed *T           `json:",omitzero"`
	List    []T          `json:",omitempty"`
	Map     map[colour]T `json:",omitzero"`
	Row     *struct {
		_ struct{} `cbor:",toarray"`
		T T        `cbor:",omitempty"`
	}
	*Behind[T]
}

type Behind[T any] struct {
	Inner T `json:",omitempty"`
}

// scatter fills v at random, with samples wherever their type comes.
func scatter[T any](random *rand.Rand, v reflect.Value, samples []T) {
	switch t := v.Type(); {
	case !v.CanSet():
	case t == reflect.TypeFor[T]():
		v.Set(reflect.ValueOf(samples[random.IntN(len(samples))]))
	case t.Kind() == reflect.Struct:
		for i := range t.NumField() {
			scatter(random, v.Field(i), samples)
		}
	case t.Kind() == reflect.Array:
		for i := range v.Len() {
			scatter(random, v.Index(i), samples)
		}
	case random.IntN(2) == 0: // stays nil
	case t.Kind() == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		scatter(random, v.Elem(), samples)
	case t.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(t, random.IntN(3), 3))
		for i := range v.Len() {
			scatter(random, v.Index(i), samples)
		}
	case t.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(t))
		for key := range random.IntN(4) {
			elem := reflect.New(t.Elem()).Elem()
			scatter(random, elem, samples)
			v.SetMapIndex(reflect.ValueOf(colour(key)), elem)
		}
	}
}

// signs lists the signs of the floats in v, which DeepEqual overlooks.
func signs(v reflect.Value) (list []bool) {
	switch v.Kind() {
	case reflect.Float32, reflect.Float64:
		return []bool{math.Signbit(v.Float())}
	case reflect.Pointer:
		return signs(v.Elem())
	case reflect.Struct:
		for _, field := range v.Fields() {
			list = append(list, signs(field)...)
		}
	case reflect.Array, reflect.Slice:
		for _, elem := range v.Seq2() {
			list = append(list, signs(elem)...)
		}
	}
	return list
}

func equalOrRefused[T any](t *testing.T, mayRefuse bool, samples ...T) {
	t.Run(reflect.TypeFor[T]().String(), func(t *testing.T) {
		codec, random, accepted := defaultCodec[placed[T]](t), rand.New(rand.NewPCG(1, 2)), 0
		for range 500 {
			var v placed[T]
			// With few kinds of sample at a time, no other one hides a fault.
			scatter(random, reflect.ValueOf(&v).Elem(), []T{samples[0], samples[0], samples[random.IntN(len(samples))]})
			data, err := codec.Append(nil, v)
			if err != nil && mayRefuse {
				continue
			}
			require.NoError(t, err)
			got, err := codec.Decode(data)
			require.NoError(t, err)
			require.Equal(t, v, got)
			require.Equal(t, signs(reflect.ValueOf(v)), signs(reflect.ValueOf(got)))
			accepted++
		}
		assert.Greater(t, accepted, 50)
	})
}

func TestAwkwardValuesComeBackEqualOrAreRefused(t *testing.T) {
	equalOrRefused(t, false, 1, 0, negativeZero, math.Inf(1))
	equalOrRefused(t, false, struct{ X float32 }{1}, struct{ X float32 }{}, struct{ X float32 }{float32(negativeZero)})
	equalOrRefused(t, false, nullID{Valid: true}, nullID{})
	equalOrRefused(t, false, handle{new("a")}, handle{}, handle{new("")})
	equalOrRefused(t, false, netip.IPv6Loopback(), netip.Addr{})
	equalOrRefused(t, false, amount{1, "EUR"}, amount{}, amount{0, "EUR"})
	equalOrRefused(t, false, "a", "", "\xff")
	equalOrRefused(t, false, struct{}{})
	equalOrRefused[level](t, false, 1, 0)
	equalOrRefused(t, true, maybe{1, true}, maybe{})
	equalOrRefused[cbor.SimpleValue](t, true, 1, 0, 22, 23)
	equalOrRefused(t, true, cbor.RawTag{Number: 99, Content: []byte{1}}, cbor.RawTag{})
	equalOrRefused[cbor.ByteString](t, true, "a", "")
	equalOrRefused(t, true, cbor.RawMessage{1}, nil, cbor.RawMessage{}, cbor.RawMessage{0xf6}, cbor.RawMessage{0xf7}, cbor.RawMessage{0xd9, 0xd9, 0xf7, 1})
}

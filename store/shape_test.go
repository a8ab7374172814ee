package store_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shardcache/shardcache/store"
)

func jsonShape[V any]() uint64 { return store.Shape(store.JSON[V]()) }

func TestShapeTellsTypesApart(t *testing.T) {
	type maps map[string]maps
	shapes := []uint64{
		store.Shape(defaultCodec[Owner](t)),
		jsonShape[Owner](),
		jsonShape[*Owner](),
		jsonShape[[]Owner](),
		jsonShape[[1]Owner](),
		jsonShape[[2]Owner](),
		jsonShape[map[int]Owner](),
		jsonShape[map[string]Owner](),
		jsonShape[struct{ Owner }](),
		jsonShape[struct{ Owner Owner }](),
		jsonShape[struct{ Key int }](),
		jsonShape[struct{ ID int64 }](),
		jsonShape[struct{ ID time.Time }](),
		jsonShape[struct{ ID, Age int }](),
		jsonShape[struct{ Age, ID int }](),
		jsonShape[struct {
			ID int `json:"id"`
		}](),
		jsonShape[grade](),
		jsonShape[jsonOnly](),
		jsonShape[level](),
		jsonShape[uint8](),
		jsonShape[List](),
		jsonShape[Nest](),
		jsonShape[Loop](),
		jsonShape[maps](),
		jsonShape[any](),
	}
	first := map[uint64]int{}
	for i, shape := range shapes {
		assert.NotContains(t, first, shape, "shapes %d and %d are equal", first[shape], i)
		first[shape] = i
	}
}

func TestShapeIgnoresTheNamesOfTypes(t *testing.T) {
	type count int
	type renamed struct {
		Value count
		Next  *renamed
	}
	assert.Equal(t, jsonShape[List](), jsonShape[renamed]())
}

// sealed has methods, which may well store the field that is tagged to be left out.
type sealed struct {
	Memo string `cbor:"-"`
}

func (s sealed) MarshalText() ([]byte, error)     { return []byte(s.Memo), nil }
func (s *sealed) UnmarshalText(text []byte) error { s.Memo = string(text); return nil }

func TestShapeIgnoresWhatTheDefaultCodecLeavesOut(t *testing.T) {
	type guarded struct {
		ID int
		Mu sync.Mutex `cbor:"-"`
	}
	assert.Equal(t, store.Shape(defaultCodec[Owner](t)), store.Shape(defaultCodec[guarded](t)))
	assert.NotEqual(t, jsonShape[Owner](), jsonShape[guarded]())

	type released struct {
		Marker struct{} `cbor:"-"`
		Sealed sealed
	}
	assert.Equal(t, uint64(0xf68201b4bf4571ed), store.Shape(defaultCodec[released](t)))
}

// A changed shape would turn every stored value into a miss.
func TestShapesArePinned(t *testing.T) {
	type record struct {
		Audit
		At    time.Time
		Grade grade
		Index map[[2]byte][]*List `json:"index"`
		Again List
		Nest  Nest
	}
	assert.Equal(t, []uint64{0x782711cb096af327, 0x9c8d1b260dfa7ead, 0x376ab02eaca3a45, 0xe16175ebd997bd24}, []uint64{
		store.Shape(defaultCodec[string](t)),
		store.Shape(defaultCodec[[]byte](t)),
		store.Shape(defaultCodec[record](t)),
		jsonShape[record](),
	})
}

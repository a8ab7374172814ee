package table

import (
	"math"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEqualStructsHashAlike(t *testing.T) {
	type key struct {
		Flag bool // padding follows
		N    int32
		_    int32
		Name [1]string
	}
	hasher := NewHasher[key]()
	require.NotNil(t, hasher.fields)
	var dirty key
	for i := range unsafe.Offsetof(dirty.Name) {
		*(*byte)(unsafe.Add(unsafe.Pointer(&dirty), i)) = 0xaa
	}
	dirty.Flag, dirty.N, dirty.Name[0] = true, 7, strings.Clone("name")
	clean := key{Flag: true, N: 7, Name: [1]string{"name"}}
	assert.Equal(t, hasher.Hash(clean), hasher.fields.hash(&hasher.seeds, unsafe.Pointer(&dirty), unsafe.Sizeof(dirty)))

	floats := NewHasher[[2]float64]()
	assert.Equal(t, floats.Hash([2]float64{}), floats.Hash([2]float64{math.Copysign(0, -1)}))
}

func TestStructsSpreadEvenlyWhereverTheyDiffer(t *testing.T) {
	digests := NewHasher[[20]byte]()
	for at := range 19 {
		assertEvenSpread(t, func(i int) uint64 {
			var key [20]byte
			key[at], key[at+1] = byte(i>>7), byte(i&127)
			return digests.Hash(key)
		}, "byte %d", at)
	}
	type key struct {
		A, B uint64
		S, T string
	}
	hasher := NewHasher[key]()
	for name, keyOf := range map[string]func(int) key{
		"strided":     func(i int) key { return key{B: uint64(i) << 40} },
		"twins":       func(i int) key { return key{A: uint64(i), B: uint64(i)} },
		"first text":  func(i int) key { return key{S: strconv.Itoa(i)} },
		"second text": func(i int) key { return key{T: strconv.Itoa(i)} },
		"twin texts":  func(i int) key { return key{S: strconv.Itoa(i), T: strconv.Itoa(i)} },
	} {
		assertEvenSpread(t, func(i int) uint64 { return hasher.Hash(keyOf(i)) }, name)
	}
}

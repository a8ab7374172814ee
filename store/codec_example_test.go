package store_test

import (
	"encoding/binary"
	"fmt"

	"github.com/shardcache/shardcache/store"
)

func ExampleDefaultCodec() {
	type User struct {
		Name string
		Hash string `json:"-"`
	}
	_, err := store.DefaultCodec[User]()
	fmt.Println(err)
	// Output: the default codec cannot store store_test.User: V.Hash has the tag json:"-", and would be lost; add the tag cbor:"Hash" to keep it, or cbor:"-" to leave it out
}

// vectorCodec stores numbers back to back, four bytes each.
type vectorCodec struct{}

func (vectorCodec) Format() string { return "float32 little-endian" }

func (vectorCodec) Append(dst []byte, vector []float32) ([]byte, error) {
	return binary.Append(dst, binary.LittleEndian, vector)
}

func (vectorCodec) Decode(data []byte) ([]float32, error) {
	if len(data)%4 != 0 {
		return nil, fmt.Errorf("%d bytes are no whole number of floats", len(data))
	}
	vector := make([]float32, len(data)/4)
	_, err := binary.Decode(data, binary.LittleEndian, vector)
	return vector, err
}

func ExampleCodec() {
	var codec store.Codec[[]float32] = vectorCodec{} // for shardcache.Options.Codec

	data, _ := codec.Append(nil, []float32{1.5, -2})
	vector, _ := codec.Decode(data)
	fmt.Println(len(data), vector)
	// Output: 8 [1.5 -2]
}

package compresscodec

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"github.com/shardcache/shardcache/store"
)

const (
	// s2Magic precedes an S2 block. No UTF-8, CBOR or protobuf starts with its first byte.
	s2Magic   = "\xffS2b"
	zstdMagic = "\x28\xb5\x2f\xfd"
)

func packS2(room, plain []byte) []byte {
	room = slices.Grow(append(room, s2Magic...), s2.MaxEncodedLen(len(plain)))
	block := s2.EncodeBetter(room[len(room):cap(room)], plain)
	return room[:len(room)+len(block)]
}

func unpackS2(data []byte) ([]byte, error) {
	block := data[len(s2Magic):]
	if size, err := s2.DecodedLen(block); err == nil && size > store.MaxValueSize {
		return nil, errTooLarge
	}
	plain, err := s2.Decode(nil, block)
	if err != nil {
		return nil, fmt.Errorf("compresscodec: %w", err)
	}
	return plain, nil
}

// The library's own pools would keep megabytes for every core, busy or not. These
// options are valid, and with them neither type starts a goroutine or needs closing.
var (
	zstdEncoders = sync.Pool{New: func() any {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
		return encoder
	}}
	zstdDecoders = sync.Pool{New: func() any {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(store.MaxValueSize))
		return decoder
	}}
)

func packZstd(room, plain []byte) []byte {
	encoder := zstdEncoders.Get().(*zstd.Encoder)
	defer zstdEncoders.Put(encoder)
	return encoder.EncodeAll(plain, room)
}

func unpackZstd(data []byte) ([]byte, error) {
	decoder := zstdDecoders.Get().(*zstd.Decoder)
	defer zstdDecoders.Put(decoder)
	plain, err := decoder.DecodeAll(data, nil)
	switch {
	case errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return nil, errTooLarge
	case err != nil:
		return nil, fmt.Errorf("compresscodec: %w", err)
	}
	return plain, nil
}

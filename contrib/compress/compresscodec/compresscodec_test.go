package compresscodec_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"log"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/contrib/compress/compresscodec"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

func Example() {
	type Page struct{ Title, Body string }
	inner, err := store.DefaultCodec[Page]()
	if err != nil {
		log.Fatal(err)
	}
	cache, err := shardcache.New(shardcache.Options[string, Page]{Remote: storetest.NewMemory(), Codec: compresscodec.S2(inner)})
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()

	ctx := context.Background()
	fmt.Println(cache.Set(ctx, "home", Page{"Home", strings.Repeat("text ", 1000)}))
	page, found, err := cache.Get(ctx, "home")
	fmt.Println(page.Title, len(page.Body), found, err)
	// Output:
	// <nil>
	// Home 5000 true <nil>
}

var (
	raw, _    = store.DefaultCodec[[]byte]()
	s2Codec   = compresscodec.S2(raw)
	zstdCodec = compresscodec.Zstd(raw)
	codecs    = []store.Codec[[]byte]{s2Codec, zstdCodec}
)

// stored returns what codec makes of value, which both codecs must read.
func stored(t *testing.T, codec store.Codec[[]byte], value []byte) []byte {
	data, err := codec.Append([]byte("kept"), value)
	assert.NoError(t, err)
	data, kept := bytes.CutPrefix(data, []byte("kept"))
	assert.True(t, kept)
	for _, reader := range codecs {
		got, err := reader.Decode(bytes.Clone(data))
		assert.NoError(t, err)
		assert.True(t, bytes.Equal(value, got), "a value of %d bytes came back different", len(value))
	}
	return data
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestOnlyLargeValuesThatShrinkAreCompressed(t *testing.T) {
	for _, codec := range codecs {
		for _, value := range [][]byte{{}, {0xff}, make([]byte, compresscodec.MinSize-1), noise(100_000)} {
			assert.Equal(t, value, stored(t, codec, value))
		}
		for _, size := range []int{compresscodec.MinSize, store.MaxValueSize} {
			assert.Less(t, len(stored(t, codec, make([]byte, size))), size/10)
		}
	}
}

func TestValuesThatLookCompressedComeBack(t *testing.T) {
	for _, first := range codecs {
		packed := stored(t, first, make([]byte, 1000))
		for _, second := range codecs {
			for _, value := range [][]byte{packed, packed[:4], append(packed[:4:4], noise(1000)...)} {
				stored(t, second, value)
			}
		}
	}
}

func TestNothingExpandsBeyondTheValueLimit(t *testing.T) {
	huge := make([]byte, store.MaxValueSize+1)
	var stream bytes.Buffer // whose frame does not declare its size
	encoder, err := zstd.NewWriter(&stream)
	require.NoError(t, err)
	_, err = encoder.Write(huge)
	require.NoError(t, err)
	require.NoError(t, encoder.Close())
	for name, data := range map[string][]byte{
		"S2":          append([]byte("\xffS2b"), s2.Encode(nil, huge)...),
		"zstd":        encoder.EncodeAll(huge, nil),
		"zstd stream": stream.Bytes(),
		"zstd frames": bytes.Repeat(encoder.EncodeAll(huge[:1<<20], nil), 17),
	} {
		_, err := s2Codec.Decode(data)
		assert.ErrorIs(t, err, store.ErrTooLarge, name)
	}
	_, err = compresscodec.Zstd(store.JSON[[]byte]()).Append(nil, huge[:13<<20])
	assert.ErrorIs(t, err, store.ErrTooLarge)
}

func TestTruncatedDataIsAnError(t *testing.T) {
	for _, codec := range codecs {
		data := stored(t, codec, bytes.Repeat(noise(50), 20))
		for size := 4; size < len(data); size++ {
			_, err := codec.Decode(data[:size])
			assert.Error(t, err, "%d bytes", size)
		}
	}
}

func TestCallersShareNoMemory(t *testing.T) {
	var callers sync.WaitGroup
	for i := range 8 {
		callers.Go(func() {
			for size := range 100 {
				stored(t, codecs[i%2], bytes.Repeat([]byte{byte(i), byte(size)}, 30*size))
			}
		})
	}
	callers.Wait()
}

// Stored values must open in every later release: add cases, but change none. The
// compressors may come to write other bytes, so only reading is pinned.
func TestStoredValuesAndShapesArePinned(t *testing.T) {
	value := bytes.Repeat([]byte("shardcache "), 100)
	for i, pinned := range []string{
		"ff533262cc08287368617264636163686520110b19003503",
		"28b52ffd644c039d000058736861726463616368652001540b032e3e38f65b8fe5",
	} {
		data, err := hex.DecodeString(pinned)
		require.NoError(t, err)
		got, err := s2Codec.Decode(data)
		require.NoError(t, err)
		assert.Equal(t, value, got)
		assert.Equal(t, data[:4], stored(t, codecs[i], value)[:4])
	}
	assert.Equal(t, []uint64{0x21246ff72d94a8c5, 0x21246ff72d94a8c5, 0xd876e91b69378d91, 0x930ef01c17692c96}, []uint64{
		store.Shape(s2Codec),
		store.Shape(zstdCodec),
		store.Shape(compresscodec.S2(store.JSON[int]())),
		store.Shape(compresscodec.S2(store.JSON[string]())),
	})
}

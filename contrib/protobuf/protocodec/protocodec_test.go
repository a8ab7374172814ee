package protocodec_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/contrib/protobuf/protocodec"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

func Example() {
	codec, err := protocodec.New[*durationpb.Duration]()
	if err != nil {
		log.Fatal(err)
	}
	cache, err := shardcache.New(shardcache.Options[string, *durationpb.Duration]{Remote: storetest.NewMemory(), Codec: codec})
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()

	ctx := context.Background()
	fmt.Println(cache.Set(ctx, "timeout", durationpb.New(time.Minute)))
	timeout, found, err := cache.Get(ctx, "timeout")
	fmt.Println(timeout.AsDuration(), found, err)
	// Output:
	// <nil>
	// 1m0s true <nil>
}

func newCodec[M proto.Message](t *testing.T) store.Codec[M] {
	codec, err := protocodec.New[M]()
	require.NoError(t, err)
	return codec
}

func survives[M proto.Message](t *testing.T, m M) {
	t.Helper()
	codec := newCodec[M](t)
	data, err := codec.Append([]byte("kept"), m)
	require.NoError(t, err)
	require.Equal(t, "kept", string(data[:4]))
	got, err := codec.Decode(data[4:])
	require.NoError(t, err)
	assert.True(t, proto.Equal(m, got), "%v came back as %v", m, got)
}

func refusal[M proto.Message](t *testing.T, m M) error {
	_, err := newCodec[M](t).Append(nil, m)
	return err
}

func TestMessagesComeBackEqual(t *testing.T) {
	oneofs, err := structpb.NewStruct(map[string]any{"null": nil, "zero": 0, "no": false, "list": []any{"", map[string]any{}}})
	require.NoError(t, err)
	survives(t, oneofs)
	packed, err := anypb.New(oneofs)
	require.NoError(t, err)
	survives(t, packed)
	survives(t, timestamppb.New(time.Unix(1, 2)))
	survives(t, &timestamppb.Timestamp{})
	survives(t, &descriptorpb.UninterpretedOption_NamePart{}) // which lacks its required fields

	newer := wrapperspb.String("known")
	newer.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "unknown"))
	survives(t, newer)
}

func TestWhatWouldNotComeBackIsRefused(t *testing.T) {
	assert.ErrorContains(t, refusal[*structpb.Value](t, nil), "is nil")
	assert.ErrorContains(t, refusal(t, wrapperspb.String("\xff")), "UTF-8")
	assert.ErrorIs(t, refusal(t, wrapperspb.Bytes(make([]byte, store.MaxValueSize))), store.ErrTooLarge)

	ring := &structpb.Struct{}
	ring.Fields = map[string]*structpb.Value{"self": structpb.NewStructValue(ring)}
	assert.ErrorContains(t, refusal(t, ring), "cyclic")
	deep := &descriptorpb.DescriptorProto{}
	for range 999 {
		deep = &descriptorpb.DescriptorProto{NestedType: []*descriptorpb.DescriptorProto{deep}}
	}
	survives(t, deep)
	assert.ErrorContains(t, refusal(t, &descriptorpb.DescriptorProto{NestedType: []*descriptorpb.DescriptorProto{deep}}), "1000 deep")

	_, err := newCodec[*structpb.Value](t).Decode([]byte{0xff})
	assert.Error(t, err)
	_, err = protocodec.New[proto.Message]()
	assert.ErrorContains(t, err, "generated type")
	_, err = protocodec.New[*dynamicpb.Message]()
	assert.ErrorContains(t, err, "generated type")
}

func TestTheDefaultCodecPointsHere(t *testing.T) {
	_, err := store.DefaultCodec[struct{ At *timestamppb.Timestamp }]()
	assert.ErrorContains(t, err, "V.At is a protobuf message; use protocodec.New")
}

// Stored values must open in every later release: add cases, but change none.
func TestBytesAndShapesArePinned(t *testing.T) {
	data, err := newCodec[*timestamppb.Timestamp](t).Append(nil, timestamppb.New(time.Unix(1, 2)))
	require.NoError(t, err)
	assert.Equal(t, "08011002", hex.EncodeToString(data))
	assert.Equal(t, []uint64{0x516544e600bf0e1b, 0xf4ae783de8b166f8, 0x68e4b6c072c53719}, []uint64{
		store.Shape(newCodec[*timestamppb.Timestamp](t)),
		store.Shape(newCodec[*durationpb.Duration](t)), // which has the same fields
		store.Shape(newCodec[*structpb.Struct](t)),
	})
}

package protocodec_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/shardcache/shardcache"
)

func TestMaxBytesCountsAMessageWithoutItsDescriptors(t *testing.T) {
	l, err := shardcache.NewLocal(shardcache.Options[int, *structpb.Struct]{MaxBytes: 1 << 20})
	require.NoError(t, err)
	defer l.Close()
	message, err := structpb.NewStruct(map[string]any{"list": []any{1, strings.Repeat("x", 4096)}})
	require.NoError(t, err)
	_, err = proto.Marshal(message) // links the message to its type's shared tables
	require.NoError(t, err)
	l.Set(1, message)
	assert.InDelta(t, 4096+800, l.Stats().Weight, 500)
}

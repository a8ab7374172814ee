package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
)

func TestEveryContenderReturnsTheDocument(t *testing.T) {
	redistest.Require(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), strings.Fields("-kb 20 -rounds 1 -duration 1us"), &out, io.Discard))
	assert.Regexp(t, `\| shardcache, protobuf \+ Zstd +\| +\d+ \(0\.\d\d×\)`, out.String())
	assert.Regexp(t, `\| shardcache, raw \+ S2 +\| +\d+ \(0\.\d\d×\)`, out.String())
	assert.ErrorContains(t, run(t.Context(), []string{"-kb", "0"}, io.Discard, io.Discard), "positive")
}

package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
)

func TestRunPrintsOnlyTheChosenSuites(t *testing.T) {
	redistest.Require(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), []string{"-suites", "invalidate,memory", "-entries", "1000", "-rounds", "1"}, &out, io.Discard))
	assert.Regexp(t, `\| in Redis +\| +[\d.]+ \| +[\d.]+ \|`, out.String())
	assert.Regexp(t, `\| invalidated; Redis +\| +-?[\d.]+ \| +-?[\d.]+ \|`, out.String())
	assert.NotContains(t, out.String(), "Three tags")
}

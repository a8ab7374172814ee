package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
)

func TestEveryContenderReadsWhatItWrote(t *testing.T) {
	addr := redistest.Start(t).Addr()
	ours, err := dialShardcache[profile](t.Context(), addr, true)
	require.NoError(t, err)
	theirs, err := dialRueidis[profile](addr)
	require.NoError(t, err)
	for _, c := range []contender[profile]{ours, theirs, goRedisCache[profile]()} {
		require.NoError(t, c.warm(t.Context(), []string{"a", "b"}, newProfile))
		got, err := c.get(t.Context(), "b")
		assert.NoError(t, err)
		assert.Equal(t, newProfile(1), got)
		_, err = c.rate(t.Context(), []string{"absent"}, [][]uint32{make([]uint32, 1000)}, ttl)
		assert.Error(t, err, "a miss must not be timed as a hit")
		assert.NoError(t, c.close())
	}
}

func TestRunPrintsOnlyTheChosenSuite(t *testing.T) {
	redistest.Require(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), []string{"-suites", "tracking", "-clients", "2"}, &out, io.Discard))
	assert.Regexp(t, `\| broadcast +\| +\d+ µs`, out.String())
	assert.NotContains(t, out.String(), "rueidis")
	assert.ErrorContains(t, run(t.Context(), []string{"-suites", "other"}, io.Discard, io.Discard), "-suites")
}

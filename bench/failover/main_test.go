package main

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
)

func TestAKillLosesOnlyTheNodesKeys(t *testing.T) {
	redistest.Require(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), []string{"-rounds", "1", "-suites", "faults", "-only", "kill"}, &out, io.Discard))
	assert.Regexp(t, `\| kill .*\| +0% \| +100% \|`, out.String())
}

func TestRecoveryEndsAfterTheLastTrouble(t *testing.T) {
	start := time.Now()
	at := func(seconds time.Duration, hit bool) call {
		return call{end: start.Add(seconds * time.Second), hit: hit}
	}
	assert.Zero(t, recovery([]call{at(1, true)}, start))
	assert.Equal(t, 4*time.Second, recovery([]call{at(1, false), at(2, true), at(3, false), at(4, true), at(5, true)}, start))
}

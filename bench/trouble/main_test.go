package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
)

func TestAScenarioGivesARowForBothSubjects(t *testing.T) {
	redistest.Require(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), []string{"-suites", "clients", "-only", "250 ms", "-during", "300ms"}, &out, io.Discard))
	assert.Regexp(t, `\| three have a 250 ms link .*\| +100.0% / 100.0% \| +[\d.]+% / [\d.]+% \|`, out.String())
}

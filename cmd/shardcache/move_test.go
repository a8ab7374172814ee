package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
)

func TestMoveStepByStep(t *testing.T) {
	source, target := redistest.StartWithFile(t, "repl-diskless-sync no"), redistest.StartWithFile(t)
	source.Do("MSET", "a", "1", "b", "2")
	for _, step := range []struct{ flag, says string }{
		{"-dry-run", "make " + target.Addr() + " a replica of " + source.Addr()},
		{"-copy-only", "has all 2 keys"},
		{"--", source.Addr() + " can be stopped now"},
		{"--", source.Addr() + " can be stopped now"},
	} {
		got := runCLI(t.Context(), "", "move", "-from", source.Addr(), "-to", target.URL(), step.flag)
		assert.Equal(t, exitOK, got.code, got.stderr)
		assert.Contains(t, got.stdout, step.says)
	}
	assert.Equal(t, "OK", target.Do("SET", "c", "3"))
}

func TestMoveSaysWhyItRefuses(t *testing.T) {
	servers := redistest.StartMany(t, 2)
	from, to := servers[0].Addr(), servers[1].Addr()
	servers[1].Do("SET", "theirs", "1")
	for _, test := range []struct {
		args []string
		code int
		says string
	}{
		{[]string{"-from", from}, exitUsage, "-from and -to are required"},
		{[]string{"-from", from + "," + to, "-to", to}, exitUsage, "a move takes one"},
		{[]string{"-from", from, "-to", to}, exitFailure, "set -no-persist"},
		{[]string{"-from", from, "-to", to, "-no-persist"}, exitFailure, "the target holds data"},
	} {
		got := runCLI(t.Context(), "", append([]string{"move"}, test.args...)...)
		assert.Equal(t, test.code, got.code, test.args)
		assert.Contains(t, got.stderr, test.says)
	}
}

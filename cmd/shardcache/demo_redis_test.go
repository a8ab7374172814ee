package main

import (
	"context"
	"errors"
	"net"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

func TestRedisDemoSurvivesAKillAndLeavesNoServer(t *testing.T) {
	redistest.Require(t)
	got := runDemo(t.Context(), "", "--redis --duration 4s --keys 200 --goroutines 2")
	require.Equal(t, exitOK, got.code, got.stderr)
	// A busy machine can make any node a suspect for a moment.
	assert.Regexp(t, `(?s)\n +1 .*a (up|suspect), b (up|suspect), c (up|suspect)\n +-- kill -9 b\n +2 .*b (down|suspect).*-- restart b.*\n +4 `, got.stdout)
	assert.Regexp(t, `Total +[1-9][\d,]* reads, [1-9][\d,]* writes, \d+ errors, 0 stale reads`, got.stdout)

	addrs := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindAllString(got.stdout, 3)
	require.Len(t, addrs, 3)
	for _, addr := range addrs {
		listener, err := net.Listen("tcp", addr)
		require.NoError(t, err, "a server is still running")
		listener.Close()
	}
}

func TestRedisDemoShowsAFailoverBehindOneURL(t *testing.T) {
	t.Parallel()
	redistest.Require(t)
	got := runDemo(t.Context(), "", "--redis --failover --keys 200 --goroutines 2")
	require.Equal(t, exitOK, got.code, got.stderr)
	assert.Regexp(t, `(?s)URL +redis://\S+master_name=.*-- kill -9 .*as a replica.* 0 stale reads\nFailovers +(1 warm|0 warm, [1-9])`, got.stdout)
	assert.Contains(t, runDemo(t.Context(), "", "--failover").stderr, "needs -redis")
}

func TestRedisDemoSaysHowToGetAServer(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv(redisproc.BinaryEnv, "")
	got := runDemo(t.Context(), "", "--redis")
	assert.Equal(t, exitFailure, got.code)
	assert.Contains(t, got.stderr, "scripts/redis-server.sh")
}

func TestRedisDemoRefusesFlagsThatItWouldIgnore(t *testing.T) {
	for flags, want := range map[string]string{
		"--capacity 10":    "-capacity",
		"--shards 2":       "-shards",
		"--ttl 1s":         "-ttl",
		"--trace x":        "-trace",
		"--duration 2s":    "at least 3s",
		"--duration 3.5s":  "whole seconds",
		"--goroutines 999": "-goroutines",
	} {
		got := runDemo(t.Context(), "", "--redis "+flags)
		assert.Equal(t, exitUsage, got.code, flags)
		assert.Contains(t, got.stderr, want)
	}
}

// frozenCache yields version 0 whatever is written, or fails its writes.
type frozenCache struct{ setErr error }

func (frozenCache) Get(context.Context, int) (uint64, bool, error) { return 0, true, nil }
func (c frozenCache) Set(context.Context, int, uint64) error       { return c.setErr }

func TestVersionLoadCountsStaleReadsAndErrors(t *testing.T) {
	runUntil := func(cache frozenCache, done func(callTally) bool) callTally {
		load := startVersionLoad(t.Context(), []versionCache{cache}, demoFlags{keys: 1, writes: 50, goroutines: 1})
		assert.Eventually(t, func() bool { return done(load.sinceLastCall()) }, 10*time.Second, time.Millisecond)
		return load.stop()
	}
	total := runUntil(frozenCache{}, func(recent callTally) bool { return recent.stale > 0 })
	assert.Zero(t, total.errors)

	refused := errors.New("refused")
	total = runUntil(frozenCache{refused}, func(recent callTally) bool { return recent.errors > 0 && recent.hits > 0 })
	assert.Zero(t, total.stale, "a write that failed promises nothing")
	assert.Equal(t, refused, total.firstError)
}

package main

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
)

func TestStatusShowsAFleet(t *testing.T) {
	a := redistest.Start(t, "maxmemory 64mb", "maxmemory-policy allkeys-lru")
	b := redistest.Start(t, "requirepass s3cret=")
	urlB := "redis://:s3cret=@" + b.Addr()
	list := fmt.Sprintf("a=%s, b=3=%s", a.Addr(), urlB)
	status := func(args ...string) outcome {
		got := runCLI(t.Context(), "", append([]string{"status", "--fleet", "shop", "--nodes", list}, args...)...)
		assert.NotContains(t, got.stdout+got.stderr, "s3cret")
		return got
	}

	got := status()
	assert.Equal(t, exitOK, got.code, got.stderr)
	assert.Regexp(t, `(?s)a +127.* unused .*check -fleet`, got.stdout)
	assert.EqualValues(t, 0, a.Do("DBSIZE"), "looking writes nothing")

	backend, err := redisbackend.New(t.Context(), redisbackend.Options{
		Nodes: []redisbackend.Node{{Name: "a", URL: a.Addr()}, {Name: "b", URL: urlB, Weight: 3}},
		Fleet: "shop", Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	require.NoError(t, backend.Close())
	a.Do("MSET", "x", "1", "y", "2")

	got = status()
	assert.Equal(t, exitOK, got.code, got.stderr)
	assert.Regexp(t, fmt.Sprintf(`a +%s +up +2[45]\.\d%% +%d +[\d.]+ .iB +64(\.0)? MiB, allkeys-lru +[\d.]+ ms +\w`, a.Addr(), a.Do("DBSIZE")), got.stdout)
	assert.Regexp(t, `b +\S+ +up +7[45]\.\d% .* none `, got.stdout)

	b.Kill()
	got = status()
	assert.Equal(t, exitFailure, got.code)
	assert.Regexp(t, `(?s)b +\S+ +suspect .*\nb: .*refused`, got.stdout)
	assert.Contains(t, got.stderr, "1 of 2 nodes did not answer")

	var nodes []map[string]any
	require.NoError(t, json.Unmarshal([]byte(status("--json").stdout), &nodes))
	require.Len(t, nodes, 2)
	assert.Subset(t, nodes[0], map[string]any{"name": "a", "address": a.Addr(), "state": "up", "max_memory": float64(64 << 20)})
	assert.Positive(t, nodes[0]["latency_ms"])
	assert.Contains(t, nodes[1]["error"], "refused")
	assert.NotContains(t, nodes[1], "keys")
}

func TestServerListsAsPeopleWriteThem(t *testing.T) {
	want := []redisbackend.Node{
		{Name: "127.0.0.1:7001", URL: "127.0.0.1:7001"},
		{Name: "b", URL: "[::1]:7002"},
		{Name: "c", Weight: 2, URL: "rediss://app:pa=ss@localhost:7003?db=1"},
		{Name: "/run/redis.sock/2", URL: "unix:///run/redis.sock?db=2"},
	}
	file := filepath.Join(t.TempDir(), "nodes.txt")
	require.NoError(t, os.WriteFile(file, []byte("\ufeff# the fleet\r\n127.0.0.1:7001\r\n\r\n b = '[::1]:7002' # spare\r\n"+
		"c = 2 = rediss://app:pa=ss@localhost:7003?db=1\r\n\"unix:///run/redis.sock?db=2\"\r\n"), 0o600))
	for _, list := range []string{
		"@" + file,
		"127.0.0.1:7001,b=[::1]:7002,c=2=rediss://app:pa=ss@localhost:7003?db=1,unix:///run/redis.sock?db=2,",
	} {
		got, err := readServers(t.Context(), list)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

// Each of these is refused before anything is dialled.
func TestBadServerListsNameTheCauseAndNoPassword(t *testing.T) {
	for list, want := range map[string]string{
		"":                                    "-nodes is empty",
		"a,b":                                 "entry 1: it does not end in an address",
		"a=127.0.0.1:1=2":                     "NAME=WEIGHT=ADDRESS",
		"a=0=127.0.0.1:1":                     "the weight",
		"a=127.0.0.1:1,a=127.0.0.1:2":         `"a"`,
		"app:s3cret=x@127.0.0.1:1":            "no redis:// before them",
		"redis://:x,s3cret =y:,z@127.0.0.1:1": "%2C",
		"redis://:s3cret@127.0.0.1:port":      "malformed",
	} {
		got := runCLI(t.Context(), "", "status", "-nodes", list)
		assert.Equal(t, exitUsage, got.code, list)
		assert.Contains(t, got.stderr, want)
		assert.NotContains(t, got.stderr, "s3cret")
	}
}

func TestStatusShowsWhichAddressIsPrimary(t *testing.T) {
	t.Parallel()
	old, next := redistest.Start(t), redistest.Start(t)
	args := []string{"status", "--mode", "Fixed", "--nodes", "a=" + old.Addr() + ",a=" + next.Addr()}
	got := runCLI(t.Context(), "", args...)
	assert.Equal(t, 1, got.code)
	assert.Contains(t, got.stdout, "two primaries")

	old.Do(append([]string{"REPLICAOF"}, strings.Split(next.Addr(), ":")...)...)
	got = runCLI(t.Context(), "", args...)
	assert.Equal(t, exitOK, got.code, got.stderr)
	assert.Regexp(t, old.Addr()+` +replica +0\.0%.*\na +`+next.Addr()+` +up +100\.0%`, got.stdout)
	assert.Contains(t, runCLI(t.Context(), "", "status", "--mode", "ring").stderr, "none of remap")

	proxy := redistest.StartProxy(t, []*redistest.Server{next})
	got = runCLI(t.Context(), "", "status", "--mode", "proxy", "--nodes", proxy.Addr())
	assert.Regexp(t, `up +100\.0% +- +- +- +[\d.]+ ms`, got.stdout)
}

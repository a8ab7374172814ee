package main

import (
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
)

// locatedNodes returns each key's node.
func locatedNodes(t *testing.T, keys []string, args ...string) map[string]string {
	t.Helper()
	got := runCLI(t.Context(), strings.Join(keys, "\n"), append([]string{"locate"}, args...)...)
	require.Equal(t, exitOK, got.code, got.stderr)
	assert.NotContains(t, got.stdout, "secret")
	nodes := map[string]string{}
	for _, row := range strings.Split(strings.TrimSpace(got.stdout), "\n")[1:] {
		cells := strings.Split(row, "\t")
		nodes[cells[0]] = cells[1]
	}
	require.Len(t, nodes, len(keys))
	return nodes
}

func someKeys(prefix string) (keys []string) {
	for i := range 200 {
		keys = append(keys, prefix+strconv.Itoa(i))
	}
	return keys
}

func TestLocateNamesTheServerThatTheBackendWritesTo(t *testing.T) {
	t.Parallel()
	a, b, c, d := redistest.Start(t), redistest.Start(t, "requirepass secret="), redistest.Start(t), redistest.Start(t)
	nodes := []redisbackend.Node{
		{URL: "redis://" + a.Addr()},
		{URL: "VALKEY://:secret=@" + b.Addr() + "/0"},
		{URL: strings.Replace(c.Addr(), ":", ":0", 1), Weight: 2},
		{Name: "D", URL: d.Addr(), Weight: 3},
	}
	list := fmt.Sprintf("%s,%s,%s=2,D=3=%s", nodes[0].URL, nodes[1].URL, nodes[2].URL, nodes[3].URL)
	servers := map[string]*redistest.Server{a.Addr(): a, b.Addr(): b, c.Addr(): c, "D": d}

	backend, err := redisbackend.New(t.Context(), redisbackend.Options{Nodes: nodes, Mode: redisbackend.Fixed, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	defer backend.Close()
	cache, err := shardcache.New(shardcache.Options[string, string]{Remote: redistest.Steady(backend), Name: "app"})
	require.NoError(t, err)
	defer cache.Close()
	for _, key := range someKeys("") {
		require.NoError(t, cache.Set(t.Context(), key, "v"))
	}

	for key, node := range locatedNodes(t, someKeys("app:"), "-nodes", list) {
		require.Contains(t, servers, node)
		require.EqualValues(t, 1, servers[node].Do("EXISTS", key), "%s on %s", key, node)
	}
	status := runCLI(t.Context(), "", "status", "-mode", "fixed", "-nodes", list)
	for name := range servers {
		assert.Contains(t, status.stdout, "\n"+name+" ", status.stderr)
	}
}

func TestEveryFormOfAListPlacesKeysAlike(t *testing.T) {
	keys := someKeys("k")
	for want, lists := range map[string][]string{
		"a,b=2": {
			"@" + fileWith(t, "a=10.0.0.1:7001\r\nb=2=redis://:secret@10.0.0.2:7001\r\n"),
			"a=10.0.0.1:7001,b=2=10.0.0.2:7001,a=10.0.0.3:7001",
			"@" + fileWith(t, "  - 10.0.0.1:6379:1 a\n  - \"/run/b.sock:2   b\" # big\n"),
		},
		"host:6379=2,[::1]:7001/3":                        {"redis://HOST=2,rediss://[::1]:7001?db=3", "host:6379:2,[::1]:7001/3"},
		"/run/a.sock:=h:1,10.0.0.1=3=h:2,Host:6379=h:3":   {"/run/a.sock:1,10.0.0.1:11211:3,Host:6379:1"},
		"redis://h:1/0=h:1,redis://h:2/0=redis://:pw@h:2": {"h:1:1 redis://h:1/0,h:2:1 redis://h:2/0"},
	} {
		for _, list := range lists {
			assert.Equal(t, locatedNodes(t, keys, "-nodes", want), locatedNodes(t, keys, "-nodes", list), list)
			assert.Contains(t, runCLI(t.Context(), "", "plan", "-sample", "1k", "-from", want, "-to", list).stdout, "\n0.00% of the keys move", list)
		}
	}
	assert.Equal(t, locatedNodes(t, keys, "-nodes", "h:1,h:3"), locatedNodes(t, keys, "-nodes", "h:1,h:2,h:3", "-down", "redis://H:2"))
}

func TestLocateDoesNotTakeNodesForKeys(t *testing.T) {
	for _, line := range []string{
		"-nodes a b c", "--nodes=a b", "k -nodes a b", "-nodes a,b ,c", "-nodes a,b c, d", "-nodes a,b,c -down a b k",
		"-nodes 10.0.0.1:1,10.0.0.2:1 10.0.0.3:1", "-nodes a=h:1,b=h:2 c=redis://:secret@h:3",
	} {
		got := runCLI(t.Context(), "", strings.Fields("locate "+line)...)
		assert.Equal(t, exitUsage, got.code, line)
		assert.Contains(t, got.stderr, "could be a key or more of", line)
		assert.NotContains(t, got.stderr, "secret")
	}
	for _, line := range []string{"-nodes a -- b c", "b -nodes a", "-nodes a -json b", "-nodes a,b user:4200", "-nodes 1 0", "-nodes a,b -down a k"} {
		assert.Equal(t, exitOK, runCLI(t.Context(), "", strings.Fields("locate "+line)...).code, line)
	}
}

package soak

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

func TestMain(m *testing.M) {
	Main()
	m.Run()
}

func TestAShortSoakPassesAndLeavesNoFile(t *testing.T) {
	redistest.Require(t)
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	const seed = 1622 // whose first round has these faults
	hardest := map[string][]*faultKind{"remap": {oldFile}, "cluster": {plannedFailover, killPrimary, moveSlots}}
	soak := func(t *testing.T, mode string) {
		var out strings.Builder
		err := Run(t.Context(), Config{Duration: 3 * time.Second, Seed: seed, Mode: mode, Rate: 0.5}, &out)
		if errors.Is(err, redisproc.ErrNoProxy) {
			t.Skip(err)
		}
		t.Log(out.String())
		require.NoError(t, err)
		for _, kind := range hardest[mode] {
			assert.Regexp(t, kind.name+" +[1-9]", out.String())
		}
	}
	var running sync.WaitGroup // they are mostly idle, and t.Parallel would run only one for each core
	for _, mode := range Modes() {
		running.Go(func() { t.Run(mode, func(t *testing.T) { soak(t, mode) }) })
	}
	running.Wait()
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestBadConfigsAreRefused(t *testing.T) {
	assert.ErrorContains(t, Run(t.Context(), Config{}, io.Discard), "the duration is 0s")
	assert.ErrorContains(t, Run(t.Context(), Config{Duration: time.Minute, Mode: "remap"}, io.Discard), "the rate is 0")
	assert.ErrorContains(t, Run(t.Context(), Config{Duration: time.Minute, Mode: "ring", Rate: 1}, io.Discard), "remap, fixed")
}

// requireGrowth checks that a leak takes a gauge over its limit.
func requireGrowth(t *testing.T, g gauge, measure func() (readings, error), leak func()) {
	t.Helper()
	var trend trend
	add := func() error {
		r, err := measure()
		require.NoError(t, err)
		return trend.add(readings{g: r[g]})
	}
	require.NoError(t, add())
	leak()
	require.ErrorIs(t, add(), errGrowth, gaugeLimits[g].name)
}

func TestLeaksInAProcessShow(t *testing.T) {
	measure := func() (readings, error) { return measureProcess(1) }
	var kept []byte
	requireGrowth(t, heap, measure, func() { kept = make([]byte, 8<<20) })
	runtime.KeepAlive(kept)
	requireGrowth(t, goroutines, measure, func() {
		for range 20 {
			go func() { <-t.Context().Done() }()
		}
	})
	requireGrowth(t, sockets, measure, func() {
		for range gaugeLimits[sockets].limit + 1 {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			t.Cleanup(func() { listener.Close() })
		}
	})
}

func TestLeaksOnAServerShow(t *testing.T) {
	server := redistest.Start(t)
	measure := func() (readings, error) { return measureServer(t.Context(), server.Server) }
	requireGrowth(t, lingeringKeys, measure, func() { server.Do("SET", "sc1:default:rows:1", "") })
	server.Do("FLUSHALL")
	requireGrowth(t, lingeringKeys, measure, func() { server.Do("SET", "sc1:default:passing:1", "", "EX", "600") })
	requireGrowth(t, viewSize, measure, func() { server.Do("SETRANGE", "sc1:default:view", "100000", "x") })
	requireGrowth(t, serverMemory, measure, func() { server.Do("SETRANGE", "large", "8000000", "x") })
	requireGrowth(t, serverConnections, measure, func() {
		for range gaugeLimits[serverConnections].limit + 1 {
			conn, err := net.Dial("tcp", server.Addr())
			require.NoError(t, err)
			t.Cleanup(func() { conn.Close() })
			_, err = io.WriteString(conn, "PING\r\n")
			require.NoError(t, err)
			_, err = conn.Read(make([]byte, 1))
			require.NoError(t, err)
		}
	})
}

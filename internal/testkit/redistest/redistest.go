// Package redistest gives tests real Redis or Valkey servers, and faulty links
// to them. Everything that it starts ends with the test.
//
// The executable is named by SHARDCACHE_REDIS_SERVER or found on PATH;
// scripts/redis-server.sh gets one. Where there is none the test is skipped,
// unless the variable is set.
package redistest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest/relay"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

// Do logs in as a user of its own, so that tests are free to lock down the
// default one.
const adminUser, adminPassword = "redistest-admin", "redistest-admin"

const adminRule = "user " + adminUser + " on >" + adminPassword + " ~* &* +@all"

// A Server is a running server that belongs to one test.
type Server struct {
	*redisproc.Server
	t testing.TB
}

var announceSkip sync.Once

// Require skips the test if no server is installed, and under -short.
func Require(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out the tests that need Redis")
	}
	_, err := redisproc.FindBinary()
	if errors.Is(err, redisproc.ErrNoBinary) {
		message := fmt.Sprintf("skipping the tests that need Redis: %v; `make test` gets a server", err)
		announceSkip.Do(func() { announce(message) })
		t.Skip(message)
	}
	require.NoError(t, err)
}

// AtLeast reports whether the server is of a version of Redis, or a later one.
// Valkey passes for 7.2.
func AtLeast(t testing.TB, major, minor int) bool {
	t.Helper()
	_, text, _ := strings.Cut(Start(t).Do("INFO", "server").(string), "redis_version:")
	version := make([]int, 2)
	_, err := fmt.Sscanf(text, "%d.%d", &version[0], &version[1])
	require.NoError(t, err)
	return slices.Compare(version, []int{major, minor}) >= 0
}

// RequireRedis7 is Require for a test that sets its server up in ways that Redis 6.2 lacks.
func RequireRedis7(t testing.TB) {
	t.Helper()
	if !AtLeast(t, 7, 0) {
		t.Skip("the test's set-up needs Redis 7")
	}
}

// announce writes to the terminal if there is one, since go test hides all
// output of the packages that pass.
func announce(message string) {
	out := os.Stderr
	if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		defer terminal.Close()
		out = terminal
	}
	fmt.Fprintln(out, message)
}

// Start starts a server. Each string of config is a line of redis.conf, such as
// "maxmemory 4mb" or "user app on >secret ~* +@all".
func Start(t testing.TB, config ...string) *Server {
	t.Helper()
	return start(t, redisproc.Start, config)
}

// StartWithFile is Start by [redisproc.StartWithFile].
func StartWithFile(t testing.TB, config ...string) *Server {
	t.Helper()
	return start(t, redisproc.StartWithFile, config)
}

func start(t testing.TB, launch func(...string) (*redisproc.Server, error), config []string) *Server {
	t.Helper()
	Require(t)
	server, err := launch(append([]string{adminRule}, config...)...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return &Server{server, t}
}

// StartMany starts n servers with the same config.
func StartMany(t testing.TB, n int, config ...string) []*Server {
	t.Helper()
	servers := make([]*Server, n)
	for i := range servers {
		servers[i] = Start(t, config...)
	}
	return servers
}

// StartRelay starts a relay to the target host:port.
func StartRelay(t testing.TB, target string) *relay.Relay {
	t.Helper()
	r, err := relay.Start(target)
	require.NoError(t, err)
	t.Cleanup(r.Close)
	return r
}

// Do runs one command with full rights, on a connection of its own, and fails
// the test on an error. The reply is nil, a string, an int64, or a []any of those.
func (s *Server) Do(command ...string) any {
	s.t.Helper()
	// The test's own context is already cancelled when cleanups run.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.t.Context()), 10*time.Second)
	defer cancel()
	reply, err := s.DoAs(ctx, adminUser, adminPassword, command...)
	require.NoError(s.t, err, "%q", command)
	return reply
}

// Snapshot returns the server's data as an RDB file, for RestartFrom.
func (s *Server) Snapshot() []byte {
	s.t.Helper()
	s.Do("SAVE")
	rdb, err := os.ReadFile(s.RDBPath())
	require.NoError(s.t, err)
	return rdb
}

package redistest

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

// StartCluster is [redisproc.StartCluster] for a test. It takes two seconds, for
// which a new cluster refuses to serve.
func StartCluster(t testing.TB, n, owners int, config ...string) []*Server {
	t.Helper()
	Require(t)
	fleet, err := redisproc.StartCluster(n, owners, append([]string{adminRule}, config...)...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, fleet.Close()) })
	servers := make([]*Server, n)
	for i, server := range fleet {
		servers[i] = &Server{server, t}
	}
	return servers
}

var announceNoProxy sync.Once

// StartProxy starts twemproxy in front of servers, which it names a, b, c and so
// on. It skips the test if twemproxy is not installed.
func StartProxy(t testing.TB, servers []*Server, config ...string) *redisproc.Proxy {
	t.Helper()
	var pool []string
	for i, server := range servers {
		pool = append(pool, fmt.Sprintf("%s:1 %c", server.Addr(), 'a'+i))
	}
	proxy, err := redisproc.StartProxy(pool, config...)
	if errors.Is(err, redisproc.ErrNoProxy) {
		message := fmt.Sprintf("skipping the tests that need twemproxy: %v; `make test` gets it", err)
		announceNoProxy.Do(func() { announce(message) })
		t.Skip(message)
	}
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, proxy.Close()) })
	return proxy
}

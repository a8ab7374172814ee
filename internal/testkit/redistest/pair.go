package redistest

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// StartPair starts two nodes for the backend mode of the given name: servers, the
// primaries of a cluster, or proxies in front of one server.
func StartPair(t testing.TB, mode string) (addrs [2]string, killFirst func()) {
	t.Helper()
	var servers []*Server
	switch mode {
	case "proxy":
		servers = StartMany(t, 1)
		first, second := StartProxy(t, servers), StartProxy(t, servers)
		return [2]string{first.Addr(), second.Addr()}, func() { assert.NoError(t, first.Close()) }
	case "cluster":
		servers = StartCluster(t, 2, 2)
	default:
		servers = StartMany(t, 2)
	}
	return [2]string{servers[0].Addr(), servers[1].Addr()}, servers[0].Kill
}

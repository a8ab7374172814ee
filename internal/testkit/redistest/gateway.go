package redistest

import (
	"net"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest/gateway"
)

// StartGateway starts a gateway to the target host:port.
func StartGateway(t testing.TB, target string, rules ...gateway.Rule) *gateway.Gateway {
	t.Helper()
	g, err := gateway.Start("127.0.0.1:0", target, rules...)
	require.NoError(t, err)
	t.Cleanup(g.Close)
	return g
}

// OnOnePort makes each target reachable at a loopback IP of its own, and all on one
// port, as the servers behind a host name are. It skips the test on a system whose
// only loopback address is 127.0.0.1.
func OnOnePort(t testing.TB, targets ...string) (ips []string, port string) {
	t.Helper()
	// The port is held on 127.0.0.1, so no other test comes by the same.
	holder, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { holder.Close() })
	_, port, _ = net.SplitHostPort(holder.Addr().String())
	for i, target := range targets {
		ips = append(ips, "127.0.0."+strconv.Itoa(2+i))
		g, err := gateway.Start(net.JoinHostPort(ips[i], port), target)
		if err != nil {
			t.Skipf("the test needs a second loopback address: %v", err)
		}
		t.Cleanup(g.Close)
	}
	return ips, port
}

package redisbackend_test

import (
	"crypto/tls"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/redisbackend"
)

func TestClusterOverTLS(t *testing.T) {
	t.Parallel()
	redistest.RequireRedis7(t)
	certificate := redistest.NewCertificate(t)
	var servers [2]*redistest.TLSServer
	var bus string
	for i, slots := range [][]string{{"0", "8000"}, {"8001", "16383"}} {
		addr, err := redisproc.FreeAddr()
		require.NoError(t, err)
		bus = portOf(addr)
		servers[i] = certificate.Start(t, redistest.Start, "cluster-enabled yes", "tls-cluster yes", "cluster-port "+bus)
		servers[i].Do("CLUSTER", "ADDSLOTSRANGE", slots[0], slots[1])
	}
	servers[0].Do("CLUSTER", "MEET", "127.0.0.1", portOf(servers[1].TLSAddr), bus)

	c := connect(t, redisbackend.Options{
		Mode: redisbackend.Cluster, Nodes: []redisbackend.Node{{URL: servers[0].TLSAddr}}, TLSConfig: certificate.ClientConfig,
	})
	keys := someKeys(50)
	c.fill(keys, "v")
	c.awaitAll(keys, "v")
	var addrs []string
	for _, node := range c.Status().Nodes {
		addrs = append(addrs, node.Addr)
	}
	assert.ElementsMatch(t, []string{servers[0].TLSAddr, servers[1].TLSAddr}, addrs)
}

func TestProxyOverTLS(t *testing.T) {
	t.Parallel()
	proxy, config := redistest.StartProxy(t, redistest.StartMany(t, 2)), redistest.NewCertificate(t).ClientConfig
	c := connect(t, redisbackend.Options{
		Mode: redisbackend.Proxy, Nodes: []redisbackend.Node{{URL: terminateTLS(t, config, proxy.Addr())}}, TLSConfig: config,
	})
	keys := someKeys(50)
	c.fill(keys, "v")
	c.awaitAll(keys, "v")
}

// terminateTLS does for twemproxy, which has no TLS, what stunnel would.
func terminateTLS(t *testing.T, config *tls.Config, target string) (addr string) {
	t.Helper()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	require.NoError(t, err)
	return passOn(t, listener, target)
}

// passOn joins each of a listener's connections to the target.
func passOn(t *testing.T, listener net.Listener, target string) (addr string) {
	var running sync.WaitGroup
	pass := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(to, from) // until either side hangs up
	}
	running.Go(func() {
		for outer, err := listener.Accept(); err == nil; outer, err = listener.Accept() {
			if inner, err := net.Dial("tcp", target); assert.NoError(t, err) {
				running.Go(func() { pass(inner, outer) })
				running.Go(func() { pass(outer, inner) })
			}
		}
	})
	t.Cleanup(func() { listener.Close(); running.Wait() })
	return listener.Addr().String()
}

func TestMoveOverTLS(t *testing.T) {
	t.Parallel()
	certificate := redistest.NewCertificate(t)
	source := certificate.Start(t, redistest.StartWithFile, "tls-replication yes", "repl-diskless-sync no")
	target := certificate.Start(t, redistest.StartWithFile, "tls-replication yes")
	c := connect(t, redisbackend.Options{Mode: redisbackend.Fixed, TLSConfig: certificate.ClientConfig, Nodes: []redisbackend.Node{{URL: source.TLSAddr}}})
	c.set("k", "v")

	status, err := redisbackend.Move(t.Context(), redisbackend.MoveOptions{
		Source: source.TLSAddr, Target: target.TLSAddr, TLSConfig: certificate.ClientConfig,
	})
	require.NoError(t, err)
	assert.Equal(t, redisbackend.MoveDone, status.Stage)
	assert.Equal(t, "slave master", pair{t, source.Server, target.Server}.roles())
	assert.Equal(t, "v", target.Do("GET", "test:k"))
}

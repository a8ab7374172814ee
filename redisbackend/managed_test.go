package redisbackend_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/redistest/gateway"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/redisbackend"
)

// assertRefused checks New's diagnosis. New takes a server that is slow to answer for
// one that is down, so a busy machine can take another try.
func assertRefused(t *testing.T, options redisbackend.Options, want string) {
	t.Helper()
	options.Logger = slog.New(slog.DiscardHandler)
	var err error
	for try := 0; try < 5 && err == nil; try++ {
		var backend *redisbackend.Backend
		if backend, err = redisbackend.New(t.Context(), options); err == nil {
			backend.Close()
		}
	}
	if assert.ErrorContains(t, err, want) {
		assert.NotContains(t, err.Error(), "grant")
	}
}

// assertServes checks that two clients with local tiers share loads, writes and a Clear.
func assertServes(t *testing.T, options redisbackend.Options) {
	t.Helper()
	ctx, keys := t.Context(), someKeys(20)
	open := func() *shardcache.Cache[string, string] {
		return cacheOn(t, connect(t, options), shardcache.Options[string, string]{Name: "test", TTL: time.Hour, MaxEntries: 100})
	}
	writer, reader := open(), open()
	eventually(t, "loaded values are shared", func() bool {
		for _, key := range keys {
			_, err := writer.GetOrLoad(ctx, key, func(context.Context, string) (string, error) { return "loaded", nil })
			require.NoError(t, err)
		}
		found, _ := reader.GetMany(ctx, keys)
		return len(found) == len(keys)
	})
	eventually(t, "an update is seen", func() bool {
		_ = writer.Update(ctx, keys[:1], func(tx *shardcache.Tx[string, string]) error { tx.Set(keys[0], "updated"); return nil })
		value, _, _ := reader.Get(ctx, keys[0])
		return value == "updated"
	})
	eventually(t, "a Clear succeeds", func() bool { return writer.Clear(ctx) == nil })
	eventually(t, "the Clear is seen", func() bool { found, err := reader.GetMany(ctx, keys); return err == nil && len(found) == 0 })
}

func TestWrongTargetsGetTheirDiagnosis(t *testing.T) {
	t.Parallel()
	secure, locked := redistest.StartTLS(t), redistest.Start(t, "requirepass secret")
	pool := []*redistest.Server{secure.Server}
	twemproxy := redistest.StartProxy(t, pool).Addr()
	memcachePool := redistest.StartProxy(t, pool, "redis: false").Addr()
	envoy := func(target string, rules ...gateway.Rule) string {
		return redistest.StartGateway(t, target, append(rules, gateway.Unknown("'", "HELLO", "INFO", "CLUSTER", "CLIENT", "SCAN"))...).Addr()
	}
	oldEnvoy := envoy(locked.Addr(), gateway.Deny("NOAUTH Authentication required.", "HELLO"), gateway.Deny("invalid request", "INFO"))
	asSentinel := func(c *gateway.Call) {
		if c.Is("INFO") {
			c.Answer(gateway.Bulk("redis_mode:sentinel\r\n"))
		}
	}
	for url, want := range map[string]string{
		"redis://" + secure.TLSAddr:   "it expects TLS",
		"rediss://" + secure.Addr():   "does not use TLS",
		"rediss://" + locked.Addr():   "does not use TLS",
		"rediss://" + twemproxy:       "does not use TLS",
		twemproxy:                     "as twemproxy does",
		twemproxy + "?protocol=2":     "Mode set to Proxy",
		memcachePool:                  "redis: true",
		envoy(secure.Addr()):          "proxy such as Envoy",
		"redis://:secret@" + oldEnvoy: "proxy such as Envoy",
		redistest.StartGateway(t, secure.Addr(), asSentinel, gateway.Unknown("'", "SELECT")).Addr() + "/1": "master_name",
	} {
		t.Run(want, func(t *testing.T) {
			assertRefused(t, redisbackend.Options{URL: url}, want)
			assertRefused(t, redisbackend.Options{URL: url, TrustFailover: true}, want)
			assertRefused(t, oneAddress(redisbackend.Remap, url), want)
		})
	}
	assertRefused(t, oneAddress(redisbackend.Proxy, memcachePool), "redis: true")

	advised := connect(t, oneAddress(redisbackend.Proxy, "redis://:secret@"+oldEnvoy))
	advised.set("k", "v")
	advised.awaitAll([]string{"k"}, "v")
}

func TestALoadBalancerWithNoServerIsNoWrongTarget(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	front := redistest.StartGateway(t, server.Addr())
	server.Kill()
	connect(t, redisbackend.Options{URL: "rediss://" + front.Addr()})
	c := connect(t, redisbackend.Options{URL: front.Addr()})
	require.NoError(t, server.Restart())
	c.set("k", "v")
}

func TestAServerWithoutRESP3IsSpokenToInRESP2(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass secret")
	url := "redis://secret@" + redistest.StartGateway(t, server.Addr(), gateway.Deny("NOPROTO unsupported protocol version", "HELLO")).Addr()
	assertServes(t, redisbackend.Options{URL: url + "/1?client_name=shop"})
	assert.Regexp(t, `name=shop .* db=1 `, server.Do("CLIENT", "LIST"))
	assertServes(t, oneAddress(redisbackend.Remap, url+"?dial_timeout=3s&protocol=3"))
}

// startClusterBehind returns the address of a gateway, which a cluster of one announces.
func startClusterBehind(t *testing.T, rules ...gateway.Rule) string {
	server := redistest.StartCluster(t, 1, 1)[0]
	front := redistest.StartGateway(t, server.Addr())
	announce := strings.NewReplacer(":"+portOf(server.Addr())+"\r", ":"+portOf(front.Addr())+"\r")
	front.SetRules(append(rules, func(c *gateway.Call) {
		if c.Is("CLUSTER SLOTS") {
			c.EditReply(announce.Replace)
		}
	})...)
	return front.Addr()
}

func TestAClusterWithoutAskingOrClientCommands(t *testing.T) {
	t.Parallel()
	addr := startClusterBehind(t, gateway.Unknown("'", "ASKING", "CLIENT", "CONFIG", "REPLICAOF"))
	assertServes(t, redisbackend.Options{URL: addr})
	assertServes(t, oneAddress(redisbackend.Cluster, addr))
}

func TestServicesThatHideTheirReplicationNeedTrustFailover(t *testing.T) {
	t.Parallel()
	serverless := gateway.Unknown("'", "ASKING", "CLIENT", "WAIT")
	plain := func(t *testing.T, rules ...gateway.Rule) string {
		return redistest.StartGateway(t, redistest.Start(t).Addr(), rules...).Addr()
	}
	for name, start := range map[string]func(t *testing.T) string{
		"serverless without INFO": func(t *testing.T) string { return startClusterBehind(t, serverless, gateway.Unknown("'", "INFO")) },
		"serverless with a token INFO": func(t *testing.T) string {
			return startClusterBehind(t, serverless, func(c *gateway.Call) {
				if c.Is("INFO") {
					c.Answer(gateway.Bulk("redis_mode:cluster\r\nrun_id:0\r\n"))
				}
			})
		},
		"no run_id": func(t *testing.T) string { return plain(t, gateway.HideInfo("run_id")) },
		"sharded, with no master_replid": func(t *testing.T) string {
			return plain(t, gateway.ScriptsInOneSlot(), gateway.HideInfo("master_replid", "master_replid2"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := start(t)
			assertRefused(t, redisbackend.Options{URL: url}, "TrustFailover")
			assertServes(t, redisbackend.Options{URL: url, TrustFailover: true})
		})
	}
}

func TestAServiceWithoutRunIDIsFollowedThroughAFailover(t *testing.T) {
	t.Parallel()
	s := redistest.StartService(t, redistest.Endpoint)
	s.Gateway.SetRules(gateway.HideInfo("run_id"))
	c := connect(t, redisbackend.Options{URL: s.URL(), TrustFailover: true})
	c.set("k", "old")
	s.FailOver(false)
	s.Rejoin()
	c.set("k", "new")
	c.awaitAll([]string{"k"}, "new")
}

// relayAt makes a target reachable at another loopback IP.
func relayAt(t *testing.T, ip, target string) (addr string) {
	listener, err := net.Listen("tcp", ip+":0")
	if err != nil {
		t.Skipf("the test needs a second loopback address: %v", err)
	}
	return passOn(t, listener, target)
}

func TestAClusterThatAnnouncesIPsUnderTheCertificateOfItsHost(t *testing.T) {
	t.Parallel()
	redistest.RequireRedis7(t)
	certificate := redistest.NewCertificate(t)
	bus, err := redisproc.FreeAddr()
	require.NoError(t, err)
	server := certificate.Start(t, redistest.Start, "cluster-enabled yes", "tls-cluster yes", "cluster-port "+portOf(bus))
	relay := relayAt(t, "127.0.0.2", server.TLSAddr)
	server.Do("CONFIG", "SET", "cluster-announce-ip", "127.0.0.2", "cluster-announce-tls-port", portOf(relay))
	server.Do("CLUSTER", "ADDSLOTSRANGE", "0", "16383")

	options := redisbackend.Options{URL: "rediss://localhost:" + portOf(server.TLSAddr), TLSConfig: certificate.ClientConfig}
	assertServes(t, options)
	assert.Equal(t, relay, connect(t, options).Status().Nodes[0].Addr)
	options.URL = "rediss://" + relay
	assertRefused(t, options, "certificate is valid for")
}

func TestASelfSignedCertificateNeedsTrustOrSkipVerify(t *testing.T) {
	t.Parallel()
	url := "rediss://" + redistest.StartTLS(t).TLSAddr
	assertRefused(t, redisbackend.Options{URL: url, TLSConfig: &tls.Config{RootCAs: x509.NewCertPool()}}, "skip_verify=true")
	assertServes(t, redisbackend.Options{URL: url + "?skip_verify=true"})
}

func TestOpenConnectionsLogInAgainWithNewCredentials(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user first on >one ~* +@all", "user second on >two ~* +@all")
	var login atomic.Pointer[[2]string]
	login.Store(&[2]string{"first", "one"})
	c := connect(t, redisbackend.Options{URL: server.URL(), Credentials: func(context.Context, string) (string, string, error) {
		l := login.Load()
		return l[0], l[1], nil
	}})
	cacheOn(t, c, shardcache.Options[string, string]{Name: "tiered", TTL: time.Hour, MaxEntries: 10})
	idsOf := func(user string) (ids []string) {
		for line := range strings.Lines(fmt.Sprint(server.Do("CLIENT", "LIST"))) {
			if strings.Contains(line, " user="+user+" ") {
				ids = append(ids, strings.Fields(line)[0])
			}
		}
		return ids
	}
	var before []string
	eventually(t, "it has connections for control, data, beats and tracking", func() bool { before = idsOf("first"); return len(before) == 4 })

	login.Store(&[2]string{"second", "not yet valid"})
	eventually(t, "the login is tried", func() bool { return len(server.Do("ACL", "LOG").([]any)) > 0 })
	c.set("k", "v")
	login.Store(&[2]string{"second", "two"})
	eventually(t, "no connection has the old login", func() bool { return len(idsOf("first")) == 0 })
	assert.Subset(t, idsOf("second"), before, "connections were replaced")
}

func TestAFailedRenewalIsLoggedWithoutThePassword(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user app on >first ~* +@all")
	var started atomic.Bool
	logs := map[string]*syncBuffer{}
	for cause, err := range map[string]error{"the issuer is down": errors.New("the issuer is down"), "WRONGPASS": nil} {
		logs[cause] = new(syncBuffer)
		connect(t, redisbackend.Options{
			URL: server.URL(), Logger: slog.New(slog.NewTextHandler(logs[cause], nil)),
			Credentials: func(context.Context, string) (string, string, error) {
				if started.Load() {
					return "app", "hunter2", err
				}
				return "app", "first", nil
			},
		}).set("k", "v")
	}
	started.Store(true)
	for cause, log := range logs {
		eventually(t, "it logs "+cause, log.has("WARN .*cannot renew the login.*"+cause))
		assert.False(t, log.has("hunter2")())
	}
}

func TestAFixedNodeFollowsItsSentinels(t *testing.T) {
	t.Parallel()
	s, other, keys := redistest.StartService(t, redistest.Sentinel), redistest.Start(t), someKeys(20)
	options := redisbackend.Options{Mode: redisbackend.Fixed, Nodes: []redisbackend.Node{{URL: s.URL()}, {URL: other.URL()}}}
	c := connect(t, options)
	c.fill(keys, "old")
	s.FailOver(false)
	eventually(t, "it has moved", func() bool { return c.Status().Nodes[0].Addr == s.Primary.Addr() })
	c.fill(keys, "new")
	c.awaitAll(keys, "new")
	assert.Equal(t, redistest.MasterName, c.Status().Nodes[0].Name)

	reports, err := redisbackend.Inspect(t.Context(), options)
	require.NoError(t, err)
	assert.Equal(t, s.Primary.Addr(), reports[0].Addr)

	options.Nodes[0] = redisbackend.Node{Name: redistest.MasterName, URL: s.Primary.Addr()}
	require.NoError(t, c.SetNodes(t.Context(), options.Nodes))
	eventually(t, "the Sentinels are left alone", func() bool {
		return !strings.Contains(fmt.Sprint(s.Sentinels[1].Do("CLIENT", "LIST")), "get-master-addr-by-name")
	})
	assertRefused(t, oneAddress(redisbackend.Remap, s.URL()), "Fixed mode")
}

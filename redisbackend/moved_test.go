package redisbackend_test

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/redistest/hosts"
	"github.com/shardcache/shardcache/redisbackend"
)

func oneAddress(mode redisbackend.Mode, url string) redisbackend.Options {
	return redisbackend.Options{Mode: mode, Nodes: []redisbackend.Node{{Name: "only", URL: url}}}
}

// demote makes a server the replica of a primary that never sends it anything.
func demote(t *testing.T, server *redistest.Server) {
	t.Helper()
	silent := redistest.StartRelay(t, server.Addr())
	silent.Stall()
	server.Do(append([]string{"REPLICAOF"}, strings.Split(silent.Addr(), ":")...)...)
}

func TestOneAddressServesNoReadOnceItIsAReplica(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	c := connect(t, oneAddress(redisbackend.Fixed, server.Addr()))
	cache := cacheOn(t, c, shardcache.Options[string, string]{Name: "test"})
	for name, read := range map[string]func(t *testing.T) string{
		"Get":     func(t *testing.T) string { v, _, _ := cache.Get(briefly(t), "k"); return v },
		"GetMany": func(t *testing.T) string { v, _ := cache.GetMany(briefly(t), []string{"k", "l"}); return v["k"] },
	} {
		for range 3 { // a probe may come first by chance
			c.awaitState(0, redisbackend.Up)
			c.set("k", "old")
			demote(t, server)
			assert.Empty(t, read(t), name)
			server.Do("REPLICAOF", "NO", "ONE")
		}
	}
}

func TestOneAddressFollowsAPlannedFailover(t *testing.T) {
	t.Parallel()
	for _, mode := range []redisbackend.Mode{redisbackend.Fixed, redisbackend.Remap} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			servers := redistest.StartMany(t, 2)
			address := redistest.StartGateway(t, servers[0].Addr())
			c := connect(t, oneAddress(mode, address.Addr()))
			tiered := cacheOn(t, c, shardcache.Options[string, string]{Name: "tiered", MaxEntries: 10, TTL: time.Hour})
			c.set("k", "before")

			demote(t, servers[0])
			eventually(t, "the client has noticed", func() bool { return c.Status().Nodes[0].Err != nil })
			address.MoveTo(servers[1].Addr())
			c.set("k", "after")
			c.awaitAll([]string{"k"}, "after")

			eventually(t, "the local tier hears from the new primary", func() bool {
				_, _, err := tiered.Get(t.Context(), "k")
				return err == nil && strings.Contains(servers[1].Do("INFO", "clients").(string), "tracking_clients:1")
			})
		})
	}
}

func TestFixedDoesNotRedialTheReplicaOfAWorkingPrimary(t *testing.T) {
	t.Parallel()
	servers := redistest.StartMany(t, 2)
	demote(t, servers[1])
	alternate := redistest.StartGateway(t, servers[1].Addr())
	connect(t, onePair(servers[0].Addr(), alternate.Addr())).set("k", "v")
	probed := func(n int) {
		goal := calls(servers[1], "info") + n
		eventually(t, "the replica has been probed", func() bool { time.Sleep(200 * time.Millisecond); return calls(servers[1], "info") >= goal })
	}
	probed(5)
	before := alternate.Connections()
	probed(15)
	assert.LessOrEqual(t, alternate.Connections(), before+1) // a busy machine may cost one
}

func TestAHostNameIsFollowedWhileItsOldServerLivesOn(t *testing.T) {
	t.Parallel()
	for _, mode := range []redisbackend.Mode{redisbackend.Fixed, redisbackend.Remap, redisbackend.Proxy} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			servers := redistest.StartMany(t, 2)
			targets := []string{servers[0].Addr(), servers[1].Addr()}
			if mode == redisbackend.Proxy {
				targets = []string{redistest.StartProxy(t, servers[:1]).Addr(), redistest.StartProxy(t, servers[1:]).Addr()}
			}
			ips, port := redistest.OnOnePort(t, targets...)
			host := hosts.New(ips[0])
			c := connect(t, oneAddress(mode, net.JoinHostPort(host.Name, port)))
			c.set("k", "before")

			host.MoveTo()
			asked := host.Lookups()
			eventually(t, "the name has been looked up in vain", func() bool { return host.Lookups() > asked })
			c.awaitAll([]string{"k"}, "before")

			host.MoveTo(ips[1])
			eventually(t, "writes go to the new server", func() bool {
				c.set("k", "after")
				return len(servers[1].Do("KEYS", "*test:k").([]any)) == 1
			})
		})
	}
}

func TestAHostNameWhoseAnswersRotateCostsNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	ips, port := redistest.OnOnePort(t, server.Addr(), server.Addr(), server.Addr())
	host := hosts.New()
	host.Rotate(ips...)
	c := connect(t, oneAddress(redisbackend.Remap, net.JoinHostPort(host.Name, port)))
	c.set("k", "v")
	asked := host.Lookups()
	eventually(t, "the name has been looked up again and again", func() bool { return host.Lookups() >= asked+3 })
	c.awaitAll([]string{"k"}, "v")
}

func TestClusterTakesASeedThatLeadsToAnyOfItsServers(t *testing.T) {
	t.Parallel()
	servers, keys := redistest.StartCluster(t, 3, 3), someKeys(30)
	addrs := []string{servers[0].Addr(), servers[1].Addr(), servers[2].Addr()}
	balancer := redistest.StartGateway(t, addrs[0])
	balancer.MoveTo(addrs...)
	ips, port := redistest.OnOnePort(t, addrs...)
	for _, seed := range []string{balancer.Addr(), net.JoinHostPort(hosts.New(ips...).Name, port)} {
		for range 3 {
			c := connect(t, redisbackend.Options{Mode: redisbackend.Cluster, Nodes: []redisbackend.Node{{URL: seed}}})
			require.NoError(t, c.tryFill(keys, seed))
			assert.Equal(t, len(keys), c.count(keys, seed))
			assert.Len(t, c.Status().Nodes, 3)
			require.NoError(t, c.Close())
		}
	}
	assert.Less(t, balancer.Connections(), 10, "a seed is not dialled again and again")
}

func TestClusterOutlivesADataConnectionThatFailsAfterTheSlotsHaveCome(t *testing.T) {
	t.Parallel()
	server := redistest.StartCluster(t, 1, 1)[0]
	front := redistest.StartGateway(t, server.Addr())
	_, port, _ := net.SplitHostPort(front.Addr())
	server.Do("CONFIG", "SET", "cluster-announce-port", port)
	broken := redistest.StartRelay(t, server.Addr())
	broken.Cut()
	front.MoveTo(server.Addr(), broken.Addr())
	c := connect(t, oneAddress(redisbackend.Cluster, front.Addr()))
	front.MoveTo(server.Addr())
	c.set("k", "v")
}

func TestClusterEndsLocalCopiesWhenTheirServerStopsServing(t *testing.T) {
	t.Parallel()
	for _, config := range []string{"cluster-allow-reads-when-down no", "cluster-require-full-coverage no"} {
		t.Run(config, func(t *testing.T) {
			t.Parallel()
			f := &fleet{t, redistest.StartCluster(t, 3, 3, "cluster-node-timeout 1500", config)}
			cache := cacheOn(t, connect(t, seededBy(f.servers[0])), shardcache.Options[string, string]{Name: "test", MaxEntries: 10})
			eventually(t, "the key is set", func() bool { return cache.Set(t.Context(), "k", "v") == nil })
			primary := f.holder("test:k")
			served := func() bool { _, found, _ := cache.Get(briefly(t), "k"); return found }
			eventually(t, "the copy is confirmed", func() bool { return served() && cache.Stats().Hits-cache.Stats().RemoteHits > 30 })

			for _, other := range f.servers {
				if other != primary {
					require.NoError(t, other.Pause())
				}
			}
			eventually(t, "the primary finds itself cut off", func() bool {
				served()
				return strings.Contains(primary.Do("CLUSTER", "INFO").(string), "cluster_state:fail")
			})
			time.Sleep(time.Second)
			assert.False(t, served())
		})
	}
}

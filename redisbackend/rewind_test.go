package redisbackend_test

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/redistest/gateway"
	"github.com/shardcache/shardcache/redisbackend"
)

// laggingCopy returns a server that holds what primary holds now, and will hear no more.
func laggingCopy(t *testing.T, primary *redistest.Server) *redistest.Server {
	t.Helper()
	replica := redistest.Start(t, promptSync)
	replicateFrom(t, replica, primary.Addr())
	replica.Do("REPLICAOF", "NO", "ONE")
	return replica
}

func rewind(t *testing.T, server, to *redistest.Server) {
	t.Helper()
	replicateFrom(t, server, to.Addr())
	server.Do("REPLICAOF", "NO", "ONE")
}

func TestRemapServesNoValueThatAServerCopiedBack(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"OneAddress": 1, "ThreeNodes": 3} {
		t.Run(name+"/ToAClientThatWasCutOff", func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, size, promptSync)
			keys, others := f.keysOn(0)
			c := f.connectRelayed(redisbackend.Options{})
			c.fill(append(others, keys...), "old")
			old := laggingCopy(t, f.servers[0])
			c.fill(keys, "new")

			for _, link := range c.links {
				link.Stall()
			}
			eventually(t, "the client has lost its lease", func() bool { return c.Status().Fenced })
			rewind(t, f.servers[0], old)
			for _, link := range c.links {
				link.Heal()
			}
			eventually(t, "the node serves again", func() bool {
				require.Zero(t, c.count(keys, "old"))
				return !c.Status().Fenced && c.state(0) == redisbackend.Up
			})
			assert.Zero(t, c.count(keys, "old"))
		})
		t.Run(name+"/ToANewClient", func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, size, promptSync)
			keys, others := f.keysOn(0)
			first := f.connect(redisbackend.Options{})
			first.fill(append(others, keys...), "old")
			old := laggingCopy(t, f.servers[0])
			first.fill(keys, "new")
			require.NoError(t, first.Close())

			rewind(t, f.servers[0], old)
			second := f.connect(redisbackend.Options{})
			assert.Zero(t, second.count(keys, "old"))
			second.awaitCalm()
			assert.Zero(t, second.count(keys, "old"))
			second.awaitAll(others, "old")

			// The promotion has been dealt with, and costs nothing more.
			second.fill(keys, "newer")
			awaitProbes(t, f.servers[0], 10)
			f.connect(redisbackend.Options{}).awaitAll(keys, "newer")
		})
	}
}

func awaitProbes(t *testing.T, server *redistest.Server, n int) {
	t.Helper()
	goal := calls(server, "getrange") + n
	eventually(t, "the server has been probed", func() bool { return calls(server, "getrange") >= goal })
}

func TestRemapKeepsKeysWhileReplicasComeAndGo(t *testing.T) {
	t.Parallel()
	f, keys := startFleet(t, 1, promptSync, "repl-backlog-ttl 1"), someKeys(20)
	server, c := f.servers[0], f.connect(redisbackend.Options{})
	c.fill(keys, "v")
	for _, change := range []func(){
		func() { laggingCopy(t, server) },
		func() { awaitReplication(t, server, "repl_backlog_active:0") },
	} {
		before := replicationID(server)
		change()
		require.NotEqual(t, before, replicationID(server))
		awaitProbes(t, server, 5)
		c.awaitAll(keys, "v")
	}
	f.connect(redisbackend.Options{}).awaitAll(keys, "v")
}

func TestTheHistoryKeyIsPinned(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	f.connect(redisbackend.Options{})
	assert.Equal(t, "1 "+replicationID(f.servers[0]), f.servers[0].Do("GET", "sc1:default:history"))
}

func TestRemapKeepsKeysOnAServerThatWasPromotedBeforeItHadAHistory(t *testing.T) {
	t.Parallel()
	server, keys := laggingCopy(t, redistest.Start(t, promptSync)), someKeys(20)
	first := connect(t, oneAddress(redisbackend.Remap, server.Addr()))
	first.fill(keys, "v")
	server.Do("DEL", "sc1:default:history") // as in a fleet of an older release
	connect(t, oneAddress(redisbackend.Remap, server.Addr())).awaitAll(keys, "v")
}

func replicationID(server *redistest.Server) string {
	_, rest, _ := strings.Cut(server.Do("INFO", "replication").(string), "master_replid:")
	return rest[:40]
}

func TestAnIdleClientFollowsTheReplicationIDWithoutFetchingAllOfInfo(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, promptSync, "repl-backlog-ttl 1")
	var infos atomic.Int32
	front := redistest.StartGateway(t, server.Addr(), func(c *gateway.Call) {
		if c.Is("INFO replication") {
			infos.Add(1)
		}
	})
	connect(t, oneAddress(redisbackend.Remap, front.Addr()))
	awaitProbes(t, server, 15)
	assert.Zero(t, infos.Load())

	for _, change := range []func(){
		func() { laggingCopy(t, server) },
		func() { server.Do("SCRIPT", "FLUSH"); awaitReplication(t, server, "repl_backlog_active:0") },
	} {
		change()
		eventually(t, "the history is up to date", func() bool {
			return server.Do("GET", "sc1:default:history") == "1 "+replicationID(server)
		})
	}
}

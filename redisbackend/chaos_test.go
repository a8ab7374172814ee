package redisbackend_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/redistest/relay"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/strategies"
)

// busyFleet starts servers and three clients that have links of their own.
func busyFleet(t *testing.T, servers int, config ...string) (*fleet, *history) {
	t.Helper()
	t.Parallel()
	f := startFleet(t, servers, config...)
	var o redisbackend.Options
	return f, watch(t, f.connectRelayed(o), f.connectRelayed(o), f.connectRelayed(o))
}

// directFleet is busyFleet with no relays, so that a dead server refuses.
func directFleet(t *testing.T, servers int, config ...string) (*fleet, *history) {
	t.Helper()
	t.Parallel()
	f := startFleet(t, servers, config...)
	var o redisbackend.Options
	return f, watch(t, f.connect(o), f.connect(o), f.connect(o))
}

func TestNodeReturnsFromAnOldFileAndFailsAgain(t *testing.T) {
	f, h := directFleet(t, 3)
	old := f.servers[1].Snapshot()
	for range 2 {
		f.servers[1].Kill()
		h.clients[0].awaitState(1, redisbackend.Down)
		time.Sleep(800 * time.Millisecond) // the stand-ins are read before they are written
		h.awaitCaching(h.clients...)
		require.NoError(t, f.servers[1].RestartFrom(old))
		h.converge()
	}
}

func TestHungNodeReturnsWithItsDataAndHangsAgain(t *testing.T) {
	f, h := directFleet(t, 3)
	for range 2 {
		require.NoError(t, f.servers[0].Pause())
		h.clients[0].awaitState(0, redisbackend.Down)
		time.Sleep(800 * time.Millisecond)
		h.awaitCaching(h.clients...)
		require.NoError(t, f.servers[0].Resume())
		h.converge()
	}
}

// Relays hide the refusals, so nothing but the server's identity gives it away.
func TestQuickRestarts(t *testing.T) {
	f, h := busyFleet(t, 3)
	old := f.servers[2].Snapshot()
	h.rewrite(h.clients[1])
	require.NoError(t, f.servers[2].RestartFrom(old))
	time.Sleep(300 * time.Millisecond)
	h.converge()
	require.NoError(t, f.servers[2].Restart())
	h.rewrite(h.clients[2])
	h.converge()
}

func TestWholeFleetRestartsFromOldFiles(t *testing.T) {
	f, h := directFleet(t, 3)
	var old [][]byte
	for _, server := range f.servers {
		old = append(old, server.Snapshot())
	}
	h.rewrite(h.clients[0])
	for i, server := range f.servers {
		require.NoError(t, server.RestartFrom(old[i]))
	}
	h.add(f.connect(redisbackend.Options{}))
	h.converge()
}

func TestServesDownToTheLastNode(t *testing.T) {
	f, h := directFleet(t, 3)
	for i := range 2 {
		f.servers[i].Kill()
		h.clients[0].awaitState(i, redisbackend.Down)
		h.awaitCaching(h.clients...)
		time.Sleep(time.Second) // the voters settle just after the keys have moved
	}
	h.add(f.connect(redisbackend.Options{}))
	h.awaitCaching(h.clients...)
}

func TestNodeIsAddedAndRemoved(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 4)
	o := redisbackend.Options{Nodes: f.nodes(0, 1, 2)}
	h := watch(t, f.connect(o), f.connect(o))
	for _, nodes := range [][]redisbackend.Node{f.nodes(), f.nodes(0, 1, 2), f.nodes(0, 2, 3)} {
		for _, c := range h.clients {
			require.NoError(t, c.SetNodes(t.Context(), nodes))
			h.rewrite(c)
		}
		h.converge()
	}
}

func TestNodeMovesToAnotherServerAndBack(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 4)
	o := redisbackend.Options{Nodes: f.nodes(0, 1, 2)}
	h := watch(t, f.connect(o), f.connect(o))
	moved := f.nodes(0, 1, 2)
	moved[1].URL = f.servers[3].URL()

	require.NoError(t, h.clients[0].SetNodes(t.Context(), moved))
	h.clients[1].awaitState(1, redisbackend.Down)
	h.awaitCaching(h.clients...) // while they disagree, neither server is used
	require.NoError(t, h.clients[1].SetNodes(t.Context(), moved))
	h.converge()
	for _, c := range h.clients {
		require.NoError(t, c.SetNodes(t.Context(), o.Nodes))
	}
	h.converge()
}

func TestOneClientIsCutOffFromOneNode(t *testing.T) {
	for name, cut := range map[string]func(*relay.Relay){
		"stalled": (*relay.Relay).Stall, "replies lost": (*relay.Relay).StallReplies, "reset": (*relay.Relay).Cut,
	} {
		t.Run(name, func(t *testing.T) {
			_, h := busyFleet(t, 3)
			cut(h.clients[0].links[1])
			require.ErrorIs(t, h.write(h.clients[0], false, h.quiet...), redisbackend.ErrUnavailable)
			h.awaitCaching(h.clients[1:]...)
			h.readAll()
			assert.Zero(t, h.clients[1].Status().Nodes[1].Ejections, "the others vouch for the node")
			h.clients[0].links[1].Heal()
			h.converge()
		})
	}
}

func TestOneClientIsCutOffFromMostNodes(t *testing.T) {
	_, h := busyFleet(t, 3)
	lonely := h.clients[0]
	lonely.links[0].Stall()
	lonely.links[1].Stall()
	eventually(t, "it is fenced", func() bool { return lonely.Status().Fenced })
	h.awaitCaching(h.clients[1:]...)
	assert.Zero(t, h.read(lonely, h.quiet...))
	require.ErrorIs(t, h.write(lonely, false, h.busy[0]), redisbackend.ErrUnavailable)
	for node := range 3 {
		assert.NotEqual(t, redisbackend.Down, h.clients[1].state(node), "a fenced client ejects nobody")
	}
	lonely.links[0].Heal()
	lonely.links[1].Heal()
	h.converge()
}

func TestFleetSplitsInHalves(t *testing.T) {
	_, h := busyFleet(t, 4)
	winner, losers := h.clients[0], h.clients[1:] // the first node breaks the tie
	cut := []*relay.Relay{winner.links[2], winner.links[3]}
	for _, c := range losers {
		cut = append(cut, c.links[0], c.links[1])
	}
	for _, link := range cut {
		link.Stall()
	}
	_ = h.write(losers[0], false, h.quiet...) // it may or may not get through
	h.awaitCaching(winner)
	require.ErrorIs(t, h.write(losers[0], true, h.busy[0]), redisbackend.ErrUnavailable)
	for _, link := range cut {
		link.Heal()
	}
	h.converge()
}

// firstNode is a custom strategy.
type firstNode struct{}

func (firstNode) Locator([]strategies.Node) (strategies.Locator, error) {
	return func([]byte) int { return 0 }, nil
}

func TestRolloutAndRollback(t *testing.T) {
	for name, change := range map[string]func(*fleet, *redisbackend.Options){
		"more nodes":  func(f *fleet, o *redisbackend.Options) { o.Nodes = f.nodes() },
		"fewer nodes": func(f *fleet, o *redisbackend.Options) { o.Nodes = f.nodes(1, 2) },
		"weight":      func(_ *fleet, o *redisbackend.Options) { o.Nodes[0].Weight = 3 },
		"strategy":    func(_ *fleet, o *redisbackend.Options) { o.Strategy = strategies.Jump() },
		"custom":      func(_ *fleet, o *redisbackend.Options) { o.Strategy, o.StrategyID = firstNode{}, "first" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, 6)
			before, after := redisbackend.Options{Nodes: f.nodes(0, 1, 2)}, redisbackend.Options{Nodes: f.nodes(0, 1, 2)}
			change(f, &after)
			oldOwner, newOwner := owners(t, nil, before.Nodes), owners(t, after.Strategy, after.Nodes)
			var unmoved []string
			for i := 0; len(unmoved) < 20 && after.StrategyID == ""; i++ {
				if key := "warm" + strconv.Itoa(i); oldOwner(key) == newOwner(key) {
					unmoved = append(unmoved, key)
				}
			}

			old := f.connect(before)
			old.fill(unmoved, "warm")
			h := watch(t, old)
			fresh := f.connect(after)
			retire := h.add(fresh)
			fresh.awaitAll(unmoved, "warm")
			h.rewrite(old)
			h.rewrite(fresh)
			eventually(t, "the rollout shows", func() bool { return old.Status().Rollout })
			old.awaitAll(unmoved, "warm")

			retire()
			h.converge()
			old.awaitAll(unmoved, "warm")
		})
	}
}

// The lists never run side by side, so only the view remembers the other one.
func TestRollbackAfterEveryClientHasStopped(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	keys := someKeys(60)
	for round, nodes := range [][]redisbackend.Node{f.nodes(), f.nodes(0), f.nodes()} {
		c := f.connect(redisbackend.Options{Nodes: nodes})
		c.awaitCalm()
		assert.Zero(t, c.count(keys, strconv.Itoa(round-2)))
		c.fill(keys, strconv.Itoa(round))
		c.awaitAll(keys, strconv.Itoa(round))
		require.NoError(t, c.Close())
	}
}

func TestFlushAll(t *testing.T) {
	f, h := directFleet(t, 3)
	require.NoError(t, f.servers[0].Pause())
	h.awaitCaching(h.clients...)
	f.servers[1].Do("FLUSHALL")
	f.servers[2].Do("FLUSHALL")
	require.NoError(t, f.servers[0].Resume())
	h.converge()
	for _, server := range f.servers {
		server.Do("FLUSHALL")
	}
	h.rewrite(h.clients[1])
	h.converge()
}

// The node that was ejected has the only view left, and nobody knows better.
func TestLostViewDoesNotReviveOldValues(t *testing.T) {
	for name, forget := range map[string]func(*redistest.Server){
		"flushed":   func(s *redistest.Server) { s.Do("FLUSHALL") },
		"evicted":   func(s *redistest.Server) { s.Do("DEL", "sc1:default:view") },
		"restarted": func(s *redistest.Server) { assert.NoError(t, s.Restart()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, 3)
			keys := someKeys(60)
			first := f.connectRelayed(redisbackend.Options{})
			first.fill(keys, "old")
			first.links[0].Cut()
			eventually(t, "a write succeeds", func() bool { return first.DeleteMany(t.Context(), keys) == nil })
			require.NoError(t, first.Close())
			forget(f.servers[1])
			forget(f.servers[2])

			second := f.connect(redisbackend.Options{})
			second.awaitState(0, redisbackend.Up)
			assert.Zero(t, second.count(keys, "old"))
			second.fill(keys, "new")
			second.awaitAll(keys, "new")
		})
	}
}

// stuff takes a server to its memory limit with someone else's keys.
func stuff(server *redistest.Server, round int) {
	server.Do("EVAL", `for i = 1, 200 do redis.call('SET', ARGV[1] .. i, ARGV[2]) end`, "0",
		"stranger"+strconv.Itoa(round)+":", strings.Repeat("x", 10<<10))
}

func TestEvictionOfValuesAndViews(t *testing.T) {
	f, h := directFleet(t, 3, "maxmemory 4mb", "maxmemory-policy allkeys-random")
	for round := range 12 {
		for _, server := range f.servers {
			stuff(server, round)
		}
		h.rewrite(h.clients[round%3])
		time.Sleep(50 * time.Millisecond)
	}
	for _, server := range f.servers {
		assert.NotContains(t, server.Do("INFO", "stats"), "evicted_keys:0\r")
		server.Do("CONFIG", "SET", "maxmemory", "0")
	}
	h.converge()
}

func TestFullNodesWithNoEviction(t *testing.T) {
	f, h := directFleet(t, 3)
	for _, server := range f.servers {
		server.Do("CONFIG", "SET", "maxmemory", "1")
	}
	h.rewrite(h.clients[0])
	assert.Zero(t, h.read(h.clients[1], h.quiet...), "a refused value removes the old one")
	assert.NotZero(t, h.clients[0].Status().Nodes[0].RefusedWrites)

	// The view still changes: for a failure, for a new client, and for a return.
	f.servers[2].Kill()
	h.rewrite(h.clients[1])
	h.add(f.connect(redisbackend.Options{}))
	require.NoError(t, f.servers[2].Restart())
	h.clients[3].awaitCalm()
	for _, server := range f.servers {
		server.Do("CONFIG", "SET", "maxmemory", "0")
	}
	h.converge()
}

func TestUnfitNodesAreEjected(t *testing.T) {
	t.Run("read-only", func(t *testing.T) {
		f, h := directFleet(t, 3)
		master := redistest.StartRelay(t, f.servers[0].Addr())
		master.Cut() // so that the replica keeps its own data
		host, port, _ := strings.Cut(master.Addr(), ":")
		f.servers[1].Do("REPLICAOF", host, port)
		h.awaitCaching(h.clients...)
		assert.Equal(t, redisbackend.Down, h.clients[0].state(1))
		f.servers[1].Do("REPLICAOF", "NO", "ONE")
		h.converge()
	})
	t.Run("loading", func(t *testing.T) {
		redistest.RequireRedis7(t)
		f, h := directFleet(t, 3)
		stuff(f.servers[1], 0)
		old := f.servers[1].Snapshot()
		restarted := make(chan error)
		go func() {
			restarted <- f.servers[1].RestartFrom(old, "key-load-delay 8000", "loading-process-events-interval-bytes 1024")
		}()
		h.clients[0].awaitState(1, redisbackend.Down)
		h.awaitCaching(h.clients...)
		require.NoError(t, <-restarted)
		h.converge()
	})
}

func TestDeleteAbandonedDuringAStall(t *testing.T) {
	f, h := directFleet(t, 3)
	keys := []string{"x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8"}
	writer, reader := h.clients[0], h.clients[1]
	writer.fill(keys, "old")
	for _, server := range f.servers {
		require.NoError(t, server.Pause())
	}
	for _, key := range keys {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		require.Error(t, writer.Delete(ctx, key))
		cancel()
	}
	time.Sleep(200 * time.Millisecond)
	for _, server := range f.servers {
		require.NoError(t, server.Resume())
	}
	assert.Zero(t, writer.count(keys, "old"))
	h.converge()
	eventually(t, "the deletes land", func() bool { return reader.count(keys, "old") == 0 })
}

package redisbackend_test

import (
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/strategies"
)

func replicateFrom(t *testing.T, replica *redistest.Server, addr string) {
	t.Helper()
	replica.Do(append([]string{"REPLICAOF"}, strings.Split(addr, ":")...)...)
	awaitReplication(t, replica, "master_link_status:up")
}

func awaitReplication(t *testing.T, server *redistest.Server, line string) {
	t.Helper()
	eventually(t, line, func() bool { return strings.Contains(server.Do("INFO", "replication").(string), line) })
}

func onePair(primary, alternate string) redisbackend.Options {
	return redisbackend.Options{Mode: redisbackend.Fixed, Nodes: []redisbackend.Node{{Name: "pair", URL: primary, Alternates: []string{alternate}}}}
}

const promptSync = "repl-diskless-sync-delay 0"

func TestFixedFollowsHandovers(t *testing.T) {
	t.Parallel()
	servers := redistest.StartMany(t, 2, promptSync)
	replicateFrom(t, servers[1], servers[0].Addr())
	options := onePair(servers[0].Addr(), servers[1].Addr())
	c := connect(t, options)
	tiered := cacheOn(t, connect(t, options), shardcache.Options[string, string]{Name: "test", MaxEntries: 10})
	load := startChurn(t, someKeys(20), c, connect(t, options))
	for round := range 3 {
		from, to := servers[round%2], servers[1-round%2]
		load.advance(t, 100)
		_, err := redisbackend.Move(t.Context(), redisbackend.MoveOptions{Source: from.Addr(), Target: to.Addr(), NoPersist: true})
		require.NoError(t, err)
		c.set("k", to.Addr())
		assert.Equal(t, to.Addr(), c.Status().Nodes[0].Addr)
		eventually(t, "the tier follows", func() bool {
			value, _, err := tiered.Get(t.Context(), "k")
			require.NoError(t, err)
			return value == to.Addr()
		})
	}
	servers[0].Kill()
	load.advance(t, 100)
	load.stop()
}

func TestFixedDoesNotReadFromAFormerPrimary(t *testing.T) {
	t.Parallel()
	servers := redistest.StartMany(t, 2, promptSync)
	replicateFrom(t, servers[1], servers[0].Addr())
	c := connect(t, onePair(servers[0].Addr(), servers[1].Addr()))
	c.set("k", "old")
	// Its new primary never sends it anything.
	stalled := redistest.StartRelay(t, servers[1].Addr())
	stalled.Stall()
	servers[0].Do(append([]string{"REPLICAOF"}, strings.Split(stalled.Addr(), ":")...)...)
	servers[1].Do("REPLICAOF", "NO", "ONE")
	servers[1].Do("SET", "test:k", "new")
	assert.Equal(t, "new", c.get("k"))
}

func TestFixedRefusesANodeWithTwoPrimaries(t *testing.T) {
	t.Parallel()
	servers := redistest.StartMany(t, 2, promptSync)
	c := connect(t, onePair(servers[0].Addr(), servers[1].Addr()))
	c.awaitState(0, redisbackend.Down)
	wantRefusal := func(cause string) {
		_, _, err := c.Get(t.Context(), "k")
		for _, err := range []error{err, c.Set(t.Context(), "k", nil, time.Hour)} {
			assert.ErrorContains(t, err, `node "pair"`)
			assert.ErrorContains(t, err, cause)
		}
	}
	wantRefusal("two primaries")
	require.NoError(t, servers[1].Pause())
	eventually(t, "the rival is silent", func() bool { return strings.Contains(c.Status().Nodes[0].Err.Error(), "may be") })
	wantRefusal("may be a second primary")
	require.NoError(t, servers[1].Resume())
	assert.EqualValues(t, 0, servers[0].Do("DBSIZE").(int64)+servers[1].Do("DBSIZE").(int64))

	replicateFrom(t, servers[0], servers[1].Addr())
	c.awaitState(0, redisbackend.Up)
	c.set("k", "v")
	assert.Equal(t, "v", servers[1].Do("GET", "test:k"))
}

func TestFixedWaitsOutAStall(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c := f.connectRelayed(redisbackend.Options{Mode: redisbackend.Fixed})
	c.set("k", "v")
	c.links[0].Stall()
	time.AfterFunc(500*time.Millisecond, c.links[0].Heal)
	assert.Equal(t, "v", c.get("k"))

	c.links[0].Stall()
	_, _, err := c.Get(t.Context(), "k")
	assert.ErrorIs(t, err, redisbackend.ErrUnavailable)
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, `node "a"`)

	c.links[0].Heal()
	c.awaitState(0, redisbackend.Up)
	c.set("k", "later")
	assert.Positive(t, calls(f.servers[0], "client kill"), "the stalled connection must deliver nothing more")
}

func TestFixedAbandonedWriteOvertakesNoLaterOne(t *testing.T) {
	t.Parallel()
	c := startFleet(t, 1).connectRelayed(redisbackend.Options{Mode: redisbackend.Fixed})
	durable, err := c.Open(store.Spec{Name: "test"})
	require.NoError(t, err)
	c.links[0].Stall()
	for range 2 { // the second waits behind the first
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		require.ErrorIs(t, durable.DeleteMany(ctx, []string{"k", "l"}), context.DeadlineExceeded)
		cancel()
	}
	assert.Positive(t, c.BacklogBytes())
	time.AfterFunc(20*time.Millisecond, c.links[0].Heal)
	require.NoError(t, durable.Set(t.Context(), "k", []byte("later"), store.NoExpiry))
	eventually(t, "the backlog is empty", func() bool { return c.BacklogBytes() == 0 })
	assert.Equal(t, "later", c.get("k"))
}

func TestFixedSetNodesRefusesToStrandKeys(t *testing.T) {
	t.Parallel()
	f, ctx, keys := startFleet(t, 3, promptSync), t.Context(), someKeys(50)
	a, b, spare := f.nodes()[0], f.nodes()[1], f.servers[2]
	c := f.connect(redisbackend.Options{Mode: redisbackend.Fixed, Nodes: f.nodes(0, 1), Strategy: strategies.Jump()})
	c.fill(keys, "v")
	both := redisbackend.Node{Name: "b", URL: b.URL, Alternates: []string{spare.URL()}}
	moved := redisbackend.Node{Name: "b", URL: spare.URL()}
	for cause, nodes := range map[string][]redisbackend.Node{
		`leaves out node "b"`: {a},
		`adds node "c"`:       f.nodes(),
		"weight":              {a, {Name: "b", URL: b.URL, Weight: 2}},
		"another order":       {b, a},
		"another server":      {a, moved},
		"two primaries":       {a, both},
	} {
		assert.ErrorContains(t, c.SetNodes(ctx, nodes), cause)
	}
	assert.Equal(t, len(keys), c.count(keys, "v"))

	replicateFrom(t, spare, f.servers[1].Addr())
	assert.ErrorContains(t, c.SetNodes(ctx, []redisbackend.Node{a, moved}), "replica")
	require.NoError(t, c.SetNodes(ctx, []redisbackend.Node{a, both}))
	awaitReplication(t, f.servers[1], "state=online")
	f.servers[1].Do("FAILOVER")
	eventually(t, "the client follows", func() bool { return c.Status().Nodes[1].Addr == spare.Addr() })
	require.NoError(t, c.SetNodes(ctx, []redisbackend.Node{a, moved}))
	f.servers[1].Kill()
	assert.Equal(t, len(keys), c.count(keys, "v"))

	unordered := f.connect(redisbackend.Options{Mode: redisbackend.Fixed, Nodes: f.nodes(0, 2), NodesVersion: 1})
	unordered.fill(keys, "w")
	reversed := f.nodes(0, 2)
	slices.Reverse(reversed)
	require.NoError(t, unordered.SetNodes(ctx, reversed))
	assert.Equal(t, len(keys), unordered.count(keys, "w"))
}

func TestFixedSetNodesRefusesAnEmptyServerBesideAStalledOne(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 2)
	c := f.connect(redisbackend.Options{Mode: redisbackend.Fixed, Nodes: f.nodes(0)})
	both := f.nodes(0)
	both[0].Alternates = []string{f.servers[1].URL()}
	require.NoError(t, f.servers[0].Pause())
	eventually(t, "the stall is noticed", func() bool { return c.Status().Nodes[0].Err != nil })
	assert.ErrorContains(t, c.SetNodes(t.Context(), both), "two primaries")
}

func TestModesRefuseOptionsThatTheyWouldIgnore(t *testing.T) {
	t.Parallel()
	one := func(n redisbackend.Node) []redisbackend.Node { return []redisbackend.Node{n} }
	server := redistest.Start(t)
	url := server.URL()
	for cause, options := range map[string]redisbackend.Options{
		"Fleet":                       {Mode: redisbackend.Fixed, Fleet: "f"},
		"Quorum":                      {Mode: redisbackend.Proxy, Quorum: redisbackend.QuorumOne},
		"Options.Strategy has no use": {Mode: redisbackend.Cluster, Strategy: strategies.Jump()},
		"NodesVersion":                {NodesVersion: 1},
		"Alternates":                  {Nodes: one(redisbackend.Node{URL: url, Alternates: []string{url}})},
		"alternate 1: it is empty":    {Mode: redisbackend.Fixed, Nodes: one(redisbackend.Node{URL: url, Alternates: []string{" "}})},
		"Weight":                      {Mode: redisbackend.Cluster, Nodes: one(redisbackend.Node{URL: url, Weight: 2})},
		"no databases":                {Mode: redisbackend.Proxy, Nodes: one(redisbackend.Node{URL: url + "/1"})},
		"not part of a Redis Cluster": {Mode: redisbackend.Cluster, Nodes: one(redisbackend.Node{URL: url})},
	} {
		_, err := redisbackend.New(t.Context(), options)
		assert.ErrorContains(t, err, cause)
	}
}

func TestFixedServesBesideAnAlternateThatHangs(t *testing.T) {
	t.Parallel()
	servers := redistest.StartMany(t, 2)
	require.NoError(t, servers[1].Pause())
	connect(t, onePair(servers[1].Addr(), servers[0].Addr())).set("k", "v")
	assert.Equal(t, "v", servers[0].Do("GET", "test:k"))
}

func TestFixedNeedsOnlyTheDocumentedPermissions(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), redistest.Start(t,
		"user app on >pw ~sc1:* ~test:* "+redisbackend.RequiredCommands, "user narrow on >pw ~test:* "+redisbackend.RequiredCommands)
	as := func(user string) redisbackend.Options {
		return redisbackend.Options{Mode: redisbackend.Fixed, Nodes: []redisbackend.Node{{URL: "redis://" + user + ":pw@" + server.Addr()}}}
	}
	_, err := redisbackend.New(ctx, as("narrow"))
	assert.ErrorContains(t, err, "sc1:*")

	c := connect(t, as("app"))
	cache := cacheOn(t, c, shardcache.Options[string, string]{Name: "test"})
	_, err = cache.GetOrLoad(ctx, "k", func(context.Context, string) (string, error) { return "loaded", nil })
	require.NoError(t, err)
	assert.Equal(t, "loaded", c.get("k"))

	all := cacheOn(t, c, shardcache.Options[string, string]{})
	got, err := all.GetMany(ctx, []string{"test:k", "other"})
	assert.ErrorContains(t, err, "NOPERM")
	assert.Equal(t, map[string]string{"test:k": "loaded"}, got)
	require.NoError(t, cache.Clear(ctx))
	assert.Empty(t, c.get("k"))

	server.Do("ACL", "SETUSER", "app", "-scan")
	assert.ErrorContains(t, cache.Clear(ctx), "NOPERM")
}

func TestFixedReadsOnWhileAValueIsArriving(t *testing.T) {
	t.Parallel()
	server, value := redistest.Start(t), strings.Repeat("v", 300<<10)
	server.Do("SET", "test:k", value)
	c := connect(t, redisbackend.Options{Mode: redisbackend.Fixed, Nodes: []redisbackend.Node{{URL: throttle(t, server.Addr())}}})
	assert.Len(t, c.get("k"), len(value))
}

// throttle returns the address of a link on which replies flow at 300 KB a second.
func throttle(t *testing.T, target string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var copiers sync.WaitGroup
	t.Cleanup(func() { listener.Close(); copiers.Wait() })
	copiers.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", target)
			if !assert.NoError(t, err) {
				return
			}
			copiers.Go(func() { _, _ = io.Copy(far, near); far.Close() })
			copiers.Go(func() {
				defer near.Close()
				for err := error(nil); err == nil; time.Sleep(20 * time.Millisecond) {
					_, err = io.CopyN(near, far, 6<<10)
				}
			})
		}
	})
	return listener.Addr().String()
}

package redisbackend_test

import (
	"flag"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/redistest/relay"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/strategies"
)

// patience bounds every wait for something that normally takes a second or two.
const patience = 30 * time.Second

func TestMain(m *testing.M) {
	// These tests mostly wait, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "6"); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	goleak.VerifyTestMain(m)
}

// A fleet is servers named a, b, c and so on.
type fleet struct {
	t       *testing.T
	servers []*redistest.Server
}

func startFleet(t *testing.T, n int, config ...string) *fleet {
	t.Helper()
	return &fleet{t, redistest.StartMany(t, n, config...)}
}

func nodeName(i int) string { return string(rune('a' + i)) }

// nodes lists the servers with the given indexes, or all.
func (f *fleet) nodes(indexes ...int) []redisbackend.Node {
	var nodes []redisbackend.Node
	for i, server := range f.servers {
		if len(indexes) == 0 || slices.Contains(indexes, i) {
			nodes = append(nodes, redisbackend.Node{Name: nodeName(i), URL: server.URL()})
		}
	}
	return nodes
}

// A client is a backend with one cache.
type client struct {
	*redisbackend.Backend
	store.Namespace
	t     *testing.T
	links []*relay.Relay // if it reaches the servers through relays
}

// connect uses all the fleet's servers unless options lists nodes.
func (f *fleet) connect(options redisbackend.Options) *client {
	f.t.Helper()
	if options.Nodes == nil {
		options.Nodes = f.nodes()
	}
	return connect(f.t, options)
}

func connect(t *testing.T, options redisbackend.Options) *client {
	t.Helper()
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	backend, err := redisbackend.New(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, backend.Close()) })
	ns, err := backend.Open(store.Spec{Name: "test", Expires: true})
	require.NoError(t, err)
	return &client{Backend: backend, Namespace: ns, t: t}
}

// connectRelayed gives a client links of its own, which a test can break.
func (f *fleet) connectRelayed(options redisbackend.Options) *client {
	f.t.Helper()
	var links []*relay.Relay
	options.Nodes = f.nodes()
	for i, server := range f.servers {
		links = append(links, redistest.StartRelay(f.t, server.Addr()))
		options.Nodes[i].URL = links[i].Addr()
	}
	c := connect(f.t, options)
	c.links = links
	return c
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		require.Less(t, time.Since(start), patience, "still waiting until %s", what)
	}
}

func (c *client) state(node int) redisbackend.State { return c.Status().Nodes[node].State }

func (c *client) awaitState(node int, want redisbackend.State) {
	c.t.Helper()
	eventually(c.t, fmt.Sprintf("node %d is %v", node, want), func() bool { return c.state(node) == want })
}

// awaitCalm waits until all nodes are up and no other placement is in use.
func (c *client) awaitCalm() {
	c.t.Helper()
	eventually(c.t, "the fleet is calm", func() bool {
		s := c.Status()
		return !s.Fenced && !s.Rollout &&
			!slices.ContainsFunc(s.Nodes, func(n redisbackend.NodeStatus) bool { return n.State != redisbackend.Up })
	})
}

func (c *client) set(key, value string) {
	c.t.Helper()
	c.persist(func() error { return c.Set(c.t.Context(), key, []byte(value), time.Hour) })
}

// persist repeats a write that runs out of time. Waiting for an ejection takes
// most of that time, and a busy machine may take the rest.
func (c *client) persist(write func() error) {
	c.t.Helper()
	eventually(c.t, "a write succeeds", func() bool {
		err := write()
		if err != nil {
			require.ErrorIs(c.t, err, redisbackend.ErrUnavailable)
		}
		return err == nil
	})
}

// get returns "" for a miss.
func (c *client) get(key string) string {
	c.t.Helper()
	value, _, err := c.Get(c.t.Context(), key)
	require.NoError(c.t, err)
	return string(value)
}

func (c *client) fill(keys []string, value string) {
	c.t.Helper()
	c.persist(func() error { return c.tryFill(keys, value) })
}

func (c *client) tryFill(keys []string, value string) error {
	entries := make([]store.Entry, len(keys))
	for i, key := range keys {
		entries[i] = store.Entry{Key: key, Value: []byte(value), TTL: time.Hour}
	}
	return c.SetMany(c.t.Context(), entries)
}

// count returns how many of the keys have the value.
func (c *client) count(keys []string, value string) (n int) {
	c.t.Helper()
	values := make([][]byte, len(keys))
	require.NoError(c.t, c.GetMany(c.t.Context(), keys, values))
	for _, v := range values {
		if string(v) == value {
			n++
		}
	}
	return n
}

// awaitAll waits until all the keys have the value. A busy machine may cause a
// miss now and then, but nothing brings back a value that is lost.
func (c *client) awaitAll(keys []string, value string) {
	c.t.Helper()
	eventually(c.t, "all keys hit", func() bool { return c.count(keys, value) == len(keys) })
}

func someKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = "key" + strconv.Itoa(i)
	}
	return keys
}

// owners returns the function that names a key's owner.
func owners(t *testing.T, strategy strategies.Strategy, nodes []redisbackend.Node) func(key string) string {
	t.Helper()
	var named []strategies.Node
	for _, node := range nodes {
		named = append(named, strategies.Node{Name: node.Name, Weight: node.Weight})
	}
	placement, err := strategies.New(strategy, named)
	require.NoError(t, err)
	return func(key string) string { return named[placement.Owner(key)].Name }
}

func partition(keys []string, test func(key string) bool) (yes, no []string) {
	for _, key := range keys {
		if test(key) {
			yes = append(yes, key)
		} else {
			no = append(no, key)
		}
	}
	return yes, no
}

// keysOn splits some keys into those that the default strategy gives to a node,
// and the rest.
func (f *fleet) keysOn(node int) (its, others []string) {
	owner := owners(f.t, nil, f.nodes())
	return partition(someKeys(120), func(key string) bool { return owner(key) == nodeName(node) })
}

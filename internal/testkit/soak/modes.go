package soak

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/redisbackend"
)

// shards is the number of servers that share the keys when a mode is at rest.
const shards = 3

// A mode is one way to deploy the library: its servers, the faults that lie within
// its guarantees, and what it promises under them.
type mode struct {
	name string
	// start gives the fleet its servers, addresses and links.
	start func(*fleet) error
	// nodes is how many of the addresses the clients use. If there are more, every
	// second round moves the clients to others.
	nodes int
	// options configures a client that reaches the fleet at nodes.
	options func(nodes []redisbackend.Node) redisbackend.Options
	faults  []*faultKind
	// moreConnections is what a server has beyond connectionsPerNode for each client.
	moreConnections int64
	promises
}

// promises are what sets the checks of one mode apart from another's.
type promises struct {
	// keepsWrites is store semantics: a write stays until another replaces it, and a
	// server that is lost or full gives an error. Otherwise any read may miss.
	keepsWrites bool
	// repeatsLandLate says that a write which was sent twice may land once more
	// after it was acknowledged.
	repeatsLandLate bool
	cannotClear     bool
}

var modes = []*mode{
	{
		name: "remap", start: startServers(shards + 2), nodes: shards, options: inMode(redisbackend.Remap),
		faults: slices.Concat(harmlessFaults, dataLosses, []*faultKind{reweigh}),
	},
	{
		name: "fixed", start: startServers(shards, durable...), nodes: shards, options: inMode(redisbackend.Fixed),
		faults:   harmlessFaults,
		promises: promises{keepsWrites: true},
	},
	{
		name: "cluster", start: startDurableCluster, nodes: 2 * shards, options: inMode(redisbackend.Cluster),
		faults:   slices.Concat(harmlessFaults, []*faultKind{plannedFailover, killPrimary, moveSlots}),
		promises: promises{keepsWrites: true},
	},
	{
		name: "proxy", start: startProxies, nodes: shards, options: inMode(redisbackend.Proxy),
		faults:   harmlessFaults,
		promises: promises{keepsWrites: true, repeatsLandLate: true, cannotClear: true},
	},
	{
		name: "url-endpoint", start: startEndpoint, nodes: 2, options: byURL(1, ""), moreConnections: clients,
		faults: slices.Concat(harmlessFaults, dataLosses, []*faultKind{cutReplication, movePrimary, crashPrimary}),
	},
	{
		name: "url-sentinel", start: startSentinels, nodes: shards, options: byURL(shards, "master_name="+masterName),
		moreConnections: clients + 2*shards, // each Sentinel has two
		faults:          slices.Concat(harmlessFaults, dataLosses, []*faultKind{cutReplication, askSentinel}),
	},
	{
		name: "url-cluster", start: func(f *fleet) error { return startCluster(f) }, nodes: 2 * shards, options: byURL(2*shards, ""),
		moreConnections: clients,
		faults:          slices.Concat(harmlessFaults, dataLosses, []*faultKind{cutReplication, plannedFailover, killPrimary, moveSlots}),
	},
}

// Modes returns the names that a Config may have.
func Modes() (names []string) {
	for _, m := range modes {
		names = append(names, m.name)
	}
	return names
}

func modeNamed(name string) (*mode, error) {
	i := slices.IndexFunc(modes, func(m *mode) bool { return strings.EqualFold(m.name, name) })
	if i < 0 {
		return nil, fmt.Errorf("there is no mode %q; want one of %s", name, strings.Join(Modes(), ", "))
	}
	return modes[i], nil
}

func inMode(m redisbackend.Mode) func([]redisbackend.Node) redisbackend.Options {
	return func(nodes []redisbackend.Node) redisbackend.Options {
		return redisbackend.Options{Mode: m, Nodes: nodes}
	}
}

// durable makes a server keep every acknowledged write through kill -9. With no
// fsync to wait for, Redis never puts off the write to its file until after the reply.
var durable = []string{"appendonly yes", "appendfsync no", "auto-aof-rewrite-min-size 8mb"}

// startServers starts servers that know nothing of each other.
func startServers(n int, config ...string) func(*fleet) error {
	return func(f *fleet) error {
		if err := f.adopt(redisproc.StartFleet(n, config...)); err != nil {
			return err
		}
		return f.serveAt(f.servers.Addrs())
	}
}

// startProxies starts as many twemproxies as servers, each in front of all of them.
func startProxies(f *fleet) error {
	if err := f.adopt(redisproc.StartFleet(shards, durable...)); err != nil {
		return err
	}
	var pool, addrs []string
	for i, addr := range f.servers.Addrs() {
		pool = append(pool, fmt.Sprintf("%s:1 server%d", addr, i))
	}
	for range pool {
		proxy, err := redisproc.StartProxy(pool, "timeout: 400", `hash_tag: "{}"`)
		if err != nil {
			return err
		}
		if err := f.own(proxy, proxy.Dir()); err != nil {
			return err
		}
		addrs = append(addrs, proxy.Addr())
	}
	return f.serveAt(addrs)
}

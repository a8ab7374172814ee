package redisbackend

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/shardcache/shardcache/redisbackend/internal/format"
	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/redisbackend/internal/redisurl"
	"github.com/shardcache/shardcache/redisbackend/internal/sentinel"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/strategies"
)

// Options configures a [Backend]. It needs either URL or Nodes.
type Options struct {
	// URL names a Redis that places keys and fails over by itself: one endpoint, a
	// Cluster, or Sentinels. The cache stays warm through a failover, and is never
	// stale. A server that is lost is a miss, so caches must have a TTL.
	//
	//	redis://user:password@host:6379/0        one endpoint, or any server of a Cluster
	//	rediss://a:6379?addr=b:6379&addr=c:6379  several servers of a Cluster, with TLS
	//	redis://s1:26379?master_name=main&addr=s2:26379&password=secret
	//
	// The last is Sentinel as go-redis spells it: a login before the host is the
	// Sentinels', and username and password are the servers'. With master_set, as in
	// rueidis, the login before the host is the servers', and the Sentinels' is
	// sentinel_username and sentinel_password. The parameters db, skip_verify,
	// client_name and protocol are honoured too. Those that tune the pools, retries and
	// timeouts of the two libraries are ignored, and any other is an error.
	URL string

	// TrustFailover, with URL, acknowledges a write without waiting for the replicas,
	// and keeps the cache through every failover unchecked. A replica that lags then
	// brings old values back. It is for services that hide their replication.
	TrustFailover bool

	// Nodes lists servers over which the backend spreads the keys itself, at most 1,024.
	Nodes []Node

	// NodesVersion is for Fixed mode, where each cache records on the servers how its
	// keys are placed. A client that would place them differently, by other nodes, names,
	// weights or strategy, cannot open that cache. To make such a change on purpose,
	// raise NodesVersion with it. Clients with the old placement then get errors within
	// two seconds. No key is moved: move them first, or clear the cache.
	NodesVersion uint

	// Strategy places keys on nodes. Nil is [strategies.Rendezvous].
	Strategy strategies.Strategy

	// StrategyID is required with a strategy of your own, and an error without.
	// Clients with the same ID and nodes are trusted to place keys alike, so
	// change it whenever the strategy's answers change.
	StrategyID string

	// Mode says how keys are spread, and what becomes of a lost node's keys. The
	// default is Remap. Leave it out with URL. StrategyID and Quorum are for Remap
	// alone, Fleet for Remap and URL, and Strategy for Remap and Fixed.
	Mode Mode

	// Fleet keeps unrelated services apart on shared servers. Clients share data
	// and failover decisions only within a fleet. The default is "default".
	Fleet string

	// Quorum says which nodes a client must reach in order to serve. All clients
	// of a fleet should use the same. The default is QuorumLive.
	Quorum Quorum

	// TLSConfig is used for rediss:// URLs, and turns TLS on for a bare
	// host:port. ServerName defaults to each node's host.
	TLSConfig *tls.Config

	// Credentials is asked before each new connection, and every five seconds for
	// each node. Open connections log in again when its answer changes, so it should
	// give the next token before the last expires. It is called concurrently, and
	// should cache what is slow to get. URLs must then hold no user or password.
	Credentials func(ctx context.Context, node string) (username, password string, err error)

	// Logger is told of changes in the state of nodes. Nil is [slog.Default].
	Logger *slog.Logger
}

// A Node is one Redis or Valkey server.
type Node struct {
	// Name is what placement depends on, so a named node can change its address
	// and keep its keys. The default is the address.
	Name string

	// URL is "host:port", "redis://user:password@host:port/db", the same with
	// "rediss" for TLS, or "unix:///path/to/socket?db=0". In Fixed mode it can
	// also name Sentinels, as [Options.URL] does. The default Name is then the master's.
	URL string

	// Alternates are further URLs of the node, in Fixed mode: its replicas, or
	// the place that it is moving to. The backend uses whichever address is the
	// primary, and refuses the node while there are two.
	Alternates []string

	// Weight sets the node's share of the keys. Zero is the strategy's default.
	Weight int
}

// PlacementName returns the name that keys are placed by: Name, or else the
// address in URL. It fails if URL is malformed, and contacts no server.
func (n Node) PlacementName() (string, error) {
	e, _, err := redisurl.ParseNode(n.Name, n.URL, wire.Dialer{})
	return e.Name, err
}

// A Quorum says which nodes a client must reach in order to serve. Where the
// nodes that count split evenly, the half with the first name among them wins.
type Quorum uint8

const (
	// QuorumLive is a majority of the nodes that are up. The cache serves down to
	// its last node as servers die one after another, and stays coherent whatever
	// drops, resets or refuses connections. It stops if most die at once, or if one
	// of two dies while no client runs: neither can be told from a partition. It
	// resumes when all of those have returned, or have been taken off the list.
	QuorumLive = Quorum(membership.LiveMajority)

	// QuorumMajority is a majority of all nodes. It stays coherent even if lost nodes
	// restart, and answer only new or long cut-off clients that reach no survivor.
	QuorumMajority = Quorum(membership.Majority)

	// QuorumOne is any node. It serves as long as it can, and stays coherent
	// only while every two clients reach a node in common.
	QuorumOne = Quorum(membership.One)
)

// maxNodes is where a view, which every node holds, grows too costly.
const maxNodes = 1024

// checked returns the options with their defaults filled in.
func (o Options) checked() (Options, error) {
	_, builtin := strategies.Format(o.Strategy)
	switch {
	case o.URL != "" && (len(o.Nodes) > 0 || o.Mode != Remap || o.Strategy != nil || o.StrategyID != "" || o.Quorum != QuorumLive):
		return o, errors.New("redisbackend: with Options.URL the service places the keys, so Nodes, Mode, Strategy, StrategyID and Quorum have no use")
	case o.URL == "" && o.TrustFailover:
		return o, errors.New("redisbackend: Options.TrustFailover is only for Options.URL")
	case o.Mode > Proxy:
		return o, fmt.Errorf("redisbackend: Options.Mode %d is not a mode", o.Mode)
	case o.Mode != Remap && (o.StrategyID != "" || o.Fleet != "" || o.Quorum != QuorumLive):
		return o, fmt.Errorf("redisbackend: Options.StrategyID, Fleet and Quorum have no use in %v mode, where clients agree on nothing", o.Mode)
	case o.Mode > Fixed && o.Strategy != nil:
		return o, fmt.Errorf("redisbackend: Options.Strategy has no use in %v mode, as the %[1]v places the keys", o.Mode)
	case o.Mode != Fixed && o.NodesVersion != 0:
		return o, errors.New("redisbackend: Options.NodesVersion is for Fixed mode alone")
	case o.Quorum > QuorumOne:
		return o, fmt.Errorf("redisbackend: Options.Quorum %d is not a quorum", o.Quorum)
	case builtin && o.StrategyID != "":
		return o, errors.New("redisbackend: Options.StrategyID is only for a strategy of your own")
	case o.URL == "" && len(o.Nodes) == 0:
		return o, errors.New("redisbackend: Options.URL is empty; give one such as redis://localhost:6379, or list servers in Options.Nodes")
	case len(o.Fleet) > format.MaxNameSize:
		return o, fmt.Errorf("redisbackend: Options.Fleet is longer than %d bytes", format.MaxNameSize)
	}
	o.Fleet = cmp.Or(o.Fleet, "default")
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return o, nil
}

// layout checks a list of nodes, and reads their URLs.
func (o Options) layout(nodes []Node) (l topology.Layout, err error) {
	if len(nodes) == 0 || len(nodes) > maxNodes {
		return l, fmt.Errorf("redisbackend: Options.Nodes has %d nodes; want 1 to %d", len(nodes), maxNodes)
	}
	usesTLS := false
	for i, node := range nodes {
		endpoints, err := o.endpointsOf(node)
		if err != nil {
			return l, fmt.Errorf("redisbackend: the URL of node %d of %d: %w", i+1, len(nodes), err)
		}
		if err := o.Mode.allows(node, endpoints[0]); err != nil {
			return l, fmt.Errorf("redisbackend: node %d of %d: %w", i+1, len(nodes), err)
		}
		l.Members = append(l.Members, strategies.Node{Name: endpoints[0].Name, Weight: node.Weight})
		l.Endpoints = append(l.Endpoints, endpoints)
		usesTLS = usesTLS || slices.ContainsFunc(endpoints, func(e wire.Endpoint) bool { return e.TLS })
	}
	if o.TLSConfig != nil && !usesTLS {
		return l, errors.New("redisbackend: Options.TLSConfig is set, but no node uses TLS: write rediss:// in place of redis://")
	}
	return l, nil
}

func (o Options) endpointsOf(node Node) ([]wire.Endpoint, error) {
	first, err := o.endpoint(node.Name, node.URL)
	if err != nil {
		return nil, err
	}
	endpoints := []wire.Endpoint{first}
	for i, url := range node.Alternates {
		e, err := o.endpoint(first.Name, url)
		if err != nil {
			return nil, fmt.Errorf("alternate %d: %w", i+1, err)
		}
		if !slices.Contains(endpoints, e) {
			endpoints = append(endpoints, e)
		}
	}
	return endpoints, nil
}

func (o Options) endpoint(name, url string) (wire.Endpoint, error) {
	e, sentinels, err := redisurl.ParseNode(name, url, o.dialer())
	if sentinels != nil {
		e.Locator = sentinel.New(e.Address, sentinels, o.dialer())
	}
	return e, err
}

func (m Mode) allows(node Node, e wire.Endpoint) error {
	switch {
	case m != Fixed && len(node.Alternates) > 0:
		return errors.New("Node.Alternates is for Fixed mode alone")
	case m != Fixed && e.Locator != nil:
		return errors.New("it names Sentinels, which are for Options.URL or Fixed mode")
	case m == Cluster && node.Weight != 0:
		return errors.New("Node.Weight has no use, as the cluster deals out the slots")
	case m == Cluster && e.Network != "tcp":
		return errors.New("a cluster is reached by TCP")
	case m > Fixed && e.Database != 0:
		return fmt.Errorf("a %v has no databases to choose from", m)
	}
	return nil
}

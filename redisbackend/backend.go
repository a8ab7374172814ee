package redisbackend

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/format"
	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/ops"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/tracking"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/strategies"
)

// ErrUnavailable reports a call that the key's node could not serve in time. In the
// cache modes a read misses instead. A failed write may yet take effect. If it does not,
// the cache modes remove the key's old value as soon as they can. The store modes leave it.
var ErrUnavailable = wire.ErrUnavailable

// closeWait bounds the time that Close gives to the backlog.
const closeWait = time.Second

// A Backend is a [store.Store] over a fleet of Redis or Valkey servers. It is
// safe for concurrent use, and serves any number of caches.
type Backend struct {
	options Options
	loop    *runloop.Loop
	fleet   *topology.Fleet
	client  *ops.Client
	closing sync.Once
}

var _ store.Store = (*Backend)(nil)

// New connects to Redis. A node that is down does not stop it; one that
// rejects the credentials, the certificate or a command does. Under Remap, so
// does one that running clients know by another name. The context bounds only this call.
//
// Under Remap, joining a fleet in use takes a few round trips. With a fleet or a
// node list that is new, it takes about 0.6 s. With a URL it takes a few round trips,
// or up to 3 s if the service has failed over while no client ran.
func New(ctx context.Context, options Options) (*Backend, error) {
	options, err := options.checked()
	if err != nil {
		return nil, err
	}
	d, err := options.design()
	if err != nil {
		return nil, err
	}
	if _, builtin := strategies.Format(options.Strategy); !builtin && options.Mode == Remap && options.StrategyID == "" {
		return nil, errors.New("redisbackend: a strategy of your own needs an Options.StrategyID, " +
			"by which clients tell whether they place keys alike")
	}
	b := assemble(options, d)
	if err = b.fleet.Start(ctx, b.client.Topology, d.layout, b.client.Tracker.Follow); err == nil && b.service() != nil {
		err = b.service().SetupFault()
	}
	if err != nil {
		_ = b.Close() // it has no failure
		return nil, fmt.Errorf("redisbackend: %w", err)
	}
	b.loop.Go(b.logChanges)
	return b, nil
}

// assemble puts together the parts that the options call for. It does no I/O.
func assemble(o Options, d design) *Backend {
	loop, logger := runloop.New(d.writeLimit), o.Logger.With("fleet", o.Fleet)
	links := &link.Config{Loop: loop, Dialer: d.dialer, Encoder: d.format, Logger: logger, RecallWrites: d.semantics == ops.Cache}
	fleet := topology.NewFleet(links)
	tracker := tracking.New(fleet, tracking.Config{
		KeyOf:         func(stored string) wire.Key { return d.format.Split(format.Subject(stored)) },
		MaxPrefixSize: d.format.MaxHiddenPrefix(),
		Logger:        logger,
	})
	return &Backend{options: o, loop: loop, fleet: fleet, client: ops.New(ops.Config{
		Semantics: d.semantics, Kind: d.dialer.Kind, Format: d.format, Topology: d.topology(fleet, links), Fleet: fleet, Tracker: tracker,
		Logger: o.Logger, Layout: d.keyLayout,
	})}
}

// Open implements [store.Store]. Caches call it; their users need not.
//
// Under Fixed, Cluster and Proxy it may take two round trips, or a second if a server has just hung, to
// record the cache on the servers. See [Options.NodesVersion].
func (b *Backend) Open(spec store.Spec) (store.Namespace, error) { return b.client.Open(spec) }

// SetNodes replaces the node list while calls go on. Nodes are matched by name,
// so a new URL under an old name moves a node. It checks new addresses as New
// does, and changes nothing if one is rejected.
//
// Under Remap, the new list must keep at least one name, since clients hear of
// each other only through nodes that they share. It returns once other clients
// know of the new list, or when ctx ends; by then the change may have been made.
// Keys whose owner changes are not cached until the last client has left the old list.
//
// Under Fixed it refuses whatever would strand keys: other names, weights or
// order, and addresses that leave out a node's working primary or add a second.
// Proxies can be replaced freely. A Cluster keeps its own list, as does the service
// behind Options.URL, so there it fails.
func (b *Backend) SetNodes(ctx context.Context, nodes []Node) error {
	layout, err := b.options.layout(nodes)
	if err != nil {
		return err
	}
	if err := b.fleet.SetNodes(ctx, layout); err != nil {
		return fmt.Errorf("redisbackend: SetNodes: %w", err)
	}
	return nil
}

// Close ends all calls and connections. First it gives up to a second to the deletes
// that calls have left behind: those whose callers did not wait, and in the cache
// modes those that stand in for failed writes. It can be repeated, and always returns nil.
func (b *Backend) Close() error {
	b.closing.Do(func() {
		b.fleet.Close()
		drained := b.client.Drain(closeWait)
		if b.loop.Stop(); !drained {
			b.options.Logger.Warn("shardcache: closed before failed writes could remove their old values",
				"fleet", b.options.Fleet)
		}
	})
	return nil
}

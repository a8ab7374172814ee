// Package ops is the request path: [store.Namespace], written once for every
// topology and format. A call routes its keys by the fleet's table, has the format
// encode or decode them, and waits on the queues of their owners' links.
//
// What a lost server means is this package's own choice: see [Semantics].
package ops

import (
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/format"
	"github.com/shardcache/shardcache/redisbackend/internal/registry"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/tracking"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// Semantics says what the servers are to the caller.
type Semantics uint8

const (
	// Cache means that values can be loaded again. A key that cannot be read is a
	// miss. A write that fails removes the old value as soon as it can.
	Cache Semantics = iota

	// Store means that the servers may hold the only copy. A key that cannot be read
	// gives an error. A write is sent as it was asked or not at all, and is not
	// repeated once its call has returned.
	Store
)

// Config is the parts that a [Client] puts together.
type Config struct {
	Semantics Semantics
	Kind      wire.Kind
	Format    format.Format
	Topology  topology.Topology
	Fleet     *topology.Fleet
	Tracker   *tracking.Tracker
	Logger    *slog.Logger
	// Layout is for a store whose keys this client places. All its clients must place them alike.
	Layout *registry.Layout
}

// A Client serves all the caches of one backend. It is safe for concurrent use.
type Client struct {
	Config
	loop     *runloop.Loop
	backlog  *backlog
	clears   clears
	registry *registry.Registry // of a store
}

// New returns a client, which ends with the fleet's loop.
func New(config Config) *Client {
	c := &Client{Config: config, loop: config.Fleet.Loop(), clears: clears{next: map[string]*clearJob{}}}
	c.backlog = newBacklog(c)
	c.loop.Go(c.backlog.run)
	c.loop.Go(func() { c.backlog.overflow.run(c) })
	if c.Semantics == Store {
		c.startRegistry()
	}
	return c
}

// Drain gives the backlog some time, and reports whether it has emptied.
func (c *Client) Drain(limit time.Duration) bool {
	for start := time.Now(); !c.backlog.empty() && time.Since(start) < limit; time.Sleep(time.Millisecond) {
		if t, now := c.Fleet.Snapshot(); t.Hopeless(now) {
			break
		}
	}
	return c.backlog.empty()
}

// A namespace is one cache's part of a backend.
type namespace struct {
	client *Client
	cache  *format.Cache
	ttls   bool // looks tell the time left

	watchers atomic.Int32
	feedsDue atomic.Int64 // a time until which looks wait for feeds to open, or zero
}

// Open implements [store.Store].
func (c *Client) Open(spec store.Spec) (store.Namespace, error) {
	switch {
	case c.loop.Closed():
		return nil, store.ErrClosed
	case len(spec.Name) > format.MaxNameSize:
		return nil, fmt.Errorf("redisbackend: Options.Name is longer than %d bytes", format.MaxNameSize)
	}
	cache, err := c.Format.Open(spec)
	if err != nil {
		return nil, err
	}
	ns := &namespace{client: c, cache: cache, ttls: spec.TTLs}
	if c.registry != nil {
		return c.register(ns, spec)
	}
	return ns, nil
}

// Terms implements [store.Namespace].
func (ns *namespace) Terms() store.Terms {
	c := ns.client
	return store.Terms{Bare: ns.cache.Raw, Durable: c.Semantics == Store, Blind: c.Kind == wire.Proxy, TTLs: true, MaxKeySize: ns.cache.MaxKeySize}
}

func (ns *namespace) key(text string) wire.Key { return wire.Key{Prefix: ns.cache.Prefix, Text: text} }

// slice returns how many keys a call with a time limit may have under way. Through
// a proxy each takes a command of its own, and all may share one connection.
func (c *Client) slice(usual int) int {
	if c.Kind == wire.Proxy {
		return usual / 8
	}
	return usual
}

package service

import (
	"cmp"
	"context"
	"crypto/tls"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// A new connection is the only way to see where an address leads. One is made every
// dialOften while the lease depends on it, and else every dialSeldom.
const (
	dialOften  = 250 * time.Millisecond
	dialSeldom = 5 * time.Second
)

// names is what a shard knows of whether clients are still sent to its server.
type names struct {
	wanted chan struct{}
	dialed atomic.Pointer[dialed] // for one endpoint
	// majorityAt is, in a Cluster, the time as of which most primaries answer this client.
	majorityAt atomic.Int64
}

type dialed struct {
	server uint64
	at     time.Duration
}

// namedAt returns [failover.Reading.NamedAt] for the server of a connection.
func (s *shard) namedAt(c *beatConn) time.Duration {
	switch t := s.service; {
	case t.Sentinels != nil:
		if at, named := t.Sentinels.NamedAt(c.Located); named {
			return at
		}
	case t.Clustered():
		return time.Duration(s.names.majorityAt.Load())
	default:
		if d := s.names.dialed.Load(); d != nil && d.server == c.Server {
			return d.at
		}
	}
	return longAgo
}

// followAddress has the node dial again when its address has come to lead elsewhere.
func (s *shard) followAddress(ctx context.Context) {
	// A TLS session that is resumed costs the server far less than a new one.
	dialer := s.service.Dialer
	dialer.TLSConfig = cmp.Or(dialer.TLSConfig, &tls.Config{MinVersion: tls.VersionTLS12}).Clone()
	dialer.TLSConfig.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	for {
		select {
		case <-s.names.wanted:
		case <-time.After(dialSeldom):
		case <-ctx.Done():
		}
		if ctx.Err() != nil || s.service.Clustered() {
			return
		}
		to, at := s.target.Load(), s.loop.Now()
		if to.server == 0 {
			continue // the node is dialling by itself
		}
		if c, err := dialer.Dial(ctx, to.node.Endpoint, wire.ControlCapacity, nil); err == nil {
			c.Close()
			if s.names.dialed.Store(&dialed{c.Server, at}); c.Server != to.server && s.target.Load() == to {
				to.node.Redial()
				to.node.Kick()
			}
			runloop.Signal(s.beats.wanted)
		}
		runloop.Sleep(ctx, at+dialOften-s.loop.Now())
	}
}

// noteMajority names every primary of a Cluster for as long as most of them answer. They
// would have told of a successor, and without them none is elected.
func (t *Topology) noteMajority() {
	var times []int64
	for _, s := range t.shards {
		times = append(times, s.answeredAt.Load())
	}
	slices.Sort(times)
	for _, s := range t.shards {
		s.names.majorityAt.Store(times[(len(times)-1)/2])
	}
}

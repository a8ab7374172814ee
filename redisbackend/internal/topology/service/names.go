package service

import (
	"cmp"
	"context"
	"crypto/tls"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/failover"
	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// While the lease depends on its name, a shard checks that every checkOften. One endpoint is
// also checked every checkSeldom, as it can move with no replica leaving.
const (
	checkOften  = 250 * time.Millisecond
	checkSeldom = 5 * time.Second
)

// names is what a shard knows of whether clients are still sent to its server. Sentinels
// keep their own.
type names struct {
	wanted chan struct{}
	latest atomic.Pointer[naming]
}

type naming struct {
	server uint64
	at     time.Duration
}

// namedAt returns [failover.Reading.NamedAt] for the server of a connection.
func (s *shard) namedAt(c *beatConn) time.Duration {
	if sentinels := s.service.Sentinels; sentinels != nil {
		if at, named := sentinels.NamedAt(c.Located); named {
			return at
		}
	} else if n := s.names.latest.Load(); n != nil && n.server == c.Server {
		return n.at
	}
	return longAgo
}

// followName keeps names up to date.
func (s *shard) followName(ctx context.Context) {
	// A TLS session that is resumed costs the server far less than a new one.
	dialer := s.service.Dialer
	dialer.TLSConfig = cmp.Or(dialer.TLSConfig, &tls.Config{MinVersion: tls.VersionTLS12}).Clone()
	dialer.TLSConfig.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	for {
		var unasked <-chan time.Time
		if !s.service.Clustered() {
			unasked = time.After(checkSeldom)
		}
		select {
		case <-s.names.wanted:
		case <-unasked:
		case <-ctx.Done():
			return
		}
		to, at := s.target.Load(), s.loop.Now()
		switch {
		case to.server == 0:
			continue // the node is dialling by itself
		case !s.service.Clustered():
			s.checkAddress(ctx, dialer, to, at)
		case s.peersName(ctx, to.node):
			s.names.latest.Store(&naming{to.server, at})
			runloop.Signal(s.beats.wanted)
		}
		runloop.Sleep(ctx, at+checkOften-s.loop.Now())
	}
}

// checkAddress has the node dial again when its address has come to lead elsewhere. A new
// connection is the only way to see that.
func (s *shard) checkAddress(ctx context.Context, dialer wire.Dialer, to *target, at time.Duration) {
	c, err := dialer.Dial(ctx, to.node.Endpoint, wire.ControlCapacity, nil)
	if err != nil {
		return
	}
	c.Close()
	if s.names.latest.Store(&naming{c.Server, at}); c.Server != to.server && s.target.Load() == to {
		to.node.Redial()
		to.node.Kick()
	}
	runloop.Signal(s.beats.wanted)
}

// peersName reports whether most of a Cluster's primaries, n among them, give n the slot of
// the shard's record. A primary that is cut off from the others does not hear of its successor.
func (s *shard) peersName(ctx context.Context, n *link.Node) bool {
	claim, table := s.claims.latest.Load(), s.service.fleet.Table()
	if claim == nil || claim.key == "" {
		return false
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, failover.LeaseTime)
	defer cancel()
	votes, asked := make(chan bool, len(table.Owners)), 0
	for i, o := range table.Owners {
		if l := table.Link(i); l != nil && o.Node != n {
			asked++
			asking.Go(func() { votes <- l.RedirectOf(ctx, claim.key) == n.Address })
		}
	}
	needed := len(table.Owners) / 2
	for ; needed > 0 && asked >= needed; asked-- {
		if <-votes {
			needed--
		}
	}
	return needed == 0
}

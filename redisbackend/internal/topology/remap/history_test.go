package remap

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/strategies"
)

// A laggard is slow to act on its probes, as the topology of a large fleet is.
type laggard struct {
	*Topology
	behind atomic.Bool
	probes atomic.Int32
}

func (l *laggard) Probe(ctx context.Context, n *link.Node, _ bool) func(time.Duration) error {
	defer l.probes.Add(1)
	return l.Topology.Probe(ctx, n, true)
}

func (l *laggard) Step(now time.Duration) {
	if !l.behind.Load() {
		l.Topology.Step(now)
	}
}

func (l *laggard) Table(now time.Duration) (*topology.Table, bool) {
	if l.behind.Load() {
		stale := *l.lastTable
		return &stale, false
	}
	return l.Topology.Table(now)
}

func TestAPromotedServerIsNotVouchedForUnderItsOldTerm(t *testing.T) {
	t.Parallel()
	server, loop := redistest.Start(t), runloop.New(30*time.Second)
	fleet := topology.NewFleet(&link.Config{Loop: loop})
	defer loop.Stop()
	defer fleet.Close()
	l := &laggard{Topology: New(fleet, Config{KeyPrefix: "f:"})}
	require.NoError(t, fleet.Start(t.Context(), l, topology.Layout{
		Members:   []strategies.Node{{Name: "a"}},
		Endpoints: [][]wire.Endpoint{{{Name: "a", Network: "tcp", Address: server.Addr()}}},
	}, func(context.Context, *link.Node) {}))
	vouched, term := server.Do("GET", "f:history"), fleet.Table().Owners[0].Term
	require.NotNil(t, vouched)

	l.behind.Store(true)
	server.Do("REPLICAOF", "127.0.0.1", server.Addr()[len("127.0.0.1:"):]) // of itself, which never syncs
	server.Do("REPLICAOF", "NO", "ONE")
	goal := l.probes.Load() + 4
	require.Eventually(t, func() bool { return l.probes.Load() >= goal }, 30*time.Second, 10*time.Millisecond)
	assert.Equal(t, vouched, server.Do("GET", "f:history"))

	l.behind.Store(false)
	require.Eventually(t, func() bool { return server.Do("GET", "f:history") != vouched }, 30*time.Second, 10*time.Millisecond)
	assert.NotEqual(t, term, fleet.Table().Owners[0].Term)
}

package service_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
)

// longLag is enough for the clients to give up the replica, and acknowledge writes without it.
const longLag = 3500 * time.Millisecond

func TestACrashWithTheReplicaCaughtUpKeepsEveryKeyThoughAWriterDiesToo(t *testing.T) {
	onEachKind(t, func(t *testing.T, s *redistest.Service) {
		l := startLoad(t, s, redisbackend.Options{})
		l.awaitWarm()
		s.Primary.Kill()
		l.killWriter()
		s.Crash()
		t.Log("hits resumed after", l.awaitFailovers(1))
		l.checkWarm()
	})
}

func TestAPlannedFailoverAndOneBackKeepEveryKey(t *testing.T) {
	onEachKind(t, func(t *testing.T, s *redistest.Service) {
		l := startLoad(t, s, redisbackend.Options{})
		for n := range uint64(2) {
			l.awaitWarm()
			s.FailOver(false)
			t.Log("hits resumed after", l.awaitFailovers(n+1))
			l.checkWarm()
			s.Rejoin()
		}
		t.Log(l.failedWrites.Load(), "writes failed")
	})
}

func TestAReplicaThatLagsBrieflyHasEveryAcknowledgedWrite(t *testing.T) {
	onEachKind(t, func(t *testing.T, s *redistest.Service) {
		l := startLoad(t, s, redisbackend.Options{})
		l.awaitWarm()
		s.HoldReplication()
		time.Sleep(300 * time.Millisecond)
		s.Primary.Kill()
		l.killWriter()
		s.Crash()
		l.awaitFailovers(1)
		l.checkWarm()
	})
}

func TestAReplicaThatLagsLongIsPromotedColdAndNeverStale(t *testing.T) {
	onEachKind(t, func(t *testing.T, s *redistest.Service) {
		l := startLoad(t, s, redisbackend.Options{})
		l.awaitWarm()
		s.HoldReplication()
		l.clients[0].fill(l.idle, 2)
		s.FailOver(true)
		t.Log("hits resumed after", l.awaitFailovers(1))
		l.check()
		assert.Zero(t, l.clients[1].count(l.idle, 1))
		assert.Equal(t, uint64(1), l.clients[0].backend.Status().ColdFailovers)
	})
}

// This is also the proof that the tests above can fail.
func TestTrustFailoverKeepsWhatALaggingReplicaHas(t *testing.T) {
	t.Parallel()
	s := redistest.StartService(t, redistest.Endpoint)
	l := startLoad(t, s, redisbackend.Options{TrustFailover: true})
	key := len(l.clients) - 1 // of the writer that is killed
	l.killWriter()
	l.acknowledged[key].Store(0)
	l.clients[0].fill(l.busy[key:key+1], 1)
	s.Primary.Do("SET", "proof", "there")
	require.NoError(t, s.Replica.Await("GET proof", "there"))
	s.HoldReplication()
	l.clients[0].fill(l.busy[key:key+1], 2)
	l.acknowledged[key].Store(2)
	s.Crash()
	l.clients[1].awaitAll(l.idle, 1)
	eventually(t, "a read is stale", func() bool { return l.stale.Load() > 0 })
}

func TestARestartFromAnOldFileIsNeverStale(t *testing.T) {
	onEachKind(t, func(t *testing.T, s *redistest.Service) {
		l := startLoad(t, s, redisbackend.Options{})
		l.awaitWarm()
		file := s.Primary.Snapshot()
		l.clients[2].fill(l.idle, 2)
		s.Replica.Kill() // or a slow restart would be a failover
		l.killWriter()
		require.NoError(t, s.Primary.RestartFrom(file))
		l.awaitFailovers(1)
		l.check()
		assert.Zero(t, l.clients[1].count(l.idle, 1))
	})
}

func TestAReplicasDeathAndReturnCostNoKeyAndHardlyARead(t *testing.T) {
	onEachKind(t, func(t *testing.T, s *redistest.Service) {
		l := startLoad(t, s, redisbackend.Options{})
		l.awaitWarm()
		l.awaitHits()
		l.longestDrought.Store(0)
		s.Replica.Kill()
		time.Sleep(longLag)
		require.NoError(t, s.Replica.Restart())
		s.Rejoin()
		l.awaitWarm()
		l.awaitHits()
		drought := time.Duration(l.longestDrought.Load()) * readGap
		t.Log("reads missed for", drought, "and", l.failedWrites.Load(), "writes failed")
		l.checkWarm()
		assert.Less(l.timed, drought, 500*time.Millisecond)
	})
}

func TestAStallOfTheOnlyServerCostsNoKey(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	c, other := connectTo(t, server.URL()), connectTo(t, server.URL())
	keys, _ := someKeys(&redistest.Service{}, "key", 100)
	c.fill(keys, 1)
	require.NoError(t, server.Pause())
	start := time.Now()
	require.ErrorIs(t, c.Set(t.Context(), "written", 1), redisbackend.ErrUnavailable)
	assert.Zero(t, c.count(keys, 1))
	time.Sleep(6*time.Second - time.Since(start))
	require.NoError(t, server.Resume())
	c.awaitAll(keys, 1)
	other.awaitAll(keys, 1)
	assert.Zero(t, c.backend.Status().ColdFailovers)
}

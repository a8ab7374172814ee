package redisbackend_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
)

func TestMoveEndsNoHandoverWithAServerThatHasNoPartInIt(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	wayBack := redistest.StartRelay(t, p.target.Addr())
	p.target.Do("CONFIG", "SET", "replica-announce-port", portOf(wayBack.Addr()))
	options := p.options()
	options.NoPersist, options.CopyOnly = true, true
	_, err := redisbackend.Move(t.Context(), options)
	require.NoError(t, err)
	options.CopyOnly = false
	p.source.Do("SET", "later", "v")
	wayBack.Stall()
	p.source.Do("FAILOVER")
	awaitReplication(t, p.source, "failover-in-progress")

	theirs := redistest.StartMany(t, 2, promptSync)
	theirs[0].Do("SET", "theirs", "v")
	replicateFrom(t, theirs[1], theirs[0].Addr())
	_, err = redisbackend.Move(t.Context(), redisbackend.MoveOptions{Source: p.source.URL(), Target: theirs[1].URL()})
	assert.ErrorContains(t, err, "no part in")
	assert.Contains(t, theirs[1].Do("INFO", "replication"), "master_port:"+portOf(theirs[0].Addr()))

	require.NoError(t, p.target.Restart()) // as a primary that lacks data
	_, err = redisbackend.Move(t.Context(), options)
	assert.ErrorContains(t, err, "no part in")
	wayBack.Heal()
	eventually(t, "the source is the primary again", func() bool { return role(p.source) == "master" })
	assert.Equal(t, "v", p.source.Do("GET", "later"))
}

func TestMoveStopsWaitingForAFailoverWithNoTimeout(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	way := redistest.StartRelay(t, p.source.Addr())
	replicateFrom(t, p.target, way.Addr())
	awaitReplication(t, p.source, "state=online")
	way.Stall()
	p.source.Do("SET", "unacknowledged", "so the source waits")
	p.source.Do("FAILOVER")
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		_, err := redisbackend.Move(ctx, p.options())
		ended <- err
	}()
	select {
	case err := <-ended:
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	case <-time.After(10 * time.Second):
		t.Error("the move ignores its context")
	}
}

func TestMoveConcedesToATargetThatHasTakenOver(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	wayBack := redistest.StartRelay(t, p.target.Addr())
	p.target.Do("CONFIG", "SET", "replica-announce-port", portOf(wayBack.Addr()))
	p.copyOnly()
	p.source.Do("SET", "later", "v")
	wayBack.Stall()
	p.source.Do("FAILOVER")
	awaitReplication(t, p.source, "failover-in-progress")
	p.target.Do("REPLICAOF", "NO", "ONE") // as if only its answer had been lost
	p.finish()
	assert.Equal(t, "v", p.target.Do("GET", "later"))
}

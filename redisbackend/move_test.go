package redisbackend_test

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
)

// A pair is the two servers of a move.
type pair struct {
	t              *testing.T
	source, target *redistest.Server
}

// startMovable starts a server that does not wait five seconds for more replicas.
func startMovable(t *testing.T, config ...string) *redistest.Server {
	t.Helper()
	return redistest.StartWithFile(t, append([]string{"repl-diskless-sync no"}, config...)...)
}

func startPair(t *testing.T, targetConfig ...string) pair {
	t.Helper()
	p := pair{t, startMovable(t), startMovable(t, targetConfig...)}
	p.source.Do("SET", "k", "v")
	return p
}

func (p pair) options() redisbackend.MoveOptions {
	return redisbackend.MoveOptions{Source: p.source.URL(), Target: p.target.URL()}
}

func role(server *redistest.Server) string { return server.Do("ROLE").([]any)[0].(string) }

func (p pair) roles() string { return role(p.source) + " " + role(p.target) }

func (p pair) finish() redisbackend.MoveStatus {
	p.t.Helper()
	status, err := redisbackend.Move(p.t.Context(), p.options())
	require.NoError(p.t, err)
	assert.Equal(p.t, redisbackend.MoveDone, status.Stage)
	assert.Equal(p.t, "slave master", p.roles())
	assert.Equal(p.t, "v", p.target.Do("GET", "k"))
	return status
}

func (p pair) copyOnly() {
	options := p.options()
	options.CopyOnly = true
	status, err := redisbackend.Move(p.t.Context(), options)
	assert.NoError(p.t, err)
	assert.Equal(p.t, redisbackend.MoveCopied, status.Stage)
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

func TestMoveKeepsItsRolesThroughRestartsAndLogsIn(t *testing.T) {
	t.Parallel()
	p := pair{t, startMovable(t, "requirepass first-secret"), startMovable(t, "user default off", "user app on >second-secret ~* &* +@all")}
	p.source.Do("SET", "k", "v")
	options := redisbackend.MoveOptions{Source: "redis://:first-secret@" + p.source.Addr(), Target: "redis://app:second-secret@" + p.target.Addr()}

	options.DryRun = true
	status, err := redisbackend.Move(t.Context(), options)
	require.NoError(t, err)
	assert.Equal(t, redisbackend.MoveStatus{
		Stage: redisbackend.MoveChecked, Source: p.source.Addr(), Target: p.target.Addr(), Keys: 1, Bytes: status.Bytes,
	}, status)
	assert.Equal(t, "master master", p.roles())

	options.DryRun, options.CopyOnly = false, true
	_, err = redisbackend.Move(t.Context(), options)
	require.NoError(t, err)
	require.NoError(t, p.target.Restart())
	assert.Equal(t, "master slave", p.roles())

	options.CopyOnly = false
	for range 2 {
		status, err = redisbackend.Move(t.Context(), options)
		require.NoError(t, err)
		assert.Equal(t, redisbackend.MoveDone, status.Stage)
	}
	require.NoError(t, p.target.RestartFrom(p.target.Snapshot()))
	require.NoError(t, p.source.Restart())
	assert.Equal(t, "slave master", p.roles())
	assert.Equal(t, "v", p.target.Do("GET", "k"))
}

func TestMoveRefusesWhatWouldLoseData(t *testing.T) {
	t.Parallel()
	p, stranger := startPair(t), redistest.Start(t)
	refused := func(options redisbackend.MoveOptions, because string) {
		t.Helper()
		_, err := redisbackend.Move(t.Context(), options)
		if assert.ErrorContains(t, err, because) {
			assert.NotContains(t, err.Error(), "secret")
		}
		assert.Equal(t, "master master", p.roles())
	}
	for _, test := range []struct {
		server                       *redistest.Server
		setting, value, was, because string
	}{
		{p.target, "maxmemory", "1", "0", "maxmemory"},
		{p.source, "appendonly", "yes", "no", "append-only"},
		{p.source, "save", "3600 1", "", "saves its data"},
		{p.source, "replica-read-only", "no", "yes", "replica-read-only"},
	} {
		test.server.Do("CONFIG", "SET", test.setting, test.value)
		refused(p.options(), test.because)
		test.server.Do("CONFIG", "SET", test.setting, test.was)
	}
	refused(redisbackend.MoveOptions{Source: p.source.URL(), Target: "unix://" + p.source.Socket()}, "same server")
	refused(redisbackend.MoveOptions{Source: "unix://" + p.source.Socket(), Target: p.target.URL()}, "SourceAddr")
	refused(redisbackend.MoveOptions{Source: p.source.URL(), Target: stranger.URL()}, "configuration file")
	refused(redisbackend.MoveOptions{Source: p.source.URL(), Target: "redis://user:secret@" + p.target.Addr()}, "the target")
	refused(redisbackend.MoveOptions{Source: p.source.URL()}, "URL of the target")

	p.target.Do("EVAL", "redis.call('SELECT', 3) redis.call('SET', 'theirs', 1)", "0")
	refused(p.options(), "holds data")

	status, err := redisbackend.Move(t.Context(), redisbackend.MoveOptions{Source: p.source.URL(), Target: stranger.URL(), NoPersist: true})
	require.NoError(t, err)
	assert.Equal(t, redisbackend.MoveDone, status.Stage)
}

func TestInterruptedMoveLeavesOnePrimaryAndGoesOn(t *testing.T) {
	t.Parallel()
	for _, stage := range []redisbackend.MoveStage{redisbackend.MoveCopying, redisbackend.MoveCopied} {
		t.Run(fmt.Sprint("cancelled at stage ", stage), func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			options := p.options()
			options.Progress = func(s redisbackend.MoveStatus) {
				if s.Stage >= stage {
					cancel()
				}
			}
			_, err := redisbackend.Move(ctx, options)
			assert.ErrorIs(t, err, context.Canceled)
			assert.Equal(t, "master slave", p.roles())
			p.finish()
		})
	}
	// These are the states that a process leaves if it is killed after its FAILOVER.
	t.Run("during the handover", func(t *testing.T) {
		t.Parallel()
		p := startPair(t)
		p.copyOnly()
		p.source.Do("SET", "unacknowledged", "so the source waits")
		p.source.Do("FAILOVER", "TIMEOUT", "600")
		p.finish()
	})
	t.Run("before the roles are saved", func(t *testing.T) {
		t.Parallel()
		p := startPair(t)
		p.copyOnly()
		p.source.Do("FAILOVER")
		eventually(t, "the handover", func() bool { return p.roles() == "slave master" })
		p.finish()
		require.NoError(t, p.source.Restart())
		assert.Equal(t, "slave master", p.roles())
	})
}

// Redis would keep writes paused for as long as it cannot reach the target.
func TestMoveBreaksOffAHandoverThatHangs(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	wayBack := redistest.StartRelay(t, p.target.Addr())
	p.target.Do("CONFIG", "SET", "replica-announce-port", portOf(wayBack.Addr()))
	wayBack.Stall()
	_, err := redisbackend.Move(t.Context(), p.options())
	assert.ErrorContains(t, err, "does not get through to the target")
	p.source.Do("SET", "later", "v")
	wayBack.Heal()
	assert.Equal(t, "master slave", p.roles())
	p.finish()
	assert.Equal(t, "v", p.target.Do("GET", "later"))
}

func TestMoveHandsOverToTheTargetAndNoOtherReplica(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	other := redistest.Start(t, "replicaof 127.0.0.1 "+portOf(p.source.Addr()),
		"replica-announce-ip 127.0.0.2", "replica-announce-port "+portOf(p.target.Addr()))
	eventually(t, "the other replica", func() bool { return strings.Contains(other.Do("INFO", "replication").(string), "link_status:up") })
	assert.Equal(t, 1, p.finish().OtherReplicas)
}

func TestHalfOf32InstancesMoveWhileClientsWrite(t *testing.T) {
	const instances, clients, keysEach = 32, 3, 256
	var pairs []pair
	var nodes []redisbackend.Node
	for i := range instances {
		source := startMovable(t)
		nodes = append(nodes, redisbackend.Node{Name: strconv.Itoa(i), URL: source.URL()})
		if i%2 == 0 {
			pairs = append(pairs, pair{t, source, startMovable(t)})
		}
	}
	var caches []*shardcache.Cache[string, int64]
	var backends []*client
	for i := range clients {
		backends = append(backends, connect(t, redisbackend.Options{Mode: redisbackend.Fixed, Nodes: nodes}))
		caches = append(caches, cacheOn(t, backends[i], shardcache.Options[string, int64]{Name: "c"}))
	}

	// Each key has one writer, and counts its writes. Every client reads every key.
	var acknowledged [clients * keysEach]atomic.Int64
	var calls atomic.Int64
	succeeds := func(err error) bool {
		calls.Add(1)
		return assert.NoError(t, err)
	}
	read := func(c *shardcache.Cache[string, int64], key int) int64 {
		want := acknowledged[key].Load()
		got, _, err := c.Get(t.Context(), strconv.Itoa(key))
		if succeeds(err) {
			assert.GreaterOrEqual(t, got, want, "key %d is stale", key)
		}
		return got
	}
	write := func(c *shardcache.Cache[string, int64], key int) error {
		name, next := strconv.Itoa(key), acknowledged[key].Load()+1
		if key%2 == 0 {
			return c.Set(t.Context(), name, next)
		}
		return c.Update(t.Context(), []string{name}, func(tx *shardcache.Tx[string, int64]) error {
			old, _ := tx.Get(name)
			tx.Set(name, old+1)
			return nil
		})
	}
	var stop atomic.Bool
	var load sync.WaitGroup
	defer load.Wait()
	defer stop.Store(true)
	for i, c := range caches {
		load.Go(func() {
			for n := 0; !stop.Load() && !t.Failed(); n++ {
				if key := i*keysEach + n%keysEach; succeeds(write(c, key)) {
					acknowledged[key].Add(1)
					read(caches[(i+1)%clients], key)
				}
			}
		})
	}

	inParallel := func(step func(pair)) {
		var steps sync.WaitGroup
		for part := range 4 {
			steps.Go(func() {
				for i := part; i < len(pairs); i += 4 {
					step(pairs[i])
				}
			})
		}
		steps.Wait()
	}
	inParallel(pair.copyOnly)
	for i, p := range pairs {
		nodes[2*i].Alternates = []string{p.target.URL()}
	}
	for _, b := range backends {
		require.NoError(t, b.SetNodes(t.Context(), nodes))
	}
	inParallel(func(p pair) {
		_, err := redisbackend.Move(t.Context(), p.options())
		assert.NoError(t, err)
	})
	goOn := func() {
		goal := calls.Load() + 2*int64(len(acknowledged))
		eventually(t, "more calls", func() bool { return calls.Load() > goal || t.Failed() })
	}
	goOn()
	for _, p := range pairs {
		p.source.Kill()
		assert.NotZero(t, p.target.Do("DBSIZE"))
	}
	goOn()
	stop.Store(true)
	load.Wait()

	for key := range acknowledged {
		assert.Equal(t, acknowledged[key].Load(), read(caches[0], key), "key %d", key)
	}
}

package redisbackend_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/strategies"
)

// calls returns how often a server has run a command.
func calls(server *redistest.Server, command string) int {
	command, subcommand, _ := strings.Cut(command, " ") // Redis 6.2 counts all of a command's together
	found := regexp.MustCompile(`cmdstat_` + command + `(?:\|` + subcommand + `)?:calls=(\d+)`).FindStringSubmatch(server.Do("INFO", "commandstats").(string))
	if found == nil {
		return 0
	}
	n, _ := strconv.Atoi(found[1])
	return n
}

func holds(server *redistest.Server, key string) bool {
	return server.Do("EXISTS", "sc1:default:test:"+key) == int64(1)
}

func TestKeysLiveWhereTheStrategySays(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	c := f.connect(redisbackend.Options{})
	owner := owners(t, nil, f.nodes())
	keys := append(someKeys(10), "{tag}1", "{tag}2", "{tag}3", "{tag}4")
	c.fill(keys, "v")
	for _, key := range keys {
		for i, server := range f.servers {
			assert.Equal(t, owner(key) == nodeName(i), holds(server, key), key)
		}
	}
	for _, key := range keys[10:] {
		assert.Equal(t, owner("tag"), owner(key))
	}

	require.NoError(t, c.Set(t.Context(), "tag", nil, store.NoExpiry))
	life := f.servers[owner("tag")[0]-'a'].Do("TTL", "sc1:default:test:tag")
	assert.InDelta(t, 30*24*60*60, life, 60)
}

func TestConcurrentCallsShareRequests(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c := f.connectRelayed(redisbackend.Options{})
	c.set("k", "v")
	c.links[0].SetDelay(20 * time.Millisecond)
	// Callers that a busy machine starts far apart have nothing to share.
	eventually(t, "500 hits take under 250 requests", func() bool {
		before, start := calls(f.servers[0], "mget"), make(chan struct{})
		var callers sync.WaitGroup
		var hits atomic.Int32
		for range 500 {
			callers.Go(func() {
				<-start
				if _, found, _ := c.Get(t.Context(), "k"); found {
					hits.Add(1)
				}
			})
		}
		close(start)
		callers.Wait()
		return hits.Load() == 500 && calls(f.servers[0], "mget")-before < 250
	})
}

func TestLosingANodeMovesOnlyItsKeysUnderEveryStrategy(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	names := []string{"rendezvous", "modulo", "jump", "twemproxy-ketama", "presharded"}
	clients, kept, lost := make([]*client, len(names)), make([][]string, len(names)), make([][]string, len(names))
	for i, name := range names {
		strategy, err := strategies.Parse(name)
		require.NoError(t, err)
		owner := owners(t, strategy, f.nodes())
		lost[i], kept[i] = partition(someKeys(300), func(key string) bool { return owner(key) == "b" })
		clients[i] = f.connect(redisbackend.Options{Strategy: strategy, Fleet: name})
		clients[i].fill(someKeys(300), name) // the same keys, in a fleet of its own
	}
	f.servers[1].Kill()
	for i, c := range clients {
		require.NoError(t, c.tryFill(lost[i], "moved"), "a death fails no write")
		c.awaitAll(lost[i], "moved")
		c.awaitAll(kept[i], names[i])
		assert.False(t, c.Status().Rollout, "fleets know nothing of each other")
	}
}

func TestANewAddressMovesNoKey(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	c := f.connect(redisbackend.Options{})
	c.fill(someKeys(100), "v")
	nodes := f.nodes()
	nodes[1].URL = "unix://" + f.servers[1].Socket()
	slices.Reverse(nodes)
	require.NoError(t, c.SetNodes(t.Context(), nodes))
	c.awaitCalm()
	c.awaitAll(someKeys(100), "v")
}

// A syncBuffer collects a log.
type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) has(pattern string) func() bool {
	return func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return regexp.MustCompile(pattern).Match(b.text.Bytes())
	}
}

func TestAHungNodeIsEjectedUnderLoadAndOnlyProbesReadmitIt(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	var log syncBuffer
	c := f.connect(redisbackend.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	its, others := f.keysOn(0)
	c.fill(others, "warm")

	require.NoError(t, f.servers[0].Pause())
	var callers sync.WaitGroup
	for i := range 1500 { // more than the Redis client's own queue holds
		callers.Go(func() {
			key := its[i%len(its)]
			_, _, err := c.Get(t.Context(), key)
			assert.NoError(t, err)
			if err := c.Set(t.Context(), key, []byte("moved"), time.Hour); err != nil {
				assert.ErrorIs(t, err, redisbackend.ErrUnavailable, "only on a machine too busy for the deadline")
			}
		})
	}
	callers.Wait()
	c.awaitState(0, redisbackend.Down)
	c.awaitAll(others, "warm")
	eventually(t, "the ejection is logged", log.has(`WARN msg="shardcache: node is down" fleet=default node=a`))

	require.NoError(t, f.servers[0].Restart("user default on nopass ~* +@all -eval"))
	c.fill(its, "moved")
	c.awaitAll(its, "moved")
	assert.Equal(t, int64(0), f.servers[0].Do("DBSIZE"), "a node that answers but fails its probes gets no traffic")

	require.NoError(t, f.servers[0].Restart())
	c.awaitCalm()
	eventually(t, "the return is logged", log.has(`(?s)node is down.*node is up" fleet=default node=a`))
}

// A call that ignored its context would wait for 200 ms at the least, on every try.
func TestEveryWaitObeysItsContext(t *testing.T) {
	const deadline, limit = 10 * time.Millisecond, 150 * time.Millisecond
	for _, mode := range []redisbackend.Mode{redisbackend.Remap, redisbackend.Fixed} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			f, keys := startFleet(t, 1), []string{"{k}1", "{k}2"}
			c := f.connect(redisbackend.Options{Mode: mode})
			for name, call := range map[string]func(context.Context) error{
				"Get":        func(ctx context.Context) error { _, _, err := c.Get(ctx, keys[0]); return err },
				"GetMany":    func(ctx context.Context) error { return c.GetMany(ctx, keys, make([][]byte, 2)) },
				"Set":        func(ctx context.Context) error { return c.Set(ctx, keys[0], nil, time.Hour) },
				"DeleteMany": func(ctx context.Context) error { return c.DeleteMany(ctx, keys) },
				"Clear":      c.Clear,
				"Look":       func(ctx context.Context) error { return c.Look(ctx, keys, make([]store.Found, 2)) },
				"Claim":      func(ctx context.Context) error { return c.Claim(ctx, 1, keys, make([]store.Found, 2)) },
				"Update":     func(ctx context.Context) error { return c.Update(ctx, keys, func([]store.Cell) error { return nil }) },
			} {
				eventually(t, name+" ends with its context", func() bool {
					c.fill(keys, "v")
					require.NoError(t, f.servers[0].Pause())
					defer func() { require.NoError(t, f.servers[0].Resume()) }()
					ctx, cancel := context.WithTimeout(t.Context(), deadline)
					defer cancel()
					start := time.Now()
					return errors.Is(call(ctx), context.DeadlineExceeded) && time.Since(start) < limit
				})
			}
		})
	}
}

func TestABatchThatPartlyFailsSaysWhichKeysDid(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	c := f.connect(redisbackend.Options{})
	its, others := f.keysOn(2)
	keys := slices.Concat(others, its)
	// On a busy machine the other nodes can miss the deadline too.
	eventually(t, "only the hung node's keys fail", func() bool {
		c.awaitCalm()
		require.NoError(t, f.servers[2].Pause())
		defer func() { require.NoError(t, f.servers[2].Resume()) }()
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		err := c.DeleteMany(ctx, keys)
		var batch *store.BatchError
		if !errors.As(err, &batch) {
			return false
		}
		require.ErrorIs(t, err, context.DeadlineExceeded)
		var failed []string
		for _, failure := range batch.Failed {
			failed = append(failed, keys[failure.Index])
		}
		require.Subset(t, failed, its)
		return len(failed) == len(its)
	})
}

func TestAnAbandonedSetNeverOutlivesALaterWrite(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	slow, other := f.connectRelayed(redisbackend.Options{}), f.connect(redisbackend.Options{})
	its, _ := f.keysOn(0)
	slow.links[0].Stall()
	for _, key := range its[:2] {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		require.ErrorIs(t, slow.Set(ctx, key, []byte("abandoned"), time.Hour), context.DeadlineExceeded)
		cancel()
	}
	other.set(its[0], "newer")
	time.AfterFunc(50*time.Millisecond, slow.links[0].Heal)
	slow.set(its[1], "newer")
	assert.NotEqual(t, "abandoned", other.get(its[1]))
	assert.NotEqual(t, "abandoned", slow.get(its[0]))
	eventually(t, "the abandoned value is gone", func() bool { return other.get(its[0]) != "abandoned" })
}

func TestCloseLetsAbandonedWritesLand(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c := f.connect(redisbackend.Options{})
	c.set("k", "v")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, c.Delete(ctx, "k"), context.Canceled)
	require.NoError(t, c.Close())
	assert.False(t, holds(f.servers[0], "k"))
}

func TestAnAbandonedClearGoesOn(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 2)
	c, other := f.connect(redisbackend.Options{}), f.connect(redisbackend.Options{})
	c.fill(someKeys(100), "v")
	require.NoError(t, f.servers[1].Pause())
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, c.Clear(ctx), context.DeadlineExceeded)
	require.NoError(t, f.servers[1].Resume())
	assert.Zero(t, c.count(someKeys(100), "v"))
	eventually(t, "the keys are gone", func() bool { return other.count(someKeys(100), "v") == 0 })
	eventually(t, "the cache works again", func() bool { c.set("k", "new"); return c.get("k") == "new" })
}

func TestAnOverflowingBacklogStillRemovesOldValues(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	c, other := f.connectRelayed(redisbackend.Options{}), f.connect(redisbackend.Options{})
	var keys []string
	for i := range 300 { // of 60 KB each, which is more than the backlog takes
		keys = append(keys, fmt.Sprint("{", i, "}", strings.Repeat("k", 60<<10)))
	}
	c.fill(keys[:10], "old")
	c.fill(someKeys(120), "untouched")
	for _, link := range c.links {
		link.Cut()
	}
	eventually(t, "it is fenced", func() bool { return c.Status().Fenced })
	require.ErrorIs(t, c.DeleteMany(t.Context(), keys), redisbackend.ErrUnavailable)
	eventually(t, "the backlog is cut down", func() bool { return c.BacklogBytes() <= redisbackend.MaxStuckBytes })
	other.awaitAll(keys[:10], "old")

	for _, link := range c.links {
		link.Heal()
	}
	eventually(t, "the old values are gone", func() bool {
		require.Zero(t, c.count(keys[:10], "old"))
		return !c.Status().Fenced && other.count(keys[:10], "old") == 0
	})
	c.awaitCalm()
	other.awaitCalm()
	assert.Zero(t, other.count(keys[:10], "old"))
	other.awaitAll(someKeys(120), "untouched")
}

func TestAnOverflowCostsOnlyTheKeysThatWereWritten(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	c, other := f.connect(redisbackend.Options{}), f.connect(redisbackend.Options{})
	keys := someKeys(120)
	written, untouched := keys[:40], keys[40:]
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	defer c.FillBacklog()()
	c.fill(keys, "old")
	for _, key := range written {
		require.ErrorIs(t, c.Delete(ended, key), context.Canceled)
		assert.Empty(t, c.get(key))
	}
	eventually(t, "the old values are gone", func() bool { return other.count(written, "old") == 0 })
	eventually(t, "the keys are cached again", func() bool { c.fill(written, "new"); return c.count(written, "new") == len(written) })
	c.awaitAll(untouched, "old")
}

func TestACancelledBatchCostsAHealthyFleetNoOtherKey(t *testing.T) {
	c := startFleet(t, 3).connect(redisbackend.Options{})
	c.fill(someKeys(120), "warm")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	long := strings.Repeat("k", 60<<10)
	var keys []string
	for i := range 300 { // more than a stuck backlog takes
		keys = append(keys, long[:len(long)-i])
	}
	require.ErrorIs(t, c.DeleteMany(ctx, keys), context.Canceled)
	eventually(t, "the backlog is empty", func() bool { return c.BacklogBytes() == 0 })
	c.awaitAll(someKeys(120), "warm")
}

func TestLargeValuesAreReadInSmallRequests(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c := f.connect(redisbackend.Options{})
	value := strings.Repeat("v", 400<<10)
	c.fill(someKeys(20), value)
	eventually(t, "all keys hit", func() bool {
		before := c.Status().Nodes[0].Requests
		return c.count(someKeys(20), value) == 20 && assert.GreaterOrEqual(t, c.Status().Nodes[0].Requests, before+10)
	})
}

func TestANodeThatRefusesOnlyWritesIsEjected(t *testing.T) {
	for name, command := range map[string][]string{
		"paused": {"CLIENT", "PAUSE", "60000", "WRITE"},
		"denied": {"ACL", "SETUSER", "default", "-set"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, 3)
			c := f.connect(redisbackend.Options{})
			its, _ := f.keysOn(0)
			f.servers[0].Do(command...)
			eventually(t, "a write succeeds", func() bool { return c.Set(t.Context(), its[0], nil, time.Hour) == nil })
			status := c.Status().Nodes[0]
			assert.Positive(t, status.Ejections)
			assert.False(t, holds(f.servers[0], its[0]))
			assert.Positive(t, status.FailedRequests)
			assert.Positive(t, status.RequestTime)
		})
	}
}

func TestCloseIsSafeBesideAnyCall(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	c := f.connect(redisbackend.Options{})
	require.NoError(t, f.servers[2].Pause())
	ctx, keys := t.Context(), someKeys(10)
	var callers sync.WaitGroup
	for _, call := range []func() error{
		func() error { _, _, err := c.Get(ctx, "k"); return err },
		func() error { return c.GetMany(ctx, keys, make([][]byte, len(keys))) },
		func() error { return c.Set(ctx, "k", nil, time.Hour) },
		func() error { return c.DeleteMany(ctx, keys) },
		func() error { return c.Clear(ctx) },
		func() error { return c.SetNodes(ctx, f.nodes()) },
	} {
		callers.Go(func() {
			eventually(t, "a call finds the backend closed", func() bool { return errors.Is(call(), store.ErrClosed) })
		})
	}
	time.Sleep(50 * time.Millisecond)
	callers.Go(func() { assert.NoError(t, c.Close()) })
	require.NoError(t, c.Close())
	callers.Wait()
	assert.True(t, c.Status().Fenced)
	eventually(t, "its connections are gone", func() bool {
		return strings.Contains(f.servers[0].Do("INFO", "clients").(string), "connected_clients:1\r")
	})
}

func TestAnIdleConnectionIsKeptAlive(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c := f.connect(redisbackend.Options{})
	before, scripts := c.Status().Nodes[0].Requests, calls(f.servers[0], "eval")
	eventually(t, "the data connection is used", func() bool { return c.Status().Nodes[0].Requests > before })
	assert.Equal(t, scripts, calls(f.servers[0], "eval"), "and a steady heartbeat writes nothing")
}

func TestADamagedViewIsReplaced(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	for _, garbage := range []string{"short", strings.Repeat("1", 100)} {
		f.servers[0].Do("SET", "sc1:default:view", garbage)
		c := f.connect(redisbackend.Options{})
		c.set("k", "v")
		c.awaitAll([]string{"k"}, "v")
		require.NoError(t, c.Close())
	}
}

func TestInspectReportsAndWritesNothing(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3, "maxmemory 50mb", "maxmemory-policy allkeys-lru")
	inspect := func() (reports []redisbackend.NodeReport, states []redisbackend.State) {
		reports, err := redisbackend.Inspect(t.Context(), redisbackend.Options{Nodes: f.nodes()})
		require.NoError(t, err)
		for _, r := range reports {
			states = append(states, r.State)
		}
		return reports, states
	}
	const up, down, unused = redisbackend.Up, redisbackend.Down, redisbackend.Unused
	_, states := inspect()
	assert.Equal(t, []redisbackend.State{unused, unused, unused}, states)
	assert.Equal(t, int64(0), f.servers[0].Do("DBSIZE"))

	c := f.connect(redisbackend.Options{})
	f.servers[2].Kill()
	c.fill(someKeys(100), "v")
	require.NoError(t, c.Close())
	view := f.servers[0].Do("GET", "sc1:default:view")
	reports, states := inspect()
	assert.Equal(t, []redisbackend.State{up, up, down}, states)
	assert.Equal(t, int64(100+2*2), reports[0].Keys+reports[1].Keys, "the entries, and each node's view and history")
	assert.InDelta(t, 0.5, reports[0].Share, 0.02)
	assert.Equal(t, int64(50<<20), reports[0].MaxMemory)
	assert.Equal(t, "allkeys-lru", reports[0].EvictionPolicy)
	assert.Positive(t, reports[0].Latency)
	assert.ErrorContains(t, reports[2].Err, "refused")

	f.servers[1].Kill()
	_, states = inspect()
	assert.Equal(t, []redisbackend.State{up, redisbackend.Suspect, down}, states)
	assert.Equal(t, view, f.servers[0].Do("GET", "sc1:default:view"))
}

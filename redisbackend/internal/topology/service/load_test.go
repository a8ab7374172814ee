package service_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/starvation"
	"github.com/shardcache/shardcache/internal/testkit/trouble"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// patience bounds every wait for something that normally takes a few seconds.
const patience = 40 * time.Second

func TestMain(m *testing.M) {
	trouble.Main(oneURL)
	// These tests mostly wait, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	goleak.VerifyTestMain(m)
}

func onEachKind(t *testing.T, test func(*testing.T, *redistest.Service)) {
	t.Parallel()
	onEachKindAlone(t, test)
}

func onEachKindAlone(t *testing.T, test func(*testing.T, *redistest.Service)) {
	for _, kind := range redistest.ServiceKinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, redistest.StartService(t, kind))
		})
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		require.Less(t, time.Since(start), patience, "still waiting until %s", what)
	}
}

// A client is a backend with one cache.
type client struct {
	*shardcache.Cache[string, int64]
	backend *redisbackend.Backend
	t       *testing.T
}

func connect(t *testing.T, options redisbackend.Options, localEntries int) *client {
	t.Helper()
	options.Logger = slog.New(slog.DiscardHandler)
	backend, err := redisbackend.New(t.Context(), options)
	require.NoError(t, err)
	cache, err := shardcache.New(shardcache.Options[string, int64]{
		Name: "test", TTL: time.Hour, Remote: backend, MaxEntries: localEntries, Logger: options.Logger,
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cache.Close()); assert.NoError(t, backend.Close()) })
	return &client{cache, backend, t}
}

func connectTo(t *testing.T, url string) *client {
	return connect(t, redisbackend.Options{URL: url}, 0)
}

// awaitWarm waits until a failover would keep the cache.
func (c *client) awaitWarm() {
	c.t.Helper()
	eventually(c.t, "a replica has every write", func() bool {
		return slices.ContainsFunc(c.backend.Status().Nodes, func(n redisbackend.NodeStatus) bool { return n.Service.Warm })
	})
}

// awaitFailovers waits until the client has seen so many.
func (c *client) awaitFailovers(n uint64) {
	c.t.Helper()
	eventually(c.t, "the failover is seen", func() bool { s := c.backend.Status(); return s.WarmFailovers+s.ColdFailovers >= n })
}

// requireWarm fails unless the client has seen no cold failover. Clients that were all
// starved must not vouch, so then the cache is rightly cold.
func (c *client) requireWarm(timed *starvation.Watcher) {
	c.t.Helper()
	require.Zero(timed, c.backend.Status().ColdFailovers)
}

// persist repeats a write that runs out of time.
func (c *client) persist(write func(context.Context) error) {
	c.t.Helper()
	eventually(c.t, "a write succeeds", func() bool {
		err := write(c.t.Context())
		if err != nil {
			require.ErrorIs(c.t, err, redisbackend.ErrUnavailable)
		}
		return err == nil
	})
}

func (c *client) fill(keys []string, value int64) {
	c.t.Helper()
	values := map[string]int64{}
	for _, key := range keys {
		values[key] = value
	}
	c.persist(func(ctx context.Context) error { return c.SetMany(ctx, values) })
}

// count returns how many of the keys have the value.
func (c *client) count(keys []string, value int64) (n int) {
	c.t.Helper()
	values, err := c.GetMany(c.t.Context(), keys)
	require.NoError(c.t, err)
	for _, v := range values {
		if v == value {
			n++
		}
	}
	return n
}

// awaitAll waits until all the keys have the value. Nothing brings back one that is lost.
func (c *client) awaitAll(keys []string, value int64) {
	c.t.Helper()
	eventually(c.t, "all keys hit", func() bool { return c.count(keys, value) == len(keys) })
}

func slotOf(key string) int { return wire.Key{Prefix: "sc1:default:test:", Text: key}.Slot() }

// someKeys returns keys of a service's Primary, and in a Cluster also keys of the others.
func someKeys(s *redistest.Service, prefix string, n int) (own, others []string) {
	for i := 0; len(own) < n; i++ {
		if key := prefix + strconv.Itoa(i); s.Kind != redistest.Cluster || slotOf(key) < wire.SlotCount/3 {
			own = append(own, key)
		} else {
			others = append(others, key)
		}
	}
	return own, others
}

// A load is clients that write and read the keys of a service's Primary. Each key has one
// writer, whose versions grow, so a read is stale if it is below what had been acknowledged.
type load struct {
	t       *testing.T
	clients []*client
	stops   []func()

	busy            []string
	acknowledged    []atomic.Int64
	idle, elsewhere []string // written once

	hits, stale, failedWrites atomic.Int64
	// Of the first client: when it last had a hit, and the most reads in a row that had none.
	hitAt, longestDrought atomic.Int64
	timed                 *starvation.Watcher
}

const readGap = 10 * time.Millisecond

func startLoad(t *testing.T, s *redistest.Service, options redisbackend.Options) *load {
	t.Helper()
	l := &load{t: t, timed: starvation.Watch(t)}
	l.busy, _ = someKeys(s, "busy", 30)
	l.idle, l.elsewhere = someKeys(s, "idle", 200)
	l.acknowledged = make([]atomic.Int64, len(l.busy))
	for options.URL = s.URL(); len(l.clients) < 3; {
		l.clients = append(l.clients, connect(t, options, 0))
	}
	l.clients[0].fill(slices.Concat(l.idle, l.elsewhere), 1)
	for i := range l.clients {
		ctx, cancel := context.WithCancel(t.Context())
		var workers sync.WaitGroup
		workers.Go(func() { l.write(ctx, i) })
		workers.Go(func() { l.read(ctx, i) })
		l.stops = append(l.stops, func() { cancel(); workers.Wait() })
		t.Cleanup(l.stops[i])
	}
	return l
}

func (l *load) write(ctx context.Context, index int) {
	c, r := l.clients[index], rand.New(rand.NewPCG(uint64(index), 1))
	for version := int64(1); ctx.Err() == nil; version++ {
		key := index + len(l.clients)*r.IntN(len(l.busy)/len(l.clients))
		var err error
		switch r.IntN(6) {
		case 0:
			err = c.Delete(ctx, l.busy[key])
		case 1:
			err = c.Update(ctx, l.busy[key:key+1], func(tx *shardcache.Tx[string, int64]) error { tx.Set(l.busy[key], version); return nil })
		default:
			err = c.Set(ctx, l.busy[key], version)
		}
		if err == nil {
			l.acknowledged[key].Store(version)
		} else if ctx.Err() == nil && !strings.Contains(err.Error(), "may or may not") { // as an Update cannot be repeated
			if l.failedWrites.Add(1) <= 3 {
				l.t.Log(err)
			}
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (l *load) read(ctx context.Context, index int) {
	least := make([]int64, len(l.busy))
	for drought := int64(0); ctx.Err() == nil; time.Sleep(readGap) {
		for i := range least {
			least[i] = l.acknowledged[i].Load()
		}
		values, _ := l.clients[index].GetMany(ctx, l.busy)
		for i, key := range l.busy {
			if version, found := values[key]; found && version < least[i] {
				l.stale.Add(1)
			}
		}
		if l.hits.Add(int64(len(values))); index == 0 && len(values) > 0 {
			drought = 0
			l.hitAt.Store(time.Now().UnixNano())
		} else if drought++; index == 0 {
			l.longestDrought.Store(max(l.longestDrought.Load(), drought))
		}
	}
}

// killWriter ends the last client, whose knowledge is then lost.
func (l *load) killWriter() {
	last := len(l.clients) - 1
	go l.clients[last].backend.Close()
	l.stops[last]()
}

func (l *load) awaitWarm() {
	l.t.Helper()
	for _, c := range l.clients[:2] {
		c.awaitWarm()
	}
}

// awaitFailovers waits until the clients have seen so many, and hit again. It returns how
// long they took.
func (l *load) awaitFailovers(n uint64) time.Duration {
	l.t.Helper()
	start := time.Now()
	for _, c := range l.clients[:2] {
		c.awaitFailovers(n)
	}
	l.awaitHits()
	took := time.Since(start)
	time.Sleep(300 * time.Millisecond) // for reads that might be stale
	return took
}

func (l *load) awaitHits() {
	l.t.Helper()
	since := time.Now().UnixNano()
	eventually(l.t, "hits resume", func() bool { return l.hitAt.Load() > since })
}

// check fails for a stale read, and for a lost key of another shard.
func (l *load) check() {
	l.t.Helper()
	require.Zero(l.t, l.stale.Load(), "stale reads among %d hits", l.hits.Load())
	l.clients[1].awaitAll(l.elsewhere, 1)
}

func (l *load) checkWarm() {
	l.t.Helper()
	l.check()
	l.clients[0].requireWarm(l.timed)
	l.clients[1].awaitAll(l.idle, 1)
}

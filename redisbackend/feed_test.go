package redisbackend_test

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

// A listener keeps the guards of copies, and drops them as a local tier would.
type listener struct {
	stop func()

	mu      sync.Mutex
	notices int
	guards  map[string]*store.Guard
}

func newListener() *listener { return &listener{guards: map[string]*store.Guard{}} }

func (c *client) listen() *listener {
	l := newListener()
	l.stop = c.Watch(l)
	c.t.Cleanup(l.stop)
	return l
}

func (l *listener) locked(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

func (l *listener) Changed(key string) { l.locked(func() { l.notices++; delete(l.guards, key) }) }
func (l *listener) Cleared()           { l.locked(func() { l.notices++; clear(l.guards) }) }

// copy looks until it has a guarded copy of every key.
func (l *listener) copy(c *client, keys []string) {
	c.t.Helper()
	eventually(c.t, "all keys are copied", func() bool {
		var before int
		l.locked(func() { before = l.notices })
		found := c.look(keys...)
		l.locked(func() {
			for i, key := range keys {
				if l.notices == before {
					l.guards[key] = found[i].Guard
				}
			}
		})
		return l.served(keys) == len(keys)
	})
}

// served returns how many of the keys would be local hits.
func (l *listener) served(keys []string) (n int) {
	l.locked(func() {
		for _, key := range keys {
			if guard := l.guards[key]; guard != nil && guard.Holds() {
				n++
			}
		}
	})
	return n
}

// awaitServed fails if any of the copies is gone for good.
func (l *listener) awaitServed(t *testing.T, keys []string) {
	t.Helper()
	eventually(t, "the copies are served", func() bool { return l.served(keys) == len(keys) })
}

// wantGoneAfter writes keys, and checks that their copies end within the lag.
// A slow machine cannot fail it, as a guard ends by the clock.
func (l *listener) wantGoneAfter(writer *client, keys []string) {
	writer.t.Helper()
	writer.fill(keys, "new")
	time.Sleep(store.MaxLag)
	require.Zero(writer.t, l.served(keys))
}

func TestAnotherClientsWritesAreTold(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	reader, writer := f.connect(redisbackend.Options{}), f.connect(redisbackend.Options{})
	l, keys := reader.listen(), []string{"", "a:b", "{", "\xff\r\n"}
	for name, write := range map[string]func(){
		"set":    func() { writer.fill(keys, "v") },
		"delete": func() { require.NoError(t, writer.DeleteMany(t.Context(), keys)) },
		"clear":  func() { require.NoError(t, writer.Clear(t.Context())) },
		"fill":   func() { writer.load("v", keys...) },
	} {
		writer.fill(keys, "old")
		l.copy(reader, append(keys, "absent"))
		write()
		eventually(t, name+" is told", func() bool { return l.served(keys) == 0 })
		l.awaitServed(t, []string{"absent"})
	}
}

func TestAFaultEndsOnlyItsNodesCopies(t *testing.T) {
	for name, fault := range map[string]func(f *fleet, reader *client){
		"stalled link": func(_ *fleet, reader *client) { reader.links[1].Stall() },
		"lost replies": func(_ *fleet, reader *client) { reader.links[1].StallReplies() },
		"reset link":   func(_ *fleet, reader *client) { reader.links[1].Cut(); reader.links[1].Heal() },
		"dead node":    func(f *fleet, _ *client) { f.servers[1].Kill() },
		"flush":        func(f *fleet, _ *client) { f.servers[1].Do("FLUSHALL") },
		"restart": func(f *fleet, _ *client) {
			require.NoError(f.t, f.servers[1].RestartFrom(f.servers[1].Snapshot()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, 3)
			reader, writer := f.connectRelayed(redisbackend.Options{}), f.connect(redisbackend.Options{})
			l := reader.listen()
			its, others := f.keysOn(1)
			writer.fill(slices.Concat(its, others), "old")
			l.copy(reader, slices.Concat(its, others))

			fault(f, reader)
			l.wantGoneAfter(writer, its)
			l.awaitServed(t, others)
			reader.links[1].Heal()
			l.copy(reader, its)
		})
	}
}

// In these the reader's link to the old owner stays good, and brings no notice.
func TestCopiesEndWhenTheirKeysMove(t *testing.T) {
	start := func(t *testing.T) (f *fleet, reader, writer *client, l *listener) {
		t.Parallel()
		f = startFleet(t, 3)
		reader, writer = f.connectRelayed(redisbackend.Options{}), f.connectRelayed(redisbackend.Options{})
		return f, reader, writer, reader.listen()
	}
	t.Run("another client ejects their node", func(t *testing.T) {
		f, reader, writer, l := start(t)
		its, others := f.keysOn(1)
		l.copy(reader, slices.Concat(its, others))
		moved := f.nodes()
		moved[1].URL = redistest.Start(t).URL()
		require.NoError(t, writer.SetNodes(t.Context(), moved))
		l.wantGoneAfter(writer, its)
		l.awaitServed(t, others)
	})
	t.Run("their node returns", func(t *testing.T) {
		f, reader, writer, l := start(t)
		its, others := f.keysOn(1)
		f.servers[1].Kill()
		l.copy(reader, slices.Concat(its, others))
		require.NoError(t, f.servers[1].Restart())
		writer.awaitCalm()
		l.wantGoneAfter(writer, its)
		l.awaitServed(t, others)
	})
	t.Run("another list is rolled out", func(t *testing.T) {
		f, reader, writer, l := start(t)
		its, _ := f.keysOn(1)
		l.copy(reader, its)
		require.NoError(t, writer.SetNodes(t.Context(), f.nodes(0, 2)))
		l.wantGoneAfter(writer, its)
	})
	t.Run("the reader cannot know", func(t *testing.T) {
		f, reader, writer, l := start(t)
		its, _ := f.keysOn(1)
		l.copy(reader, its)
		reader.links[0].Stall()
		reader.links[2].Stall()
		writer.links[1].Cut()
		l.wantGoneAfter(writer, its)
	})
}

// With eight of nine nodes down, the last serves under 256 stamps.
func TestCopiesUnderManyStampsEndWhenTheirKeysMove(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 9)
	for _, server := range f.servers[1:] {
		server.Kill()
	}
	o := redisbackend.Options{Quorum: redisbackend.QuorumOne}
	reader, writer := f.connect(o), f.connect(o)
	l, keys := reader.listen(), someKeys(1000)
	l.copy(reader, keys)
	time.Sleep(store.MaxLag)
	l.awaitServed(t, keys)

	require.NoError(t, f.servers[1].Restart())
	writer.awaitState(1, redisbackend.Up)
	owner := owners(t, nil, f.nodes(0, 1))
	moved, _ := partition(keys, func(key string) bool { return owner(key) == "b" })
	l.wantGoneAfter(writer, moved)
}

func TestKeysThatTheServerStopsTrackingAreTold(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c := f.connect(redisbackend.Options{})
	l, keys := c.listen(), someKeys(100)
	l.copy(c, keys)
	f.servers[0].Do("CONFIG", "SET", "tracking-table-max-keys", "10")
	eventually(t, "most copies are dropped", func() bool { return l.served(keys) <= 10 })
}

func TestTrackingLastsOnlyWhileSomeoneWatches(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	c, keys := f.connect(redisbackend.Options{}), someKeys(3)
	tracking := func() bool {
		info, _ := f.servers[0].Do("INFO", "clients").(string)
		return strings.Contains(info, "tracking_clients:1\r")
	}
	assert.False(t, tracking())
	l := c.listen()
	l.copy(c, keys)
	assert.True(t, tracking())
	l.stop()
	eventually(t, "the feed is closed", func() bool { return !tracking() && l.served(keys) == 0 })

	l = c.listen()
	l.copy(c, keys)
	require.NoError(t, c.Close())
	assert.Zero(t, l.served(keys))
}

func TestAFormerPrimaryKeepsOnlyItsControlConnection(t *testing.T) {
	t.Parallel()
	s := redistest.StartService(t, redistest.Cluster)
	c := connect(t, seededBy(s.Others[0]))
	c.listen().copy(c, someKeys(60))
	former := s.Primary
	s.FailOver(false)
	eventually(t, "the client has one connection beside the test's own", func() bool {
		list, _ := former.Do("CLIENT", "LIST", "TYPE", "normal").(string)
		return strings.Count(list, "\n") <= 2 && !strings.Contains(list, "flags=t")
	})
}

func TestTheNamedCommandsAreEnoughAndTrackingCanBeDenied(t *testing.T) {
	t.Parallel()
	rule := "on nopass ~sc1:* " + redisbackend.RequiredCommands
	f := startFleet(t, 2, "user untracked "+rule, "user tracked "+rule+" "+redisbackend.TrackingCommands)
	as := func(user string, log *syncBuffer) *client {
		nodes := f.nodes()
		for i := range nodes {
			nodes[i].URL = "redis://" + user + ":any@" + f.servers[i].Addr()
		}
		return connect(t, redisbackend.Options{Nodes: nodes, Logger: slog.New(slog.NewTextHandler(log, nil))})
	}
	keys, log := someKeys(20), new(syncBuffer)
	untracked, tracked := as("untracked", log), as("tracked", log)
	tracked.listen().copy(tracked, keys)
	untracked.listen()
	untracked.fill(keys, "old")
	untracked.load("v", keys...)
	eventually(t, "it hits with no guard", func() bool {
		return !slices.ContainsFunc(untracked.look(keys...), func(f store.Found) bool {
			assert.Nil(t, f.Guard)
			return f.State != store.Present || f.TTL == 0
		})
	})
	eventually(t, "it says what to grant", log.has(`\+client\|tracking`))
	assert.False(t, log.has(`(?s)\+client.*\+client`)(), "it says so once")
}

package redisbackend_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

// A history keeps clients busy and checks every read. Each write has a version,
// which is also the moment of its start. A read is stale if it yields a version
// that had been acknowledged before the start of a write which in turn had been
// acknowledged before the read began.
type history struct {
	t        *testing.T
	clients  []*client
	database *database // beside the history, with keys of its own
	// Quiet keys are written only by rewrite, so that an old value would stay
	// for long enough to be read. Busy keys are written all the time.
	quiet, busy []string

	mu             sync.Mutex
	moment         int
	acknowledgedAt map[int]int    // by version
	latest         map[string]int // the highest acknowledged version of each key
	hits           int
	stale          []string
}

// watch starts the load, and checks the history when the test ends.
func watch(t *testing.T, clients ...*client) *history {
	t.Helper()
	keys := someKeys(120)
	h := &history{t: t, quiet: keys[:96], busy: keys[96:], acknowledgedAt: map[int]int{}, latest: map[string]int{}}
	h.database = newDatabase(t)
	t.Cleanup(func() {
		assert.Empty(t, h.stale[:min(len(h.stale), 5)], "%d stale reads in %d hits", len(h.stale), h.hits)
		assert.Greater(t, h.hits, len(h.quiet), "a cache that always misses proves nothing")
		t.Logf("%d hits, %d acknowledged writes", h.hits, len(h.acknowledgedAt))
	})
	for _, c := range clients {
		h.add(c)
	}
	h.converge()
	eventually(t, "every tier has answered", h.database.exercised)
	return h
}

// add puts a client to work, until the test ends or the result is called.
func (h *history) add(c *client) (retire func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	h.clients = append(h.clients, c)
	work := func(seed uint64, pause time.Duration, do func(*rand.Rand)) {
		workers.Go(func() {
			for r := rand.New(rand.NewPCG(seed, 0)); ctx.Err() == nil; time.Sleep(pause) {
				do(r)
			}
		})
	}
	seed := uint64(len(h.clients))
	work(seed, 5*time.Millisecond, func(r *rand.Rand) { h.read(c, h.busy[r.IntN(len(h.busy))]) })
	work(seed, 25*time.Millisecond, func(*rand.Rand) { h.read(c, h.quiet...) })
	for writer := range uint64(2) {
		work(seed<<8+writer, 15*time.Millisecond, func(r *rand.Rand) {
			_ = h.write(c, r.IntN(4) == 0, h.busy[r.IntN(len(h.busy))]) // a client that is cut off may fail
		})
	}
	service := h.database.newService(c)
	work(seed, 30*time.Millisecond, service.read)
	work(seed, 25*time.Millisecond, service.update)
	closeService := sync.OnceFunc(service.close)
	retire = func() {
		cancel()
		workers.Wait()
		closeService()
		h.clients = slices.DeleteFunc(h.clients, func(other *client) bool { return other == c })
		require.NoError(h.t, c.Close())
	}
	h.t.Cleanup(retire)
	return retire
}

func (h *history) write(c *client, remove bool, keys ...string) (err error) {
	h.mu.Lock()
	h.moment++
	version := h.moment
	h.mu.Unlock()

	ctx, value := context.Background(), []byte(strconv.Itoa(version))
	switch {
	case remove:
		err = c.DeleteMany(ctx, keys)
	case len(keys) == 1:
		err = c.Set(ctx, keys[0], value, time.Hour)
	default:
		entries := make([]store.Entry, len(keys))
		for i, key := range keys {
			entries[i] = store.Entry{Key: key, Value: value, TTL: time.Hour}
		}
		err = c.SetMany(ctx, entries)
	}
	if err != nil {
		assert.ErrorIs(h.t, err, redisbackend.ErrUnavailable)
		return err
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	h.moment++
	h.acknowledgedAt[version] = h.moment
	for _, key := range keys {
		h.latest[key] = max(h.latest[key], version)
	}
	return nil
}

// read returns the number of hits.
func (h *history) read(c *client, keys ...string) (hits int) {
	floors := make([]int, len(keys))
	h.mu.Lock()
	for i, key := range keys {
		floors[i] = h.latest[key]
	}
	h.mu.Unlock()

	values := make([][]byte, len(keys))
	var err error
	if len(keys) == 1 {
		values[0], _, err = c.Get(context.Background(), keys[0])
	} else {
		err = c.GetMany(context.Background(), keys, values)
	}
	assert.NoError(h.t, err, "a read never fails")

	h.mu.Lock()
	defer h.mu.Unlock()
	for i, value := range values {
		if value == nil {
			continue
		}
		hits++
		version, err := strconv.Atoi(string(value))
		assert.NoError(h.t, err)
		end, acknowledged := h.acknowledgedAt[version]
		if !acknowledged {
			end = math.MaxInt // it may take effect at any time
		}
		if end < floors[i] {
			h.stale = append(h.stale, fmt.Sprintf("%s: version %d after %d", keys[i], version, floors[i]))
		}
	}
	h.hits += hits
	return hits
}

// rewrite gives every quiet key a new version, and has every client read them.
func (h *history) rewrite(by *client) {
	h.t.Helper()
	eventually(h.t, "a write succeeds", func() bool { return h.write(by, false, h.quiet...) == nil })
	h.readAll()
}

func (h *history) readAll() {
	for _, c := range h.clients {
		h.read(c, h.quiet...)
	}
}

// converge waits until the fleet is calm, reads what it then holds, and checks
// that it caches again for all clients.
func (h *history) converge() {
	h.t.Helper()
	for _, c := range h.clients {
		c.awaitCalm()
	}
	h.readAll()
	h.awaitCaching(h.clients...)
}

func (h *history) awaitCaching(clients ...*client) {
	h.t.Helper()
	eventually(h.t, "all keys are cached", func() bool {
		h.rewrite(clients[0])
		return !slices.ContainsFunc(clients, func(c *client) bool { return h.read(c, h.quiet...) < len(h.quiet) })
	})
}

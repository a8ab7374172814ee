package redisbackend_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
)

const (
	rows = 32
	// hotRows are updated often, so that loads race with writes. The others are
	// left alone for long enough that a copy which has missed a notice shows.
	hotRows  = 3
	restTime = 1500 * time.Millisecond
	// promisedLag is how long another process's local tier may be behind.
	promisedLag = time.Second
)

// A database stands behind caches with loaders and local tiers, and checks what
// they return. A row's value is its version. An update raises that, and then sets
// or deletes the key.
type database struct {
	t        *testing.T
	services []*service

	mu    sync.Mutex
	rows  [rows]row
	stale []string
}

type row struct {
	version  int
	updating bool
	updates  []update // those that were acknowledged, in order
	// unacknowledged versions were given to a Set that failed, and may yet land.
	unacknowledged []int
}

type update struct {
	version int
	by      *service
	at      time.Time
}

// A service is one client's caches: one with a local tier, and one that shows what
// Redis holds.
type service struct {
	*database
	tiered, remote *shardcache.Cache[int, int]
}

func newDatabase(t *testing.T) *database {
	db := &database{t: t}
	t.Cleanup(func() {
		assert.Empty(t, db.stale[:min(len(db.stale), 5)], "%d stale answers", len(db.stale))
	})
	return db
}

func (db *database) newService(c *client) *service {
	options := shardcache.Options[int, int]{Remote: c.Backend, Name: "rows", TTL: time.Hour}
	remote, err := shardcache.New(options)
	require.NoError(db.t, err)
	options.MaxEntries, options.StaleIfError, options.RefreshAfter = 2*rows, time.Minute, 2*time.Second
	tiered, err := shardcache.New(options)
	require.NoError(db.t, err)
	s := &service{db, tiered, remote}
	db.services = append(db.services, s)
	return s
}

// exercised reports whether a service has had answers from its local tier, Redis and the loader.
func (db *database) exercised() bool {
	return slices.ContainsFunc(db.services, func(s *service) bool {
		stats := s.tiered.Stats()
		return stats.Hits > stats.RemoteHits && stats.RemoteHits > 0 && stats.Loads > 0
	})
}

func (s *service) close() {
	assert.NoError(s.t, s.tiered.Close())
	assert.NoError(s.t, s.remote.Close())
}

func (db *database) load(_ context.Context, ids []int) (map[int]int, error) {
	versions := map[int]int{}
	db.mu.Lock()
	for _, id := range ids {
		versions[id] = db.rows[id].version
	}
	db.mu.Unlock()
	time.Sleep(rand.N(30 * time.Millisecond))
	return versions, nil
}

func (s *service) update(r *rand.Rand) {
	id := r.IntN([]int{hotRows, rows}[r.IntN(2)])
	row := &s.rows[id]
	s.mu.Lock()
	n := len(row.updates)
	if row.updating || id >= hotRows && n > 0 && time.Since(row.updates[n-1].at) < restTime {
		s.mu.Unlock()
		return
	}
	row.version++
	row.updating = true
	version := row.version
	s.mu.Unlock()

	// The write goes through the other cache, which must tell the tier too.
	var err error
	sets := r.IntN(3) == 0
	if sets {
		err = s.remote.Set(context.Background(), id, version)
	} else {
		err = s.remote.Delete(context.Background(), id)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if row.updating = false; err == nil {
		row.updates = append(row.updates, update{version, s, time.Now()})
	} else if sets {
		row.unacknowledged = append(row.unacknowledged, version)
	}
}

func (s *service) read(*rand.Rand) {
	ids := make([]int, rows)
	for id := range ids {
		ids[id] = id
	}
	start := time.Now()
	versions, err := s.tiered.GetOrLoadMany(context.Background(), ids, s.load)
	assert.NoError(s.t, err, "the loader answers whatever happens")
	assert.Len(s.t, versions, rows)
	s.check(versions, start, promisedLag)

	start = time.Now()
	versions, err = s.remote.GetMany(context.Background(), ids)
	assert.NoError(s.t, err)
	s.check(versions, start, 0)
}

// check allows the lag only behind the writes of other services.
func (s *service) check(versions map[int]int, start time.Time, lag time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, version := range versions {
		for _, u := range slices.Backward(s.rows[id].updates) {
			if u.version <= version || slices.Contains(s.rows[id].unacknowledged, version) {
				break
			}
			if age := start.Sub(u.at); age > lag || age > 0 && u.by == s {
				s.stale = append(s.stale, fmt.Sprintf("row %d: version %d, %v after %d (own: %v, lag: %v)",
					id, version, age, u.version, u.by == s, lag))
			}
		}
	}
}

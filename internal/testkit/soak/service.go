package soak

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

const (
	// hotRows are written often, so that loads race with writes. The others rest for
	// seconds, so that a value which should have gone stays for long enough to be read.
	hotRows  = 8
	rowsName = "rows"
	// rowTTL outlasts any run, so that no miss is due to it.
	rowTTL      = 2 * maxDuration
	passingTTL  = time.Second
	loadTimeout = time.Second
)

var errDatabase = errors.New("the database failed")

var filler = strings.Repeat("0123456789", 4000)

// padding makes most values small, and a few larger than a read buffer.
func padding(version uint32) string {
	if version%101 == 1 {
		return filler[version%10:]
	}
	return filler[version%10:][:version%200]
}

// A service uses caches as an application would, and checks every answer. Its
// steps return an error only if a check fails.
type service struct {
	*watchdog
	promises
	ledger *ledger
	index  int
	logger *slog.Logger
}

// An access is a store, and the floors of the writes that went through it.
type access struct {
	store  store.Store
	floors [allRows]atomic.Uint32
}

// failedRequests changes whenever the store may have sent a write twice.
func (a *access) failedRequests() (n uint64) {
	if backend, ok := a.store.(*redisbackend.Backend); ok {
		for _, node := range backend.Status().Nodes {
			n += node.FailedRequests
		}
	}
	return n
}

// A cache is one cache of an access.
type cache struct {
	*shardcache.Cache[int, record]
	access *access
	tiered bool
	// firstRow is zero, or rows for a cache with tags.
	firstRow int
	closing  atomic.Bool
	// countedLocal and countedRemote are the hits that are in the tally.
	countedLocal, countedRemote atomic.Uint64
}

func (s *service) openRows(in *access, tiered bool) (*cache, error) {
	return s.open(in, s.rowOptions(in, tiered))
}

func (s *service) rowOptions(in *access, tiered bool) shardcache.Options[int, record] {
	o := shardcache.Options[int, record]{
		Remote: in.store, Name: rowsName, TTL: rowTTL, NotFoundTTL: rowTTL, LoadTimeout: loadTimeout, Logger: s.logger,
	}
	if tiered {
		o.MaxEntries = rows * 7 / 8
		if !s.keepsWrites {
			o.RefreshAfter, o.StaleIfError = 5*time.Second, time.Minute
		}
	}
	return o
}

func (s *service) open(in *access, o shardcache.Options[int, record]) (*cache, error) {
	c, err := shardcache.New(o)
	s.tally.add(cachesOpened, 1)
	return &cache{Cache: c, access: in, tiered: o.MaxEntries > 0}, err
}

func (s *service) closeRows(c *cache) error {
	c.closing.Store(true)
	return s.watch(managing, "Cache.Close", c.Close)
}

// countHits brings the tally up to the cache's statistics.
func (s *service) countHits(c *cache) {
	stats := c.Stats()
	raise := func(counted *atomic.Uint64, to uint64, of counter) {
		if from := counted.Load(); to > from && counted.CompareAndSwap(from, to) {
			s.tally.add(of, int(to-from))
		}
	}
	raise(&c.countedLocal, stats.Hits-stats.RemoteHits, localHits)
	raise(&c.countedRemote, stats.RemoteHits, remoteHits)
}

// pick returns up to most distinct rows: all hot, or from the whole table.
func pick(r *rand.Rand, hot bool, most int) []int {
	among := rows
	if hot {
		among = hotRows
	}
	ids := make([]int, 1+r.IntN(most))
	for i := range ids {
		ids[i] = r.IntN(among)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// loadMany reads the ledger, and then dawdles so that writes overtake it.
func (s *service) loadMany(ctx context.Context, ids []int) (map[int]record, error) {
	s.tally.add(loads, 1)
	records := map[int]record{}
	for _, id := range ids {
		if version := s.ledger.rows[id].version.Load(); !absent(version) {
			records[id] = record{id, version, true, padding(version)}
		}
	}
	switch n := rand.IntN(1000); {
	case n == 0:
		<-ctx.Done()
		return nil, ctx.Err()
	case n < 20:
		return nil, errDatabase
	case n < 25:
		time.Sleep(loadTimeout / 2) // long enough to renew its claim
	default:
		time.Sleep(rand.N(10 * time.Millisecond))
	}
	return records, nil
}

func (s *service) loadOne(ctx context.Context, id int) (record, error) {
	records, err := s.loadMany(ctx, []int{id})
	if _, found := records[id]; !found && err == nil {
		err = shardcache.ErrNotFound
	}
	return records[id], err
}

// read makes one read of any kind.
func (s *service) read(r *rand.Rand, c *cache) error {
	ids := pick(r, r.IntN(3) == 0, []int{1, 24}[r.IntN(2)])
	for i := range ids {
		ids[i] += c.firstRow
	}
	kind, name, got := reading, "GetMany", map[int]record{}
	var call func(context.Context) error
	switch withLoader := r.IntN(2) == 0; {
	case withLoader && len(ids) == 1:
		kind, name, call = loading, "GetOrLoad", func(ctx context.Context) error {
			value, err := c.GetOrLoad(ctx, ids[0], s.loadOne)
			if err == nil {
				got[ids[0]] = value
			} else if errors.Is(err, shardcache.ErrNotFound) {
				return nil
			}
			return err
		}
	case withLoader:
		kind, name, call = loading, "GetOrLoadMany", func(ctx context.Context) (err error) {
			got, err = c.GetOrLoadMany(ctx, ids, s.loadMany)
			return err
		}
	case len(ids) == 1:
		name, call = "Get", func(ctx context.Context) error {
			value, found, err := c.Get(ctx, ids[0])
			if found {
				got[ids[0]] = value
			}
			return err
		}
	default:
		call = func(ctx context.Context) (err error) {
			got, err = c.GetMany(ctx, ids)
			return err
		}
	}

	type floors struct{ all, aged, own uint32 }
	before := map[int]floors{}
	for _, id := range ids {
		row := &s.ledger.rows[id]
		before[id] = floors{row.floor.Load(), row.agedFloor.Load(), c.access.floors[id].Load()}
	}
	unreachable := c.Stats().Unreachable
	answered, err := s.call(r, c, kind, name, ids, call)
	if err != nil {
		return err
	}
	// A load that has to do without Redis is shared for as long as a copy is kept.
	mayLag := c.tiered || kind == loading && c.Stats().Unreachable != unreachable
	s.tally.add(keysRead, len(ids))
	s.countHits(c)
	for _, id := range answered {
		floor := before[id].all
		if mayLag {
			floor = max(before[id].aged, before[id].own)
		}
		if err := s.judge(kind, id, floor, got); err != nil {
			return fmt.Errorf("%w\nby %s (local tier: %t, may lag: %t); its floors were %+v", err, name, c.tiered, mayLag, before[id])
		}
	}
	return nil
}

// judge returns an error unless a call that began at floor may yield got for a row.
func (s *service) judge(kind callKind, id int, floor uint32, got map[int]record) error {
	guarded := s.keepsWrites && kind == reading && s.ledger.mustExist(id, floor)
	if guarded {
		s.tally.add(guardedReads, 1)
	}
	var answer *record
	switch value, found := got[id]; {
	case found:
		answer = &value
	case guarded:
		return fmt.Errorf("%w: row %d is missing after version %d was acknowledged, and nothing has removed it", errLost, id, floor)
	case kind == reading:
		return nil
	}
	s.tally.add(checkedAnswers, 1)
	return s.ledger.judge(id, floor, answer)
}

// clearsNow is seldom true in a store, where a Clear that fails excuses every miss for a round.
func (s *service) clearsNow(r *rand.Rand) bool {
	return !s.cannotClear && r.IntN(2000) == 0 && (!s.keepsWrites || r.IntN(5) == 0)
}

// write changes some rows, and tells the cache in one of the ways that there are.
func (s *service) write(r *rand.Rand, c *cache) error {
	records, exist := map[int]record{}, true
	for _, id := range pick(r, r.IntN(4) > 0, []int{1, 4}[r.IntN(2)]) {
		if version, ok := s.ledger.take(id, s.index); ok {
			records[id], exist = record{id, version, false, padding(version)}, exist && !absent(version)
		}
	}
	ids := slices.Collect(maps.Keys(records))
	if len(ids) == 0 {
		return nil
	}
	kind, id, sets := writing, ids[0], exist && r.IntN(2) == 0
	var name string
	var call func(context.Context) error
	var removed []int
	switch {
	case s.clearsNow(r):
		for id := range rows {
			removed = append(removed, id)
		}
		s.tally.add(clears, 1)
		kind, name, call = managing, "Clear", c.Clear
	case sets && len(ids) > 1:
		name, call = "SetMany", func(ctx context.Context) error { return c.SetMany(ctx, records) }
	case sets && r.IntN(4) == 0:
		ttl := time.Duration(r.Int64N(int64(time.Second)))
		removed = ids
		name, call = "SetWithTTL", func(ctx context.Context) error { return c.SetWithTTL(ctx, id, records[id], ttl) }
	case sets:
		name, call = "Set", func(ctx context.Context) error { return c.Set(ctx, id, records[id]) }
	case len(ids) > 1:
		removed = ids
		name, call = "DeleteMany", func(ctx context.Context) error { return c.DeleteMany(ctx, ids) }
	default:
		removed = ids
		name, call = "Delete", func(ctx context.Context) error { return c.Delete(ctx, id) }
	}
	for _, id := range removed {
		s.ledger.beginRemoval(id)
	}
	failures := c.access.failedRequests()
	acknowledged, err := s.call(r, c, kind, name, ids, call)
	success := landed
	if s.repeatsLandLate && c.access.failedRequests() != failures {
		success = repeated
	}
	if success == landed && len(acknowledged) == len(ids) {
		for _, id := range removed {
			s.ledger.landRemoval(id)
		}
	}
	for _, id := range ids {
		o := failed
		if slices.Contains(acknowledged, id) {
			o = success
			c.access.floors[id].Store(records[id].Version)
		}
		s.ledger.release(id, o)
	}
	s.tally.add(acknowledgedWrites, len(acknowledged))
	return err
}

func (s *service) openPassing(in *access) (*cache, error) {
	c, err := shardcache.New(shardcache.Options[int, record]{
		Remote: in.store, Name: "passing", TTL: passingTTL, MaxEntries: 32, Logger: s.logger,
	})
	return &cache{Cache: c, access: in, tiered: true}, err
}

// pass uses a key that is never used again, so that whatever is kept for each key piles up.
func (s *service) pass(r *rand.Rand, c *cache) error {
	id := rand.Int()
	load := func(context.Context, int) (record, error) { return record{Row: id}, nil }
	if r.IntN(3) == 0 {
		_, err := s.call(r, c, writing, "Set", nil, func(ctx context.Context) error { return c.Set(ctx, id, record{Row: id}) })
		return err
	}
	var errs [2]error // the second call makes a copy
	for i := range errs {
		_, errs[i] = s.call(r, c, loading, "GetOrLoad", nil, func(ctx context.Context) error {
			_, err := c.GetOrLoad(ctx, id, load)
			return err
		})
	}
	return errors.Join(errs[:]...)
}

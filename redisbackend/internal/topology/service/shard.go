package service

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/failover"
	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/routing"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

const (
	// futileGap follows a beat that got nowhere, so that waiting writers do not spin.
	futileGap = 10 * time.Millisecond
	// leaseStep is the least by which a lease is extended. Every read loads its end.
	leaseStep = 10 * time.Millisecond

	longAgo time.Duration = math.MinInt64 / 2
)

// A shard is one primary and its successors. Its goroutine sends the beats.
type shard struct {
	service *Topology
	loop    *runloop.Loop
	stop    context.CancelFunc
	beats   *beats
	target  atomic.Pointer[target]

	beganAt, answeredAt atomic.Int64 // of the latest beat, and the latest that had an answer
	names               names
	claims              claims

	mu      sync.Mutex // guards what follows; the fleet's lock comes before it
	machine *failover.Machine
	lease   *lease
	termOf  uint64 // the machine's number for the lease's term
	health  Health
	fault   error

	// Under the fleet's lock.
	leasedTick, servedTick int64
}

// A target is the server process that a shard's keys go to. Server is zero if none serves.
type target struct {
	node   *link.Node
	server uint64
}

// Health is what a shard's primary allows.
type Health struct {
	failover.Status
	Wait, Tracking bool
}

func (t *Topology) startShard(now time.Duration) *shard {
	loop := t.fleet.Loop()
	s := &shard{
		service: t, loop: loop, beats: newBeats(), machine: failover.New(now, t.Trusting, rand.Uint64),
		leasedTick: math.MinInt32, servedTick: loop.Ticks(),
	}
	s.target.Store(new(target))
	s.answeredAt.Store(int64(longAgo))
	s.names.wanted = make(chan struct{}, 1)
	var ctx context.Context
	ctx, s.stop = context.WithCancel(loop.Context())
	loop.Go(func() { s.run(ctx) })
	if t.Sentinels == nil {
		loop.Go(func() { s.followName(ctx) })
	}
	return s
}

func (s *shard) node() *link.Node { return s.target.Load().node }

func (s *shard) aim(next target) {
	if *s.target.Load() != next {
		s.target.Store(new(next))
		runloop.Signal(s.beats.wanted)
	}
}

func (s *shard) run(ctx context.Context) {
	var c beatConn
	defer func() {
		c.close()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.endTermLocked()
		s.beats.release()
	}()
	var write *failover.Write
	for write != nil && ctx.Err() == nil || runloop.Await(ctx, s.beats.wanted) {
		began := s.loop.Now()
		s.beats.begin(began)
		s.beganAt.Store(int64(began))
		wrote := write != nil
		reading, err := s.beat(ctx, &c, write)
		var acks, changed bool
		if write, acks, changed = s.note(&c, reading, err); changed {
			s.service.fleet.Update(func(time.Duration) {})
		}
		if s.beats.end(); write == nil && !acks || write != nil && wrote {
			runloop.Sleep(ctx, futileGap)
		}
	}
}

// note takes in the outcome of a beat. Acks says that it has let writes through, and
// changed that the table is out of date.
func (s *shard) note(c *beatConn, r *failover.Reading, err error) (write *failover.Write, acks, changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := s.fault
	if s.fault = err; err != nil {
		s.health.Warm = false
		return nil, false, was == nil
	}
	s.answeredAt.Store(int64(r.Began))
	if write = s.machine.Step(r); c.writeRefused {
		write = nil // it can wait for the next heartbeat
	}
	status, granted := s.machine.Status(), s.machine.Lease()
	s.service.warmFailovers.Add(status.WarmFailovers - s.health.WarmFailovers)
	s.service.coldFailovers.Add(status.ColdFailovers - s.health.ColdFailovers)
	s.health, s.fault = Health{status, c.mayWait, c.mayTrack}, status.Fault
	if errors.Is(s.fault, failover.ErrLaterVersion) {
		s.fault = wire.SetupError{Err: s.fault}
	}
	if s.machine.WantsName() {
		runloop.Signal(s.names.wanted)
	}
	s.claims.wantedFrom.Store(int64(s.machine.WantsSurvey()))
	changed = s.grantLocked(granted, r.Ended)
	return write, granted.AckBefore >= r.Began, changed || !errors.Is(was, s.fault)
}

// grantLocked puts the machine's lease in force, and reports whether that takes a new table.
func (s *shard) grantLocked(granted failover.Lease, now time.Duration) (changed bool) {
	old := s.lease
	if old == nil || granted.Term != s.termOf {
		s.endTermLocked()
		s.termOf, s.lease = granted.Term, &lease{server: granted.Server, term: &term{number: s.service.terms.Add(1), beats: s.beats}}
	}
	if l := s.lease; !sameSlice(l.generations, granted.Generations) && !slices.Equal(l.generations, granted.Generations) {
		l.end.Store(0)
		s.lease = &lease{server: l.server, term: l.term, generations: granted.Generations}
	}
	l := s.lease
	held := l.holds(now)
	if (granted.ReadUntil - time.Duration(l.end.Load())).Abs() >= leaseStep {
		l.end.Store(int64(granted.ReadUntil))
	}
	l.term.ackBefore.Store(int64(granted.AckBefore))
	return l != old || held != l.holds(now)
}

func sameSlice(a, b failover.Generations) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0])
}

func (s *shard) endTermLocked() {
	if s.lease != nil {
		s.lease.end.Store(0)
		s.lease.term.ended.Store(true)
	}
}

// step lets time pass.
func (s *shard) step(now time.Duration) {
	s.mu.Lock()
	s.machine.Tick(now)
	s.mu.Unlock()
	// It runs at least at every tick, and the next may be too late.
	if now-time.Duration(s.beganAt.Load()) > failover.Heartbeat-runloop.Tick/2 {
		s.beats.release()
		runloop.Signal(s.beats.wanted)
	}
}

// judge completes the line that the primaries' topology has made for the shard's owner.
func (s *shard) judge(now time.Duration, line *topology.Owner) owner {
	s.mu.Lock()
	defer s.mu.Unlock()
	o, ticks := owner{shard: s, lapsed: routing.Wait}, s.loop.Ticks()
	if l := s.lease; l != nil && l.server == line.Server && !line.Suspect {
		o.lease, line.Term, line.Barrier = l, l.term.number, l.term
		line.Node.HoldWritersAt(l.term)
	}
	leased, settling := o.lease.holds(now), errors.Is(s.fault, failover.ErrSettling)
	if leased {
		s.leasedTick = ticks
	}
	if leased || settling && o.lease != nil {
		s.servedTick = ticks
	}
	o.steady = leased || line.Suspect || wire.IsSetupError(s.fault)

	// Writes wait for a primary that is gone only if a replica may take its place.
	line.Lost = line.Lost && s.health.Replicas == 0 || s.loop.TicksSince(s.servedTick) >= s.loop.WriteTicks()
	switch {
	case line.Lost:
		o.lapsed = routing.Unreachable
	case o.lease != nil && s.fault == nil && s.loop.TicksSince(s.leasedTick) < runloop.ReadTicks:
		o.lapsed = routing.Renewing
	}
	if !leased && o.lapsed != routing.Renewing {
		joining := !line.Suspect && (settling || s.fault == nil && o.lease == nil)
		line.Fault, line.Settled, line.Suspect = cmp.Or(line.Fault, s.fault), !joining, !joining
	}
	return o
}

// HealthOf returns that of an owner of a table that t has made.
func (t *Topology) HealthOf(table *topology.Table, owner int) Health {
	o := table.Router.(*router).owners[owner]
	if o.shard == nil {
		return Health{}
	}
	o.shard.mu.Lock()
	defer o.shard.mu.Unlock()
	health := o.shard.health
	health.Warm = health.Warm && o.lease == o.shard.lease
	return health
}

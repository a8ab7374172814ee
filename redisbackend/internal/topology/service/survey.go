package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/failover"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/topology/slotmap"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// A slot is cached only while it is at rest: one primary owns it, and no other has any
// claim to it. While it moves its keys are on two servers, whose failovers are not in step.

const (
	// Each primary is asked for its claims every claimsEvery, or less often in a cluster so
	// large that the answers are long. In doubt it is asked after claimsGap.
	claimsEvery    = time.Second
	claimsPerShard = 100 * time.Millisecond
	claimsGap      = 20 * time.Millisecond
)

var (
	errNoHome = errors.New("it has no slot that is at rest")
	allSlots  = failover.Survey{AtRest: failover.AllSlots(), AsOf: -longAgo}
)

// claims is a shard's part in the survey of a Cluster.
type claims struct {
	latest atomic.Pointer[claim]
	survey atomic.Pointer[failover.Survey]
	// An answer from before dueFrom will not do. The shard's machine wants one from
	// wantedFrom of every shard.
	dueFrom, wantedFrom atomic.Int64

	counted bool // under the fleet's lock: the latest survey took it in
}

// A claim is what one primary has said of its slots.
type claim struct {
	server  uint64
	askedAt time.Duration
	resting failover.Slots // its own that it is not handing over
	claimed failover.Slots // those and all that it hands over or takes in
	// sample is the first of the slots that it last had at rest. The very first is the home of key.
	sample []int
	key    string
}

func (s *shard) askForClaims(from time.Duration) {
	if int64(from) > s.claims.dueFrom.Load() {
		s.claims.dueFrom.Store(int64(from))
		runloop.Signal(s.beats.wanted)
	}
}

// locateRecord returns the record's key, and fills in the reading's Home and Survey.
func (s *shard) locateRecord(ctx context.Context, c *beatConn, r *failover.Reading) (key string, err error) {
	if c.Kind != wire.Cluster {
		r.Survey = allSlots
		return s.service.RecordKey, nil
	}
	now, latest := s.loop.Now(), s.claims.latest.Load()
	every := max(claimsEvery, time.Duration(len(s.service.fleet.Table().Owners))*claimsPerShard)
	if latest != nil && latest.askedAt < time.Duration(s.claims.dueFrom.Load()) {
		every = claimsGap
	}
	if latest == nil || latest.server != c.Server || now-latest.askedAt >= every {
		if latest, err = s.askClaim(ctx, c, now); err != nil {
			return "", err
		}
	}
	if len(latest.resting) == 0 {
		return "", errNoHome
	}
	r.Home, r.Survey = latest.sample[0], *s.claims.survey.Load()
	return latest.key, nil
}

func (s *shard) askClaim(ctx context.Context, c *beatConn, now time.Duration) (*claim, error) {
	nodes, err := c.Client.Do(ctx, c.Command("CLUSTER", "NODES")).ToString()
	if wire.IsFinal(err) {
		return nil, fmt.Errorf("%w; a Cluster needs %s", err, wire.ClusterCommands)
	} else if err != nil {
		return nil, err
	}
	own, moving := slotmap.Claims(nodes)
	next := &claim{server: c.Server, askedAt: now, claimed: slotsOf(slices.Concat(own, moving)), resting: slotsOf(own).Without(slotsOf(moving))}
	if next.sample = firstAmong(next.resting); len(next.sample) > 0 {
		next.key = s.service.RecordKey + wire.SlotTag(next.sample[0])
	} else if was := s.claims.latest.Load(); was != nil {
		next.sample = was.sample
	}
	t := s.service
	t.fleet.Locked(func(now time.Duration) {
		was := s.claims.latest.Swap(next)
		if was == nil || !slices.Equal(was.resting, next.resting) || !slices.Equal(was.claimed, next.claimed) {
			t.surveyed = false
		}
		s.claims.survey.CompareAndSwap(nil, &failover.Survey{AsOf: longAgo})
		s.answeredAt.Store(int64(next.askedAt))
		t.survey(now)
	})
	return next, nil
}

func slotsOf(ranges []slotmap.Range) failover.Slots {
	spans := make([]failover.Span, len(ranges))
	for i, r := range ranges {
		spans[i] = failover.Span{First: r.First, Last: r.Last}
	}
	return failover.NewSlots(spans...)
}

// firstAmong returns the first few of some slots, in an order that is scattered over all.
// So few of the slots that come and go change a shard's first, which holds its record. The
// order is part of the stored format.
func firstAmong(slots failover.Slots) (first []int) {
	const start, stride, few = 8191, 10127, 16 // the stride is odd, and near the golden section
	for i := 0; i < wire.SlotCount && len(first) < few; i++ {
		if slot := (start + i*stride) % wire.SlotCount; slots.Has(slot) {
			first = append(first, slot)
		}
	}
	return first
}

// survey tells each shard which of its slots are at rest. It leaves out the primaries that
// do not answer, or one client's old knowledge could cool slots for all.
func (t *Topology) survey(now time.Duration) {
	asOf, wantedFrom := now, longAgo
	for _, s := range t.shards {
		latest := s.claims.latest.Load()
		counts := latest != nil && now-time.Duration(s.answeredAt.Load()) < failover.LeaseTime
		if t.surveyed = t.surveyed && counts == s.claims.counted; counts {
			asOf = min(asOf, latest.askedAt)
		}
		s.claims.counted, wantedFrom = counts, max(wantedFrom, time.Duration(s.claims.wantedFrom.Load()))
	}
	for _, s := range t.shards {
		s.askForClaims(wantedFrom)
		latest := s.claims.latest.Load()
		if latest == nil {
			continue
		}
		next := failover.Survey{AtRest: s.claims.survey.Load().AtRest, AsOf: min(asOf, latest.askedAt)}
		if !t.surveyed {
			next.AtRest = t.atRest(s, latest)
		} else if next.AsOf == s.claims.survey.Load().AsOf {
			continue
		}
		s.claims.survey.Store(&next)
	}
	t.surveyed = true
}

func (t *Topology) atRest(s *shard, own *claim) failover.Slots {
	slots := own.resting
	for _, other := range t.shards {
		if other != s && other.claims.counted {
			slots = slots.Without(other.claims.latest.Load().claimed)
		}
	}
	return slots
}

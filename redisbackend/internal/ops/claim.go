package ops

import (
	"context"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/format"
	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/routing"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/store"
)

// stepSlice is the number of keys that a call has under way at once. A step takes
// a server many times as long as a read, and has no more time.
const stepSlice = 512

// A pendingStep is a step on its way.
type pendingStep struct {
	link.Step
	owner  int // negative if it cannot be sent
	ticket link.StepTicket
}

// Claim implements [store.Coordinator].
func (ns *namespace) Claim(ctx context.Context, token store.Token, keys []string, found []store.Found) error {
	return ns.takeSteps(ctx, link.Claim, token, len(keys),
		func(i int) string { return keys[i] },
		func(i int, s *link.Step, _ routing.Route) { s.Seen = found[i].Seen },
		func(i int, outcome link.Outcome) {
			if outcome == link.Done {
				found[i].Loading = token
			} else if outcome != link.Declined {
				found[i].State = store.Unreachable
			}
		})
}

// Renew implements [store.Coordinator].
func (ns *namespace) Renew(ctx context.Context, token store.Token, keys []string) error {
	return ns.takeSteps(ctx, link.Renew, token, len(keys), func(i int) string { return keys[i] }, nil, nil)
}

// Release implements [store.Coordinator].
func (ns *namespace) Release(ctx context.Context, token store.Token, keys []string) error {
	return ns.takeSteps(ctx, link.Release, token, len(keys), func(i int) string { return keys[i] }, nil, nil)
}

// Fill implements [store.Coordinator].
func (ns *namespace) Fill(ctx context.Context, token store.Token, fills []store.Fill) error {
	c, answered := ns.client, true
	var room link.Arena
	err := ns.takeSteps(ctx, link.Fill, token, len(fills),
		func(i int) string { return fills[i].Key },
		func(i int, s *link.Step, route routing.Route) {
			f := &fills[i]
			if millis := c.Format.Life(f.TTL); millis != 0 {
				s.Value, s.Millis = ns.cache.Encode(&room, &format.Entry{Value: f.Value, NotFound: f.NotFound, Millis: millis, Stamp: route.Stamp, Epoch: s.Epoch})
			}
		},
		func(i int, outcome link.Outcome) {
			if outcome != link.Declined {
				c.Tracker.Changed(ns.key(fills[i].Key))
			}
			answered = answered && outcome != link.Unknown
		})
	if answered {
		room.Release()
	}
	return err
}

// takeSteps applies a verb to n keys, with one attempt each. Complete, unless it
// is nil, adds to a step what only its verb has; report hears every outcome.
func (ns *namespace) takeSteps(ctx context.Context, verb link.Verb, token store.Token, n int,
	key func(i int) string, complete func(i int, s *link.Step, route routing.Route), report func(i int, outcome link.Outcome),
) error {
	c := ns.client
	scratch := borrowScratch()
	defer scratch.release()
	slice := c.slice(stepSlice)
	for start := 0; start < n; start += slice {
		steps := resize(&scratch.steps, min(n-start, slice))
		t, err := c.planReads(ctx, func(t *topology.Table, now time.Duration) (renewing bool) {
			for i := range steps {
				p, k := &steps[i], ns.key(key(start+i))
				route := c.readRoute(t, now, k)
				if p.owner = route.Owner; p.owner < 0 {
					renewing = renewing || route.Verdict == routing.Renewing
					continue
				}
				p.Step = link.Step{
					Change: link.Change{Key: k}, Verb: verb, Token: token,
					Stamp: route.Stamp, Shape: ns.cache.Shape, Epoch: t.Epoch, Floor: t.Floor(k.Text, route.Stamp),
				}
				if complete != nil {
					complete(start+i, &p.Step, route)
				}
			}
			return renewing
		})
		if err == nil {
			sendSteps(ctx, t, scratch, steps)
		}
		for i := range steps {
			var outcome link.Outcome
			if p := &steps[i]; p.ticket.Valid() {
				if outcome, _ = p.ticket.Wait(ctx); outcome == link.NoRoom { // any error leaves it unknown
					t.Owners[p.owner].Node.Stats.RefusedWrites.Add(1)
				}
			}
			if report != nil {
				report(start+i, outcome)
			}
		}
	}
	return c.loop.Err(ctx)
}

func sendSteps(ctx context.Context, t *topology.Table, scratch *scratch, steps []pendingStep) {
	for owner, group := range scratch.groupByOwner(len(t.Owners), len(steps), func(i int) int { return steps[i].owner }) {
		if l := t.Link(owner); l != nil && len(group) > 0 {
			// After an error the remaining steps have no ticket.
			_ = l.Steps.AddAll(ctx, len(group),
				func(i int) (link.Step, int) { s := &steps[group[i]].Step; return *s, s.Size() },
				func(i int, ticket link.StepTicket) { steps[group[i]].ticket = ticket })
		}
	}
}

package service

import (
	"slices"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// assign returns the shard of each owner, and aims it at that owner's server.
func (t *Topology) assign(now time.Duration, inner *topology.Table) []*shard {
	if !slices.EqualFunc(t.shards, inner.Owners, func(s *shard, o topology.Owner) bool { return s.node() == o.Node }) {
		t.reassign(now, inner)
	}
	for i, o := range inner.Owners {
		t.shards[i].aim(target{o.Node, o.Server})
	}
	return t.shards[:len(inner.Owners)]
}

// reassign puts the owners' shards first, in their order. A shard holds what this client
// knows of its slots' writes, so it follows the bulk of them. Its old server may still be
// an owner: one that was importing a slot from it does not hear of that slot's failover.
func (t *Topology) reassign(now time.Duration, inner *topology.Table) {
	assigned, left := make([]*shard, len(inner.Owners)), slices.Clone(t.shards)
	present := func(s *shard) int {
		return slices.IndexFunc(inner.Owners, func(o topology.Owner) bool { return o.Node == s.node() })
	}
	heir := func(s *shard) int { return s.heir(now, inner) }
	staying := func(s *shard) int {
		if at := present(s); at == heir(s) {
			return at
		}
		return -1
	}
	for _, place := range []func(*shard) int{staying, heir, present} {
		left = slices.DeleteFunc(left, func(s *shard) bool {
			at := place(s)
			if at < 0 || assigned[at] != nil {
				return false
			}
			assigned[at] = s
			return true
		})
	}
	for i := range assigned {
		if assigned[i] == nil {
			assigned[i] = t.startShard(now)
		}
	}
	for _, s := range left {
		if s.aim(target{}); inner.Partial { // its slots may yet find an owner
			assigned = append(assigned, s)
		} else {
			s.stop()
		}
	}
	t.shards, t.surveyed = assigned, t.surveyed && slices.Equal(assigned, t.shards)
}

// heir returns the owner that has three quarters of the shard's slots, or -1.
func (s *shard) heir(now time.Duration, inner *topology.Table) int {
	c := s.claims.latest.Load()
	if c == nil {
		return -1
	}
	counts := map[int]int{}
	for _, slot := range c.sample {
		owner := inner.Route(now, wire.Key{Text: wire.SlotTag(slot)}).Owner
		if counts[owner]++; 4*counts[owner] >= 3*len(c.sample) {
			return owner
		}
	}
	return -1
}

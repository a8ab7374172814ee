package remote

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/load"
	"github.com/shardcache/shardcache/store"
)

const (
	// probeEvery is how soon a tier notices that the store is back.
	probeEvery = 200 * time.Millisecond
	// maxProbedKeys is enough to meet each node that is out of reach.
	maxProbedKeys = 16
	// leaseGrain is how much sooner a copy with no guard may lapse, so that it can share a lease.
	leaseGrain = store.MaxLag / 16
)

// An outage lets a tier's copies answer after their leases have run out, while the store
// is out of reach. Any of them may have missed a notice, so all go when it is back.
type outage[K comparable, V any] struct {
	tier *tier[K, V]
	// unguarded is the Meta of the latest copy with no guard.
	unguarded atomic.Pointer[engine.Meta]

	mu sync.Mutex
	// probed holds the texts of some keys that were out of reach, and when a copy of each
	// could last be served. A probe is planned while it is not nil.
	probed map[string]expiry.Time
}

// metaUntil returns a Meta whose lease runs out at end, or a little before.
func (o *outage[K, V]) metaUntil(end expiry.Time) *engine.Meta {
	clock, meta := o.tier.entries.Clock(), o.unguarded.Load()
	if meta != nil {
		if early := end.Sub(clock.EndOf(meta.Lease)); 0 <= early && early < leaseGrain {
			return meta
		}
	}
	meta = &engine.Meta{Lease: new(expiry.Lease)}
	meta.Lease.Extend(clock.Wall(end))
	o.unguarded.Store(meta)
	return meta
}

// answer gives a request its lapsed copy if the store is offline, and otherwise drops that copy.
func (o *outage[K, V]) answer(r *load.Request[K, V], k *keyState, offline bool, removed *engine.Removals[K, V]) bool {
	c, clock := o.tier.cache, o.tier.entries.Clock()
	e, found := c.entries.Inspect(r.Key)
	now := clock.Now()
	if !found || e.Meta == nil || e.Meta.Lease == nil || e.Deadline <= now {
		return false
	}
	if !offline {
		if e.Meta.Lapsed(clock, now) && k.found.State != store.Unreachable {
			c.entries.Remove(r.Key, removed)
		}
		return false
	}
	end, vouched := e.Meta.LeasesEnd(clock)
	if end = end.Add(c.config.StaleIfOffline); !vouched || end <= now {
		return false
	}
	r.Value, r.Err, k.found.TTL = e.Value, load.ErrOf(e.Meta), min(e.Deadline, end).Sub(now)
	if c.offlineAnswers.Add(1); e.Meta.Lapsed(clock, now) {
		o.watch(k.text, end)
	}
	return true
}

func (o *outage[K, V]) watch(text string, end expiry.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.probed == nil {
		o.probed = map[string]expiry.Time{}
		time.AfterFunc(probeEvery, o.probe)
	}
	if len(o.probed) < maxProbedKeys {
		o.probed[text] = end
	}
}

// probe empties the tier once the store answers for all the probed keys. So one node's
// return takes nothing from the keys of another that is still away.
func (o *outage[K, V]) probe() {
	c := o.tier.cache
	o.mu.Lock()
	texts := slices.Collect(maps.Keys(o.probed))
	o.mu.Unlock()
	found := make([]store.Found, len(texts))
	open := c.entries.Err() == nil && c.namespace.Look(context.Background(), texts, found) == nil

	o.mu.Lock()
	defer o.mu.Unlock()
	now := c.now()
	for i, text := range texts {
		if found[i].State != store.Unreachable {
			delete(o.probed, text)
		}
	}
	if len(o.probed) == 0 {
		o.tier.Cleared()
	}
	maps.DeleteFunc(o.probed, func(_ string, end expiry.Time) bool { return end <= now || !open })
	if len(o.probed) == 0 {
		o.probed = nil
	} else {
		time.AfterFunc(probeEvery, o.probe)
	}
}

package load

import (
	"math/rand/v2"
	"time"

	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/expiry"
)

const (
	// A caller takes a stale value a tenth of its time before its deadline, within these
	// bounds. That leaves time to fetch the value and to use it.
	minMargin = 10 * time.Millisecond
	maxMargin = 100 * time.Millisecond

	// After each failure in a row, a key's loader rests for twice as long, within these
	// bounds, less a random share of up to half.
	minRest = 500 * time.Millisecond
	maxRest = 8 * time.Second
	// maxResting bounds the keys whose failures are remembered.
	maxResting = 1 << 17
)

// spareLoader answers with stale values, and starts no load, where the key's last
// load has just failed or MaxLoads is reached.
func (c *Call[K, V]) spareLoader() {
	g := c.group
	c.answerStale(false, func(r *Request[K, V]) bool {
		return r.Pending() && r.HasStale && (g.limiter.full() || g.backoff.resting(g.entries.Hash(r.Key)))
	})
}

// startPatience sets the time at which a caller with a stale value at hand stops waiting.
func (c *Call[K, V]) startPatience() {
	if !c.any(func(r *Request[K, V]) bool { return r.Pending() && r.HasStale }) {
		return
	}
	patience := c.group.config.StaleIfSlow
	deadline, bounded := c.Ctx.Deadline()
	if bounded {
		left := time.Until(deadline)
		if left -= min(max(left/10, minMargin), maxMargin, left/2); patience == 0 || left < patience {
			patience = left
		}
	}
	if bounded || patience > 0 {
		c.patience = time.After(patience)
	}
}

// stopWaiting answers the pending requests that have a stale value. Their loads go on.
func (c *Call[K, V]) stopWaiting() {
	for i := range c.Requests {
		// Its load may have ended during the wait for another key.
		if r := &c.Requests[i]; r.job.Load != nil && r.job.Load.Ended() {
			c.takeOutcome(r)
		}
	}
	c.answerStale(true, func(r *Request[K, V]) bool { return r.Pending() && r.HasStale })
}

// answerStale gives the chosen requests their stale values, where they still have one.
func (c *Call[K, V]) answerStale(waited bool, chosen func(*Request[K, V]) bool) {
	var requests []int
	for i := range c.Requests {
		if r := &c.Requests[i]; chosen(r) {
			requests, r.HasStale = append(requests, i), false
		}
	}
	if len(requests) == 0 || c.group.entries.Err() != nil {
		return
	}
	c.search.Stale(requests, waited, func(i int, value V) {
		r := &c.Requests[i]
		r.Value, r.Err, r.failed = value, nil, false
		r.leave()
		c.group.staleAnswers.Add(1)
	})
}

// A backoff remembers the keys whose loads fail while there is an older value to serve.
// It knows them by their hashes.
type backoff struct {
	failures engine.Map[uint64, streak]
}

// A streak is a key's failures in a row.
type streak struct {
	rest  time.Duration // the latest, without its jitter
	until expiry.Time
}

func newBackoff(loadTimeout time.Duration) *backoff {
	const shards = 4
	b := new(backoff)
	// A streak must outlast its rest and the load that follows.
	b.failures.Init(&engine.Config[uint64, streak]{Shards: shards, Bound: maxResting, TTL: 2*maxRest + min(loadTimeout, time.Hour)})
	return b
}

func (b *backoff) resting(key uint64) bool {
	s, found := b.failures.Get(key)
	return found && b.failures.Clock().Now() < s.until
}

func (b *backoff) failed(key uint64) {
	b.failures.Compute(key, func(s streak, _ bool) (streak, engine.Op) {
		s.rest = min(max(2*s.rest, minRest), maxRest)
		s.until = b.failures.Clock().Now().Add(s.rest - rand.N(s.rest/2))
		return s, engine.Store
	})
}

func (b *backoff) succeeded(key uint64) {
	if b.failures.Len() > 0 {
		b.failures.Delete(key)
	}
}

package remote

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/load"
	"github.com/shardcache/shardcache/store"
)

const (
	// A call that waits for another process looks again after a quarter of the
	// time that it has waited, within these bounds.
	minPoll = 2 * time.Millisecond
	maxPoll = 50 * time.Millisecond

	// maxClaimsAwaited allows for one takeover. A load that fails, or finds nothing,
	// answers only its own process, so without a limit all others would queue up.
	maxClaimsAwaited = 2

	// maxNestedWait is how long a loader waits for another process's load. That one may be
	// waiting for this one, which nobody can see from here.
	maxNestedWait = time.Second
)

// A search is the lookups of one loading call, and its choice of loads to wait for.
type search[K comparable, V any] struct {
	lookup[K, V]
	call  *load.Call[K, V]
	start expiry.Time
	looks int
}

// Search implements [load.Coordinator].
func (c *Cache[K, V]) Search(call *load.Call[K, V]) load.Search[V] {
	s, _ := c.searches.Get().(*search[K, V])
	if s == nil {
		s = new(search[K, V])
	}
	s.cache, s.loading, s.call, s.start = c, true, call, c.now()
	s.begin(call.Requests)
	return s
}

// End implements [load.Search].
func (s *search[K, V]) End() {
	c := s.cache
	*s = search[K, V]{}
	c.searches.Put(s)
}

// Find implements [load.Search].
func (s *search[K, V]) Find() {
	if s.looks++; s.looks > 1 {
		s.findAgain()
		return
	}
	s.look(s.call.Ctx)
	for i := range s.requests {
		if r := &s.requests[i]; r.Err == nil && s.cache.due(&s.keys[i].found) {
			s.call.Due = append(s.call.Due, r.Key)
		}
	}
}

// due reports whether a value wants a refresh that nobody has begun.
func (c *Cache[K, V]) due(found *store.Found) bool {
	return c.config.RefreshAfter > 0 && found.State == store.Present && found.Age >= c.config.RefreshAfter && found.Loading == 0
}

func (s *search[K, V]) findAgain() {
	// A first claim that was lost needs no pause: the winner may be in this process.
	pause := s.looks > 2
	for i := range s.requests {
		pause = pause || s.requests[i].Unassigned() && s.keys[i].found.Loading != 0
	}
	if pause && !s.call.Sleep(min(max(s.waited()/4, minPoll), maxPoll)) {
		return
	}
	s.look(s.call.Ctx)
	waited := s.waited()
	overdue := waited-store.TokenLife > s.cache.config.LoadTimeout // a sum could overflow
	for i := range s.requests {
		r, k := &s.requests[i], &s.keys[i]
		if !r.Unassigned() || r.Uncoordinated {
			continue
		}
		tooLong := k.claims > maxClaimsAwaited || s.call.Nested() && waited > maxNestedWait
		if overdue || tooLong && s.busyElsewhere(k) {
			r.Uncoordinated, k.gaveUp = true, true
		}
	}
}

func (s *search[K, V]) waited() time.Duration { return s.cache.now().Sub(s.start) }

func (s *search[K, V]) busyElsewhere(k *keyState) bool {
	_, ours := s.cache.claims.Load(claimedKey{k.found.Loading, k.text})
	return k.found.Loading != 0 && !ours
}

// Assign implements [load.Search].
func (s *search[K, V]) Assign() {
	for i := range s.requests {
		switch r, k := &s.requests[i], &s.keys[i]; {
		case !r.Unassigned():
		case r.Uncoordinated:
			var since *expiry.Time
			if k.gaveUp {
				since = &s.start
			}
			s.call.Reserve(i, s.cache.sharing(k.text, since))
		case k.found.Loading == 0:
			s.call.Join(i, s.pendingClaim(i))
		default:
			if job, ours := s.cache.claims.Load(claimedKey{k.found.Loading, k.text}); ours && !job.Load.Ended() {
				s.call.Join(i, job)
			}
		}
	}
}

// sharing says which uncoordinated loads of a key may be joined: none that began before
// since, if that is set. Such a load hears of no other process's writes, so it may be
// shared only for as long as a copy may lag. The version shows the writes of this
// process's other caches.
func (c *Cache[K, V]) sharing(text string, since *expiry.Time) load.Sharing[K, V] {
	return load.Sharing[K, V]{Version: c.namespace.Changes(text), Allows: func(l *load.Load[K, V]) bool {
		return !l.Refreshing && c.now() < l.Started().Add(store.MaxLag) && (since == nil || l.Started() >= *since)
	}}
}

// pendingClaim returns the job that is about to claim a request's key, which may be a new one.
func (s *search[K, V]) pendingClaim(request int) load.JobRef[K, V] {
	k := &s.keys[request]
	job, _ := s.cache.pendingClaims.Compute(k.text, func(job load.JobRef[K, V], found bool) (_ load.JobRef[K, V], remove bool) {
		if !found || job.Load.Ended() {
			job = s.call.AddJob(request)
			job.Load.Claim().(*claim[K, V]).want(job.Index, k)
		}
		return job, false
	})
	return job
}

// Stale implements [load.Search].
func (s *search[K, V]) Stale(requests []int, waited bool, answer func(int, V)) {
	var reachable []int
	var texts []string
	for _, i := range requests {
		if k := &s.keys[i]; k.found.State != store.Unreachable {
			reachable, texts = append(reachable, i), append(texts, k.text)
		}
	}
	found, recall := make([]store.Found, len(texts)), !waited
	if waited && len(texts) > 0 {
		err := s.cache.namespace.Look(s.call.Ctx, texts, found)
		// With no time for another look, what this call saw earlier is the best there is.
		if recall = errors.Is(err, context.DeadlineExceeded); err != nil && !recall {
			return
		}
	}
	for n, i := range reachable {
		if k := &s.keys[i]; recall && k.changes == s.cache.namespace.Changes(k.text) {
			found[n] = store.Found{State: k.found.State, Value: bytes.Clone(k.found.Value)} // a codec may change them
		} else if recall {
			continue
		}
		if found[n].State == store.Stale || found[n].State == store.Present && !recall {
			if value, ok, _ := s.cache.decode(found[n].Value); ok {
				answer(i, value)
			}
		}
	}
}

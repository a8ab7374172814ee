package load

import (
	"github.com/shardcache/shardcache/internal/engine"
)

// Loads in one process find each other through the engine's reservations. A write
// cancels its key's reservation, so no later call joins that load, and its value is
// not stored.

// Sharing limits the reserved loads that a caller may join. The zero value allows all.
type Sharing[K comparable, V any] struct {
	// Version must be what it was when the load reserved the key.
	Version uint32
	// Allows, if not nil, runs under the shard's lock.
	Allows func(*Load[K, V]) bool
}

func (s Sharing[K, V]) admits(held engine.Reservation) bool {
	l, _ := held.Owner.(*Load[K, V])
	return l != nil && !l.Ended() && held.Version == s.Version && (s.Allows == nil || s.Allows(l))
}

func (j JobRef[K, V]) reservation(version uint32) engine.Reservation {
	j.get().Reserved = true
	return engine.Reservation{Owner: j.Load, Index: int32(j.Index), Version: version}
}

// Reserve joins a request to the load that has reserved its key, or reserves the key
// for a new job. If a value has arrived meanwhile, it takes that.
func (c *Call[K, V]) Reserve(request int, sharing Sharing[K, V]) {
	r := &c.Requests[request]
	var job JobRef[K, V]
	value, meta, found := c.group.entries.Reserve(r.Key, true, func(held engine.Reservation) (engine.Reservation, bool) {
		// Joining a load that waits for the caller reports the cycle, where a new one would repeat it.
		if l, _ := held.Owner.(*Load[K, V]); sharing.admits(held) || l != nil && c.parent != nil && l.waitsFor(c.parent) {
			job = JobRef[K, V]{l, int(held.Index)}
			return held, false
		}
		job = c.AddJob(request)
		job.get().Wanted = true
		return job.reservation(sharing.Version), true
	})
	if found {
		r.Value, r.Err = value, ErrOf(meta)
	} else {
		c.Join(request, job)
	}
}

// Reserve makes a job wanted, unless its key has a value or another load in this process.
func (j JobRef[K, V]) Reserve(sharing Sharing[K, V]) {
	j.Load.group.entries.Reserve(j.get().Key, true, func(held engine.Reservation) (engine.Reservation, bool) {
		if sharing.admits(held) {
			return held, false
		}
		j.get().Wanted = true
		return j.reservation(sharing.Version), true
	})
}

// Commit stores the outcomes of reserved jobs in the process, and frees their keys.
// admit, if not nil, may change or refuse each write.
func (l *Load[K, V]) Commit(admit func(key K, d engine.Draft) (engine.Draft, bool)) {
	entries := l.group.entries
	var removed engine.Removals[K, V]
	defer entries.Notify(&removed) // after all the keys are free, as a listener may ask for one
	for i := range l.Jobs {
		job := &l.Jobs[i]
		if !job.Reserved {
			continue
		}
		var d engine.Draft
		notFound, ttl, ok := l.Outcome(job)
		if notFound {
			d = entries.DraftAbsent(job.Key, ttl)
		} else if ok {
			d = entries.Draft(job.Key, &job.Value, ttl)
		}
		if job.Tagging != nil {
			entries.Tag(&d, job.Tagging.Tags)
		}
		if ok && admit != nil {
			d, ok = admit(job.Key, d)
		}
		if ok {
			entries.Commit(job.Key, l, l.Refreshing, &job.Value, d, &removed)
		} else {
			entries.Cancel(job.Key, l)
		}
	}
}

// CancelReservations frees the keys of a load that stores nothing.
func (l *Load[K, V]) CancelReservations() {
	for i := range l.Jobs {
		if job := &l.Jobs[i]; job.Reserved {
			l.group.entries.Cancel(job.Key, l)
		}
	}
}

// inProcess coordinates a cache whose entries are all in the engine. A reservation is
// all that a load needs there.
type inProcess[K comparable, V any] struct{}

func (inProcess[K, V]) Search(c *Call[K, V]) Search[V] { return localSearch[K, V]{c} }

func (inProcess[K, V]) Claim(l *Load[K, V]) Claim { return localClaim[K, V]{l} }

type localSearch[K comparable, V any] struct{ call *Call[K, V] }

func (s localSearch[K, V]) Find() {
	g := s.call.group
	if g.config.StaleIfError == 0 {
		return
	}
	for i := range s.call.Requests {
		if r := &s.call.Requests[i]; r.Unassigned() {
			_, _, r.HasStale = g.entries.Stale(r.Key)
		}
	}
}

func (s localSearch[K, V]) Assign() {
	for i := range s.call.Requests {
		if s.call.Requests[i].Unassigned() {
			s.call.Reserve(i, Sharing[K, V]{})
		}
	}
}

func (s localSearch[K, V]) Stale(requests []int, _ bool, answer func(int, V)) {
	for _, i := range requests {
		if value, _, found := s.call.group.entries.Stale(s.call.Requests[i].Key); found {
			answer(i, value)
		}
	}
}

func (localSearch[K, V]) End() {}

type localClaim[K comparable, V any] struct{ load *Load[K, V] }

func (c localClaim[K, V]) Acquire() {
	for i := range c.load.Jobs {
		c.load.Jobs[i].Wanted = true
	}
}

func (localClaim[K, V]) Decided() <-chan struct{} { return nil }

func (c localClaim[K, V]) Finish() { c.load.Commit(nil) }

func (localClaim[K, V]) Release() {}

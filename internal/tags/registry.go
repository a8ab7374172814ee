package tags

import (
	"sync"
	"sync/atomic"
	"weak"

	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/expiry"
)

const (
	stripes = 64
	// generation makes a registry remember about the latest 32,768 tags at the least.
	generation = 512
)

// RegistryBytes is what a registry takes for each tag: a weak pointer's handle, and a slot
// in a map that is about two thirds full.
const RegistryBytes = 16 + 26

// A registry finds the engine.Tag that a process's entries share for each tag. It holds
// them weakly, so its size follows those entries. The zero value is ready for use.
type registry struct {
	// changing makes changes take turns. A change is numbered last+1 while it is under
	// way, so work that begins before it is complete counts as older.
	changing sync.Mutex
	last     atomic.Uint64
	stripes  [stripes]stripe
	sweeping sync.Once
}

type stripe struct {
	mu   sync.Mutex
	tags map[id]weak.Pointer[engine.Tag]
	// changes has the number of each tag's latest change.
	changes history[struct{}]
	// served has the changes that ended a version while entries could be served under it.
	served history[service]
}

// A service is the last version of a tag that was served, and the change that ended the one before.
type service struct{ version, earlier uint64 }

func (r *registry) position() uint64 { return r.last.Load() }

func (r *registry) lock(id id) *stripe {
	s := &r.stripes[id%stripes]
	s.mu.Lock()
	return s
}

// invalidate suspends tags. Unless learn finds that their versions still stand, that is for good.
func (r *registry) invalidate(ids ...id) {
	r.change(func(number uint64) {
		for _, id := range ids {
			s := r.lock(id)
			s.suspend(id, number)
			s.changes.put(id, number, struct{}{})
			s.mu.Unlock()
		}
	})
}

func (r *registry) invalidateAll() {
	r.change(func(number uint64) {
		for i := range r.stripes {
			s := r.lock(id(i))
			for id := range s.tags {
				s.suspend(id, number)
			}
			s.changes.forgotten = number
			s.mu.Unlock()
		}
	})
}

func (r *registry) change(apply func(number uint64)) {
	r.changing.Lock()
	defer r.changing.Unlock()
	apply(r.last.Load() + 1)
	r.last.Add(1)
}

func (s *stripe) suspend(id id, number uint64) {
	tag := s.tags[id].Value()
	if tag == nil || tag.Suspended() {
		return
	}
	if tag.Suspend(); tag.Version == 0 {
		return // no store is behind it, so it cannot have lagged
	}
	at, last := s.served.get(id)
	if last.version != tag.Version {
		last = service{tag.Version, at}
	}
	s.served.put(id, number, last)
}

// bind returns a tag that holds until it is invalidated, or nil if that happened after a position.
func (r *registry) bind(id id, since uint64) *engine.Tag {
	s := r.lock(id)
	defer s.mu.Unlock()
	if at, _ := s.changes.get(id); at > since {
		return nil
	}
	tag := s.tags[id].Value()
	if tag == nil || tag.Suspended() {
		tag = r.add(id, 0)
		tag.Vouch(engine.Forever)
	}
	return tag
}

// has reports whether some entry may still carry a tag.
func (r *registry) has(id id) bool {
	s := r.lock(id)
	defer s.mu.Unlock()
	return s.tags[id].Value() != nil
}

// current returns the tag of a version, if that is known to stand.
func (r *registry) current(id id, version uint64) *engine.Tag {
	s := r.lock(id)
	defer s.mu.Unlock()
	if tag := s.tags[id].Value(); tag != nil && tag.Version == version && tag.Holds() {
		return tag
	}
	return nil
}

// learn records the version that a look found, or with zero that it found none. The look
// began at a position. A notice can overtake its reply, and then the tag stays suspended.
func (r *registry) learn(id id, version uint64, lease *expiry.Lease, since uint64) *engine.Tag {
	s, tag := r.retire(id, version)
	defer s.mu.Unlock()
	if version == 0 {
		return nil
	}
	if tag == nil || tag.Version != version {
		tag = r.add(id, version)
	}
	if at, _ := s.changes.get(id); at <= since {
		tag.Vouch(lease)
	}
	return tag
}

// retire suspends a tag unless it has this version. It returns the tag, if any, with its stripe locked.
func (r *registry) retire(id id, version uint64) (*stripe, *engine.Tag) {
	for {
		s := r.lock(id)
		tag := s.tags[id].Value()
		if tag == nil || tag.Version == version || tag.Suspended() {
			return s, tag
		}
		s.mu.Unlock()
		r.change(func(number uint64) {
			defer r.lock(id).mu.Unlock()
			if s.tags[id].Value() == tag {
				s.suspend(id, number)
			}
		})
	}
}

// servedOther reports whether the process may have served an entry under another version
// of a tag after a position. A loader that read such an entry has made a stale value of it.
func (r *registry) servedOther(id id, version, since uint64) bool {
	s, _ := r.retire(id, version)
	defer s.mu.Unlock()
	at, last := s.served.get(id)
	return last.earlier > since || last.version != version && at > since
}

// add needs the id's stripe locked.
func (r *registry) add(id id, version uint64) *engine.Tag {
	r.sweeping.Do(func() { sweepAfterCollection(weak.Make(r)) })
	s, tag := &r.stripes[id%stripes], &engine.Tag{Version: version}
	if s.tags == nil {
		s.tags = map[uint64]weak.Pointer[engine.Tag]{}
	}
	s.tags[id] = weak.Make(tag)
	return tag
}

// A history keeps a numbered event for each of the latest tags, in two generations.
type history[T any] struct {
	recent, older map[id]event[T]
	// aged is the highest number in older, and forgotten the highest that may be in neither.
	latest, aged, forgotten uint64
}

type event[T any] struct {
	detail T
	number uint64
}

func (h *history[T]) put(id id, number uint64, detail T) {
	if h.recent == nil || len(h.recent) >= generation {
		h.forgotten, h.aged = max(h.forgotten, h.aged), h.latest
		h.recent, h.older = map[uint64]event[T]{}, h.recent
	}
	h.recent[id], h.latest = event[T]{detail, number}, max(h.latest, number)
}

// get returns a tag's latest event, or a number that it cannot be later than.
func (h *history[T]) get(id id) (number uint64, detail T) {
	e, found := h.recent[id]
	if !found {
		e = h.older[id]
	}
	return max(e.number, h.forgotten), e.detail
}

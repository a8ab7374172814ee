package tags

import (
	"sync"
	"time"

	"github.com/shardcache/shardcache/internal/expiry"
)

// A tier keeps a loaded value for a moment even if its tags could not be checked. That copy
// has no versions, and hears of no other process's invalidations. A value that a loader made
// of it would be as stale, and would stay in the store for its whole life.

// unchecked knows until when such copies may be served, by their tags.
type unchecked struct {
	clock expiry.Clock

	mu   sync.Mutex
	ends history[struct{}] // numbered by expiry.Time
}

// add notes the copy of a write. A value that is made of it carries all its tags, so those
// that were out of reach are enough. Loads with only the others go on being stored.
func (u *unchecked) add(w *Write, life time.Duration) {
	if life <= 0 {
		return
	}
	var unreached []id
	for n, version := range w.versions {
		if version == 0 {
			unreached = append(unreached, w.ids[n])
		}
	}
	if unreached == nil {
		unreached = w.ids
	}
	end := uint64(max(u.clock.Now().Add(life), 0))
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, id := range unreached {
		other, _ := u.ends.get(id)
		u.ends.put(id, max(end, other), struct{}{})
	}
}

// servedAfter reports whether a copy with a tag may have been served after a time.
func (u *unchecked) servedAfter(id id, at expiry.Time) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	end, _ := u.ends.get(id)
	return end > uint64(max(at, 0))
}

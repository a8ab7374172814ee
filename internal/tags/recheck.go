package tags

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// A notice may mean only that a record was prolonged. A tier finds that out with its next
// look. A cache with no store of its own makes none, and would lose the tag's entries.

// A recheck is the suspended tags whose records are to be looked at again.
type recheck struct {
	// wanted says that the space has such a cache.
	wanted atomic.Bool

	mu sync.Mutex
	// due is not nil while a goroutine sees to it.
	due map[id]struct{}
}

func (r *records) recheckLater(tag id) {
	c := &r.recheck
	if !c.wanted.Load() || !r.known.has(tag) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.due == nil {
		c.due = map[id]struct{}{}
		go r.recheckAll()
	}
	c.due[tag] = struct{}{}
}

func (r *records) recheckAll() {
	for c := &r.recheck; ; {
		c.mu.Lock()
		ids := slices.Collect(maps.Keys(c.due))
		if clear(c.due); len(ids) == 0 {
			c.due = nil
			c.mu.Unlock()
			return
		}
		c.mu.Unlock()
		_, _, _ = r.look(context.Background(), ids, true) // after a failure the tags stay suspended
	}
}

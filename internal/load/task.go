package load

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/shardcache/shardcache/internal/flight"
)

// A task is the part of a load that does not depend on its cache's types, since a
// loader may call any cache. It is the loader's context, by which such a call finds it.
type task struct {
	flight.Flight
	limiter *limiter
	// place is guarded by the limiter, and nil without one.
	place *place
	// waits are the loads that the loader waits for. They are guarded by graph.
	waits []*edge
}

type taskKey struct{}

// Value implements [context.Context].
func (t *task) Value(key any) any {
	if key == (taskKey{}) {
		return t
	}
	return t.Flight.Value(key)
}

// taskOf returns the load whose loader was given ctx, or a parent of ctx.
func taskOf(ctx context.Context) *task {
	t, _ := ctx.Value(taskKey{}).(*task)
	return t
}

// An edge is a loader's wait for one key of another load.
type edge struct {
	to  *task
	key any
}

// graph guards the edges of all caches. Only calls from inside loaders take it.
var graph sync.Mutex

// beginWait records an edge from t, or returns an error if that would close a cycle.
func (t *task) beginWait(e *edge) error {
	graph.Lock()
	path, cyclic := e.to.pathLocked(t, nil)
	if !cyclic {
		t.waits = append(t.waits, e)
	}
	graph.Unlock()
	if !cyclic {
		return nil
	}
	// The last key on the path is the one of t's that the others wait for.
	keys := append([]any{e.key}, path...)
	var cycle strings.Builder
	fmt.Fprint(&cycle, keys[len(keys)-1])
	for _, key := range keys {
		fmt.Fprintf(&cycle, " -> %v", key)
	}
	return fmt.Errorf("%w, as loaders ask for keys in a cycle: %s", ErrCycle, cycle.String())
}

func (t *task) endWait(e *edge) {
	graph.Lock()
	defer graph.Unlock()
	i := slices.Index(t.waits, e)
	t.waits = slices.Delete(t.waits, i, i+1)
}

// waitsFor reports whether t is other, or cannot finish before it.
func (t *task) waitsFor(other *task) bool {
	graph.Lock()
	defer graph.Unlock()
	_, found := t.pathLocked(other, nil)
	return found
}

// pathLocked returns the keys by which t waits for target. seen may be nil.
func (t *task) pathLocked(target *task, seen map[*task]bool) (keys []any, found bool) {
	if t.Ended() {
		return nil, false
	}
	if t == target || len(t.waits) == 0 || seen[t] {
		return nil, t == target
	}
	if seen == nil {
		seen = map[*task]bool{}
	}
	seen[t] = true
	for _, e := range t.waits {
		if keys, found := e.to.pathLocked(target, seen); found {
			return slices.Insert(keys, 0, e.key), true
		}
	}
	return nil, false
}

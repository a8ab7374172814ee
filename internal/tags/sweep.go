package tags

import (
	"maps"
	"runtime"
	"weak"

	"github.com/shardcache/shardcache/internal/engine"
)

// A stripe is swept if a sample shows that an eighth of its tags are dead. The work thus
// follows the tags that die, and a registry at rest costs a collection only the samples.
const (
	sampleSize = 16
	deadShare  = 8
)

// sweepAfterCollection sweeps a registry after each garbage collection, since that is when
// tags die. It ends with the registry.
func sweepAfterCollection(r weak.Pointer[registry]) {
	runtime.AddCleanup(new(*byte), func(r weak.Pointer[registry]) {
		if alive := r.Value(); alive != nil {
			go func() { // the program's other cleanups must not wait
				for i := range alive.stripes {
					alive.stripes[i].sweep()
				}
				sweepAfterCollection(r)
			}()
		}
	}, r)
}

// sweep drops the tags that no entry holds.
func (s *stripe) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.worthSweeping() {
		return
	}
	maps.DeleteFunc(s.tags, func(_ id, tag weak.Pointer[engine.Tag]) bool { return tag.Value() == nil })
	kept := make(map[id]weak.Pointer[engine.Tag], len(s.tags)) // a map never shrinks by itself
	maps.Copy(kept, s.tags)
	s.tags = kept
}

// worthSweeping takes its sample from where a range over the map starts, which is random.
func (s *stripe) worthSweeping() bool {
	sampled, dead := 0, 0
	for _, tag := range s.tags {
		if tag.Value() == nil {
			dead++
		}
		if sampled++; sampled == sampleSize {
			break
		}
	}
	return dead > 0 && dead*deadShare >= sampled
}

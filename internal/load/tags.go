package load

import (
	"time"

	"github.com/shardcache/shardcache/internal/engine"
)

// Nobody knows a value's tags until its loader has returned. So an invalidation cannot
// cancel a load as a write does, and callers go on joining it. Each finds out at the end
// whether the outcome is new enough for it, by the order of the group's events.

// A Tagger gives the outcomes of loads their tags.
type Tagger[K comparable, V any] interface {
	// Begin is called before the loader, and settle after it. That sets the Tagging of
	// each job that has an outcome.
	Begin(l *Load[K, V]) (settle func())
}

// A Tagging is what a Tagger made of a job's outcome.
type Tagging struct {
	// TTL is the outcome's, which the tags have been made to outlast.
	TTL time.Duration
	// Current says that none of the tags was invalidated between Begin and settle.
	Current bool
	// Dropped says that the outcome must not be stored.
	Dropped bool
	// Tags go with an entry in the process. Header goes with one in a store, which must have it.
	Tags   []*engine.Tag
	Header []byte

	// asOf is an event before which the outcome reflects every invalidation.
	asOf uint64
}

// UseTagger must be called before the first load.
func (g *Group[K, V]) UseTagger(tagger Tagger[K, V]) { g.tagger = tagger }

// beginTagging returns what must be called once the loader has returned.
func (l *Load[K, V]) beginTagging() (settle func()) {
	g := l.group
	began, tag := g.events.Add(1), g.tagger.Begin(l)
	return func() {
		checked := g.events.Add(1)
		tag()
		for i := range l.Jobs {
			if t := l.Jobs[i].Tagging; t != nil {
				if t.asOf = began; t.Current {
					t.asOf = checked
				}
			}
		}
	}
}

// tooOldFor reports whether an outcome may have been invalidated before a call that began
// after an event. The call then looks again, and the next load is new enough.
func (j *Job[K, V]) tooOldFor(event uint64) bool { return j.Tagging != nil && j.Tagging.asOf <= event }

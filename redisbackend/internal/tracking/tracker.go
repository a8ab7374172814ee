// Package tracking tells local tiers when their copies are out of date. It passes
// on this process's own writes, and the notices of Redis's client tracking.
//
// A copy is valid while its [store.Guard] holds. A [Feed] confirms its guards for
// as long as it hears a node's notices, and revokes them when keys may have moved.
package tracking

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"github.com/puzpuzpuz/xsync/v3"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// Config says how a [Tracker] reads the servers' notices.
type Config struct {
	// KeyOf returns the key that a notice for a stored key is about.
	KeyOf func(stored string) wire.Key
	// MaxPrefixSize is zero if a key's prefix can be told from the key. Otherwise any
	// colon within it may end a prefix, and the empty prefix takes in all keys.
	MaxPrefixSize int
	Logger        *slog.Logger
}

// A Tracker holds the listeners and the feeds of one backend. It is safe for
// concurrent use.
type Tracker struct {
	fleet  *topology.Fleet
	config Config
	feeds  *xsync.MapOf[*link.Node, *Feed]
	denied atomic.Bool // that a node denies tracking has been logged

	mu sync.Mutex // for replacing listeners
	// listeners is replaced, never changed.
	listeners atomic.Pointer[listeners]

	// changes counts the notices, heard by a listener or not, by the hash of their
	// keys. clears counts those for all keys.
	changes [changeStripes]atomic.Uint32
	clears  atomic.Uint32
}

// changeStripes is enough that a write to one key seldom costs another a load.
const changeStripes = 4096

type listeners struct {
	byPrefix map[string][]*listener
	replaced chan struct{}
}

// A listener gives each call of Watch an identity, as a [store.Listener] may have none.
type listener struct{ store.Listener }

// New returns a tracker. The fleet must run Follow for each node.
func New(fleet *topology.Fleet, config Config) *Tracker {
	t := &Tracker{fleet: fleet, config: config, feeds: xsync.NewMapOf[*link.Node, *Feed]()}
	t.listeners.Store(&listeners{byPrefix: map[string][]*listener{}, replaced: make(chan struct{})})
	return t
}

// Watch tells l of changes to the keys with a prefix, until stop is called.
func (t *Tracker) Watch(prefix string, l store.Listener) (stop func()) {
	added := &listener{l}
	t.edit(prefix, func(list []*listener) []*listener { return append(list, added) })
	return func() {
		t.edit(prefix, func(list []*listener) []*listener {
			return slices.DeleteFunc(list, func(other *listener) bool { return other == added })
		})
	}
}

func (t *Tracker) edit(prefix string, edit func([]*listener) []*listener) {
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.listeners.Load()
	next := maps.Clone(old.byPrefix)
	if next[prefix] = edit(slices.Clone(next[prefix])); len(next[prefix]) == 0 {
		delete(next, prefix)
	}
	t.listeners.Store(&listeners{byPrefix: next, replaced: make(chan struct{})})
	close(old.replaced)
}

func (t *Tracker) changesOf(key string) *atomic.Uint32 {
	return &t.changes[xxhash.Sum64String(key)%changeStripes]
}

// Changes returns a count that grows whenever a key with this text changes.
func (t *Tracker) Changes(key string) uint32 { return t.changesOf(key).Load() + t.clears.Load() }

// Changed tells the listeners that a key may have changed.
func (t *Tracker) Changed(k wire.Key) {
	t.changesOf(k.Text).Add(1)
	byPrefix := t.listeners.Load().byPrefix
	if len(byPrefix) == 0 {
		return
	}
	for _, l := range byPrefix[k.Prefix] {
		l.Changed(k.Text)
	}
	if k.Prefix != "" {
		for _, l := range byPrefix[""] {
			l.Changed(k.String())
		}
		return
	}
	for i := range min(len(k.Text), t.config.MaxPrefixSize) {
		if k.Text[i] == ':' {
			for _, l := range byPrefix[k.Text[:i+1]] {
				l.Changed(k.Text[i+1:])
			}
		}
	}
}

// Cleared tells the listeners that all keys with a prefix may have changed.
func (t *Tracker) Cleared(prefix string) {
	t.clears.Add(1)
	byPrefix := t.listeners.Load().byPrefix
	for _, l := range slices.Concat(byPrefix[prefix], byPrefix[""]) {
		l.Cleared()
	}
}

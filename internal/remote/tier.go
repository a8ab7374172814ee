package remote

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/load"
	"github.com/shardcache/shardcache/store"
)

const (
	// changeStripes is enough that a change to one key seldom keeps the copy of
	// another from being made.
	changeStripes = 4096
	// maxQueued is how far OnRemove may fall behind before a tier stops taking copies.
	// What waits is then at most this and the tier's contents.
	maxQueued = 1024
)

// A tier keeps copies of remote entries in the process, and drops them when the
// store says that they have changed. Writes only drop copies; reads make them.
type tier[K comparable, V any] struct {
	cache   *Cache[K, V]
	entries *engine.Map[K, V]
	outage  *outage[K, V] // nil without StaleIfOffline
	stop    func()
	// unheard counts the copies that were not made, as no notice would reach them.
	unheard load.Faults
	// changes counts notices, by the hash of their keys, and clears counts those for
	// all keys. A notice can overtake the reply that it concerns, so a copy is
	// made only if their sum stood still from before the request.
	changes [changeStripes]atomic.Uint32
	clears  atomic.Uint32
	// metas are shared by the copies that differ in nothing but their guard. That saves
	// each an allocation, and each hit a cache miss.
	metas [256]atomic.Pointer[engine.Meta]
}

var metaSeed = maphash.MakeSeed()

func newTier[K comparable, V any](c *Cache[K, V]) *tier[K, V] {
	t := &tier[K, V]{cache: c, entries: c.entries}
	if c.config.StaleIfOffline > 0 {
		t.outage = &outage[K, V]{tier: t}
	}
	t.stop = sync.OnceFunc(c.namespace.Watch(t))
	return t
}

func (t *tier[K, V]) changesOf(key K) *atomic.Uint32 {
	return &t.changes[t.entries.Hash(key)%changeStripes]
}

func (t *tier[K, V]) version(key K) uint32 { return t.changesOf(key).Load() + t.clears.Load() }

// takes reports whether key, which has this text, may have a copy just now.
func (t *tier[K, V]) takes(key K, text string) bool {
	if t.entries.Queued() >= maxQueued {
		return false
	}
	decoded, err := t.cache.config.KeyCodec.DecodeKey(text)
	if err == nil && decoded == key {
		return true
	}
	t.unheard.Warn(t.entries.Log(), "shardcache: KeyCodec does not give a key back from its text, so the key has no local copy", "error", err)
	return false
}

// Changed implements [store.Listener]. The store's goroutine must neither wait nor call the
// store, and OnRemove may do both, so that is called in the background.
func (t *tier[K, V]) Changed(text string) {
	defer func() {
		// Some copy may now be out of date.
		if p := recover(); p != nil {
			t.entries.Log().Error("shardcache: KeyCodec panicked", "panic", p)
			t.Cleared()
		}
	}()
	key, err := t.cache.config.KeyCodec.DecodeKey(text)
	if err != nil {
		return // no copy relies on this text
	}
	t.changesOf(key).Add(1)
	var removed engine.Removals[K, V]
	t.entries.Remove(key, &removed)
	t.entries.NotifyLater(&removed)
}

// Cleared implements [store.Listener].
func (t *tier[K, V]) Cleared() {
	t.clears.Add(1)
	t.entries.ClearAndNotifyLater()
}

// copy puts the store's answer to a request in the tier. Its times count from when the
// store was asked, so the copy cannot outlive the original.
func (t *tier[K, V]) copy(r *load.Request[K, V], k *keyState, asked expiry.Time, removed *engine.Removals[K, V]) {
	if !t.takes(r.Key, k.text) {
		return
	}
	life, refreshAfter := max(k.found.TTL, 0), t.cache.config.RefreshAfter
	lease := (*expiry.Lease)(k.found.Guard)
	var d engine.Draft
	if r.Err != nil {
		d = t.entries.DraftAbsent(r.Key, life)
	} else {
		d = t.entries.Draft(r.Key, &r.Value, life)
	}
	t.entries.EndBy(&d, asked.Add(life))
	if r.Err == nil && refreshAfter > 0 {
		due := refreshAfter - k.found.Age
		if due <= 0 {
			// A loading call sees to that as it looks. Were the copy due at once, each hit
			// would ask the store again for as long as the refresh takes.
			due = min(refreshAfter, load.RefreshRetry)
		}
		d.RefreshAt(asked.Add(due))
	}
	if lease == nil {
		t.endUnguarded(&d, asked)
	} else {
		d.Lease(t.sharedMeta(lease))
	}
	t.entries.Tag(&d, k.tags)
	t.entries.StoreIf(r.Key, &r.Value, d, removed, func() bool { return t.version(r.Key) == k.version })
}

func (t *tier[K, V]) sharedMeta(lease *expiry.Lease) *engine.Meta {
	slot := &t.metas[maphash.Comparable(metaSeed, lease)%uint64(len(t.metas))]
	meta := slot.Load()
	if meta == nil || meta.Lease != lease {
		meta = &engine.Meta{Lease: lease}
		slot.Store(meta)
	}
	return meta
}

// endUnguarded limits a copy of which nobody will say when it goes out of date. It was
// read at the given time.
func (t *tier[K, V]) endUnguarded(d *engine.Draft, read expiry.Time) {
	end := read.Add(store.MaxLag)
	if t.outage != nil {
		// It stays for an outage, behind a lease that nobody extends.
		d.Lease(t.outage.metaUntil(end))
		end = end.Add(t.cache.config.StaleIfOffline)
	}
	t.entries.EndBy(d, end)
}

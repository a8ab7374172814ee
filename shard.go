package shardcache

import (
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/snapshot"
	"github.com/shardcache/shardcache/internal/tags"
)

// Local is a bounded map for use by many goroutines of one process. Its keys
// are spread over shards that share one capacity.
//
// A write is visible to every goroutine when it returns. Keys are compared with
// ==. As in a map, a key that holds an interface with an incomparable value
// causes a panic; a key that is not equal to itself, such as NaN, is never stored.
//
// An entry keeps alive all that its key and value point to. A key that is cut from a
// large string holds the whole string, so pass such a key through [strings.Clone].
type Local[K comparable, V any] struct {
	entries engine.Map[K, V]
	tagger  *tags.Tagger[K, V] // nil without Options.Tags
	// codecs are made only when needed, since a cache that is never saved may have
	// types that no codec takes.
	codecs func() (snapshot.Codecs[K, V], error)
}

// NewLocal returns an empty cache. A Local that is dropped without Close is
// collected like any other value.
func NewLocal[K comparable, V any](options Options[K, V]) (*Local[K, V], error) {
	if err := options.validateForLocal(); err != nil {
		return nil, err
	}
	l := new(Local[K, V])
	if err := l.init(&options); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Local[K, V]) init(options *Options[K, V]) error {
	config, err := options.engineConfig()
	if err != nil {
		return err
	}
	l.entries.Init(config)
	l.codecs = options.codecs
	if options.Tags != nil {
		l.tagger = tags.NewTagger(options.tagsConfig(), &l.entries)
	}
	return nil
}

// Get returns the value for key, unless it is absent or has expired. It takes
// no lock and allocates nothing.
func (l *Local[K, V]) Get(key K) (value V, found bool) {
	_, _, found = l.entries.Lookup(key, &value)
	return
}

// GetWithTTL is Get that also tells how long the entry has left if nothing touches it
// again, which is [NoExpiry] for one that does not expire.
func (l *Local[K, V]) GetWithTTL(key K) (value V, ttl time.Duration, found bool) {
	value, meta, ttl, found := l.entries.LookupWithTTL(key)
	if meta.IsAbsent() {
		return value, 0, false
	}
	return value, ttl, found
}

// Set stores value under key, with the TTL from [Options]. An entry over MaxBytes or
// MaxWeight, or with tags over the limits, is not stored, and removes the key's old value.
func (l *Local[K, V]) Set(key K, value V) {
	ttl := l.entries.TTLOf(key, &value)
	if l.tagger != nil {
		l.tagger.SetOrWarn(key, value, ttl)
		return
	}
	_ = l.entries.Set(key, &value, ttl) // to a Local, refusal is an early eviction
}

// SetWithTTL is Set with a TTL for this entry alone. A TTL of zero or less has
// run out already, so it removes the key; [NoExpiry] never does.
func (l *Local[K, V]) SetWithTTL(key K, value V, ttl time.Duration) {
	if l.tagger != nil {
		l.tagger.SetOrWarn(key, value, ttl)
		return
	}
	_ = l.entries.Set(key, &value, ttl)
}

// Delete removes key, and reports whether it had a value that had not expired.
func (l *Local[K, V]) Delete(key K) bool {
	return l.entries.Delete(key)
}

// Clear removes every entry that was stored before the call. It empties one
// shard at a time, so writes made during the call may stay.
func (l *Local[K, V]) Clear() {
	l.entries.Clear()
}

// Op is what [Local.Compute] does with a key.
type Op int

const (
	// Keep leaves the key as it is, present or not.
	Keep Op = iota
	// Store sets the returned value as Set would, with a fresh TTL.
	Store
	// Remove deletes the key.
	Remove
)

// Compute calls fn once with the key's value, and applies the result with no
// other write to the key in between. It returns the value that the key has
// afterwards, and whether it has one. On a closed cache it does not call fn.
//
// fn runs under the shard's lock, and so do Weigher, TTLFunc and TagFunc for its result.
// They should be quick, and may call no method of the cache but Get. Readers do
// not wait for them. If one of them panics, the key stays as it was.
func (l *Local[K, V]) Compute(key K, fn func(old V, found bool) (V, Op)) (value V, found bool) {
	var tag func(V) ([]*engine.Tag, error)
	if l.tagger != nil {
		tag = l.tagger.Computing(key)
	}
	return l.entries.ComputeTagged(key, func(old V, found bool) (V, engine.Op) {
		value, op := fn(old, found)
		return value, engine.Op(op)
	}, tag)
}

// All yields the entries in no particular order, without counting as a use of
// them. An entry that is present throughout is yielded exactly once, with the
// value that it has at that moment; one that comes or goes meanwhile, at most
// once. No lock is held during the loop's body, which may call any method.
func (l *Local[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) { l.entries.Visit(0, l.entries.Shards(), yield) }
}

// Len returns the number of entries. It counts an expired entry until that is
// reclaimed, which is within about a tenth of a second.
func (l *Local[K, V]) Len() int {
	return l.entries.Len()
}

// Resize changes the bound, in the units that it was given in, and evicts what no
// longer fits before it returns. The number of shards stays as it is.
func (l *Local[K, V]) Resize(bound int64) error {
	return l.entries.Resize(bound)
}

// SaveTo writes a snapshot of the entries, hottest first, encoded by
// [Options.KeyCodec] and [Options.Codec] within the size limits of package store.
// The cache stays in use meanwhile, and writes made during the call may be left out.
func (l *Local[K, V]) SaveTo(w io.Writer) error {
	codecs, err := l.codecs()
	if err == nil {
		err = snapshot.Save(w, &l.entries, codecs, l.tagger)
	}
	if err != nil {
		return fmt.Errorf("shardcache: saving a snapshot: %w", err)
	}
	return nil
}

// LoadFrom adds the entries of a snapshot until the cache is full. Each keeps the TTL
// that it has left, but gets no more than Set would give it now. LoadFrom evicts nothing,
// and leaves keys that are present as they are. If the snapshot is damaged, the entries
// before the damage stay.
//
// A snapshot knows nothing of later writes, so load it before the cache is in use.
// With [Options.Tags], it leaves out the entries that those Tags have invalidated since.
func (l *Local[K, V]) LoadFrom(r io.Reader) error {
	codecs, err := l.codecs()
	if err == nil {
		err = snapshot.Restore(r, &l.entries, codecs, l.tagger)
	}
	if err != nil {
		return fmt.Errorf("shardcache: loading a snapshot: %w", err)
	}
	return l.entries.Err()
}

// Close drops all entries, without calling OnRemove; call Clear first if that
// matters. Afterwards reads miss and writes do nothing. Close may be called at
// any time and more than once, waits for nothing, and returns nil.
func (l *Local[K, V]) Close() error {
	l.entries.Close()
	return nil
}

// Cause is why a value left the cache.
type Cause int

const (
	// Deleted is removal by Delete, Clear, Compute, or a write that could not be stored.
	Deleted Cause = iota + 1
	// Replaced is removal by a new value for the same key.
	Replaced
	// Expired is the cause for any value whose TTL had run out, whatever removed it.
	Expired
	// Evicted is removal to keep within the bound. It is also given to a new
	// value that exceeds MaxBytes or MaxWeight.
	Evicted
)

// String returns the cause's name in lower case.
func (c Cause) String() string {
	switch c {
	case Deleted:
		return "deleted"
	case Replaced:
		return "replaced"
	case Expired:
		return "expired"
	case Evicted:
		return "evicted"
	}
	return fmt.Sprintf("Cause(%d)", int(c))
}

package shardcache

import (
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/strategies"
)

// NoExpiry is the TTL of an entry that never expires.
const NoExpiry = store.NoExpiry

// Options configures a [Local] or a [Cache]. A bound, Remote or both are
// required, and the rest have useful zero values. An option that would have no
// effect is an error. Name and StaleIfOffline are allowed without Remote, so that one
// Options value serves a test or a short-lived process too.
type Options[K comparable, V any] struct {
	// MaxEntries bounds the cache by count. It holds this many entries before it
	// evicts one. Memory follows the entries, not the bound.
	MaxEntries int
	// MaxBytes bounds the cache by its heap instead: its own structures, and all that keys
	// and values point to as they are written. Memory that entries share counts for each,
	// and the rest of a string or array that one was cut from counts for none.
	//
	// New refuses a type with a channel or a function in it, or with pointers beside a lock.
	// An entry is not stored if an interface in it holds such a type, or if it has more than
	// 2^20 parts with pointers. Use a Weigher for those.
	MaxBytes int64
	// MaxWeight bounds the cache by total weight instead, and needs a Weigher.
	MaxWeight int64
	// Weigher gives the weight of an entry as it is written. Less than 1 counts
	// as 1, and more than 2^48 as too heavy.
	Weigher func(K, V) int64

	// Remote keeps a [Cache]'s entries in a store outside the process, such as a
	// redisbackend.Backend. With a bound too, the cache keeps copies in a local
	// tier, which the bound, IdleTTL, Shards, Strategy and OnRemove then apply to.
	// The cache does not close the store.
	Remote store.Store
	// Name keeps this cache's keys apart from others' in Remote. Caches of one name
	// share their entries, also across processes.
	Name string
	// Codec encodes values for Remote and snapshots. Nil means [store.DefaultCodec], which
	// refuses a type that it would not give back intact.
	Codec store.Codec[V]

	// TTL is how long an entry lives after it is written. Zero means for ever,
	// which a Remote may refuse. With a Remote, less than a millisecond is an error.
	TTL time.Duration
	// TTLFunc takes the place of TTL for values that know their own life. Its
	// result is used as by SetWithTTL.
	TTLFunc func(K, V) time.Duration
	// IdleTTL also ends an entry that has been neither read nor written for this
	// long. So that hot entries are not written on every hit, it may do so up to
	// 0.1% early. Zero means never.
	IdleTTL time.Duration
	// TTLJitter shortens each TTL from TTL, TTLFunc or NotFoundTTL by a random share
	// of up to this, so that entries written together do not expire together. 0.1
	// is up to a tenth.
	TTLJitter float64

	// LoadTimeout bounds a call of a loader. Zero means 30 seconds.
	LoadTimeout time.Duration
	// NotFoundTTL is how long a loader's ErrNotFound is remembered. The record
	// counts towards the bound, under a Weigher as 1. Zero means not at all.
	NotFoundTTL time.Duration
	// RefreshAfter makes a hit of GetOrLoad or GetOrLoadMany reload an entry of
	// this age in the background, while hits go on. Zero means never.
	RefreshAfter time.Duration
	// MaxLoads bounds the calls of loaders that run at once, refreshes included. Other
	// callers take a stale value if they have one, or wait for as long as their contexts
	// allow. A loader that calls the cache with its own context lends its place to the
	// load that it waits for. A loader keeps its place until it returns, even after
	// LoadTimeout. Zero means no limit.
	MaxLoads int

	// StaleIfError lets GetOrLoad and GetOrLoadMany answer with a value that expired less
	// than this long ago, if the loader fails or the caller's deadline is near. After a
	// failure they answer so without a load for up to half a second, which doubles with
	// each further failure up to 8 seconds. Zero means never.
	StaleIfError time.Duration
	// StaleIfSlow is the longest that a caller waits for a loader when StaleIfError has a
	// value at hand. The load goes on. Zero leaves it to the caller's deadline.
	StaleIfSlow time.Duration
	// StaleIfOffline lets local copies go on answering for this long while Remote is out
	// of reach, within their TTLs. They miss other processes' writes meanwhile, but not this
	// one's. They are dropped when Remote is back. Zero means under a second.
	StaleIfOffline time.Duration

	// Tags lets [Tags.Invalidate] end this cache's entries, and needs a TagFunc. A cache
	// with Remote needs Tags with a Remote. An invalidated entry in the process keeps its
	// place, unseen, until it expires, is evicted or is written over.
	Tags *Tags
	// TagFunc names what an entry depends on, as it is written or loaded. found is false
	// if a loader said ErrNotFound. It may return up to [MaxTagsPerEntry] tags, of up to
	// [MaxTagSize] bytes each. An entry with more cannot be stored.
	TagFunc func(key K, value V, found bool) []string

	// Shards is the number of local shards, up to 4,096. Zero chooses it from
	// GOMAXPROCS and the bound.
	Shards int
	// Strategy chooses each key's local shard, from shards named "0" to "n-1". Nil
	// uses a seeded hash, which is the fastest and the most even.
	Strategy strategies.Strategy
	// KeyCodec gives a key's text, for Remote, the Strategy and snapshots. Nil means
	// [store.DefaultKeyCodec].
	KeyCodec store.KeyCodec[K]

	// OnRemove is called once for each value that leaves the cache, after it has
	// left and under no lock, so it may call the cache. It runs on the goroutine
	// that caused the removal, or in the background after an expiry; calls may
	// overlap and come out of order. A panic in it is logged. Expired entries are
	// reclaimed without waiting for it, until 65,536 calls are outstanding.
	//
	// With Remote it is called for local copies. Those that a write drops are
	// reported in the background, one at a time, and while 1,024 or more wait for
	// that, no new copies are made.
	OnRemove func(K, V, Cause)
	// Logger receives faults that have no caller to go to. Nil means slog.Default.
	Logger *slog.Logger
}

// A rule is one way for options to be wrong. Its problem starts with the name of a field.
type rule struct {
	broken  bool
	problem string
}

func firstBroken(rules ...rule) error {
	for _, r := range rules {
		if r.broken {
			return errors.New("shardcache: Options." + r.problem)
		}
	}
	return nil
}

func (o *Options[K, V]) validateForLocal() error {
	const noLoads = " needs New; a Local has no loaders"
	if err := firstBroken(
		rule{o.Remote != nil, "Remote needs New; a Local never leaves the process"},
		rule{o.Tags.shared(), "Tags with a Remote need New; a Local never leaves the process"},
		rule{o.LoadTimeout != 0, "LoadTimeout" + noLoads},
		rule{o.NotFoundTTL != 0, "NotFoundTTL" + noLoads},
		rule{o.RefreshAfter != 0, "RefreshAfter" + noLoads},
		rule{o.StaleIfError != 0, "StaleIfError" + noLoads},
		rule{o.StaleIfSlow != 0, "StaleIfSlow" + noLoads},
		rule{o.MaxLoads != 0, "MaxLoads" + noLoads},
	); err != nil {
		return err
	}
	return o.validate()
}

func (o *Options[K, V]) validate() error {
	const noTier = " has no use without MaxEntries, MaxBytes or MaxWeight, as it applies to entries in the process"
	remote, bounded := o.Remote != nil, o.bounded()
	expires := o.expires()
	return firstBroken(
		rule{o.MaxEntries < 0, fmt.Sprintf("MaxEntries is negative (%d)", o.MaxEntries)},
		rule{o.MaxWeight < 0, fmt.Sprintf("MaxWeight is negative (%d)", o.MaxWeight)},
		rule{o.MaxEntries > 0 && o.MaxWeight > 0, "MaxEntries and MaxWeight are both set; choose one bound"},
		rule{o.MaxBytes < 0, fmt.Sprintf("MaxBytes is negative (%d)", o.MaxBytes)},
		rule{o.MaxBytes > 0 && (o.MaxEntries > 0 || o.MaxWeight > 0), "MaxBytes is set beside MaxEntries or MaxWeight; choose one bound"},
		rule{o.MaxWeight > 0 && o.Weigher == nil, "MaxWeight needs a Weigher"},
		rule{o.MaxWeight == 0 && o.Weigher != nil, "Weigher needs MaxWeight"},
		rule{!bounded && !remote, "MaxBytes, MaxEntries or MaxWeight must be set, as a cache without Remote needs a bound"},
		rule{o.Shards < 0 || o.Shards > maxShards,
			fmt.Sprintf("Shards is %d; it must be from 1 to %d, or zero for the default", o.Shards, maxShards)},

		rule{o.TTL < 0, fmt.Sprintf("TTL is negative (%v); zero means no expiry", o.TTL)},
		rule{remote && o.TTL > 0 && o.TTL < time.Millisecond,
			fmt.Sprintf("TTL is %v, so Remote would keep nothing; give it a unit, as in %d * time.Second", o.TTL, int64(o.TTL))},
		rule{o.TTL > 0 && o.TTLFunc != nil, "TTL and TTLFunc are both set; let TTLFunc return the default"},
		rule{o.IdleTTL < 0, fmt.Sprintf("IdleTTL is negative (%v); zero means none", o.IdleTTL)},
		rule{!(o.TTLJitter >= 0 && o.TTLJitter < 1), fmt.Sprintf("TTLJitter is %v; it must be at least 0 and less than 1", o.TTLJitter)},
		rule{o.TTLJitter > 0 && !expires && o.NotFoundTTL == 0, "TTLJitter has no use without TTL, TTLFunc or NotFoundTTL"},

		rule{o.LoadTimeout < 0, fmt.Sprintf("LoadTimeout is negative (%v)", o.LoadTimeout)},
		rule{o.NotFoundTTL < 0, fmt.Sprintf("NotFoundTTL is negative (%v)", o.NotFoundTTL)},
		rule{o.RefreshAfter < 0, fmt.Sprintf("RefreshAfter is negative (%v)", o.RefreshAfter)},
		rule{o.RefreshAfter >= o.defaultTTL(), "RefreshAfter is not less than TTL, so entries would expire first"},
		rule{o.StaleIfError < 0, fmt.Sprintf("StaleIfError is negative (%v)", o.StaleIfError)},
		rule{o.StaleIfError > 0 && !expires && (remote || o.IdleTTL == 0), "StaleIfError has no use without TTL or TTLFunc"},
		rule{o.StaleIfSlow < 0, fmt.Sprintf("StaleIfSlow is negative (%v)", o.StaleIfSlow)},
		rule{o.StaleIfSlow > 0 && o.StaleIfError == 0, "StaleIfSlow needs StaleIfError, which keeps the stale values"},
		rule{o.MaxLoads < 0, fmt.Sprintf("MaxLoads is negative (%d); zero means no limit", o.MaxLoads)},

		rule{o.Tags != nil && o.Tags.space == nil, "Tags must come from NewTags"},
		rule{o.Tags != nil && o.TagFunc == nil, "Tags needs a TagFunc, which gives each entry its tags"},
		rule{o.Tags == nil && o.TagFunc != nil, "TagFunc needs Tags"},
		rule{o.Tags != nil && remote && !o.Tags.shared(), "Tags needs a TagOptions.Remote too, or other processes would miss each Invalidate"},

		rule{isNilPointer(o.Remote), fmt.Sprintf("Remote is a nil %T", o.Remote)},
		rule{o.StaleIfOffline < 0, fmt.Sprintf("StaleIfOffline is negative (%v)", o.StaleIfOffline)},
		rule{!bounded && o.StaleIfOffline != 0, "StaleIfOffline" + noTier},
		rule{!bounded && o.IdleTTL != 0, "IdleTTL" + noTier},
		rule{!bounded && o.Shards != 0, "Shards" + noTier},
		rule{!bounded && o.OnRemove != nil, "OnRemove" + noTier},
		rule{!bounded && o.Strategy != nil, "Strategy" + noTier + "; give it to the backend to place keys on nodes"},
	)
}

func isNilPointer(s store.Store) bool {
	value := reflect.ValueOf(s)
	return value.Kind() == reflect.Pointer && value.IsNil()
}

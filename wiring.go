package shardcache

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strconv"
	"time"

	"github.com/shardcache/shardcache/internal/encode"
	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/load"
	"github.com/shardcache/shardcache/internal/remote"
	"github.com/shardcache/shardcache/internal/snapshot"
	"github.com/shardcache/shardcache/internal/tags"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/strategies"

	// See the instantiation below.
	_ "github.com/shardcache/shardcache/internal/counter"
	_ "github.com/shardcache/shardcache/internal/eviction"
	_ "github.com/shardcache/shardcache/internal/expiry"
	_ "github.com/shardcache/shardcache/internal/flight"
	_ "github.com/shardcache/shardcache/internal/prefetch"
	_ "github.com/shardcache/shardcache/internal/table"
)

// Generic code is compiled in the user's package, which can inline a function of an
// internal package only if this package has done so. That takes an instantiation, and a
// direct import of the function's package. It is worth a third of the time of a hit.
var _ = (*Cache[string, int]).Get

// This file turns valid Options into the configurations of the internal packages.

const (
	defaultLoadTimeout = 30 * time.Second

	maxShards = 4096

	// Only inserts and removals lock a shard. Eight for each processor make
	// collisions rare; more than 128 would make an empty cache large.
	shardsPerProcessor = 8
	maxDefaultShards   = 128
	// minShardEntries keeps shards large enough for the eviction policy to learn from.
	minShardEntries = 256
	// assumedWeight turns MaxBytes or MaxWeight into a guess at the number of entries.
	assumedWeight = 256
)

func (o *Options[K, V]) engineConfig() (*engine.Config[K, V], error) {
	config := &engine.Config[K, V]{
		Shards:    o.shardCount(),
		Bound:     max(int64(o.MaxEntries), o.MaxWeight),
		Weigher:   o.Weigher,
		TTL:       o.defaultTTL(),
		TTLFunc:   o.ttlFunc(),
		IdleTTL:   o.IdleTTL,
		HasMeta:   o.needsMeta(),
		Refreshes: o.RefreshAfter > 0,
		Logger:    o.Logger,
		ErrClosed: ErrClosed,
	}
	if o.Remote == nil { // otherwise the store keeps track of age and grace
		config.RefreshAfter, config.Grace = o.RefreshAfter, o.StaleIfError
	}
	if onRemove := o.OnRemove; onRemove != nil {
		config.OnRemove = func(key K, value V, cause engine.Cause) { onRemove(key, value, Cause(cause)) }
	}
	if o.MaxBytes > 0 {
		bound := engine.ByteBound{Max: o.MaxBytes, Absences: o.NotFoundTTL > 0}
		if o.Tags != nil {
			bound.PerTag = tags.RegistryBytes
		}
		if err := config.BoundBy(bound); err != nil {
			return nil, err
		}
	}
	var err error
	if o.Strategy != nil {
		config.Place, err = o.placeByStrategy(config.Shards)
	}
	return config, err
}

func (o *Options[K, V]) loadConfig() load.Config {
	return load.Config{
		Timeout:      o.loadTimeout(),
		RefreshAfter: o.RefreshAfter,
		StaleIfError: o.StaleIfError,
		StaleIfSlow:  o.StaleIfSlow,
		NotFoundTTL:  func() time.Duration { return shorten(o.NotFoundTTL, o.TTLJitter) },
		MaxLoads:     o.MaxLoads,
	}
}

func (o *Options[K, V]) remoteConfig() (remote.Config[K, V], error) {
	codecs, err := o.codecs()
	return remote.Config[K, V]{
		Store: o.Remote,
		Spec: store.Spec{
			Name: o.Name, Expires: o.expires(), Grace: o.StaleIfError,
			Ages: o.RefreshAfter > 0, Absences: o.NotFoundTTL > 0, Copies: o.bounded(),
		},
		KeyCodec:       codecs.Key,
		Codec:          codecs.Value,
		PlainKeys:      o.keysAreTheirOwnText(),
		PlainValues:    o.Codec == nil,
		Tier:           o.bounded(),
		LoadTimeout:    o.loadTimeout(),
		RefreshAfter:   o.RefreshAfter,
		StaleIfOffline: o.StaleIfOffline,
	}, err
}

func (o *Options[K, V]) tagsConfig() tags.Config[K, V] {
	return tags.Config[K, V]{Space: o.Tags.space, Func: o.TagFunc, Grace: o.StaleIfError, Remote: o.Remote != nil, Local: o.bounded()}
}

// placeByStrategy returns the function that chooses each key's local shard.
func (o *Options[K, V]) placeByStrategy(shards int) (func(key K, byHash int) int, error) {
	codec, err := o.keyCodec()
	if err != nil {
		return nil, err
	}
	nodes := make([]strategies.Node, shards)
	for i := range nodes {
		nodes[i].Name = strconv.Itoa(i)
	}
	placement, err := strategies.New(o.Strategy, nodes)
	if err != nil {
		return nil, fmt.Errorf("shardcache: Options.Strategy over the shards 0 to %d (see Options.Shards): %w", shards-1, err)
	}
	if o.keysAreTheirOwnText() {
		return func(key K, _ int) int { return placement.Owner(any(key).(string)) }, nil
	}
	return func(key K, byHash int) int {
		room := encode.Borrow()
		defer room.Return()
		text, err := encode.Key(codec, room, key)
		if err != nil {
			return byHash // any fixed shard stores a key that has no text just as well
		}
		return placement.OwnerBytes(text)
	}, nil
}

func (o *Options[K, V]) loadTimeout() time.Duration { return cmp.Or(o.LoadTimeout, defaultLoadTimeout) }

func (o *Options[K, V]) expires() bool { return o.defaultTTL() != NoExpiry || o.TTLFunc != nil }

func (o *Options[K, V]) bounded() bool { return o.MaxEntries > 0 || o.MaxBytes > 0 || o.MaxWeight > 0 }

// needsMeta reports whether entries in the process can have an engine.Meta.
func (o *Options[K, V]) needsMeta() bool {
	return o.Remote != nil || o.NotFoundTTL > 0 || o.Tags != nil
}

// ttlFunc returns what gives an entry its TTL, or nil if that is always defaultTTL.
func (o *Options[K, V]) ttlFunc() func(K, V) time.Duration {
	ttlFunc, ttl, jitter := o.TTLFunc, o.defaultTTL(), o.TTLJitter
	switch {
	case jitter == 0:
		return ttlFunc
	case ttlFunc == nil:
		return func(K, V) time.Duration { return shorten(ttl, jitter) }
	}
	return func(key K, value V) time.Duration { return shorten(ttlFunc(key, value), jitter) }
}

// shorten takes a random share of a TTL off it, up to jitter.
func shorten(ttl time.Duration, jitter float64) time.Duration {
	if ttl <= 0 || ttl == NoExpiry {
		return ttl
	}
	return ttl - time.Duration(float64(ttl)*jitter*rand.Float64())
}

func (o *Options[K, V]) defaultTTL() time.Duration {
	if o.TTL == 0 {
		return NoExpiry
	}
	return o.TTL
}

func (o *Options[K, V]) keyCodec() (store.KeyCodec[K], error) {
	if o.KeyCodec != nil {
		return o.KeyCodec, nil
	}
	codec, err := store.DefaultKeyCodec[K]()
	if err != nil {
		return nil, fmt.Errorf("shardcache: Options.KeyCodec is required: %w", err)
	}
	return codec, nil
}

// keysAreTheirOwnText reports whether K is string, under the default key codec.
func (o *Options[K, V]) keysAreTheirOwnText() bool {
	return o.KeyCodec == nil && reflect.TypeFor[K]() == reflect.TypeFor[string]()
}

func (o *Options[K, V]) codecs() (codecs snapshot.Codecs[K, V], err error) {
	if codecs.Key, err = o.keyCodec(); err != nil {
		return codecs, err
	}
	if codecs.Value = o.Codec; o.Codec == nil {
		if codecs.Value, err = store.DefaultCodec[V](); err != nil {
			return codecs, fmt.Errorf("shardcache: change the value type or set Options.Codec: %w", err)
		}
	}
	return codecs, nil
}

func (o *Options[K, V]) shardCount() int {
	if o.Shards > 0 {
		return o.Shards
	}
	entries := max(int64(o.MaxEntries), max(o.MaxBytes, o.MaxWeight)/assumedWeight)
	wanted := min(shardsPerProcessor*runtime.GOMAXPROCS(0), maxDefaultShards)
	shards := 1
	for shards < wanted && (!o.bounded() || entries/int64(2*shards) >= minShardEntries) {
		shards *= 2
	}
	return shards
}

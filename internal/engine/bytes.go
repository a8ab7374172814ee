package engine

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"unsafe"

	"github.com/shardcache/shardcache/internal/deepsize"
	"github.com/shardcache/shardcache/internal/eviction"
	"github.com/shardcache/shardcache/internal/table"
)

// unmeasurable is the weight of an entry whose bytes cannot be counted. No map stores it.
const unmeasurable = math.MaxInt64

// A ByteBound is a bound on a map's heap.
type ByteBound struct {
	Max int64
	// Absences is set if there are records of absence, each of which has a Meta to itself.
	Absences bool
	// PerTag is what the layers above keep for each distinct tag. It is zero without tags.
	PerTag int64
}

// A heapScale weighs entries in bytes of heap.
type heapScale[K comparable, V any] struct {
	keys   *deepsize.Sizer[K]
	values *deepsize.Sizer[V]
	// perValue and perAbsence are the bytes of an entry that points to nothing.
	perValue, perAbsence int64
	perTag               int64
	// uniform is set if all entries take perValue. The map then counts them, and keeps no weights.
	uniform bool

	logger *slog.Logger
	warned sync.Once
}

// BoundBy sets Bound and Weigher, once the rest of c is set. It fails for a type whose
// bytes cannot be counted.
func (c *Config[K, V]) BoundBy(b ByteBound) error {
	keys, keyErr := deepsize.For[K]("key")
	values, valueErr := deepsize.For[V]("value")
	if err := cmp.Or(keyErr, valueErr); err != nil {
		return fmt.Errorf("shardcache: Options.MaxBytes cannot measure these entries: %w; use MaxWeight and a Weigher", err)
	}
	flat := keys.AlwaysZero() && values.AlwaysZero()
	h := &heapScale[K, V]{keys: keys, values: values, logger: c.Logger, uniform: flat && !b.Absences && b.PerTag == 0}

	h.perValue = table.SlotBytes[K, V](&table.Config[K]{Weighted: !h.uniform, HasMeta: c.HasMeta, Refreshes: c.Refreshes, Idle: c.IdleTTL}) +
		deepsize.Allocation(table.BoxSize[K, V](), !flat) + eviction.BytesPerEntry
	h.perTag = deepsize.Allocation(unsafe.Sizeof(Tag{}), true) + b.PerTag
	h.perAbsence = h.perValue + deepsize.Allocation(unsafe.Sizeof(Meta{}), true)
	if b.Max < h.perValue {
		return fmt.Errorf("shardcache: Options.MaxBytes is %d, and one entry takes at least %d", b.Max, h.perValue)
	}
	c.heap, c.Bound = h, h.toWeight(b.Max)
	if !h.uniform {
		c.Weigher = h.weigh
	}
	return nil
}

func (h *heapScale[K, V]) weigh(key K, value V) int64 {
	keyBytes, keyErr := h.keys.Size(key)
	valueBytes, valueErr := h.values.Size(value)
	if keyErr != nil || valueErr != nil {
		h.warn(cmp.Or(keyErr, valueErr))
		return unmeasurable
	}
	return h.perValue + keyBytes + valueBytes
}

// warn logs the first entry that is refused, since not every write can return an error.
func (h *heapScale[K, V]) warn(cause error) {
	h.warned.Do(func() {
		cmp.Or(h.logger, slog.Default()).Warn(
			"shardcache: entries that MaxBytes cannot measure are not stored; use MaxWeight and a Weigher", "error", cause)
	})
}

// The methods below take a nil h, for a map that is not bounded by bytes.

func (h *heapScale[K, V]) weighAbsence(key K) int64 {
	if h == nil || h.uniform {
		return 1
	}
	bytes, err := h.keys.Size(key)
	if err != nil {
		return unmeasurable
	}
	return h.perAbsence + bytes
}

// addTags adds its tags to the weight of an entry. A shared tag counts for each entry, as
// any one of them may be the last to keep it.
func (h *heapScale[K, V]) addTags(spec *table.EntrySpec) {
	if h == nil || spec.Meta == nil || spec.Weight == unmeasurable {
		return
	}
	if count, meta, list := spec.Meta.TagSizes(); count > 0 {
		spec.Weight += deepsize.Allocation(meta, true) + deepsize.Allocation(list, true) + count*h.perTag
	}
}

// toWeight turns a bound as users give it into the map's own units.
func (h *heapScale[K, V]) toWeight(bound int64) int64 {
	if h == nil || !h.uniform {
		return bound
	}
	return min(bound/h.perValue, math.MaxInt)
}

// fromWeight undoes toWeight.
func (h *heapScale[K, V]) fromWeight(weight int64) int64 {
	if h == nil || !h.uniform {
		return weight
	}
	return weight * h.perValue
}

// weightError says why an entry of this weight is too heavy.
func (m *Map[K, V]) weightError(key K, value *V, weight int64) error {
	limit := min(m.capacity.Load(), maxEntryWeight)
	if m.heap == nil {
		return fmt.Errorf("shardcache: the entry weighs %d, and MaxWeight allows one entry %d", weight, limit)
	}
	if weight == unmeasurable {
		_, keyErr := m.heap.keys.Size(key)
		_, valueErr := m.heap.values.Size(*value)
		return fmt.Errorf("shardcache: MaxBytes cannot measure the entry: %w; use MaxWeight and a Weigher", cmp.Or(keyErr, valueErr))
	}
	return fmt.Errorf("shardcache: the entry takes %d bytes, and MaxBytes allows one entry %d", weight, limit)
}

package table

import (
	"unsafe"

	"github.com/shardcache/shardcache/internal/expiry"
)

// usualLoad is the middle of the loads between which a tight table stays as it grows.
const usualLoad = 78

// SlotBytes returns a tight table's memory for each entry, without a box.
func SlotBytes[K comparable, V any](c *Config[K]) int64 {
	slot := unsafe.Sizeof(inlineSlot[K, V]{})
	if slot > maxSlot {
		slot = unsafe.Sizeof(boxedSlot[K, V]{})
	}
	var s segment
	if c.Weighted {
		slot += unsafe.Sizeof(s.weights[0])
	}
	if c.HasMeta {
		slot += unsafe.Sizeof(s.metas[0])
	}
	if c.Idle > 0 {
		slot += unsafe.Sizeof(s.limits[0])
	}
	if c.Refreshes {
		slot += unsafe.Sizeof(s.refreshes[0])
	}
	perGroup := groupSlots*slot + unsafe.Sizeof(group{}) + unsafe.Sizeof(expiry.Never)
	return int64(perGroup * 100 / (groupSlots * usualLoad))
}

// BoxSize returns the size of the object that each entry has beside its slot, which is
// zero unless keys and values are too large for one.
func BoxSize[K comparable, V any]() uintptr {
	if unsafe.Sizeof(inlineSlot[K, V]{}) > maxSlot {
		return unsafe.Sizeof(box[K, V]{})
	}
	return 0
}

// TagSizes returns the number of an entry's tags, and the sizes of the two objects that list them.
func (m *Meta) TagSizes() (count int64, meta, list uintptr) {
	if m.tagCount > fewTags {
		list = uintptr(m.tagCount) * unsafe.Sizeof(m.firstTag)
	}
	return int64(m.tagCount), unsafe.Sizeof(taggedMeta{}), list
}

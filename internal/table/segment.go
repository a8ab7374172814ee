package table

import (
	"iter"
	"sync/atomic"

	"github.com/shardcache/shardcache/internal/expiry"
)

// segment holds the entries whose hashes share their top depth bits.
type segment struct {
	groups []group
	slots  slotArray
	// weights, by slot, exist in a weighted table. One changes only under both the shard's
	// mutex and its slot's lock.
	weights []uint64
	// limits, by slot, exist in a table with an idle TTL.
	limits []atomic.Int64
	// metas, by slot, exist in a table with Config.HasMeta.
	metas []atomic.Pointer[Meta]
	// refreshes, by slot, exist in a table with Config.Refreshes.
	refreshes []atomic.Int64
	_         [CacheLine]byte

	// count is stale if depth is zero: see Table.sizeOf.
	count int
	// full is the count at which the segment is rebuilt before an insert.
	full  int
	depth uint
	// deadlines has, for each group, a time before which none of its entries
	// expires. Overwrites and removals leave it early, and Expire corrects it.
	deadlines expiry.Tree
	// extended is set by a hit that pushed out the deadline of a frozen slot.
	extended atomic.Bool
}

// home returns the group at which the probe for a hash starts.
func (s *segment) home(hash uint64) uint {
	return uint(uint64(uint16(hash>>homeShift)) * uint64(len(s.groups)) >> 16)
}

// span has the bits in which the segment's hashes may differ.
func (s *segment) span() uint64 { return ^uint64(0) >> s.depth }

// after returns the first hash past the segment, given one in it, or zero if there is none.
func (s *segment) after(hash uint64) uint64 { return hash | s.span() + 1 }

func (s *segment) next(g uint) uint {
	if g++; g < uint(len(s.groups)) {
		return g
	}
	return 0
}

// claim tags a free slot for a hash and returns its index. The segment is not full.
func (s *segment) claim(hash uint64) uint {
	for g := s.home(hash); ; g = s.next(g) {
		group := &s.groups[g]
		if free := group.free(); free != 0 {
			i := free.firstFrom(favouriteOf(hash))
			storeOrdered(&group.tags, group.tags|tagOf(hash)<<(i*8))
			return g*groupSlots + i
		}
		storeOrdered(&group.overflow, group.overflow+group.overflowStep(hash))
	}
}

// vacate undoes the claim that returned index.
func (s *segment) vacate(hash uint64, index uint) {
	last := index / groupSlots
	storeOrdered(&s.groups[last].tags, s.groups[last].tags&^(0xff<<(index%groupSlots*8)))
	for g := s.home(hash); g != last; g = s.next(g) {
		group := &s.groups[g]
		storeOrdered(&group.overflow, group.overflow-group.overflowStep(hash))
	}
}

// used yields the index of each slot that holds an entry.
func (s *segment) used() iter.Seq[uint] {
	return func(yield func(uint) bool) {
		for g := range s.groups {
			for set := s.groups[g].used(); set != 0; set = set.rest() {
				if !yield(uint(g)*groupSlots + set.first()) {
					return
				}
			}
		}
	}
}

func (s *segment) weight(index uint) int64 {
	if s.weights == nil {
		return 1
	}
	return int64(atomic.LoadUint64(&s.weights[index]))
}

func (s *segment) meta(index uint) *Meta {
	if s.metas == nil {
		return nil
	}
	return s.metas[index].Load()
}

func (s *segment) refreshAt(index uint) expiry.Time {
	if s.refreshes == nil {
		return expiry.Never
	}
	return expiry.Time(s.refreshes[index].Load())
}

// prefetchChecked starts to load what a hit reads beside a group's slots.
func (s *segment) prefetchChecked(g uint) {
	s.meta(g * groupSlots)
	s.refreshAt(g * groupSlots)
}

func (s *segment) setMeta(index uint, meta *Meta) {
	if s.meta(index) != meta {
		s.metas[index].Store(meta)
	}
}

// setExtras writes the parts of a spec that are kept beside a slot, which is not live or
// is locked for writing.
func (s *segment) setExtras(index uint, spec *EntrySpec) {
	s.setMeta(index, spec.Meta)
	if s.weight(index) != spec.Weight {
		storeOrdered(&s.weights[index], uint64(spec.Weight))
	}
	if s.limits != nil {
		s.limits[index].Store(int64(spec.Limit))
	}
	if s.refreshes != nil {
		s.refreshes[index].Store(int64(spec.RefreshAt))
	}
}

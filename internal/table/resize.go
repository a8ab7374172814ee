package table

import (
	"iter"
	"sync/atomic"

	"github.com/shardcache/shardcache/internal/expiry"
)

const (
	// Loads are in percent of a segment's slots.
	maxLoad      = 88 // beyond it, probes grow long
	plannedLoad  = 80 // leaves room for the drift between a full cache's segments
	minLoad      = 25
	minTightLoad = 60 // well under the 70 of a segment that was just rebuilt

	// splitCount bounds the entries that one rebuild copies, and so the pause of
	// the write that causes it.
	splitCount = 8192
	// mergeCount is far enough below splitCount that neither undoes the other.
	mergeCount = splitCount / 4
	// smallCount is the size up to which a segment doubles. Larger ones grow by a
	// quarter, which keeps them over 70% full.
	smallCount = 256
	// In a tight table only segments of under tinyCount entries double. Those of up to
	// tinyGroups groups can be under minTightLoad even after a rebuild.
	tinyCount, tinyGroups = 64, 28
)

// newSegment returns a segment that is about to get count entries, with room for more.
func (t *Table[K, V]) newSegment(count int, depth uint) *segment {
	planned := count + count/7
	if count < tinyCount || count < smallCount && !t.config.Tight {
		planned = 2*count + 1
	}
	planned = max(planned, int(min(t.config.Incoming.Load()>>depth, int64(4*count), splitCount)))
	// Near the size at which the cache is full, aim for exactly that.
	if expected := int(t.config.Expected.Load() >> depth); expected >= count-count/8 && expected <= planned+planned/8 {
		planned = max(expected, count+1)
	}
	groups := planned*100/plannedLoad/groupSlots + 1
	slots := groups * groupSlots
	s := &segment{
		groups: make([]group, groups),
		slots:  t.layout.allocate(slots),
		count:  count,
		full:   slots * maxLoad / 100,
		depth:  depth,

		deadlines: expiry.NewTree(groups),
	}
	if t.config.Weighted {
		s.weights = make([]uint64, slots)
	}
	if t.config.HasMeta {
		s.metas = make([]atomic.Pointer[Meta], slots)
	}
	if t.config.Idle > 0 {
		s.limits = make([]atomic.Int64, slots)
	}
	if t.config.Refreshes {
		s.refreshes = make([]atomic.Int64, slots)
	}
	return s
}

// grow makes room in the segment for a hash.
func (t *Table[K, V]) grow(hash uint64) {
	d := t.directory.Load()
	if d == emptyDirectory {
		d = newDirectory(0)
		d.install(0, t.newSegment(0, 0))
		t.publish(func() { t.directory.Store(d) })
		return
	}
	old := d.segment(hash)
	if t.sizeOf(old) < splitCount || !t.split(old, hash) {
		t.rebuild(hash, old.depth, old)
	}
}

// split divides a segment by the next bit of the hash. It refuses if that
// would not spread the entries, lest colliding hashes blow up the directory.
func (t *Table[K, V]) split(old *segment, hash uint64) bool {
	bit := uint64(1) << (63 - old.depth)
	upper := 0
	for _, hash := range t.hashes(old) {
		if hash&bit != 0 {
			upper++
		}
	}
	lower := t.sizeOf(old) - upper
	if old.depth == maxDepth || min(lower, upper) < (lower+upper)/4 {
		return false
	}

	halves := [2]*segment{t.newSegment(lower, old.depth+1), t.newSegment(upper, old.depth+1)}
	t.transfer(old, halves)
	d := t.directory.Load()
	if d.depth == old.depth {
		d = d.resized(d.depth + 1)
		t.directory.Store(d)
	}
	t.publish(func() {
		d.install(d.position(hash&^bit), halves[0])
		d.install(d.position(hash|bit), halves[1])
	})
	t.carryExtensions(old)
	return true
}

// shrinkIfSparse gives back the memory of s, the segment for hash, if it is mostly empty.
func (t *Table[K, V]) shrinkIfSparse(s *segment, hash uint64) {
	// A few groups are not worth a rebuild, and would make one entry that comes
	// and goes allocate each time.
	const keptGroups = 4
	least := minLoad
	if t.config.Tight && len(s.groups) > tinyGroups {
		least = minTightLoad
	}
	if len(s.groups) > keptGroups && t.sizeOf(s)*100 < len(s.groups)*groupSlots*least {
		t.shrink(s, hash)
	}
}

// shrink rebuilds a segment together with as many of its relatives as are small.
func (t *Table[K, V]) shrink(s *segment, hash uint64) {
	d := t.directory.Load()
	sources, count, depth := []*segment{s}, t.sizeOf(s), s.depth
	for ; depth > 0; depth-- {
		sibling := d.segment(hash ^ 1<<(64-depth))
		if sibling.depth != depth || count+sibling.count > mergeCount {
			break
		}
		sources, count = append(sources, sibling), count+sibling.count
	}
	t.rebuild(hash, depth, sources...)
	for depth < s.depth && d.canHalve() {
		d = d.resized(d.depth - 1)
		t.directory.Store(d)
	}
}

// rebuild replaces the segments that share the top depth bits of hash with one.
func (t *Table[K, V]) rebuild(hash uint64, depth uint, sources ...*segment) {
	count := 0
	for _, old := range sources {
		count += t.sizeOf(old)
	}
	s := t.newSegment(count, depth)
	for _, old := range sources {
		t.transfer(old, [2]*segment{s, s})
	}
	d := t.directory.Load()
	t.publish(func() { d.install(d.position(hash), s) })
	for _, old := range sources {
		t.carryExtensions(old)
	}
}

// transfer freezes old's entries and copies each into one of two unpublished
// segments, chosen by the first bit of its hash that old does not fix.
func (t *Table[K, V]) transfer(old *segment, targets [2]*segment) {
	// Freezing comes first and alone. Each step of it is a fence, which would keep
	// the cache misses of the rest from overlapping.
	for from := range old.used() {
		t.layout.slot(old.slots, from).update(0, frozen)
	}
	for from, hash := range t.hashes(old) {
		s := targets[hash>>(63-old.depth)&1]
		to := s.claim(hash)
		source, slot := t.layout.slot(old.slots, from), t.layout.slot(s.slots, to)
		slot.setState(source.state() &^ (frozen | writing)) // a hit may be extending the deadline
		deadline := source.deadline()
		slot.setDeadline(deadline)
		t.layout.move(slot, source)
		s.deadlines.Lower(int(to/groupSlots), deadline)
		s.setMeta(to, old.meta(from))
		if s.weights != nil {
			s.weights[to] = old.weights[from]
		}
		if s.limits != nil {
			s.limits[to].Store(old.limits[from].Load())
		}
		if s.refreshes != nil {
			s.refreshes[to].Store(old.refreshes[from].Load())
		}
	}
}

// hashes yields the index and hash of each entry. It hashes a batch at a time, so
// that the cache misses for keys behind pointers overlap.
func (t *Table[K, V]) hashes(s *segment) iter.Seq2[uint, uint64] {
	const batchGroups = 8
	return func(yield func(uint, uint64) bool) {
		var indexes [batchGroups * groupSlots]uint
		var hashes [len(indexes)]uint64
		for first := 0; first < len(s.groups); first += batchGroups {
			n := 0
			for g := first; g < min(first+batchGroups, len(s.groups)); g++ {
				for set := s.groups[g].used(); set != 0; set, n = set.rest(), n+1 {
					indexes[n] = uint(g)*groupSlots + set.first()
				}
			}
			for i, index := range indexes[:n] {
				hashes[i] = t.hashAt(s, index)
			}
			for i, index := range indexes[:n] {
				if !yield(index, hashes[i]) {
					return
				}
			}
		}
	}
}

// carryExtensions passes on the deadlines that hits gave to old's slots
// between their being copied and the copies being published.
func (t *Table[K, V]) carryExtensions(old *segment) {
	if !old.extended.Load() {
		return
	}
	for index := range old.used() {
		slot := t.layout.slot(old.slots, index)
		key, hash := t.layout.key(slot).v, t.hashAt(old, index)
		for done := false; !done; {
			done = t.extend(t.locate(key, hash), hash, slot.deadline())
		}
	}
}

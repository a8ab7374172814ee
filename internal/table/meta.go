package table

import (
	"math"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/shardcache/shardcache/internal/expiry"
)

// Meta is what the layers above the table keep with an entry. It does not change once
// it is stored. An entry with a Meta is never overwritten without the shard's mutex.
type Meta struct {
	// Lease, if not nil, must hold for the entry to be served.
	Lease *expiry.Lease
	// firstTag and tagCount are a slice, in half the room. All its tags must hold too.
	firstTag **Tag
	tagCount uint32
	// Absent marks a record that the key has no value.
	Absent bool
}

// A taggedMeta shares one cache line with a few tags.
type taggedMeta struct {
	Meta
	few [fewTags]*Tag
}

const fewTags = 5

// WithTags returns a Meta like m, which may be nil, that has these tags.
func (m *Meta) WithTags(tags []*Tag) *Meta {
	if len(tags) == 0 {
		return m
	}
	line := new(taggedMeta)
	if m != nil {
		line.Lease, line.Absent = m.Lease, m.Absent
	}
	line.firstTag, line.tagCount = &line.few[0], uint32(len(tags))
	if copy(line.few[:], tags) < len(tags) {
		line.firstTag = &slices.Clone(tags)[0]
	}
	return &line.Meta
}

func (m *Meta) tags() []*Tag { return unsafe.Slice(m.firstTag, m.tagCount) }

// Lapsed reports whether something other than its deadline has ended an entry. now is
// as for [expiry.Near].
func (m *Meta) Lapsed(clock *expiry.Clock, now expiry.Time) bool {
	return clock.Passed(min(m.leaseDeadline(clock), m.tagsDeadline(clock)), now)
}

// Invalidated reports whether one of the entry's tags does not hold. m may be nil.
func (m *Meta) Invalidated(clock *expiry.Clock, now expiry.Time) bool {
	return m != nil && clock.Passed(m.tagsDeadline(clock), now)
}

func (m *Meta) leaseDeadline(clock *expiry.Clock) expiry.Time {
	if m.Lease == nil {
		return expiry.Never
	}
	return clock.DeadlineOf(m.Lease)
}

// tagsDeadline returns when the first tag stops holding, as things stand. It must stay
// small enough to inline.
func (m *Meta) tagsDeadline(clock *expiry.Clock) expiry.Time {
	deadline := expiry.Never
	for _, tag := range m.tags() {
		if lease := tag.lease.Load(); lease == nil {
			return math.MinInt64
		} else if lease != Forever {
			deadline = min(deadline, clock.DeadlineOf(lease))
		}
	}
	return deadline
}

// LeasesEnd returns when the first lease of an entry that has one ends, counting those of
// its tags. It reports false if a tag is suspended.
func (m *Meta) LeasesEnd(clock *expiry.Clock) (expiry.Time, bool) {
	end := clock.EndOf(m.Lease)
	for _, tag := range m.tags() {
		switch lease := tag.lease.Load(); lease {
		case nil:
			return 0, false
		case Forever:
		default:
			end = min(end, clock.EndOf(lease))
		}
	}
	return end, true
}

// IsAbsent reports whether the entry records that its key has no value. m may be nil.
func (m *Meta) IsAbsent() bool { return m != nil && m.Absent }

// A Tag is shared by all the entries that carry one version of a tag, so one store ends
// them all. It holds while its lease does. It starts with none, which is to be suspended.
type Tag struct {
	lease atomic.Pointer[expiry.Lease]
	// Version is its owner's own.
	Version uint64
}

// Forever stands for the lease of a tag that holds until it is suspended.
var Forever = new(expiry.Lease)

// Vouch gives the tag a lease.
func (t *Tag) Vouch(lease *expiry.Lease) { t.lease.Store(lease) }

// Suspend takes the tag's lease away.
func (t *Tag) Suspend() { t.lease.Store(nil) }

// Suspended reports whether the tag has no lease.
func (t *Tag) Suspended() bool { return t.lease.Load() == nil }

// Holds reports whether entries with the tag may be served now.
func (t *Tag) Holds() bool {
	lease := t.lease.Load()
	return lease == Forever || lease != nil && lease.Holds()
}

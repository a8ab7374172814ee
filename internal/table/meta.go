package table

import (
	"sync/atomic"

	"github.com/shardcache/shardcache/internal/expiry"
)

// Meta is what the layers above the table keep with an entry. Only RefreshAt
// changes once it is stored. An entry with a Meta is never overwritten without
// the shard's mutex.
type Meta struct {
	// RefreshAt is the expiry.Time from which the entry is due to be renewed.
	RefreshAt atomic.Int64
	// Lease, if not nil, must hold for the entry to be served.
	Lease *expiry.Lease
	// Absent marks a record that the key has no value.
	Absent bool
}

// NewMeta returns the Meta of an entry that is due for a refresh at the given time.
func NewMeta(refreshAt expiry.Time) *Meta {
	var meta Meta
	meta.RefreshAt.Store(int64(refreshAt))
	return &meta
}

// Lapsed reports whether something other than its deadline has ended an entry. Every
// hit on an entry with a Meta asks it. now is as for [expiry.Near].
func (m *Meta) Lapsed(clock *expiry.Clock, now expiry.Time) bool {
	return m.Lease != nil && !clock.Covers(m.Lease, now)
}

// IsAbsent reports whether the entry records that its key has no value. m may be nil.
func (m *Meta) IsAbsent() bool { return m != nil && m.Absent }

// Due reports whether the entry is due for a refresh. m may be nil.
func (m *Meta) Due(now expiry.Time) bool { return m != nil && expiry.Time(m.RefreshAt.Load()) <= now }

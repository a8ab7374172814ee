// Package tags ends all the entries that carry a tag, in any number of caches and
// processes, without visiting them. docs/design/tags.md argues that it is safe.
//
// # Terms
//
//   - A [Space] is the tags that some caches share. It knows each tag by its hash, its id.
//   - A tag's version is random, and is never used again once the tag is invalidated.
//     A store keeps it in the tag's record, and a process in an [engine.Tag].
//   - A stamp is the versions that an entry in a store was written under.
//   - A [Mark] is where the invalidations stood when some work began. The work is
//     overtaken if its result carries a tag that was invalidated after the mark.
package tags

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/shardcache/shardcache/internal/encode"
	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/store"
)

// The limits on the bytes of a tag, and on the distinct tags of an entry.
const (
	MaxSize     = 1024
	MaxPerEntry = 1024
)

var (
	// ErrOvertaken says that a write counts as made and then invalidated.
	ErrOvertaken   = errors.New("shardcache: a tag was invalidated meanwhile")
	errUnreachable = fmt.Errorf("%w: the store of the tags is out of reach", store.ErrUnavailable)
)

// An id is the hash of a tag. Two tags with one id are invalidated together.
type id = uint64

// idsOf returns the distinct ids in order. It leaves out the tags that are too long, and says so.
func idsOf(tags []string) (ids []id, err error) {
	ids = make([]id, 0, len(tags))
	for _, tag := range tags {
		if len(tag) > MaxSize {
			err = encode.CheckSize("tag", len(tag), MaxSize)
		} else {
			ids = append(ids, xxhash.Sum64String(tag))
		}
	}
	return distinct(ids), err
}

func distinct(ids []id) []id {
	slices.Sort(ids)
	return slices.Compact(ids)
}

// random returns a version, a token or an identity, none of which is ever zero.
func random() uint64 { return rand.Uint64() | 1 }

// A Space is the tags that some caches share. It is safe for concurrent use.
type Space struct {
	name     string
	identity uint64
	// own hears of this process's invalidations. With a store it serves only the
	// short-lived copies that a tier makes while the tags are out of reach.
	own registry

	// The rest is unused without a store.
	records   *records
	log       *log
	queue     queue
	unchecked unchecked
}

// New returns a space that lives in the process.
func New() *Space { return &Space{identity: random()} }

// Open returns the space of this name in a store. It does no I/O.
func Open(st store.Store, name string) (*Space, error) {
	s := &Space{name: name, unchecked: unchecked{clock: expiry.NewClock()}}
	var err error
	if s.records, err = openRecords(st, name+"#tags", s); err != nil {
		return nil, err
	}
	if s.log, err = openLog(st, name+"#tag-log"); err != nil {
		return nil, err
	}
	return s, nil
}

// Shared reports whether the space lives in a store.
func (s *Space) Shared() bool { return s.records != nil }

// Invalidate ends every entry that carries one of the tags. A tag that is too long is on
// no entry, so it is reported and holds up no other.
func (s *Space) Invalidate(ctx context.Context, tags []string) error {
	ids, refused := idsOf(tags)
	if len(ids) == 0 {
		return refused
	}
	if s.own.invalidate(ids...); s.Shared() {
		return errors.Join(refused, s.invalidateShared(ctx, ids))
	}
	return refused
}

// A Mark is where a space's invalidations stood at one moment.
type Mark struct {
	own, known uint64
	at         expiry.Time // on the clock of Space.unchecked
	// head is nil if the store could not tell.
	head *head
}

// Mark must be taken before the work that it covers reads anything.
func (s *Space) Mark(ctx context.Context) *Mark {
	m := &Mark{own: s.own.position()}
	if s.Shared() {
		m.head = s.log.begin(ctx)
		m.known, m.at = s.records.known.position(), s.unchecked.clock.Now()
	}
	return m
}

// Position returns what a snapshot keeps of a space in the process.
func (s *Space) Position() (identity, position uint64) { return s.identity, s.own.position() }

// MarkAt returns the mark for a result of Position. All of a space's invalidations
// count as later than another space's position.
func (s *Space) MarkAt(identity, position uint64) *Mark {
	if identity != s.identity {
		return new(Mark)
	}
	return &Mark{own: position}
}

// A Write is an entry on its way into a cache.
type Write struct {
	// Err says why the entry must not be stored.
	Err error
	// Tags go with an entry that is kept in the process.
	Tags []*engine.Tag

	ids      []id
	versions []uint64 // by id, if the space is shared
	// life is how long the entry may be served, stale or not.
	life   time.Duration
	absent bool
}

func newWrite(tags []string, life time.Duration, absent bool) Write {
	ids, err := idsOf(tags)
	if err == nil && len(ids) > MaxPerEntry {
		err = fmt.Errorf("shardcache: an entry with %d tags is %w of %d tags", len(ids), store.ErrTooLarge, MaxPerEntry)
	}
	if err != nil {
		return Write{Err: err}
	}
	return Write{ids: ids, life: life, absent: absent}
}

// bindOwn gives a write this process's own tags. since is nil for a write that rests on no earlier work.
func (s *Space) bindOwn(since *Mark, w *Write) {
	position := uint64(math.MaxUint64)
	if since != nil {
		position = since.own
	}
	w.Tags = make([]*engine.Tag, len(w.ids))
	for i, id := range w.ids {
		if w.Tags[i] = s.own.bind(id, position); w.Tags[i] == nil {
			w.Err = ErrOvertaken
			return
		}
	}
}

// bindShared gives writes the versions of their tags, and then refuses those that were
// overtaken. In that order, an invalidation either shows in the log or ends a version.
func (s *Space) bindShared(ctx context.Context, since *Mark, writes []Write, patience time.Duration) {
	if !slices.ContainsFunc(writes, func(w Write) bool { return len(w.ids) > 0 }) {
		return
	}
	var logged []id
	var err error
	switch {
	case since == nil:
		s.records.assign(ctx, writes, patience)
		return
	case since.head == nil:
		err = cmp.Or(ctx.Err(), errUnreachable)
	default:
		s.records.assign(ctx, writes, patience)
		logged, err = s.log.since(ctx, since.head)
	}
	for i := range writes {
		w := &writes[i]
		for n := 0; n < len(w.ids) && w.Err == nil; n++ {
			if w.Err = err; err == nil && s.overtook(since, logged, w.ids[n], w.versions[n]) {
				w.Err = ErrOvertaken
			}
		}
	}
}

func (s *Space) overtook(since *Mark, logged []id, id id, version uint64) bool {
	_, found := slices.BinarySearch(logged, id)
	return found || s.records.known.servedOther(id, version, since.known) || s.unchecked.servedAfter(id, since.at)
}

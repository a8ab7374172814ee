package tags

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/load"
	"github.com/shardcache/shardcache/store"
)

// Config describes a Tagger.
type Config[K comparable, V any] struct {
	Space *Space
	Func  func(key K, value V, found bool) []string
	// Grace is how long an entry may be served after its TTL.
	Grace time.Duration
	// Remote says that the entries are in a store, and Local that the process holds entries or copies.
	Remote, Local bool
}

// A Tagger gives one cache's entries their tags.
type Tagger[K comparable, V any] struct {
	Config[K, V]
	entries *engine.Map[K, V]
	// Refused counts the values whose tags were over the limits, where no caller heard of it.
	Refused load.Faults
}

// NewTagger returns the tagger of a cache that keeps its entries or copies in entries.
func NewTagger[K comparable, V any](config Config[K, V], entries *engine.Map[K, V]) *Tagger[K, V] {
	if config.Local && config.Space.Shared() {
		if config.Space.records.watch(); !config.Remote {
			config.Space.records.recheck.wanted.Store(true)
		}
	}
	return &Tagger[K, V]{Config: config, entries: entries}
}

// Write prepares the write of a value.
func (t *Tagger[K, V]) Write(key K, value V, ttl time.Duration) Write {
	return newWrite(t.Func(key, value, true), max(ttl, ttl+t.Grace), false) // the sum may overflow
}

// Bind ties writes to the current versions of their tags, or sets their errors. since is
// nil for writes that rest on no earlier work.
func (t *Tagger[K, V]) Bind(ctx context.Context, since *Mark, writes []Write) {
	t.bind(ctx, since, writes, writePatience)
}

func (t *Tagger[K, V]) bind(ctx context.Context, since *Mark, writes []Write, patience time.Duration) {
	if !t.Space.Shared() {
		for i := range writes {
			t.Space.bindOwn(since, &writes[i])
		}
		return
	}
	if t.Space.bindShared(ctx, since, writes, patience); !t.Remote {
		t.hold(ctx, writes)
	}
}

// hold gives writes that stay in the process the tags through which they hear of the store's changes.
func (t *Tagger[K, V]) hold(ctx context.Context, writes []Write) {
	stamps := make([]stamp, len(writes))
	for i := range writes {
		if writes[i].Err == nil {
			stamps[i] = writes[i].header()[headerSize:]
		}
	}
	verdicts, err := t.Space.records.check(ctx, stamps, true)
	for i := range writes {
		switch w := &writes[i]; {
		case len(stamps[i]) == 0:
		case err != nil:
			w.Err = err
		case verdicts[i].state == store.Missing:
			w.Err = ErrOvertaken
		case verdicts[i].state == store.Unreachable:
			w.Err = errUnreachable
		default:
			w.Tags = verdicts[i].tags
		}
	}
}

// TagsOf binds the write of one value in the process. Without a store that waits for nothing.
func (t *Tagger[K, V]) TagsOf(ctx context.Context, since *Mark, key K, value V, ttl time.Duration) ([]*engine.Tag, error) {
	writes := [1]Write{t.Write(key, value, ttl)}
	t.Bind(ctx, since, writes[:])
	return writes[0].Tags, writes[0].Err
}

// Set is engine.Map.Set with tags.
func (t *Tagger[K, V]) Set(ctx context.Context, key K, value V, ttl time.Duration) error {
	if ttl <= 0 || t.entries.Err() != nil {
		return t.entries.Set(key, &value, 0)
	}
	tags, err := t.TagsOf(ctx, nil, key, value, ttl)
	if err != nil {
		if t.entries.Delete(key); errors.Is(err, ErrOvertaken) {
			return nil
		}
		return err
	}
	d := t.entries.Draft(key, &value, ttl)
	t.entries.Tag(&d, tags)
	return t.entries.Store(key, &value, d)
}

// SetOrWarn is Set for a caller that can return no error, in a space with no store.
func (t *Tagger[K, V]) SetOrWarn(key K, value V, ttl time.Duration) {
	t.refused(t.Set(context.Background(), key, value, ttl))
}

// Computing returns what tags the result of an engine.Map.ComputeTagged that starts now.
func (t *Tagger[K, V]) Computing(key K) func(V) ([]*engine.Tag, error) {
	since := t.Space.Mark(context.Background())
	return func(value V) ([]*engine.Tag, error) {
		tags, err := t.TagsOf(context.Background(), since, key, value, engine.NoExpiry)
		t.refused(err)
		return tags, err
	}
}

// refused reports whether err says that tags are over the limits, and if so logs it.
func (t *Tagger[K, V]) refused(err error) bool {
	if !errors.Is(err, store.ErrTooLarge) {
		return false
	}
	t.Refused.Warn(t.entries.Log(), "shardcache: a value cannot be stored with the tags that TagFunc gave it", "error", err)
	return true
}

// Transact runs the function of an engine.Map.Transact, and gives its writes their tags.
func (t *Tagger[K, V]) Transact(ctx context.Context, cells []engine.Cell[K, V], run func() error) error {
	since := t.Space.Mark(ctx)
	if err := run(); err != nil {
		return err
	}
	writes := make([]Write, len(cells))
	for i := range cells {
		if c := &cells[i]; c.Written && c.TTL > 0 {
			writes[i] = t.Write(c.Key, c.Value, c.TTL)
		}
	}
	t.Bind(ctx, since, writes)
	for i, w := range writes {
		if cells[i].Tags = w.Tags; errors.Is(w.Err, ErrOvertaken) {
			cells[i].TTL = 0
		} else if w.Err != nil {
			return w.Err
		}
	}
	return nil
}

// Begin implements [load.Tagger].
func (t *Tagger[K, V]) Begin(l *load.Load[K, V]) (settle func()) {
	since := t.Space.Mark(l)
	return func() {
		writes, taggings := make([]Write, len(l.Jobs)), make([]load.Tagging, len(l.Jobs))
		for i := range l.Jobs {
			job := &l.Jobs[i]
			if notFound, ttl, ok := l.Outcome(job); ok {
				taggings[i].TTL, job.Tagging = ttl, &taggings[i]
				if notFound {
					writes[i] = newWrite(t.Func(job.Key, job.Value, false), ttl, true)
				} else {
					writes[i] = t.Write(job.Key, job.Value, ttl)
				}
			}
		}
		t.bind(l, since, writes, 0)
		if slices.ContainsFunc(l.Jobs, func(job load.Job[K, V]) bool { return t.copies(l, &job) }) {
			t.hold(l, writes)
		}
		for i := range l.Jobs {
			if job := &l.Jobs[i]; job.Tagging != nil {
				t.settle(since, l, job, &writes[i])
			}
		}
	}
}

// copies reports whether a job's outcome goes to a tier, and not to the store.
func (t *Tagger[K, V]) copies(l *load.Load[K, V], job *load.Job[K, V]) bool {
	return t.Remote && t.Local && job.Reserved && !l.Refreshing
}

func (t *Tagger[K, V]) settle(since *Mark, l *load.Load[K, V], job *load.Job[K, V], w *Write) {
	switch tagging := job.Tagging; {
	case w.Err == nil:
		if tagging.Current, tagging.Tags = true, w.Tags; t.Remote {
			tagging.Header = w.header()
		}
	case t.refused(w.Err):
		// The callers get the value all the same, and any old one is out of date.
		tagging.TTL = 0
	case !t.Remote || errors.Is(w.Err, ErrOvertaken):
		tagging.Dropped = true
	case t.copies(l, job):
		// The tier keeps such a value for a moment, in which only this process's writes must show.
		w.Err = nil
		t.Space.unchecked.add(w, l.Started().Add(store.MaxLag).Sub(t.entries.Clock().Now()))
		t.Space.bindOwn(since, w)
		tagging.Tags, tagging.Dropped = w.Tags, w.Err != nil
	}
}

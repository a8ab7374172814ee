package shardcache

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardcache/shardcache/internal/tags"
	"github.com/shardcache/shardcache/store"
)

// The limits on a tag's bytes, and on the distinct tags of one entry. The error for
// going past one wraps [ErrTooLarge].
const (
	MaxTagSize      = tags.MaxSize
	MaxTagsPerEntry = tags.MaxPerEntry
)

// TagOptions configures [Tags]. The zero value keeps them in the process.
type TagOptions struct {
	// Remote keeps the tags in a store, so that Invalidate reaches every process. Redis
	// must be in a cache mode: behind a URL, or in Remap mode.
	Remote store.Store
	// Name keeps these tags apart from others in Remote, which requires it. Tags of
	// one name are the same tags, also across processes.
	Name string
}

// Tags invalidates entries by what they depend on. Give it to any number of caches as
// [Options.Tags], each with an [Options.TagFunc]. It is safe for use by many goroutines,
// and needs no closing. A tag may hold any bytes.
type Tags struct{ space *tags.Space }

// NewTags returns tags, or an error that names the option at fault. It does no I/O.
func NewTags(options TagOptions) (*Tags, error) {
	switch {
	case options.Remote == nil:
		return &Tags{tags.New()}, nil
	case isNilPointer(options.Remote):
		return nil, fmt.Errorf("shardcache: TagOptions.Remote is a nil %T", options.Remote)
	case options.Name == "":
		return nil, errors.New("shardcache: TagOptions.Remote needs a Name, which keeps these tags apart from others")
	}
	space, err := tags.Open(options.Remote, options.Name)
	if err != nil {
		return nil, fmt.Errorf("shardcache: TagOptions.Remote refuses the tags: %w", err)
	}
	return &Tags{space}, nil
}

// Invalidate ends every entry that carries one of the tags, in every cache that has
// these Tags. Its time does not depend on the number of entries.
//
// A read that starts after it has returned nil yields no such value. Nor does it yield
// one that was being loaded and turns out to carry such a tag. What another process holds
// in its own memory may lag by under a second, as after a Delete.
//
// After an error from Remote or ctx it goes on in the background, and takes effect
// once the store can be reached.
func (t *Tags) Invalidate(ctx context.Context, tags ...string) error {
	return t.space.Invalidate(ctx, tags)
}

// shared reports whether t, which may be nil, is kept in a store.
func (t *Tags) shared() bool { return t != nil && t.space != nil && t.space.Shared() }

package ops

import (
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// An overflow stands in for the failed writes that a cache's backlog has no room for.
// It keeps only a Bloom filter of their keys, which miss meanwhile. Once all owners
// answer, it scans them and deletes what matches. So memory is bounded, and other
// clients lose hardly a key that this one has not written.
type overflow struct {
	wake chan struct{}

	mu sync.Mutex // orders additions and the start of a sweep
	// Keys go into filling. A sweep may have passed those that come after its start.
	filling, sweeping atomic.Pointer[keyFilter]
}

func (o *overflow) empty() bool { return o.filling.Load() == nil && o.sweeping.Load() == nil }

func (o *overflow) add(k wire.Key) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.filling.Load() == nil {
		o.filling.Store(&keyFilter{seed: maphash.MakeSeed(), prefixes: map[string]bool{}})
		runloop.Signal(o.wake)
	}
	o.filling.Load().add(k)
}

// hides looks at filling first, as a filter moves from there to sweeping.
func (o *overflow) hides(k wire.Key) bool {
	return o.filling.Load().mayHold(k) || o.sweeping.Load().mayHold(k)
}

// next ends a sweep, and returns the filter for another or nil.
func (o *overflow) next() *keyFilter {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sweeping.Store(o.filling.Load())
	return o.filling.Swap(nil)
}

func (o *overflow) run(c *Client) {
	for ctx := c.loop.Context(); runloop.Await(ctx, o.wake); {
		for f := o.next(); f != nil; f = o.next() {
			for changed := c.loop.Changes(); c.deleteFiltered(f) != nil; changed = c.loop.Changes() {
				if !runloop.Await(ctx, changed) {
					return
				}
			}
		}
	}
}

func (c *Client) deleteFiltered(f *keyFilter) error {
	matching := func(l *link.Link, scanned []string) error {
		return deleteKeys(l, slices.DeleteFunc(scanned, func(stored string) bool { return !f.mayHold(wire.Key{Text: stored}) }))
	}
	return c.onAllOwners(func(links []*link.Link) error {
		for prefix := range f.prefixes {
			if err := c.scanForDeletion(links, prefix, matching); err != nil {
				return err
			}
		}
		return nil
	})
}

// A filter of 8 MiB mistakes one key in 100,000 when it holds a million, and one in 25
// when it holds ten million.
const (
	filterBits   = 1 << 26
	filterHashes = 4
)

// A keyFilter is a Bloom filter. One goroutine may add while others look.
type keyFilter struct {
	seed     maphash.Seed
	prefixes map[string]bool // not to be read until the last key has been added
	words    [filterBits / 64]atomic.Uint64
}

func (f *keyFilter) bits(k wire.Key) (bits [filterHashes]uint64) {
	var room [wire.StackKeySize]byte
	hash := maphash.Bytes(f.seed, k.AppendTo(room[:0]))
	for i := range bits {
		bits[i] = (hash + uint64(i)*(hash>>32|1)) % filterBits
	}
	return bits
}

func (f *keyFilter) add(k wire.Key) {
	f.prefixes[k.Prefix] = true
	for _, bit := range f.bits(k) {
		f.words[bit/64].Or(1 << (bit % 64))
	}
}

// mayHold is false for a nil filter.
func (f *keyFilter) mayHold(k wire.Key) bool {
	if f == nil {
		return false
	}
	for _, bit := range f.bits(k) {
		if f.words[bit/64].Load()&(1<<(bit%64)) == 0 {
			return false
		}
	}
	return true
}

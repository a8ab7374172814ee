package tags

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/store"
)

// formatVersion is the shape of records and of the log.
const formatVersion = 1

// records are the entries that hold the tags' versions. A key is an id in 16 hex digits,
// and a value is a version in 8 bytes, little-endian.
type records struct {
	// These are one namespace, opened for looks that tell the version only, also the time
	// left, or also give a guard.
	plain, timed, watched store.Namespace
	watch                 func()
	// known holds the versions that entries in this process rest on.
	known   registry
	recheck recheck
	space   *Space
}

// open returns a namespace that can hold records or a log.
func open(st store.Store, spec store.Spec) (store.Namespace, error) {
	spec.Shape, spec.Expires = formatVersion, true
	namespace, err := st.Open(spec)
	if err != nil {
		return nil, err
	}
	switch terms := namespace.Terms(); {
	case terms.Bare:
		return nil, ErrBare
	case terms.Lacks&(store.CanClaim|store.CanUpdate) != 0 || !terms.TTLs:
		return nil, fmt.Errorf("tags need a store.Claimer and store.Updater that tells TTLs: %w", errors.ErrUnsupported)
	}
	return namespace, nil
}

// ErrBare is why a store that keeps nothing with its values can have no tags.
var ErrBare = fmt.Errorf("its values are stored raw, as in Fixed, Cluster and Proxy mode, with no room for tags; "+
	"use Remap mode or a URL: %w", errors.ErrUnsupported)

func openRecords(st store.Store, name string, space *Space) (r *records, err error) {
	r = &records{space: space}
	if r.plain, err = open(st, store.Spec{Name: name}); err != nil {
		return nil, err
	}
	if r.timed, err = open(st, store.Spec{Name: name, TTLs: true}); err != nil {
		return nil, err
	}
	if r.watched, err = open(st, store.Spec{Name: name}); err != nil {
		return nil, err
	}
	r.watch = sync.OnceFunc(func() { r.watched.Watch(r) })
	return r, nil
}

func keysOf(ids []id) []string {
	const size = 16
	text := make([]byte, 0, size*len(ids))
	for _, id := range ids {
		var bytes [8]byte
		binary.BigEndian.PutUint64(bytes[:], id)
		text = hex.AppendEncode(text, bytes[:])
	}
	all, keys := string(text), make([]string, len(ids))
	for i := range keys {
		keys[i] = all[size*i : size*(i+1)]
	}
	return keys
}

// versionOf returns zero if there is no record.
func versionOf(found *store.Found) uint64 {
	if len(found.Value) != 8 {
		return 0
	}
	return binary.LittleEndian.Uint64(found.Value)
}

// Changed implements [store.Listener].
func (r *records) Changed(key string) {
	if bytes, err := hex.DecodeString(key); err == nil && len(bytes) == 8 {
		id := binary.BigEndian.Uint64(bytes)
		r.known.invalidate(id)
		r.space.own.invalidate(id)
		r.recheckLater(id)
	}
}

// Cleared implements [store.Listener].
func (r *records) Cleared() { r.known.invalidateAll() }

// A verdict is what the records say of a stamp.
type verdict struct {
	// state is Present if all its versions stand, Missing if one does not, and else Unreachable.
	state store.State
	tags  []*engine.Tag
}

// check judges stamps with one look at most. With hold it trusts the versions that the process
// knows, which may lag as a local tier does, and returns tags for entries in the process.
func (r *records) check(ctx context.Context, stamps []stamp, hold bool) ([]verdict, error) {
	verdicts := make([]verdict, len(stamps))
	var unknown []id
	for i, s := range stamps {
		v := &verdicts[i]
		if v.state = store.Present; hold {
			v.tags = make([]*engine.Tag, s.len())
		}
		for n := range s.len() {
			if hold {
				v.tags[n] = r.known.current(s.id(n), s.version(n))
			}
			if !hold || v.tags[n] == nil {
				unknown = append(unknown, s.id(n))
			}
		}
	}
	if len(unknown) == 0 {
		return verdicts, nil
	}
	unknown = distinct(unknown)
	found, tags, err := r.look(ctx, unknown, hold)
	if err != nil {
		return nil, err
	}
	for i, s := range stamps {
		v := &verdicts[i]
		for n := 0; n < s.len() && v.state != store.Missing; n++ {
			switch at, asked := slices.BinarySearch(unknown, s.id(n)); {
			case !asked:
			case found[at].State == store.Unreachable:
				v.state = store.Unreachable
			case versionOf(&found[at]) != s.version(n):
				v.state = store.Missing
			case hold:
				v.tags[n] = tags[at]
			}
		}
	}
	return verdicts, nil
}

func (r *records) look(ctx context.Context, ids []id, hold bool) ([]store.Found, []*engine.Tag, error) {
	found := make([]store.Found, len(ids))
	if !hold {
		return found, nil, r.plain.Look(ctx, keysOf(ids), found)
	}
	position, asked := r.known.position(), time.Now()
	if err := r.watched.Look(ctx, keysOf(ids), found); err != nil {
		return nil, nil, err
	}
	tags := make([]*engine.Tag, len(ids))
	for i := range found {
		if found[i].State == store.Unreachable {
			continue
		}
		lease := (*expiry.Lease)(found[i].Guard)
		if lease == nil { // nobody will say when the version ends
			lease = new(expiry.Lease)
			lease.ExtendFrom(asked, store.MaxLag)
		}
		tags[i] = r.known.learn(ids[i], versionOf(&found[i]), lease, position)
		if tags[i] != nil && tags[i].Suspended() {
			r.recheckLater(ids[i]) // a notice overtook the reply, perhaps before there was a tag to suspend
		}
	}
	return found, tags, nil
}

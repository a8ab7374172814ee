package tags

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/store"
)

const (
	// formatVersion is the shape of records and of the log.
	formatVersion = 1

	// A record must last for as long as each entry that uses it, and for the time that the
	// entry takes to arrive. One that would not is given twice that, so this is seldom.
	arrival = 5 * time.Second
	// A store may give an entry with no expiry a finite life. Redis gives it this one.
	noExpiryLife = 30 * 24 * time.Hour
	maxLife      = 100 * 365 * 24 * time.Hour

	// writePatience lets a write wait out a failover, as the store's own writes do.
	writePatience = 3 * time.Second
	// claimPatience outlasts the claim of a process that has died.
	claimPatience = store.TokenLife + store.TokenLife/4

	minPoll = time.Millisecond / 2
	maxPoll = 50 * time.Millisecond
)

// records are the entries that hold the tags' versions. A key is an id in 16 hex digits,
// and a value is a version in 8 bytes, little-endian.
type records struct {
	// These are one namespace, opened for looks that tell the version only, also the time
	// left, or also give a guard.
	plain, timed, watched store.Namespace
	watch                 func()
	// known holds the versions that entries in this process rest on.
	known registry
	space *Space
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
var ErrBare = fmt.Errorf("its values are stored bare, as in Fixed, Cluster and Proxy mode, with no room for tags; "+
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
		r.known.invalidate(binary.BigEndian.Uint64(bytes))
		r.space.own.invalidate(binary.BigEndian.Uint64(bytes))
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
			lease.Extend(asked.Add(store.MaxLag))
		}
		tags[i] = r.known.learn(ids[i], versionOf(&found[i]), lease, position)
	}
	return found, tags, nil
}

// assign gives writes the versions that their tags have now. It waits for as long as
// patience for records that are out of reach.
func (r *records) assign(ctx context.Context, writes []Write, patience time.Duration) {
	a := assignment{records: r, lives: map[id]time.Duration{}, versions: map[id]uint64{}}
	for i := range writes {
		life := min(writes[i].life, maxLife)
		if writes[i].life == store.NoExpiry {
			life = noExpiryLife
		}
		for _, id := range writes[i].ids {
			a.lives[id] = max(a.lives[id], life+arrival)
		}
	}
	err := a.run(ctx, patience)
	for i := range writes {
		w := &writes[i]
		w.versions = make([]uint64, len(w.ids))
		for n, id := range w.ids {
			if w.versions[n] = a.versions[id]; w.versions[n] == 0 {
				w.Err = cmp.Or(err, errUnreachable)
			}
		}
	}
}

// An assignment finds, makes or prolongs records. It writes them as a load writes entries,
// under a claim. So it replaces no other's version, and brings back none that has ended.
type assignment struct {
	*records
	// lives says how long each record must last, until it has been seen to.
	lives    map[id]time.Duration
	versions map[id]uint64
}

func (a *assignment) run(ctx context.Context, patience time.Duration) error {
	for start := time.Now(); len(a.lives) > 0; {
		ids := slices.Sorted(maps.Keys(a.lives))
		found := make([]store.Found, len(ids))
		if err := a.timed.Look(ctx, keysOf(ids), found); err != nil {
			return err
		}
		waited, free := time.Since(start), 0
		for i, id := range ids {
			switch f := &found[i]; {
			case versionOf(f) != 0 && f.TTL >= a.lives[id]:
				a.done(id, versionOf(f))
			case f.State == store.Unreachable && waited >= patience, waited >= max(claimPatience, patience):
				a.done(id, versionOf(f))
			case f.State != store.Unreachable && f.Loading == 0:
				ids[free], found[free] = id, *f
				free++
			}
		}
		// A claim that its caller left behind would hold up every write with these tags.
		if err := a.write(context.WithoutCancel(ctx), ids[:free], found[:free]); err != nil {
			return err
		}
		for i, id := range ids[:free] {
			if found[i].State == store.Unreachable && waited >= patience { // as when the store is full
				a.done(id, versionOf(&found[i]))
			}
		}
		if len(a.lives) > 0 {
			select {
			case <-time.After(min(max(waited/4, minPoll), maxPoll)):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}

func (a *assignment) done(id id, version uint64) {
	a.versions[id] = version
	delete(a.lives, id)
}

// write claims records and fills those that it gets. A fill that is dropped leaves a
// version that nothing confirms, and so a miss.
func (a *assignment) write(ctx context.Context, ids []id, found []store.Found) error {
	if len(ids) == 0 {
		return nil
	}
	token, keys := store.Token(random()), keysOf(ids)
	existed := slices.ContainsFunc(found, func(f store.Found) bool { return versionOf(&f) != 0 })
	if err := a.timed.Claim(ctx, token, keys, found); err != nil {
		return err
	}
	// A claim also succeeds on a record that was deleted after the look. Only a version
	// that is seen under the claim may be kept.
	held := slices.Clone(found)
	if existed && !a.space.off.lookUnderClaim {
		clear(held)
		if err := a.timed.Look(ctx, keys, held); err != nil {
			return err
		}
	}
	var fills []store.Fill
	for i, id := range ids {
		if found[i].Loading == token && held[i].Loading == token {
			version := cmp.Or(versionOf(&held[i]), random())
			fills = append(fills, store.Fill{Key: keys[i], Value: binary.LittleEndian.AppendUint64(nil, version), TTL: 2 * a.lives[id]})
			a.done(id, version)
		}
	}
	if len(fills) == 0 {
		return nil
	}
	return a.timed.Fill(ctx, token, fills)
}

package tags

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/shardcache/shardcache/store"
)

const (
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
	if existed {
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

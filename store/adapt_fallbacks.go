package store

import (
	"context"
	"errors"

	"github.com/cespare/xxhash/v2"

	"github.com/shardcache/shardcache/store/internal/claims"
)

// loops is the Batcher of a store that has none.
type loops struct{ basic Basic }

func (l loops) GetMany(ctx context.Context, keys []string, values [][]byte) error {
	return each(len(keys), func(i int) error {
		value, found, err := l.basic.Get(ctx, keys[i])
		if found && err == nil {
			if values[i] = value; value == nil {
				values[i] = []byte{} // nil would be a miss
			}
		}
		return err
	})
}

func (l loops) SetMany(ctx context.Context, entries []Entry) error {
	return each(len(entries), func(i int) error { return l.basic.Set(ctx, entries[i].Key, entries[i].Value, entries[i].TTL) })
}

func (l loops) DeleteMany(ctx context.Context, keys []string) error {
	return each(len(keys), func(i int) error { return l.basic.Delete(ctx, keys[i]) })
}

// each makes the calls of a batch. One that fails does not stop the others.
func each(count int, call func(i int) error) error {
	var failed []Failure
	for i := range count {
		if err := call(i); err != nil {
			failed = append(failed, Failure{i, err})
		}
	}
	if failed == nil {
		return nil
	}
	return &BatchError{failed}
}

// failures returns the positions in a batch to which err applies.
func failures(err error, count int) (positions []int) {
	if batch, partial := errors.AsType[*BatchError](err); partial {
		for _, f := range batch.Failed {
			positions = append(positions, f.Index)
		}
	} else if err != nil {
		for i := range count {
			positions = append(positions, i)
		}
	}
	return positions
}

// localClaimer is the Claimer of a store that has none. Its claims stay in the process.
type localClaimer struct{ n *adapted }

// fatal keeps only the errors that a Claimer may return.
func fatal(ctx context.Context, err error) error {
	if errors.Is(err, ErrClosed) {
		return ErrClosed
	}
	return ctx.Err()
}

func (c localClaimer) Look(ctx context.Context, keys []string, found []Found) error {
	values := make([][]byte, len(keys))
	err := c.n.GetMany(ctx, keys, values)
	for i, value := range values {
		found[i] = Found{State: Missing, Loading: Token(c.n.table.Holder(keys[i]))}
		if value != nil {
			found[i].State, found[i].Value, found[i].Seen = Present, value, xxhash.Sum64(value)
		}
	}
	for _, i := range failures(err, len(keys)) {
		found[i] = Found{}
	}
	return fatal(ctx, err)
}

// Claim looks again once it holds the keys. A write that this look misses is one
// that destroys the claim.
func (c localClaimer) Claim(ctx context.Context, token Token, keys []string, found []Found) error {
	c.n.table.Claim(uint64(token), keys)
	now := make([]Found, len(keys))
	err := c.Look(ctx, keys, now)
	var lost []string
	for i, key := range keys {
		switch {
		case err != nil || now[i].State == Unreachable:
			found[i].State, lost = Unreachable, append(lost, key)
		case now[i].State == Present && now[i].Seen != found[i].Seen:
			lost = append(lost, key)
		case now[i].Loading == token:
			found[i].Loading = token
		}
	}
	c.n.table.Release(uint64(token), lost)
	return err
}

func (c localClaimer) Renew(ctx context.Context, token Token, keys []string) error {
	c.n.table.Renew(uint64(token), keys)
	return ctx.Err()
}

func (c localClaimer) Release(ctx context.Context, token Token, keys []string) error {
	c.n.table.Release(uint64(token), keys)
	return ctx.Err()
}

func (c localClaimer) Fill(ctx context.Context, token Token, fills []Fill) error {
	keys := make([]string, len(fills))
	for i, f := range fills {
		keys[i] = f.Key
	}
	held, done := c.n.table.Fill(uint64(token), keys)
	defer done()
	var entries []Entry
	var removed []string
	for _, i := range held {
		if f := fills[i]; f.NotFound || f.TTL <= 0 {
			removed = append(removed, f.Key)
		} else {
			entries = append(entries, Entry{f.Key, f.Value, f.TTL})
		}
	}
	var err error
	if len(entries) > 0 {
		err = c.n.batcher.SetMany(ctx, entries)
	}
	if len(removed) > 0 {
		err = errors.Join(err, c.n.batcher.DeleteMany(ctx, removed))
	}
	return fatal(ctx, err)
}

// localWatcher is the Watcher of a store that has none. It has nobody to tell, as
// Open refuses a cache that keeps copies.
type localWatcher struct{ *claims.Table }

func (localWatcher) Watch(Listener) (stop func()) { return func() {} }

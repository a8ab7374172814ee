package redistest

import (
	"context"
	"slices"
	"time"

	"github.com/shardcache/shardcache/store"
)

// Steady wraps a store whose servers are healthy, for tests that expect hits. When
// the machine holds up a server or the test for a fifth of a second, the backend
// rightly gives up on a read or a claim. The wrapper then asks again.
//
// It hides no wrong answer, as the first value or error that a key yields stands.
func Steady(s store.Store) store.Store { return steadyStore{s} }

type steadyStore struct{ store.Store }

func (s steadyStore) Open(spec store.Spec) (store.Namespace, error) {
	ns, err := s.Store.Open(spec)
	if err != nil {
		return nil, err
	}
	return steady{ns}, nil
}

type steady struct{ store.Namespace }

// persist repeats a call until it fails or is settled, for a few seconds at most.
func persist(call func() error, settled func() bool) error {
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		if err := call(); err != nil || settled() || time.Since(start) > 5*time.Second {
			return err
		}
	}
}

func unreachable(f store.Found) bool { return f.State == store.Unreachable }

// none reports whether no key is unreachable or matches.
func (n steady) none(ctx context.Context, keys []string, matches func(store.Found) bool) bool {
	found := make([]store.Found, len(keys))
	return n.Namespace.Look(ctx, keys, found) != nil ||
		!slices.ContainsFunc(found, func(f store.Found) bool { return unreachable(f) || matches(f) })
}

func present(f store.Found) bool { return f.State == store.Present }

func (n steady) Get(ctx context.Context, key string) (value []byte, found bool, err error) {
	err = persist(
		func() (err error) { value, found, err = n.Namespace.Get(ctx, key); return err },
		func() bool { return found || n.none(ctx, []string{key}, present) })
	return value, found, err
}

// GetMany repeats the whole batch, so that one which skips some keys still fails.
func (n steady) GetMany(ctx context.Context, keys []string, values [][]byte) error {
	var missed []string
	return persist(func() error {
		latest := make([][]byte, len(keys))
		err := n.Namespace.GetMany(ctx, keys, latest)
		missed = nil
		for i, key := range keys {
			if values[i] == nil {
				values[i] = latest[i]
			}
			if values[i] == nil {
				missed = append(missed, key)
			}
		}
		return err
	}, func() bool { return n.none(ctx, missed, present) })
}

func (n steady) Look(ctx context.Context, keys []string, found []store.Found) error {
	clear(found)
	return persist(func() error {
		latest := make([]store.Found, len(keys))
		err := n.Namespace.Look(ctx, keys, latest)
		for i := range keys {
			if unreachable(found[i]) {
				found[i] = latest[i]
			}
		}
		return err
	}, func() bool { return !slices.ContainsFunc(found, unreachable) })
}

// Claim first lets go of what an unanswered attempt may have got.
func (n steady) Claim(ctx context.Context, token store.Token, keys []string, found []store.Found) error {
	for i := range found {
		if unreachable(found[i]) { // as it is for a caller that has not looked
			found[i].State = store.Missing
		}
	}
	seen := slices.Clone(found)
	settled := func() bool { return !slices.ContainsFunc(found, unreachable) }
	if err := n.Namespace.Claim(ctx, token, keys, found); err != nil || settled() {
		return err
	}
	return persist(func() error {
		if err := n.Release(ctx, token, keys); err != nil {
			return err
		}
		copy(found, seen)
		return n.Namespace.Claim(ctx, token, keys, found)
	}, settled)
}

func (n steady) Release(ctx context.Context, token store.Token, keys []string) error {
	return n.endClaims(ctx, token, keys, func() error { return n.Namespace.Release(ctx, token, keys) })
}

func (n steady) Fill(ctx context.Context, token store.Token, fills []store.Fill) error {
	keys := make([]string, len(fills))
	for i, fill := range fills {
		keys[i] = fill.Key
	}
	return n.endClaims(ctx, token, keys, func() error { return n.Namespace.Fill(ctx, token, fills) })
}

// endClaims repeats a call that does not tell whether it got through.
func (n steady) endClaims(ctx context.Context, token store.Token, keys []string, call func() error) error {
	return persist(call, func() bool {
		return n.none(ctx, keys, func(f store.Found) bool { return f.Loading == token })
	})
}

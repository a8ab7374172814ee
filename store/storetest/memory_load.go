package storetest

import (
	"context"
	"time"

	"github.com/shardcache/shardcache/store"
)

type claim struct {
	token   store.Token
	renewed time.Time
}

type watcher struct {
	name     string
	listener store.Listener
}

// tokenLocked returns the token of the live claim on key, or zero.
func (n memoryNamespace) tokenLocked(key string) store.Token {
	if c := n.claims[n.at(key)]; !n.unreachable && time.Since(c.renewed) < store.TokenLife {
		return c.token
	}
	return 0
}

func (n memoryNamespace) lookLocked(key string) store.Found {
	if n.unreachable {
		return store.Found{}
	}
	found := store.Found{State: store.Missing, Loading: n.tokenLocked(key)}
	e, ok := n.entries[n.at(key)]
	if e.shape != n.spec.Shape {
		e, ok = n.kept[n.at(key)]
	}
	if !ok || e.shape != n.spec.Shape {
		return found
	}
	age := time.Since(e.written)
	left := e.ttl
	if left != store.NoExpiry {
		left -= age
	}
	switch {
	case left > 0 && e.notFound:
		found.State, found.TTL = store.NotFound, left
	case left > 0:
		found.State, found.TTL, found.Value = store.Present, left, []byte(e.value)
		if n.spec.Ages {
			found.Age = age
		}
	case !e.notFound && -left < min(e.grace, n.spec.Grace):
		found.State, found.Value = store.Stale, []byte(e.value)
	default:
		return found
	}
	found.Seen = e.number
	return found
}

func (n memoryNamespace) Look(ctx context.Context, keys []string, found []store.Found) error {
	return n.locked(ctx, func() {
		watched := len(n.listenersLocked()) > 0 && !n.unreachable
		if watched && n.guard == nil {
			// Every notice is told before its write returns, now and ever after.
			n.guard = new(store.Guard)
			n.guard.Confirm(time.Now().AddDate(100, 0, 0))
		}
		for i, key := range keys {
			if found[i] = n.lookLocked(key); watched {
				found[i].Guard = n.guard
			} else if !n.spec.TTLs {
				found[i].TTL = 0
			}
		}
	})
}

func (n memoryNamespace) Claim(ctx context.Context, token store.Token, keys []string, found []store.Found) error {
	return n.locked(ctx, func() {
		for i, key := range keys {
			switch now := n.lookLocked(key); {
			case now.State == store.Unreachable:
				found[i].State = store.Unreachable
			case now.Loading == 0 && (now.State == store.Missing || now.Seen == found[i].Seen):
				n.claims[n.at(key)] = claim{token, time.Now()}
				found[i].Loading = token
			}
		}
	})
}

func (n memoryNamespace) Renew(ctx context.Context, token store.Token, keys []string) error {
	return n.locked(ctx, func() {
		for _, key := range keys {
			if n.tokenLocked(key) == token {
				n.claims[n.at(key)] = claim{token, time.Now()}
			}
		}
	})
}

func (n memoryNamespace) Release(ctx context.Context, token store.Token, keys []string) error {
	return n.locked(ctx, func() {
		for _, key := range keys {
			if n.tokenLocked(key) == token {
				delete(n.claims, n.at(key))
			}
		}
	})
}

func (n memoryNamespace) Fill(ctx context.Context, token store.Token, fills []store.Fill) error {
	var filled []string
	err := n.locked(ctx, func() {
		for _, f := range fills {
			if n.tokenLocked(f.Key) == token {
				n.fillLocked(f)
				filled = append(filled, f.Key)
			}
		}
	})
	for _, key := range filled {
		n.tell(func(l store.Listener) { l.Changed(key) })
	}
	return err
}

// fillLocked keeps the latest entry of another shape, unless the fill shows it to be out of date.
func (n memoryNamespace) fillLocked(f store.Fill) {
	other, ok := n.entries[n.at(f.Key)]
	if other.shape == n.spec.Shape {
		other, ok = n.kept[n.at(f.Key)]
	}
	if n.putLocked(f); ok && f.TTL > 0 && other.notFound == f.NotFound {
		n.kept[n.at(f.Key)] = other
	}
}

func (n memoryNamespace) Watch(listener store.Listener) (stop func()) {
	w := &watcher{n.spec.Name, listener}
	_ = n.locked(context.Background(), func() { n.watchers[w] = struct{}{} })
	return func() {
		_ = n.locked(context.Background(), func() { delete(n.watchers, w) })
	}
}

// Changes tells no key from another.
func (n memoryNamespace) Changes(string) (changes uint32) {
	_ = n.locked(context.Background(), func() { changes = n.notices })
	return changes
}

func (n memoryNamespace) listenersLocked() (listeners []store.Listener) {
	for w := range n.watchers {
		if w.name == n.spec.Name {
			listeners = append(listeners, w.listener)
		}
	}
	return listeners
}

// tell gives a notice to the listeners of this name, under no lock.
func (n memoryNamespace) tell(notice func(store.Listener)) {
	var listeners []store.Listener
	_ = n.locked(context.Background(), func() { listeners, n.notices = n.listenersLocked(), n.notices+1 })
	for _, l := range listeners {
		notice(l)
	}
}

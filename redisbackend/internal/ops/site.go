package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/routing"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// This file is what Updates, scans and dedicated connections have in common: finding
// the one server for some keys, or every server.

// A site is the server that some keys can be read from, and the way to each.
type site struct {
	table  *topology.Table
	link   *link.Link
	routes []routing.Route
}

// siteOf does no I/O. It takes at least one key.
func (c *Client) siteOf(keys []wire.Key) (site, error) {
	t, now := c.Fleet.Snapshot()
	at := site{table: t, routes: make([]routing.Route, len(keys))}
	for i, k := range keys {
		if at.routes[i] = t.Route(now, k); c.Kind == wire.Proxy {
			at.routes[i] = at.routes[0] // any proxy will do
		}
		if how := c.apart(t, keys[0], k, at.routes[0].Owner, at.routes[i].Owner); how != "" {
			return at, fmt.Errorf("%w: keys 1 and %d %s; give them one hash tag, as in {user:7}:cart", store.ErrKeysApart, i+1, how)
		}
	}
	for i, k := range keys {
		switch verdict := at.routes[i].Verdict; {
		case verdict == routing.Unreachable:
			return at, t.Explain(now, k, nil, nil)
		case verdict == routing.Contested && c.kindAt(t, at.routes[i].Owner) == wire.Cluster:
			return at, wire.Retryable{Err: wire.Unavailable(fmt.Sprintf("slot %d is on its way to another server", k.Slot()))}
		case verdict == routing.Contested:
			return at, wire.Retryable{Err: wire.Unavailable("clients with different node lists disagree on the key's node")}
		case verdict != routing.Serve || c.backlog.hides(k):
			return at, outOfReach(t, now, k)
		}
	}
	if at.link = t.Link(at.routes[0].Owner); at.link == nil {
		return at, outOfReach(t, now, keys[0])
	}
	return at, nil
}

// outOfReach returns the error for a key that may be reached later.
func outOfReach(t *topology.Table, now time.Duration, k wire.Key) error {
	return wire.Retryable{Err: t.Explain(now, k, nil, nil)}
}

// checkGuesses is for calls that must not take a value for a miss. It fails if the
// table's Guesses has moved from before.
func checkGuesses(t *topology.Table, before uint64) error {
	if t.Guesses() == before {
		return nil
	}
	return wire.Retryable{Err: wire.Unavailable("another client's placement is still being built")}
}

// apart says why one command cannot name two keys with the given owners, if it cannot.
func (c *Client) apart(t *topology.Table, a, b wire.Key, ownerOfA, ownerOfB int) string {
	switch {
	case a == b:
	case c.kindAt(t, ownerOfA).HasSlots() && a.Slot() != b.Slot():
		return fmt.Sprintf("are in the slots %d and %d", a.Slot(), b.Slot())
	case c.Kind == wire.Proxy && a.HashTag() != b.HashTag():
		return "may be on different servers behind the proxy"
	case ownerOfA != ownerOfB && min(ownerOfA, ownerOfB) >= 0:
		return fmt.Sprintf("are on the nodes %q and %q", t.Owners[ownerOfA].Node.Name, t.Owners[ownerOfB].Node.Name)
	}
	return ""
}

// kindAt returns the kind of an owner's server, as far as it is known.
func (c *Client) kindAt(t *topology.Table, owner int) wire.Kind {
	if owner >= 0 {
		if l := t.Link(owner); l != nil {
			return l.Kind
		}
	}
	return c.Kind
}

// linkNamed returns the link to the owner with this name.
func (c *Client) linkNamed(name string) (*link.Link, error) {
	t := c.Fleet.Table()
	i := slices.IndexFunc(t.Owners, func(o topology.Owner) bool { return o.Node.Name == name })
	if i < 0 {
		return nil, wire.Unavailable(fmt.Sprintf("node %q no longer owns keys", name))
	}
	switch o, l := &t.Owners[i], t.Link(i); {
	case l != nil && o.Up && !o.Suspect:
		return l, nil
	case o.Lost:
		return nil, o.Err()
	default:
		return nil, wire.Retryable{Err: o.Err()}
	}
}

// WholeTable returns a table whose owners hold all keys between them.
func (c *Client) WholeTable(ctx context.Context) (t *topology.Table, err error) {
	if c.Kind == wire.Proxy {
		return nil, fmt.Errorf("redisbackend: a proxy hides its servers, so visiting them is an %w; "+
			"use a backend in Fixed mode with the proxy's strategy", errors.ErrUnsupported)
	}
	err = c.retry(ctx, func(context.Context) error {
		if t = c.Fleet.Table(); t.Partial {
			return wire.Retryable{Err: t.Blame("some slots of the cluster have no server")}
		}
		return nil
	})
	return t, err
}

// BorrowFor returns a dedicated connection to the one owner of some keys, which are
// given as they are stored.
func (c *Client) BorrowFor(ctx context.Context, stored []string) (*link.Dedicated, error) {
	keys := make([]wire.Key, len(stored))
	for i := range stored {
		keys[i] = c.Format.Split(stored[i])
	}
	return c.borrow(ctx, func() (*link.Link, error) {
		at, err := c.siteOf(keys)
		if err == nil {
			err = at.link.CheckTogether(ctx, stored)
		}
		return at.link, err
	})
}

// BorrowAt returns a dedicated connection to the owner with this name.
func (c *Client) BorrowAt(ctx context.Context, name string) (*link.Dedicated, error) {
	return c.borrow(ctx, func() (*link.Link, error) { return c.linkNamed(name) })
}

func (c *Client) borrow(ctx context.Context, find func() (*link.Link, error)) (conn *link.Dedicated, err error) {
	err = c.retry(ctx, func(ctx context.Context) error {
		l, err := find()
		if err == nil && l.Node.ProveRole.Load() {
			_, err = l.Ask(ctx, link.Call{link.ProofOfRole})
		}
		if err == nil {
			conn, err = l.Borrow(ctx)
		}
		return err
	})
	return conn, err
}

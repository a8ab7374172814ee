package ops

import (
	"context"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/registry"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

func (c *Client) startRegistry() {
	c.registry = registry.New(registry.Config{Layout: c.Layout, Servers: c.recordKeepers, Refused: func(name string, conflict error) {
		c.Tracker.Cleared(c.Format.Prefix(name)) // no notice will tell of the other clients' writes
		c.Logger.Error("shardcache: a cache is refused from now on", "cache", name, "cause", conflict)
	}})
	c.loop.Go(func() { c.registry.Run(c.loop.Context()) })
}

// recordKeepers returns every owner if this client places the keys. Otherwise a record
// goes where its key does.
func (c *Client) recordKeepers() []registry.Server {
	t := c.Fleet.Table()
	if t == nil { // the fleet has yet to start
		return nil
	}
	if c.Layout == nil {
		return []registry.Server{{ID: 1, Eval: func(ctx context.Context, script, key string, args ...string) (any, error) {
			at, err := c.siteOf([]wire.Key{{Text: key}})
			if err != nil {
				return nil, err
			}
			return evalOn(at.link)(ctx, script, key, args...)
		}}}
	}
	servers := make([]registry.Server, len(t.Owners))
	for i, o := range t.Owners {
		servers[i].Node = o.Node.Name
		if l := t.Link(i); l != nil {
			servers[i].ID, servers[i].Eval = o.Server, evalOn(l)
		}
	}
	return servers
}

func evalOn(l *link.Link) func(ctx context.Context, script, key string, args ...string) (any, error) {
	return func(ctx context.Context, script, key string, args ...string) (any, error) {
		replies, err := l.Call(ctx, link.Call{append([]string{"EVAL", script, "1", key}, args...)})
		if err != nil {
			return nil, err
		}
		return replies[0].ToAny()
	}
}

// A registered is a namespace that has a record on the servers. It serves nothing while
// that is in conflict, which can begin after it was opened.
type registered struct {
	*namespace
	entry *registry.Entry
}

func (c *Client) register(ns *namespace, spec store.Spec) (store.Namespace, error) {
	entry, err := c.registry.Register(c.loop.Context(), spec.Name, spec.Expires)
	switch {
	case err != nil:
		return nil, err
	case entry == nil:
		return ns, nil
	}
	return &registered{ns, entry}, nil
}

// Look finds the keys of a refused cache unreachable, so that loaders still answer.
func (r *registered) Look(ctx context.Context, keys []string, found []store.Found) error {
	if r.entry.Err() != nil {
		clear(found)
		return r.client.loop.Err(ctx)
	}
	return r.namespace.Look(ctx, keys, found)
}

func (r *registered) Get(ctx context.Context, key string) ([]byte, bool, error) {
	if err := r.entry.Err(); err != nil {
		return nil, false, err
	}
	return r.namespace.Get(ctx, key)
}

func (r *registered) Partitions(ctx context.Context) ([]store.Partition, error) {
	if err := r.entry.Err(); err != nil {
		return nil, err
	}
	return r.namespace.Partitions(ctx)
}

func (r *registered) unlessRefused(call func() error) error {
	if err := r.entry.Err(); err != nil {
		return err
	}
	return call()
}

func (r *registered) GetMany(ctx context.Context, keys []string, values [][]byte) error {
	return r.unlessRefused(func() error { return r.namespace.GetMany(ctx, keys, values) })
}

func (r *registered) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	return r.unlessRefused(func() error { return r.namespace.Set(ctx, key, value, ttl) })
}

func (r *registered) SetMany(ctx context.Context, entries []store.Entry) error {
	return r.unlessRefused(func() error { return r.namespace.SetMany(ctx, entries) })
}

func (r *registered) Delete(ctx context.Context, key string) error {
	return r.unlessRefused(func() error { return r.namespace.Delete(ctx, key) })
}

func (r *registered) DeleteMany(ctx context.Context, keys []string) error {
	return r.unlessRefused(func() error { return r.namespace.DeleteMany(ctx, keys) })
}

func (r *registered) Update(ctx context.Context, keys []string, edit func([]store.Cell) error) error {
	return r.unlessRefused(func() error { return r.namespace.Update(ctx, keys, edit) })
}

func (r *registered) Clear(ctx context.Context) error {
	return r.unlessRefused(func() error { return r.namespace.Clear(ctx) })
}

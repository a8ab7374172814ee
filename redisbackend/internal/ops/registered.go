package ops

import (
	"cmp"
	"context"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/registry"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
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

// unlessRefused makes a call, if the cache is not refused. A node that has been out of
// reach since the cache was opened may return during the call, and its record may refuse
// the cache. So the outcome counts only once that has been read.
func (r *registered) unlessRefused(ctx context.Context, call func() error) error {
	complete := r.entry.Complete()
	if !complete {
		_ = r.awaitRecords(ctx) // the call knows what to do once its context has ended
	}
	if err := r.entry.Err(); err != nil {
		return err
	}
	err := call()
	if complete {
		return err
	}
	return cmp.Or(r.awaitRecords(ctx), r.entry.Err(), err)
}

// awaitRecords waits while a server within reach is about to be asked for its first record.
func (r *registered) awaitRecords(ctx context.Context) error {
	for c := r.client; ; {
		changed, t, awaited := c.loop.Changes(), c.Fleet.Table(), false
		for i := range t.Owners {
			awaited = awaited || r.entry.Awaits(t.Owners[i].Node.Name, t.Owners[i].Server) && t.Link(i) != nil
		}
		if !awaited {
			return nil
		}
		if err := c.loop.Err(ctx); err != nil {
			return err
		}
		runloop.Await(ctx, changed)
	}
}

// Look finds the keys of a refused cache unreachable, so that loaders still answer.
func (r *registered) Look(ctx context.Context, keys []string, found []store.Found) (err error) {
	if r.unlessRefused(ctx, func() error { err = r.namespace.Look(ctx, keys, found); return nil }) != nil {
		clear(found)
		return r.client.loop.Err(ctx)
	}
	return err
}

func (r *registered) Get(ctx context.Context, key string) (value []byte, found bool, err error) {
	if err := r.unlessRefused(ctx, func() error { value, found, err = r.namespace.Get(ctx, key); return err }); err != nil {
		return nil, false, err
	}
	return value, found, nil
}

func (r *registered) Partitions(ctx context.Context) ([]store.Partition, error) {
	if err := r.entry.Err(); err != nil {
		return nil, err
	}
	partitions, err := r.namespace.Partitions(ctx)
	for i, p := range partitions {
		partitions[i].Scan = func(ctx context.Context, visit func(string, []byte) bool) error {
			return r.unlessRefused(ctx, func() error { return p.Scan(ctx, visit) })
		}
	}
	return partitions, err
}

func (r *registered) GetMany(ctx context.Context, keys []string, values [][]byte) error {
	return r.unlessRefused(ctx, func() error { return r.namespace.GetMany(ctx, keys, values) })
}

func (r *registered) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	return r.unlessRefused(ctx, func() error { return r.namespace.Set(ctx, key, value, ttl) })
}

func (r *registered) SetMany(ctx context.Context, entries []store.Entry) error {
	return r.unlessRefused(ctx, func() error { return r.namespace.SetMany(ctx, entries) })
}

func (r *registered) Delete(ctx context.Context, key string) error {
	return r.unlessRefused(ctx, func() error { return r.namespace.Delete(ctx, key) })
}

func (r *registered) DeleteMany(ctx context.Context, keys []string) error {
	return r.unlessRefused(ctx, func() error { return r.namespace.DeleteMany(ctx, keys) })
}

func (r *registered) Update(ctx context.Context, keys []string, edit func([]store.Cell) error) error {
	return r.unlessRefused(ctx, func() error { return r.namespace.Update(ctx, keys, edit) })
}

func (r *registered) Clear(ctx context.Context) error {
	return r.unlessRefused(ctx, func() error { return r.namespace.Clear(ctx) })
}

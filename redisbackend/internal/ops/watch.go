package ops

import (
	"context"
	"sync"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// feedWait is time enough to open a connection nearby. It is short, as a node
// that hangs adds it to the first look.
const feedWait = 25 * time.Millisecond

// Changes implements [store.Coordinator].
func (ns *namespace) Changes(key string) uint32 { return ns.client.Tracker.Changes(key) }

// Watch implements [store.Coordinator].
func (ns *namespace) Watch(listener store.Listener) (stop func()) {
	c := ns.client
	if c.Kind != wire.Proxy {
		ns.feedsDue.Store(int64(c.loop.Now() + feedWait))
	}
	unwatch := c.Tracker.Watch(ns.cache.Prefix, listener)
	ns.watchers.Add(1)
	return sync.OnceFunc(func() {
		ns.watchers.Add(-1)
		unwatch()
	})
}

// awaitFeeds lets the looks that come straight after Watch have guards too.
func (ns *namespace) awaitFeeds(ctx context.Context) {
	c, due := ns.client, ns.feedsDue.Load()
	if due == 0 {
		return
	}
	for c.loop.Now() < time.Duration(due) && c.Tracker.Opening() {
		if !runloop.Sleep(ctx, time.Millisecond) {
			return
		}
	}
	ns.feedsDue.CompareAndSwap(due, 0)
}

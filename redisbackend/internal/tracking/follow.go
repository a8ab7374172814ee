package tracking

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

const (
	// confirmEvery leaves most of store.MaxLag for a slow answer.
	confirmEvery = 200 * time.Millisecond

	minRedialPause = 5 * time.Millisecond
	maxRedialPause = time.Second
	deniedPause    = 10 * time.Second
)

// Follow keeps a node's feed open while there are listeners, until ctx ends. A proxy
// passes on no notices, so it gets none.
func (t *Tracker) Follow(ctx context.Context, n *link.Node) {
	if n.Kind() == wire.Proxy {
		return
	}
	for pause := runloop.Tick; ctx.Err() == nil; {
		switch l := t.listeners.Load(); {
		case len(l.byPrefix) == 0:
			runloop.Await(ctx, l.replaced)
			continue
		case n.Fault() != nil: // the probes will find when it is back
			pause = runloop.Tick
		default:
			start := time.Now()
			if err := t.runFeed(ctx, n); errors.Is(err, rueidis.ErrNoCache) {
				t.warnOfDenial(n, err)
				pause = deniedPause
			} else if pause = min(2*pause, maxRedialPause); err == nil && time.Since(start) > maxRedialPause {
				pause = minRedialPause
			}
		}
		runloop.Sleep(ctx, pause)
	}
}

func (t *Tracker) warnOfDenial(n *link.Node, err error) {
	if !t.denied.Swap(true) {
		cause, _, _ := strings.Cut(err.Error(), "\n") // the rest is advice for the client's own users
		t.config.Logger.Warn("shardcache: a node does not allow client tracking, so local tiers keep its keys for under a second; "+
			"it takes RESP3 and the ACL rule "+wire.TrackingCommands, "node", n.Name, "cause", cause)
	}
}

// runFeed opens a feed, and confirms its guards until it breaks or is not needed.
// The error is that of opening it.
func (t *Tracker) runFeed(ctx context.Context, n *link.Node) error {
	f := &Feed{tracker: t, emptied: make(chan struct{}, 1)}
	f.guards.Store(&guards{table: t.fleet.Table(), rest: new(store.Guard)})
	l, closeLink, err := n.OpenTracked(ctx, f.hear)
	if err != nil {
		return err
	}
	f.Link = l
	t.feeds.Store(n, f)
	defer f.revokeAll()
	defer closeLink()
	defer t.feeds.Delete(n)

	ticker := time.NewTicker(confirmEvery)
	defer ticker.Stop()
	for {
		listeners := t.listeners.Load()
		if ctx.Err() != nil || len(listeners.byPrefix) == 0 || l.Broken() || l.Superseded() {
			return nil
		}
		select {
		case <-ticker.C:
			f.confirm()
		case <-f.emptied:
			l.Ping() // which finds out if it is broken
		case <-listeners.replaced:
		case <-ctx.Done():
		}
	}
}

// FeedOf returns an owner's feed, if it has one that leads to the right server.
func (t *Tracker) FeedOf(o *topology.Owner) *Feed {
	if f, ok := t.feeds.Load(o.Node); ok && f.Link.Server == o.Server && !f.Link.Broken() {
		return f
	}
	return nil
}

// Opening reports whether some owner that answers has no feed yet.
func (t *Tracker) Opening() bool {
	return slices.ContainsFunc(t.fleet.Table().Owners, func(o topology.Owner) bool {
		_, open := t.feeds.Load(o.Node)
		return !open && o.Node.Fault() == nil
	})
}

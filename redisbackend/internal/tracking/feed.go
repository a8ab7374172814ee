package tracking

import (
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// maxStampGuards bounds the guards of a feed. A node serves under one stamp
// for each set of lost nodes that can rank above it.
const maxStampGuards = 64

// A Feed is the link on which watched namespaces look at a node's keys. The
// server tracks every key that is read on it, and sends a notice when that key
// next changes. Notices and replies keep their order, so any reply proves that all
// changes before its request have been told.
//
// A node has a feed only while some namespace is watched.
type Feed struct {
	Link    *link.Link
	tracker *Tracker
	emptied chan struct{} // says that the server was flushed, or the connection has ended

	mu     sync.Mutex // for replacing guards
	guards atomic.Pointer[guards]
}

// guards is an immutable set of all the guards of a feed that are not revoked.
// Keys with one stamp move together, so they share a guard, and a remap leaves
// the others alone.
type guards struct {
	table   *topology.Table // under which none of their keys had moved
	byStamp map[uint64]stampGuard
	rest    *store.Guard // for the stamps beyond maxStampGuards; any remap ends it
}

type stampGuard struct {
	*store.Guard
	sample wire.Key // a key with that stamp
}

func (g *guards) each(do func(*store.Guard)) {
	for _, sg := range g.byStamp {
		do(sg.Guard)
	}
	do(g.rest)
}

// sample returns some guarded key.
func (g *guards) sample() wire.Key {
	for _, sg := range g.byStamp {
		return sg.sample
	}
	return wire.Key{}
}

// hear runs on the client's reader, before any later reply is handed out. No keys
// means a flush, or the end of the connection.
func (f *Feed) hear(keys []rueidis.RedisMessage) {
	if keys == nil {
		f.revokeAll()
		runloop.Signal(f.emptied)
	}
	for i := range keys {
		stored, _ := keys[i].ToString() // anything else is no name of ours
		f.tracker.Changed(f.tracker.config.KeyOf(stored))
	}
}

func (f *Feed) revokeAll() {
	f.mu.Lock()
	defer f.mu.Unlock()
	g := f.guards.Load()
	g.each((*store.Guard).Revoke)
	f.guards.Store(&guards{table: g.table, rest: new(store.Guard)})
}

// confirm is a read of all guarded keys at once. As with any read, a lease at its
// start shows that every write acknowledged until then went to this server.
func (f *Feed) confirm() {
	at := time.Now()
	f.mu.Lock()
	g, t := f.alignLocked()
	f.mu.Unlock()
	if len(g.byStamp) == 0 || !t.Leased(f.tracker.fleet.Loop().Now(), g.sample()) {
		return
	}
	if f.Link.Serves(g.sample()) {
		g.each(func(guard *store.Guard) { guard.Confirm(at) })
	}
}

// alignLocked revokes the guards whose keys may have moved, and returns the
// others, with the table that it judged by.
func (f *Feed) alignLocked() (*guards, *topology.Table) {
	g, t := f.guards.Load(), f.tracker.fleet.Table()
	if t.PlacesLike(g.table.Router) {
		return g, t
	}
	g.rest.Revoke()
	next := &guards{table: t, byStamp: map[uint64]stampGuard{}, rest: new(store.Guard)}
	for stamp, sg := range g.byStamp {
		if t.Upholds(g.table.Router, sg.sample, stamp) {
			next.byStamp[stamp] = sg
		} else {
			sg.Revoke()
		}
	}
	f.guards.Store(next)
	return next, t
}

// GuardFor returns the guard for a look at key that is yet to be sent, or nil if
// t is out of date.
func (f *Feed) GuardFor(t *topology.Table, key wire.Key, stamp uint64) *store.Guard {
	if guard := f.guards.Load().find(t, stamp); guard != nil {
		return guard
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	g, _ := f.alignLocked()
	if guard := g.find(t, stamp); guard != nil || !t.PlacesLike(g.table.Router) {
		return guard
	}
	added := stampGuard{new(store.Guard), wire.Key{Prefix: key.Prefix, Text: strings.Clone(key.Text)}}
	next := &guards{table: g.table, byStamp: map[uint64]stampGuard{stamp: added}, rest: g.rest}
	maps.Copy(next.byStamp, g.byStamp)
	f.guards.Store(next)
	return added.Guard
}

func (g *guards) find(t *topology.Table, stamp uint64) *store.Guard {
	if !t.PlacesLike(g.table.Router) {
		return nil
	}
	if sg, ok := g.byStamp[stamp]; ok || len(g.byStamp) < maxStampGuards {
		return sg.Guard
	}
	return g.rest
}

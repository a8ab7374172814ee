// Package registry keeps a small record of each cache on the servers of a store,
// where keys are raw and say nothing about who wrote them.
//
// The record lets clients in different processes find two mistakes. One is that
// they place a cache's keys differently, and so would read what the other has
// replaced. The other is that one cache's name starts with another's, as
// "app:users" does with "app", so that clearing the second would clear both.
//
// Servers lose records as they lose any key. So clients put them back, and a server
// that cannot be asked stops nothing.
package registry

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"
	"weak"
)

const (
	// checkEvery is how often records are read while the servers stay the same.
	checkEvery = 2 * time.Second
	// watchEvery is how often the registry looks for a change of servers.
	watchEvery = 50 * time.Millisecond
	// checkTimeout bounds the wait for a server that has just fallen silent.
	checkTimeout = time.Second
)

// A Server is the primary of a node, as this client reaches it at present.
type Server struct {
	Node string
	// ID names the server's process and database. It is zero while that is out of reach.
	ID uint64
	// Eval runs a script on one key. Its reply is made of strings, int64s and []anys.
	Eval func(ctx context.Context, script, key string, args ...string) (any, error)
}

// Config is what a [Registry] needs of its backend.
type Config struct {
	// Layout is nil where the servers place the keys.
	Layout *Layout
	// Servers returns the servers that are each to hold all records. It does no I/O.
	Servers func() []Server
	// Refused is told when a cache that is open comes into conflict.
	Refused func(name string, conflict error)
}

// A Registry holds the caches that one backend has opened. It is safe for concurrent use.
type Registry struct {
	config Config

	mu sync.Mutex
	// entries forgets a cache that nothing uses any more, so that its record can expire.
	entries map[string]weak.Pointer[Entry]
}

// New returns a registry. Call Run to keep its records.
func New(config Config) *Registry {
	return &Registry{config: config, entries: map[string]weak.Pointer[Entry]{}}
}

// Register records a cache on the servers, or fails if they hold a record that
// contradicts it. The cache must keep the entry, which is nil if it needs no record.
func (r *Registry) Register(ctx context.Context, name string, expires bool) (*Entry, error) {
	if r.config.Layout == nil && !strings.Contains(name, ":") {
		return nil, nil
	}
	e := &Entry{name: name, layout: r.config.Layout, conflicts: map[string]string{}, undo: map[uint64]change{}}
	r.mu.Lock()
	if open := r.entries[name].Value(); open != nil {
		e = open
	}
	r.entries[name] = weak.Make(e)
	r.mu.Unlock()
	if !expires {
		e.durable.Store(true)
	}
	r.check(ctx, e, r.config.Servers())
	return e, e.Err()
}

// Run checks the records until ctx ends: now and then, and whenever a server is new.
func (r *Registry) Run(ctx context.Context) {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	var checked []Server
	var checkedAt time.Time
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		servers := r.config.Servers()
		due := time.Since(checkedAt) >= checkEvery || !slices.EqualFunc(servers, checked, func(a, b Server) bool { return a.ID == b.ID })
		for _, e := range r.open() {
			if due || slices.ContainsFunc(servers, func(s Server) bool { return e.Awaits(s.Node, s.ID) }) {
				r.check(ctx, e, servers)
			}
		}
		if due {
			checked, checkedAt = servers, time.Now()
		}
	}
}

func (r *Registry) open() (entries []*Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, pointer := range r.entries {
		if e := pointer.Value(); e == nil {
			delete(r.entries, name)
		} else if e.admitted.Load() {
			entries = append(entries, e)
		}
	}
	return entries
}

func (r *Registry) check(ctx context.Context, e *Entry, servers []Server) {
	if newlyRefused := e.check(ctx, servers); newlyRefused != nil {
		r.config.Refused(e.name, newlyRefused)
	}
}

package registry

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
)

// An Entry is one cache's standing in a [Registry].
type Entry struct {
	name    string
	layout  *Layout
	durable atomic.Bool // some cache of this name has no TTL
	refusal atomic.Pointer[error]
	// admitted says that some check has passed. Until then no cache has the entry.
	admitted atomic.Bool
	// unread holds the nodes whose records have never been read, each with the ID of the
	// server that was last asked. It is nil if there are none, and changes after refusal.
	unread atomic.Pointer[map[string]uint64]

	mu        sync.Mutex        // held through a check
	conflicts map[string]string // by node, as of its server's latest answer
	// undo holds this client's writes, by server, until all servers have agreed with it
	// at once. If it meets a conflict before then, it is the newcomer, and takes them
	// back so that they refuse no other client. It is nil afterwards.
	undo map[uint64]change
}

// A change is a write to a server's record.
type change struct{ from, to stored }

// Err returns why the cache must not be used at present, or nil. It does no I/O.
func (e *Entry) Err() error {
	if refusal := e.refusal.Load(); refusal != nil {
		return *refusal
	}
	return nil
}

// Complete reports whether every node's record has been read at some time.
func (e *Entry) Complete() bool { return e.unread.Load() == nil }

// Awaits reports whether a server is about to be asked for the first record of its
// node. Until then, the cache may have its keys in the wrong place there.
func (e *Entry) Awaits(node string, id uint64) bool {
	if unread := e.unread.Load(); unread != nil {
		asked, ok := (*unread)[node]
		return ok && id != 0 && id != asked
	}
	return false
}

// A reading is one server's part in a check.
type reading struct {
	Server
	held     stored
	answered bool
	replace  bool
}

// check reads all the records before it writes any, so a client that is refused
// leaves nothing behind. It returns the refusal of a cache that had been admitted.
func (e *Entry) check(ctx context.Context, servers []Server) (newlyRefused error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var readings []*reading
	for _, s := range servers {
		if s.ID != 0 {
			readings = append(readings, &reading{Server: s, answered: true})
		}
	}
	askAll(ctx, readings, func(ctx context.Context, r *reading) (stored, error) { return r.read(ctx, e.name) })
	refusal := e.judge(readings, servers)
	if refusal == nil {
		e.write(ctx, readings)
		refusal = e.judge(readings, servers)
	}

	if refusal != nil {
		e.withdraw(ctx, readings)
		if e.refusal.Swap(&refusal) == nil && e.admitted.Load() {
			newlyRefused = refusal
		}
	} else {
		e.refusal.Store(nil)
		e.admitted.Store(true)
		if answers(readings) == len(servers) {
			e.undo = nil
		}
	}
	e.unread.Store(e.unreadAmong(servers))
	return newlyRefused
}

func (e *Entry) unreadAmong(servers []Server) *map[string]uint64 {
	unread := map[string]uint64{}
	for _, s := range servers {
		if _, read := e.conflicts[s.Node]; !read {
			unread[s.Node] = s.ID
		}
	}
	if len(unread) == 0 || e.layout == nil {
		return nil
	}
	return &unread
}

func (e *Entry) judge(readings []*reading, servers []Server) (refusal error) {
	for _, r := range readings {
		if r.answered {
			r.replace, e.conflicts[r.Node] = e.layout.judge(decode(r.held.text), r.Server, servers)
		}
	}
	for _, s := range servers {
		if conflict := e.conflicts[s.Node]; conflict != "" {
			return fmt.Errorf("redisbackend: other clients have placed the keys of the cache %q differently: %s. "+
				"Use their list; or, if the change is meant, raise Options.NodesVersion above theirs", e.name, conflict)
		}
	}
	return nil
}

// write stores the records that are missing or outranked, and renews the others.
func (e *Entry) write(ctx context.Context, readings []*reading) {
	changes := map[*reading]change{}
	var due []*reading
	for _, r := range readings {
		next := r.held
		if r.replace {
			next = stored{e.layout.recordFor(r.Node).encode(), life}
		}
		if e.durable.Load() {
			next.life = 0
		} else if 0 < next.life && next.life < renewBelow {
			next.life = life
		}
		if r.answered && next != r.held {
			changes[r], due = change{r.held, next}, append(due, r)
		}
		if r.answered && r.replace && e.undo != nil {
			e.undo[r.ID] = changes[r]
		}
	}
	askAll(ctx, due, func(ctx context.Context, r *reading) (stored, error) {
		return r.swap(ctx, e.name, r.held.text, changes[r].to)
	})
}

func (e *Entry) withdraw(ctx context.Context, readings []*reading) {
	askAll(ctx, readings, func(ctx context.Context, r *reading) (stored, error) {
		if c, written := e.undo[r.ID]; written && r.held.text == c.to.text {
			return r.swap(ctx, e.name, c.to.text, c.from)
		}
		return r.held, nil
	})
}

// askAll asks, all at once, the servers that have answered so far.
func askAll(ctx context.Context, readings []*reading, ask func(context.Context, *reading) (stored, error)) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for _, r := range readings {
		if r.answered {
			asking.Go(func() {
				held, err := ask(ctx, r)
				r.held, r.answered = held, err == nil
			})
		}
	}
	asking.Wait()
}

func answers(readings []*reading) (n int) {
	for _, r := range readings {
		if r.answered {
			n++
		}
	}
	return n
}

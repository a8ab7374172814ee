package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/topology/slotmap"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// scanCount keeps each step of a Clear to about a millisecond of a server's time.
const scanCount = "1000"

// clears holds, for each prefix that is being cleared, the job that will follow
// the one under way. A call cannot join a job that has begun, since that may
// have passed keys which were written before the call.
type clears struct {
	mu       sync.Mutex
	next     map[string]*clearJob
	progress atomic.Uint64 // counts steps
}

// A cache's clearJob outlives its callers, as a failed write must still remove
// old values. A store's ends with them, or it could remove what is
// written long after.
type clearJob struct {
	done   chan struct{}
	spared error // what its callers are told, once it is done
	// Under clears.mu.
	finished, abandoned bool
	callers             int
	fault               error                   // why its latest sweep failed
	pages               map[*link.Link][]string // the keys whose DELs are on their way
}

// allKeys stands in the backlog for all keys with a prefix, and is none of them.
func allKeys(prefix string) wire.Key { return wire.Key{Prefix: prefix + "*"} }

func keyUnder(prefix, stored string) wire.Key {
	return wire.Key{Prefix: prefix, Text: strings.TrimPrefix(stored, prefix)}
}

// Clear implements [store.Namespace]. It scans every owner that is up, so it takes
// time in proportion to all their keys. Those that are down need nothing: their
// values are void when they return.
func (ns *namespace) Clear(ctx context.Context) error {
	c, prefix := ns.client, ns.cache.Prefix
	switch {
	case prefix == "":
		return errors.New("redisbackend: Clear needs an Options.Name, as it would else remove every key of every client")
	case c.Kind == wire.Proxy:
		return fmt.Errorf("redisbackend: a proxy cannot list keys, so Clear is an %w", errors.ErrUnsupported)
	}
	defer c.Tracker.Cleared(prefix) // last, when looks find nothing or are refused
	job := c.scheduleClear(prefix)
	if job == nil {
		return store.ErrClosed
	}
	err := c.awaitClear(ctx, job)
	c.clears.mu.Lock()
	defer c.clears.mu.Unlock()
	if job.callers--; !job.finished && !job.abandoned && c.Semantics == Cache {
		job.abandoned = true
		c.backlog.hold(allKeys(prefix), false)
	}
	if !job.wantedLocked() { // as for any failed write, later ones wait for what is on its way
		for _, page := range job.pages {
			for _, stored := range page {
				c.backlog.hold(keyUnder(prefix, stored), false)
			}
		}
	}
	return err
}

func (c *Client) awaitClear(ctx context.Context, job *clearJob) error {
	progress := c.clears.progress.Load()
	for r := c.rounds(); r.next(ctx); r.wake = job.done {
		select {
		case <-job.done:
			return job.spared
		default:
		}
		if p := c.clears.progress.Load(); p != progress {
			progress, r.start = p, c.loop.Ticks()
		}
		t, now := c.Fleet.Snapshot()
		fault := c.clears.faultOf(job)
		if t.Hopeless(now) || r.spent() >= c.loop.WriteTicks() || c.Semantics == Store && wire.IsFinal(fault) {
			return clearFailure(t, now, fault)
		}
	}
	return c.loop.Err(ctx)
}

func clearFailure(t *topology.Table, now time.Duration, fault error) error {
	switch {
	case now >= t.LeaseEnd:
		return t.NoQuorum()
	case fault != nil && !errors.Is(fault, errUnsteady):
		return wire.Unavailable("Clear is unfinished: " + fault.Error())
	}
	return t.Blame("Clear is unfinished")
}

func (c *clears) faultOf(job *clearJob) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return job.fault
}

// wanted notes why a sweep failed, and reports whether another should follow.
func (c *clears) wanted(job *clearJob, fault error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	job.fault = fault
	return job.wantedLocked()
}

func (job *clearJob) wantedLocked() bool { return job.callers > 0 || job.abandoned }

var errUnwanted = errors.New("its callers have given up")

// deletePage deletes keys for a job, or fails if that must delete no more.
func (c *Client) deletePage(prefix string, job *clearJob, l *link.Link, page []string) error {
	c.clears.mu.Lock()
	defer c.clears.mu.Unlock()
	if !job.wantedLocked() {
		return errUnwanted
	}
	job.pages[l] = page
	c.clears.mu.Unlock()
	err := deleteKeys(l, page)
	c.clears.mu.Lock()
	if delete(job.pages, l); !job.wantedLocked() { // its last caller has held the keys
		for _, stored := range page {
			c.backlog.release(keyUnder(prefix, stored), false)
		}
		c.loop.Announce()
	}
	return err
}

// scheduleClear returns nil if the backend is closed.
func (c *Client) scheduleClear(prefix string) *clearJob {
	c.clears.mu.Lock()
	defer c.clears.mu.Unlock()
	job, running := c.clears.next[prefix]
	if c.loop.Closed() || !running && !c.loop.Go(func() { c.runClears(prefix) }) {
		return nil
	}
	if job == nil {
		job = &clearJob{done: make(chan struct{}), pages: map[*link.Link][]string{}}
		c.clears.next[prefix] = job
	}
	job.callers++
	return job
}

func (c *Client) runClears(prefix string) {
	for job := c.clears.take(prefix); job != nil; job = c.clears.take(prefix) {
		for {
			changed := c.loop.Changes()
			if err := c.sweep(prefix, job); err == nil || !c.clears.wanted(job, err) {
				break
			}
			if !runloop.Await(c.loop.Context(), changed) {
				return
			}
		}
		c.clears.mu.Lock()
		if job.finished = true; job.abandoned {
			c.backlog.release(allKeys(prefix), false)
		}
		c.clears.mu.Unlock()
		close(job.done)
	}
}

func (c *clears) take(prefix string) *clearJob {
	c.mu.Lock()
	defer c.mu.Unlock()
	job := c.next[prefix]
	if c.next[prefix] = nil; job == nil {
		delete(c.next, prefix)
	}
	return job
}

var errUnsteady = errors.New("not all keys have an owner")

// sweep deletes the prefix's keys from all their owners.
func (c *Client) sweep(prefix string, job *clearJob) error {
	return c.onAllOwners(func(links []*link.Link) error {
		s := &sieve{prefix: prefix, nested: map[string]bool{}}
		err := c.scanForDeletion(links, prefix, func(l *link.Link, scanned []string) error {
			c.clears.progress.Add(1)
			return c.deletePage(prefix, job, l, s.own(scanned))
		})
		job.spared = s.err()
		return err
	})
}

// onAllOwners has remove delete keys over the links to all owners. It fails unless
// they have stayed the owners throughout.
func (c *Client) onAllOwners(remove func([]*link.Link) error) error {
	t, now := c.Fleet.Snapshot()
	var links []*link.Link
	for i, o := range t.Owners {
		if !o.Up {
			continue
		}
		l := t.Link(i)
		if l == nil || o.Suspect {
			return errUnsteady
		}
		links = append(links, l)
	}
	if len(links) == 0 || !t.Steady(now) {
		return errUnsteady
	}
	if err := remove(links); err != nil {
		return err
	}
	for i := range t.Owners {
		if !c.replicate(c.loop.Context(), &t.Owners[i]) {
			return t.Owners[i].Node.Wrap(errUnreplicated)
		}
	}
	if after, now := c.Fleet.Snapshot(); !(after.Steady(now) &&
		slices.EqualFunc(t.Owners, after.Owners, func(a, b topology.Owner) bool { return a.Term == b.Term })) {
		return errUnsteady
	}
	return nil
}

// onEveryKey runs a scan on all links at once. In a Cluster it fails if a key
// may have slipped from one to another meanwhile.
func onEveryKey(links []*link.Link, scan func(*link.Link) error) error {
	before, err := slotmap.AtRest(links)
	if err != nil {
		return err
	}
	failures := make([]error, len(links))
	var scans sync.WaitGroup
	for i, l := range links {
		scans.Go(func() {
			if err := scan(l); err != nil {
				failures[i] = l.Node.Wrap(err)
			}
		})
	}
	scans.Wait()
	if err := errors.Join(failures...); err != nil {
		return err
	}
	after, err := slotmap.AtRest(links)
	if err == nil && !slices.Equal(before, after) {
		return slotmap.ErrResharding
	}
	return err
}

// A remover deletes some keys of one page of a scan, or ends the scan.
type remover func(l *link.Link, scanned []string) error

func (c *Client) scanForDeletion(links []*link.Link, prefix string, remove remover) error {
	for _, filter := range c.Format.ClearFilters(prefix) {
		if err := onEveryKey(links, func(l *link.Link) error { return scanMatching(l, filter, remove) }); err != nil {
			return err
		}
	}
	return nil
}

func scanMatching(l *link.Link, filter []string, remove remover) error {
	for cursor := "0"; ; {
		reply := &l.Do(l.Command("SCAN", append([]string{cursor, "COUNT", scanCount}, filter...)...))[0]
		if err := l.Failure(reply); err != nil {
			return err
		}
		page, err := reply.AsScanEntry()
		if err != nil {
			return err
		}
		if err := remove(l, page.Elements); err != nil || page.Cursor == 0 {
			return err
		}
		cursor = strconv.FormatUint(page.Cursor, 10)
	}
}

func deleteKeys(l *link.Link, keys []string) error {
	each := len(keys)
	if each == 0 {
		return nil
	}
	if l.Kind == wire.Cluster {
		each = 1
	}
	replies := l.Exchange(len(keys)/each, func(i int) rueidis.Completed { return l.Command("DEL", keys[i*each:(i+1)*each]...) })
	for i := range replies {
		if err := l.Failure(&replies[i]); err != nil {
			return err
		}
	}
	return nil
}

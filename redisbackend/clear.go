package redisbackend

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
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

// Under Remap a clearJob outlives its callers, as a failed write must still remove
// old values. In the bare modes it ends with them, or it could remove what is
// written long after.
type clearJob struct {
	done chan struct{}
	// Under clears.mu.
	finished, abandoned bool
	callers             int
	fault               error // why its latest sweep failed
}

// clearMarker stands in the backlog for all keys with a prefix, and is none of them.
func clearMarker(prefix string) name { return name{prefix: prefix + "*"} }

// Clear implements [store.Namespace]. It scans every node that is up, so it takes
// time in proportion to all their keys. Those that are down need nothing: their
// values are void when they return.
func (ns *namespace) Clear(ctx context.Context) error {
	b := ns.backend
	switch {
	case ns.prefix == "":
		return errors.New("redisbackend: Clear needs an Options.Name, as it would else remove every key of every client")
	case ns.terms.Blind:
		return fmt.Errorf("redisbackend: a proxy cannot list keys, so Clear is an %w", errors.ErrUnsupported)
	}
	defer b.watchers.cleared(ns.prefix) // last, when looks find nothing or are refused
	job := b.scheduleClear(ns.prefix)
	if job == nil {
		return store.ErrClosed
	}
	err := b.awaitClear(ctx, job)
	b.clears.mu.Lock()
	defer b.clears.mu.Unlock()
	if job.callers--; !job.finished && !job.abandoned && !ns.terms.Bare {
		job.abandoned = true
		b.backlog.hold(clearMarker(ns.prefix), false)
	}
	return err
}

func (b *Backend) awaitClear(ctx context.Context, job *clearJob) error {
	progress, progressAt := b.clears.progress.Load(), b.ticks.Load()
	for {
		changed := b.changes()
		if err := b.interruption(ctx); err != nil {
			return err
		}
		if p := b.clears.progress.Load(); p != progress {
			progress, progressAt = p, b.ticks.Load()
		}
		if s := b.state.Load(); s.Hopeless(b.clock.now()) || b.ticksSince(progressAt) >= writeTicks || s.pins != nil && isFinal(b.clears.faultOf(job)) {
			return b.clears.failure(s, job)
		}
		select {
		case <-job.done:
			return nil
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (c *clears) failure(s *state, job *clearJob) error {
	if s.pins == nil {
		return s.noQuorum()
	}
	if fault := c.faultOf(job); fault != nil && !errors.Is(fault, errUnsteady) {
		return unavailable("Clear is unfinished: " + fault.Error())
	}
	return s.blame("Clear is unfinished")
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

// check fails if a job must delete no more.
func (c *clears) check(job *clearJob) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !job.wantedLocked() {
		return errUnwanted
	}
	return nil
}

// scheduleClear returns nil if the backend is closed.
func (b *Backend) scheduleClear(prefix string) *clearJob {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed.Load() {
		return nil
	}
	b.clears.mu.Lock()
	defer b.clears.mu.Unlock()
	job, running := b.clears.next[prefix]
	if job == nil {
		job = &clearJob{done: make(chan struct{})}
		b.clears.next[prefix] = job
	}
	if job.callers++; !running {
		b.goroutines.Go(func() { b.runClears(prefix) })
	}
	return job
}

func (b *Backend) runClears(prefix string) {
	for job := b.clears.take(prefix); job != nil; job = b.clears.take(prefix) {
		for {
			changed := b.changes()
			if err := b.sweep(prefix, job); err == nil || !b.clears.wanted(job, err) {
				break
			}
			select {
			case <-changed:
			case <-b.ctx.Done():
				return
			}
		}
		b.clears.mu.Lock()
		if job.finished = true; job.abandoned {
			b.backlog.release(clearMarker(prefix), false)
		}
		b.clears.mu.Unlock()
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
func (b *Backend) sweep(prefix string, job *clearJob) error {
	s := b.state.Load()
	var links []*link
	for i, state := range s.Nodes {
		if !state.Up {
			continue
		}
		l := s.linkTo(i)
		if l == nil || state.Suspect {
			return errUnsteady
		}
		links = append(links, l)
	}
	if len(links) == 0 || !s.Steady(b.clock.now()) {
		return errUnsteady
	}
	err := onEveryKey(links, func(l *link) error {
		if l.mode.bare() {
			// Claims go first, or a load could fill a key that the scan has passed.
			if err := l.deleteMatching(l.mode.markerPattern(prefix), job); err != nil {
				return err
			}
		}
		return l.deleteMatching(patternFor(prefix), job)
	})
	if after := b.state.Load(); err == nil && !(after.Steady(b.clock.now()) &&
		slices.EqualFunc(s.Nodes, after.Nodes, func(x, y membership.NodeState) bool { return x.Term == y.Term })) {
		return errUnsteady
	}
	return err
}

// onEveryKey runs a scan on all links at once. Under Cluster it fails if a key
// may have slipped from one to another meanwhile.
func onEveryKey(links []*link, scan func(*link) error) error {
	before, err := slotsAtRest(links)
	if err != nil {
		return err
	}
	failures := make([]error, len(links))
	var scans sync.WaitGroup
	for i, l := range links {
		scans.Go(func() {
			if err := scan(l); err != nil {
				failures[i] = l.node.wrap(err)
			}
		})
	}
	scans.Wait()
	if err := errors.Join(failures...); err != nil {
		return err
	}
	after, err := slotsAtRest(links)
	if err == nil && !slices.Equal(before, after) {
		return errResharding
	}
	return err
}

func (l *link) deleteMatching(pattern string, job *clearJob) error {
	filter := []string{"MATCH", pattern, "COUNT", scanCount}
	if l.mode.bare() {
		filter = append(filter, "TYPE", "string") // a list or a set is no entry, but somebody else's
	}
	for cursor := "0"; ; {
		reply := &l.do(l.command("SCAN", append([]string{cursor}, filter...)...))[0]
		if err := l.failure(reply); err != nil {
			return err
		}
		if err := l.backend.clears.check(job); err != nil {
			return err
		}
		page, err := reply.AsScanEntry()
		if err == nil && len(page.Elements) > 0 {
			err = l.deleteKeys(page.Elements)
		}
		if err != nil || page.Cursor == 0 {
			return err
		}
		cursor = strconv.FormatUint(page.Cursor, 10)
		l.backend.clears.progress.Add(1)
	}
}

func (l *link) deleteKeys(keys []string) error {
	each := len(keys)
	if l.mode == Cluster {
		each = 1
	}
	replies := l.exchange(len(keys)/each, func(i int) rueidis.Completed { return l.command("DEL", keys[i*each:(i+1)*each]...) })
	for i := range replies {
		if err := l.failure(&replies[i]); err != nil {
			return err
		}
	}
	return nil
}

// Package keylock lets goroutines lock sets of keys by their hashes. Each is
// served in order of arrival, and a wait obeys its context.
package keylock

import (
	"context"
	"slices"
	"sync"
)

const stripes = 32

// A Set has a lock for every uint64, and keeps only those in use. Its zero value
// is ready for use.
type Set struct {
	stripes [stripes]stripe
}

type stripe struct {
	mu    sync.Mutex
	taken map[uint64]line
	_     [48]byte // fills a cache line
}

// A line is those who wait. Each waiter's channel is closed when its turn comes.
type line struct{ first, last *waiter }

type waiter struct {
	turn chan struct{}
	next *waiter
	gone bool
}

// Lock waits for a turn at every one of ids, and returns what to pass to Unlock.
// It reorders ids. A turn that is free is taken whatever the state of ctx.
func (s *Set) Lock(ctx context.Context, ids []uint64) ([]uint64, error) {
	slices.Sort(ids) // one order for all, so that no two wait for each other
	ids = slices.Compact(ids)
	for i, id := range ids {
		if err := s.stripes[id%stripes].take(ctx, id); err != nil {
			s.Unlock(ids[:i])
			return nil, err
		}
	}
	return ids, nil
}

// Unlock ends the turns that Lock gave.
func (s *Set) Unlock(ids []uint64) {
	for _, id := range ids {
		s.stripes[id%stripes].release(id)
	}
}

func (s *stripe) take(ctx context.Context, id uint64) error {
	w := s.join(id)
	if w == nil {
		return nil
	}
	select {
	case <-w.turn:
		return nil
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-w.turn:
		return nil
	default:
		w.gone = true
		// Behind a turn that never ends, those who gave up must not pile up.
		l := s.taken[id]
		l.skipGone()
		s.taken[id] = l
		return ctx.Err()
	}
}

// join returns nil if the turn was free.
func (s *stripe) join(id uint64) *waiter {
	s.mu.Lock()
	defer s.mu.Unlock()
	l, taken := s.taken[id]
	if !taken {
		if s.taken == nil {
			s.taken = map[uint64]line{}
		}
		s.taken[id] = line{}
		return nil
	}
	w := &waiter{turn: make(chan struct{})}
	if l.first == nil {
		l.first = w
	} else {
		l.last.next = w
	}
	l.last = w
	s.taken[id] = l
	return w
}

func (s *stripe) release(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.taken[id]
	if l.first == nil {
		delete(s.taken, id)
		return
	}
	close(l.first.turn)
	l.first = l.first.next
	l.skipGone()
	s.taken[id] = l
}

// skipGone keeps the invariant that the first in line is still waiting.
func (l *line) skipGone() {
	for l.first != nil && l.first.gone {
		l.first = l.first.next
	}
}

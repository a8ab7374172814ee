package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache"
)

const (
	// groups are sets of keys that only Update changes, all of a group alike.
	groups = 6
	// An updater makes one Update at a time. Those of one client share a cache.
	updatersPerClient = 2
	updaters          = clients * updatersPerClient
)

// counterKeys returns the one or two keys of a group.
func counterKeys(group int) []string {
	return []string{fmt.Sprintf("{%d}a", group), fmt.Sprintf("{%d}b", group)}[:1+group%2]
}

// A history is the value of a group's keys. Each Update adds itself to the one it
// read, so the value shows an Update that was lost, or made when it should not be.
type history struct {
	// Origin is the serial number of the miss from which the history grew.
	Origin uint32
	// Latest is the serial number of each updater's latest Update.
	Latest [updaters]uint32
	// Flaw is set by an Update that must not take effect.
	Flaw string
}

// progress orders histories by what they hold of one updater: a later origin
// replaces an earlier one with all its Updates.
type progress uint64

func (h history) progressOf(updater int) progress {
	return progress(h.Origin)<<32 | progress(h.Latest[updater])
}

func (p progress) origin() uint32 { return uint32(p >> 32) }
func (p progress) String() string {
	return fmt.Sprintf("update %d from origin %d", uint32(p), p.origin())
}

// groupFloors is the progress of each updater's latest acknowledged Update of a group.
type groupFloors [updaters]atomic.Uint64

func (g *groupFloors) load() (floors [updaters]progress) {
	for i := range g {
		floors[i] = progress(g[i].Load())
	}
	return floors
}

// judgeHistory returns an error unless a read that began at floors may yield got.
// Nil stands for a miss.
func (p promises) judgeHistory(floors [updaters]progress, got *history) error {
	if got != nil && got.Flaw != "" {
		return fmt.Errorf("%w: %s", errWrongUpdate, got.Flaw)
	}
	for updater, floor := range floors {
		switch {
		case floor == 0:
		case got == nil:
			if p.keepsWrites {
				return fmt.Errorf("%w: a key is missing after %v was acknowledged", errLost, floor)
			}
		case got.progressOf(updater) < floor, p.keepsWrites && got.Origin != floor.origin():
			return fmt.Errorf("%w: updater %d is at %v after %v was acknowledged", errLost, updater, got.progressOf(updater), floor)
		}
	}
	return nil
}

type counterCache = shardcache.Cache[string, history]

func (s *service) openCounters(in *access) (*counterCache, error) {
	return shardcache.New(shardcache.Options[string, history]{
		Remote: in.store, Name: "counters", TTL: rowTTL, MaxEntries: 4 * groups, Logger: s.logger,
	})
}

// readGroup returns the history that all the keys hold, or nil if one is missing.
func readGroup(tx *shardcache.Tx[string, history], keys []string) (got *history, _ error) {
	for _, key := range keys {
		h, found := tx.Get(key)
		if !found {
			return nil, nil
		}
		if got != nil && h != *got {
			return nil, fmt.Errorf("%w: it changed only some of its keys: %+v and %+v", errWrongUpdate, *got, h)
		}
		got = &h
	}
	return got, nil
}

// update adds one Update to the history of a group, and judges each history that it reads.
func (s *service) update(r *rand.Rand, c *counterCache, updater int) error {
	group, serial := r.IntN(groups), s.ledger.lastSerial.Add(1)
	keys, floors := counterKeys(group), s.ledger.groups[group].load()
	fails, dawdle := r.IntN(20) == 0, time.Duration(r.Int64N(int64(2*time.Millisecond)))
	var next history
	var builtOn bool
	var verdict error
	change := func(tx *shardcache.Tx[string, history]) error {
		got, err := readGroup(tx, keys)
		if verdict = errors.Join(verdict, err, s.judgeHistory(floors, got)); verdict != nil {
			return errDatabase
		}
		if builtOn = got != nil; builtOn {
			next = *got
		} else {
			next = history{Origin: s.ledger.lastSerial.Add(1)}
		}
		switch {
		case fails:
			next.Flaw, err = fmt.Sprintf("update %d was made although its function failed", serial), errDatabase
		case next.Latest[updater] == serial:
			next.Flaw = fmt.Sprintf("update %d was made twice", serial)
		}
		next.Latest[updater] = serial
		for _, key := range keys {
			tx.Set(key, next)
		}
		time.Sleep(dawdle) // so that others overtake it
		return err
	}
	ok, err := s.attempt(r, updating, "Update", func(ctx context.Context) error { return c.Update(ctx, keys, change) })
	if err = errors.Join(verdict, err); err == nil && ok {
		s.ledger.groups[group][updater].Store(uint64(next.progressOf(updater)))
		if builtOn {
			s.tally.add(updates, 1)
		}
		err = s.readBack(r, c, keys[0], updater, next)
	}
	if err != nil {
		return fmt.Errorf("%w\nby Update of %q", err, keys)
	}
	return nil
}

// readBack checks that no local copy outlives its own cache's Update, and leaves a new one.
func (s *service) readBack(r *rand.Rand, c *counterCache, key string, updater int, wrote history) error {
	var got *history
	ok, err := s.attempt(r, reading, "Get", func(ctx context.Context) error {
		h, found, err := c.Get(ctx, key)
		if found {
			got = &h
		}
		return err
	})
	if !ok {
		return err
	}
	var floors [updaters]progress
	floors[updater] = wrote.progressOf(updater)
	return s.judgeHistory(floors, got)
}

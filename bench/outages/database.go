package main

import (
	"context"
	"errors"
	"sync"
	"time"
)

const queryTime = 2 * time.Millisecond

// A database counts its queries, which take as long and end as it is told.
type database struct {
	mu                     sync.Mutex
	delay                  time.Duration
	err                    error
	calls, running, atOnce int
	closed                 chan struct{}
}

var errRefused = errors.New("the database refuses connections")

func newDatabase() *database { return &database{closed: make(chan struct{})} }

// behave sets the outcome of later queries, and starts the counts anew.
func (d *database) behave(delay time.Duration, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.delay, d.err, d.calls, d.atOnce = delay, err, 0, 0
}

func (d *database) query(ctx context.Context) error {
	d.mu.Lock()
	d.calls++
	d.running++
	d.atOnce = max(d.atOnce, d.running)
	delay, err := d.delay, d.err
	d.mu.Unlock()
	select {
	case <-time.After(delay):
	case <-ctx.Done():
		err = ctx.Err()
	case <-d.closed:
		err = errRefused
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running--
	return err
}

func (d *database) counts() (calls, atOnce int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.calls, d.atOnce
}

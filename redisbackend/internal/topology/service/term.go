package service

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
)

// A term is the time for which a server keeps every write that it applies. It is the
// [topology.Barrier] of those writes.
type term struct {
	number    uint64
	beats     *beats
	ackBefore atomic.Int64
	ended     atomic.Bool
}

func (t *term) Passed(answeredAt time.Duration) (passed, open bool) {
	open = !t.ended.Load() // first, as the last beat of a term comes before its end
	return answeredAt < time.Duration(t.ackBefore.Load()), open
}

func (t *term) Next() <-chan struct{} {
	next := *t.beats.next.Load()
	runloop.Signal(t.beats.wanted)
	return next
}

// beats lets any number of writers wait for the same beat.
type beats struct {
	wanted chan struct{}
	// next is closed at the end of a beat that has yet to begin.
	next atomic.Pointer[chan struct{}]

	mu      sync.Mutex
	current chan struct{} // of the beat under way, or nil
}

func newBeats() *beats {
	b := &beats{wanted: make(chan struct{}, 1)}
	b.next.Store(new(make(chan struct{})))
	return b
}

func (b *beats) begin() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.current = *b.next.Swap(new(make(chan struct{})))
}

func (b *beats) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.current != nil {
		close(b.current)
		b.current = nil
	}
}

// release wakes all writers, so that a beat which hangs keeps none past its time.
func (b *beats) release() {
	b.end()
	close(*b.next.Swap(new(make(chan struct{}))))
}

package service

import (
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
)

// A term is the time for which a server keeps every write that it applies. It is the
// [link.Barrier] of those writes.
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

func (t *term) Next(answeredAt time.Duration) <-chan struct{} {
	// The next beat is taken first. It may then be the current one, but cannot be missed.
	next := t.beats.next.Load()
	if t.ended.Load() { // the shard may have stopped, and released its writers for the last time
		return runloop.NoWait.Done()
	}
	if current := t.beats.current.Load(); current != nil && answeredAt < current.began {
		return current.done
	}
	runloop.Signal(t.beats.wanted)
	return next.done
}

// beats lets any number of writers wait for the same beat.
type beats struct {
	wanted chan struct{}
	// Next has yet to begin. Current is under way, or nil.
	next, current atomic.Pointer[beat]
}

type beat struct {
	began time.Duration
	done  chan struct{} // closed by whoever takes the beat out of its place
}

func newBeat() *beat { return &beat{done: make(chan struct{})} }

func newBeats() *beats {
	b := &beats{wanted: make(chan struct{}, 1)}
	b.next.Store(newBeat())
	return b
}

func (b *beats) begin(now time.Duration) {
	begun := b.next.Swap(newBeat())
	begun.began = now
	b.current.Store(begun)
}

func (b *beats) end() {
	if ended := b.current.Swap(nil); ended != nil {
		close(ended.done)
	}
}

// release wakes all writers, so that a beat which hangs keeps none past its time.
func (b *beats) release() {
	b.end()
	close(b.next.Swap(newBeat()).done)
}

package engine

import (
	"sync"
	"sync/atomic"
)

// NotifyLater is Notify in the background, for a caller that must not wait for OnRemove.
func (m *Map[K, V]) NotifyLater(removed *Removals[K, V]) {
	if !removed.any() {
		return
	}
	later := func(r removal[K, V]) { m.queue.add(1, func() { m.notify(r.key, r.value, r.cause) }) }
	later(removed.first)
	for _, r := range removed.rest {
		later(r)
	}
}

// ClearAndNotifyLater is Clear for a caller that must not wait for OnRemove.
func (m *Map[K, V]) ClearAndNotifyLater() {
	if notify, count := m.clear(); m.onRemove != nil && count > 0 {
		m.queue.add(count, notify)
	}
}

// Queued returns the number of removals that wait for OnRemove in the background.
// None is ever dropped, so those who add to them must bound them.
func (m *Map[K, V]) Queued() int64 { return m.queue.entries.Load() }

// A removalQueue calls OnRemove from one goroutine, which runs while there is work.
type removalQueue struct {
	mu      sync.Mutex
	waiting []callback
	running bool
	// entries counts those in the queue, and those being reported.
	entries atomic.Int64
}

// A callback calls OnRemove for some entries.
type callback struct {
	entries int
	call    func()
}

func (q *removalQueue) add(entries int, call func()) {
	q.entries.Add(int64(entries))
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, callback{entries, call})
	if !q.running {
		q.running = true
		go q.drain()
	}
}

func (q *removalQueue) drain() {
	var current callback
	defer func() {
		if current.call != nil { // OnRemove called runtime.Goexit
			q.entries.Add(-int64(current.entries))
			go q.drain()
		}
	}()
	for current = q.next(); current.call != nil; current = q.next() {
		current.call()
		q.entries.Add(-int64(current.entries))
	}
}

// next returns the zero callback if there is none, and then drain must end.
func (q *removalQueue) next() (first callback) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		q.waiting, q.running = nil, false
		return first
	}
	first, q.waiting[0] = q.waiting[0], callback{}
	q.waiting = q.waiting[1:]
	return first
}

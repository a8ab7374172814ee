package link

import (
	"errors"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

const (
	slowReadTicks  = int(2 * time.Second / runloop.Tick) // while large values are on their way
	keepAliveTicks = int(time.Second / runloop.Tick)
	doubtTicks     = 2 // of silence, until the node is checked

	// A proxy keeps its replies in order, so one server that hangs holds up the answers
	// of the others until the pool's timeout. That should be half a second at most.
	proxyReadTicks = int(900 * time.Millisecond / runloop.Tick)

	// bulkBytes in one tick show that reads are held up by data, not by a fault.
	bulkBytes = 256 << 10
)

// A watchdog is what a link remembers from one tick to the next.
type watchdog struct {
	progress                      uint64
	ticks, silentTicks, idleTicks int
	bulkUntil, flowsUntil         int // values of ticks

	trip        time.Duration // that recent requests have taken
	requests    uint64        // the node's Stats at the last tick
	requestTime int64
}

// tick ends the waits for a silent server, and keeps an idle connection from being
// dropped under a later write. A server that has stepped down will get none, so its
// links end once they are idle.
func (l *Link) tick() {
	w := &l.watchdog
	if w.ticks++; w.ticks%resizeTicks == 0 {
		l.resize()
	}
	progress, busy := l.Progress(), l.busy.Load() > 0
	if progress-w.progress >= bulkBytes {
		w.bulkUntil = w.ticks + runloop.ReadTicks - 1
	}
	switch {
	case progress != w.progress:
		w.progress, w.silentTicks, w.idleTicks, w.flowsUntil = progress, 0, 0, w.ticks+runloop.ReadTicks
	case busy:
		w.silentTicks++
	default:
		w.idleTicks++
	}
	l.flowing.Store(w.ticks < w.flowsUntil)
	tripTicks := int(w.noteTrips(&l.Node.Stats) / runloop.Tick)
	// A slow answer is better than a miss. A silent connection is given up in time
	// for its writes to try another.
	limit, hungTicks := min(runloop.ReadTicks+3*tripTicks, slowReadTicks), l.config.Loop.WriteTicks()/2+1
	if l.Kind == wire.Proxy {
		limit = max(limit, proxyReadTicks)
		if w.silentTicks > 0 { // so that requests wait for a hung server together, and not in turn
			l.setWindow(int(l.busy.Load()) + 1)
		}
	}
	if w.ticks < w.bulkUntil {
		limit = slowReadTicks
	}
	l.Reads.Expire(limit, wire.ErrSilent)
	l.TimedReads.Expire(limit, wire.ErrSilent)
	l.Steps.Expire(limit, wire.ErrSilent)
	if w.silentTicks == doubtTicks+2*tripTicks {
		l.Node.doubt()
	}
	if w.silentTicks == hungTicks-1 && l.config.RecallWrites {
		l.Writes.EachInFlight(func(c Change) {
			if c.Value != nil {
				l.Recall(c.Key)
			}
		})
	}
	if w.silentTicks >= hungTicks {
		l.sever()
	}
	if w.idleTicks >= keepAliveTicks {
		if w.idleTicks = 0; errors.Is(l.Node.Fault(), wire.ErrReplica) {
			l.sever()
			return
		}
		_, _ = l.pings.Add(runloop.NoWait, struct{}{}, 0) // nobody needs the answer
	}
}

// noteTrips returns the time that requests take. It includes any wait for a processor
// in this process. It rises at once, and halves in about half a second.
func (w *watchdog) noteTrips(stats *Stats) time.Duration {
	requests, requestTime := stats.Requests.Load(), stats.RequestTime.Load()
	if w.silentTicks == 0 {
		w.trip -= w.trip / 16
	}
	if requests > w.requests && w.ticks > 1 {
		w.trip = max(w.trip, time.Duration(requestTime-w.requestTime)/time.Duration(requests-w.requests))
	}
	w.requests, w.requestTime = requests, requestTime
	return w.trip
}

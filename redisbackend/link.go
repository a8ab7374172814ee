package redisbackend

import (
	"context"
	"errors"
	"math"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/merge"
)

// Waits are counted in ticks of the backend's watchdog. That spares each call a
// timer, and leaves out the time for which this process was paused.
const (
	tick = 50 * time.Millisecond

	readTicks      = int(250 * time.Millisecond / tick)
	slowReadTicks  = int(2 * time.Second / tick) // while large values are on their way
	writeTicks     = int(1900 * time.Millisecond / tick)
	hungTicks      = int(time.Second / tick) // until a silent connection is given up
	keepAliveTicks = int(time.Second / tick)
	doubtTicks     = 2 // of silence, until the node is checked

	// bulkBytes in one tick show that reads are held up by data, not by a fault.
	bulkBytes = 256 << 10
)

const (
	// maxWindow is the most requests that one queue has in flight.
	maxWindow = 32
	// Beyond nearTrip, each tripPerRequest of round-trip time earns it one more.
	nearTrip       = 125 * time.Microsecond
	tripPerRequest = 30 * time.Microsecond
	resizeTicks    = int(500 * time.Millisecond / tick)
)

var (
	queueLimits = merge.Limits{Items: 512, Bytes: 1 << 20, Waiting: 64, Early: 3}

	errSilent = errors.New("no answer in time")
)

// A link is the connection that carries a node's data, and the queues that feed
// it. They end together, so a call reaches the server that its caller chose.
type link struct {
	*conn
	backend *Backend
	node    *node
	reads   *merge.Queue[name, rueidis.RedisMessage]
	// timedReads also asks how long each key has left.
	timedReads *merge.Queue[name, rueidis.RedisMessage]
	// patientReads are not given up while the server may yet answer.
	patientReads *merge.Queue[name, rueidis.RedisMessage]
	steps        *merge.Queue[step, verdict]
	writes       *merge.Queue[change, error]
	// recalls carries deletes that chase abandoned writes, and so must not wait
	// for a place in their window.
	recalls *merge.Queue[change, error]
	pings   *merge.Queue[struct{}, struct{}]
	calls   *merge.Queue[call, []rueidis.RedisResult]
	spares  spares

	busy        atomic.Int32 // requests in flight
	fastestTrip atomic.Int64 // in nanoseconds, since the latest resize
	broken      atomic.Bool
	flowing     atomic.Bool // bytes have passed within the time that a read may take

	// For the watchdog alone.
	progress                      uint64
	ticks, silentTicks, idleTicks int
	bulkUntil, flowsUntil         int // values of ticks
}

func newLink(b *Backend, c *conn, n *node) *link {
	l := &link{conn: c, backend: b, node: n, progress: c.socket.progress.Load()}
	read, readTimed, write := l.sendReads, l.sendTimedReads, l.sendWrites
	if c.mode.bare() {
		read, readTimed, write = l.sendBareReads, l.sendBareLooks, l.sendBareWrites
	}
	l.reads = merge.New(queueLimits, 1, read)
	l.timedReads = merge.New(queueLimits, 1, readTimed)
	l.patientReads = merge.New(queueLimits, 1, read)
	l.steps = merge.New(queueLimits, 1, l.sendSteps)
	l.writes = merge.New(queueLimits, 1, write)
	l.recalls = merge.New(queueLimits, maxWindow, write)
	l.pings = merge.New(queueLimits, 1, func([]struct{}) []struct{} { l.ping(); return nil })
	l.calls = merge.New(queueLimits, 1, l.sendCalls)
	l.fastestTrip.Store(int64(c.trip))
	l.resize()
	return l
}

// do sends commands, and waits until they are answered or the link is closed.
func (l *link) do(commands ...rueidis.Completed) []rueidis.RedisResult {
	l.busy.Add(1)
	start := time.Now()
	replies := l.client.DoMulti(context.Background(), commands...)
	trip := int64(time.Since(start))
	if trip < l.fastestTrip.Load() {
		l.fastestTrip.Store(trip)
	}
	l.node.requests.Add(1)
	l.node.requestTime.Add(trip)
	if last := replies[len(replies)-1].Error(); last != nil && !isFull(last) && !rueidis.IsRedisNil(last) {
		l.node.failedRequests.Add(1)
		if replies[len(replies)-1].NonRedisError() != nil {
			l.broken.Store(true)
			l.node.alert()
		}
	}
	l.busy.Add(-1)
	return replies
}

// failure returns a reply's error, and has the node looked at if there is one.
func (l *link) failure(reply *rueidis.RedisResult) error {
	err := reply.Error()
	if err != nil && !isFull(err) {
		l.node.alert()
	}
	return err
}

// ping reports whether the server answers.
func (l *link) ping() bool {
	command := "TIME" // which is among the required ones
	if l.mode == Proxy {
		command = "PING"
	}
	return l.failure(&l.do(l.command(command))[0]) == nil
}

// resize sets the windows by the distance to the server. Close by, one request
// in flight merges the most calls and hardly delays any. Further off, a call
// should not have to wait for another's round trip.
func (l *link) resize() {
	trip := time.Duration(l.fastestTrip.Swap(math.MaxInt64))
	if trip == math.MaxInt64 {
		return
	}
	window := int(min(1+max(0, trip-nearTrip)/tripPerRequest, maxWindow))
	l.reads.SetWindow(window)
	l.timedReads.SetWindow(window)
	l.patientReads.SetWindow(window)
	l.steps.SetWindow(window)
	l.calls.SetWindow(window)
	l.writes.SetWindow(window)
}

// watch is called every tick. It ends the waits for a silent server, and keeps
// an idle connection from being dropped under a later write.
func (l *link) watch() {
	if l.ticks++; l.ticks%resizeTicks == 0 {
		l.resize()
	}
	progress, busy := l.socket.progress.Load(), l.busy.Load() > 0
	if progress-l.progress >= bulkBytes {
		l.bulkUntil = l.ticks + readTicks - 1
	}
	switch {
	case progress != l.progress:
		l.progress, l.silentTicks, l.idleTicks, l.flowsUntil = progress, 0, 0, l.ticks+readTicks
	case busy:
		l.silentTicks++
	default:
		l.idleTicks++
	}
	l.flowing.Store(l.ticks < l.flowsUntil)
	limit := readTicks
	if l.ticks < l.bulkUntil {
		limit = slowReadTicks
	}
	l.reads.Expire(limit, errSilent)
	l.timedReads.Expire(limit, errSilent)
	l.steps.Expire(limit, errSilent)
	if l.silentTicks == doubtTicks {
		l.node.alert()
	}
	if l.silentTicks == hungTicks-1 && l.mode == Remap {
		l.writes.EachInFlight(func(c change) {
			if c.value != nil {
				l.recall(c.name)
			}
		})
	}
	if l.silentTicks >= hungTicks {
		l.sever()
	}
	if l.idleTicks >= keepAliveTicks {
		l.idleTicks = 0
		_, _ = l.pings.Add(noWait, struct{}{}, 0) // nobody needs the answer
	}
}

// recall sends a delete right behind an unanswered value. That may sit in a
// stalled server or proxy, and land after another client's newer one; this way
// it is gone again at once, even if this process is. It is only a head start
// for the backlog, so it may fail.
func (l *link) recall(n name) { _, _ = l.recalls.Add(noWait, change{name: n}, n.size()) }

// sever fails the requests in flight without waiting for them.
func (l *link) sever() {
	if !l.broken.Swap(true) {
		if tcp, ok := l.socket.Conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0) // or the system would go on trying to deliver them
		}
		l.socket.Close()
		l.node.alert()
	}
}

func (l *link) close() {
	l.broken.Store(true)
	l.conn.close()
	l.reads.Close(errConnClosed)
	l.timedReads.Close(errConnClosed)
	l.patientReads.Close(errConnClosed)
	l.pings.Close(errConnClosed)
	l.steps.Close(errConnClosed)
	l.calls.Close(errConnClosed)
	l.writes.Close(errConnClosed)
	l.recalls.Close(errConnClosed)
}

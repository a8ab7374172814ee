package link

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/merge"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

const (
	// maxWindow is the most requests that one queue has in flight.
	maxWindow = 32
	// Beyond nearTrip, each tripPerRequest of round-trip time earns it one more.
	nearTrip       = 125 * time.Microsecond
	tripPerRequest = 30 * time.Microsecond
	resizeTicks    = int(500 * time.Millisecond / runloop.Tick)
)

// A Link is the connection that carries a node's data, and the queues that feed
// it. They end together, so a call reaches the server that its caller chose.
type Link struct {
	*wire.Conn
	Node *Node

	// Reads gives what MGET does for each key, and TimedReads what the encoder's
	// TimedRead does. A key that could not be read has an error or a zero message.
	// PatientReads is Reads, but is not given up while the server may yet answer.
	Reads, TimedReads, PatientReads *ReadQueue
	Steps                           *merge.Queue[Step, Outcome]
	Writes                          *merge.Queue[Change, Receipt]

	// recalls carries deletes that chase abandoned writes, and so must not wait
	// for a place in their window.
	recalls *merge.Queue[Change, Receipt]
	pings   *merge.Queue[struct{}, struct{}]
	calls   *merge.Queue[Call, []rueidis.RedisResult]
	sized   []queue // those whose window follows the distance to the server

	config *Config
	id     *linkID // nil if it cannot be killed
	idle   idleConns

	busy        atomic.Int32 // requests in flight
	fastestTrip atomic.Int64 // in nanoseconds, since the latest resize
	pipelined   atomic.Bool  // requests have overlapped, so the client has goroutines of its own
	broken      atomic.Bool
	flowing     atomic.Bool
	watchdog    watchdog
}

type queue interface {
	SetWindow(window int)
	Refuse(err error)
	Close(err error)
}

func newLink(n *Node, c *wire.Conn) *Link {
	l := &Link{Conn: c, Node: n, config: n.config, watchdog: watchdog{progress: c.Progress()}}
	// Among several servers, one already works while the callers of another wake.
	queueLimits := merge.Limits{Items: 512, Bytes: 1 << 20, Waiting: 64, Early: 3, Split: n.alone && c.Kind != wire.Cluster}
	readLimits := queueLimits
	readLimits.Items *= 2 // plain reads are so quick that the round trips of a large batch count
	read := func(keys []wire.Key) []rueidis.RedisMessage { return l.read(keys, false) }
	l.Reads, l.PatientReads = merge.New(readLimits, 1, read), merge.New(readLimits, 1, read)
	l.TimedReads = merge.New(queueLimits, 1, func(keys []wire.Key) []rueidis.RedisMessage { return l.read(keys, true) })
	l.Steps = merge.New(queueLimits, 1, l.sendSteps)
	l.Writes, l.recalls = merge.New(queueLimits, 1, l.write), merge.New(queueLimits, maxWindow, l.write)
	l.Writes.Hold = n.holdWriters
	l.pings = merge.New(queueLimits, 1, func([]struct{}) []struct{} { l.Ping(); return nil })
	l.calls = merge.New(queueLimits, 1, l.sendCalls)
	l.sized = []queue{l.Reads, l.TimedReads, l.PatientReads, l.Steps, l.Writes, l.calls}
	l.fastestTrip.Store(int64(c.Trip))
	l.resize()
	return l
}

// Broken reports whether the link has failed or been closed.
func (l *Link) Broken() bool { return l.broken.Load() }

// Flowing reports whether bytes have passed within the time that a read may take.
func (l *Link) Flowing() bool { return l.flowing.Load() }

// Do sends commands, and waits until they are answered or the link is closed.
func (l *Link) Do(commands ...rueidis.Completed) []rueidis.RedisResult {
	return l.do(context.Background(), commands)
}

// do takes a context that must have no deadline, at which the client would hang up.
func (l *Link) do(ctx context.Context, commands []rueidis.Completed) []rueidis.RedisResult {
	if l.busy.Add(1) > 1 && !l.pipelined.Load() {
		l.pipelined.Store(true)
	}
	defer l.busy.Add(-1)
	start := time.Now()
	replies := l.Client.DoMulti(ctx, commands...)
	if ctx.Err() != nil { // which says nothing about the server
		return replies
	}
	trip := int64(time.Since(start))
	if trip < l.fastestTrip.Load() {
		l.fastestTrip.Store(trip)
	}
	stats, last := &l.Node.Stats, &replies[len(replies)-1]
	stats.Requests.Add(1)
	stats.RequestTime.Add(trip)
	if err := last.Error(); err != nil && !wire.IsFull(err) && !wire.NeedsScript(err) && !rueidis.IsRedisNil(err) {
		stats.FailedRequests.Add(1)
		if last.NonRedisError() != nil {
			l.markBroken()
			l.Node.doubt()
		}
	}
	return replies
}

// Failure returns a reply's error, and has the node looked at if there is one.
func (l *Link) Failure(reply *rueidis.RedisResult) error {
	err := reply.Error()
	if err != nil && !wire.IsFull(err) {
		l.Node.doubt()
	}
	return err
}

// Ping reports whether the server answers.
func (l *Link) Ping() bool {
	command := "TIME" // which is among the required ones
	if l.Kind == wire.Proxy {
		command = "PING"
	}
	return l.Failure(&l.Do(l.Command(command))[0]) == nil
}

// resize sets the windows by the distance to the server. Close by, one request
// in flight merges the most calls and hardly delays any. Further off, a call
// should not have to wait for another's round trip.
func (l *Link) resize() {
	trip := time.Duration(l.fastestTrip.Swap(math.MaxInt64))
	if trip == math.MaxInt64 {
		return
	}
	l.setWindow(int(1 + max(0, trip-nearTrip)/tripPerRequest))
}

func (l *Link) setWindow(window int) {
	for _, q := range l.sized {
		q.SetWindow(min(window, maxWindow))
	}
}

func (l *Link) queues() []queue { return append([]queue{l.pings, l.recalls}, l.sized...) }

// markBroken fails all that is still queued as unsent. Handed to the dead connection,
// it would pass for unanswered, and could not be sent again on the next.
func (l *Link) markBroken() {
	l.broken.Store(true)
	for _, q := range l.queues() {
		q.Refuse(wire.ErrClosed)
	}
}

// sever fails the requests in flight without waiting for them.
func (l *Link) sever() {
	if !l.broken.Swap(true) {
		l.markBroken()
		l.Reset()
		l.Node.doubt()
	}
}

func (l *Link) close() {
	l.markBroken()
	l.Close()
	for _, q := range l.queues() {
		q.Close(wire.ErrClosed)
	}
}

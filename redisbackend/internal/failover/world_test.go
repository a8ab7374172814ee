package failover

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"time"
)

const (
	step     = 10 * time.Millisecond
	keyCount = 6
	never    = -time.Hour
)

// data is what replicates.
type data struct {
	replID string
	offset int64
	record string
	values [keyCount]value
}

type value struct {
	stamp   uint64
	version int
}

// A server is one address, and the process there. Its replication follows Redis's.
type server struct {
	data
	address, process uint64
	startedAt, skew  time.Duration
	dead             bool

	upstream    *server // nil for a primary
	held        bool    // it gets nothing from upstream
	dropped     bool    // upstream does not list it
	previousID  string
	previousEnd int64
}

func (s *server) serves() bool { return !s.dead && s.upstream == nil }

// A world is servers, clients and a database, whose keys are counters.
type world struct {
	*rand.Rand
	off     rule
	now     time.Duration
	servers []*server
	named   *server
	clients []*client

	database, acknowledged [keyCount]int
	hits, stale, failed    int
	story                  []string // of the episodes, for a failure's message
}

func newWorld(seed uint64, off rule, servers int) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), off: off, now: time.Minute}
	for i := range servers {
		s := &server{address: uint64(i + 1), skew: time.Hour + w.upTo(time.Minute)}
		w.servers = append(w.servers, s)
		w.start(s, data{})
		s.startedAt = 0
	}
	w.named = w.servers[0]
	w.servers[1].follow(w.named)
	for _, s := range w.servers[2:] {
		s.dead = true
	}
	for i := range 3 {
		w.clients = append(w.clients, w.newClient(i))
	}
	return w
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.Int64N(int64(d))) }

// start runs a new process as a primary, from a file unless that is empty.
func (w *world) start(s *server, file data) {
	*s = server{data: file, address: s.address, skew: s.skew, process: w.Uint64() | 1, startedAt: w.now}
	w.promote(s)
}

func (w *world) promote(s *server) {
	s.upstream, s.held, s.dropped = nil, false, false
	s.previousID, s.previousEnd, s.replID = s.replID, s.offset+1, strconv.FormatUint(w.Uint64(), 16)
}

func (s *server) follow(primary *server) {
	s.upstream, s.data, s.held, s.dropped = primary, primary.data, false, false
}

func (w *world) replicasOf(primary *server) (listed []Replica) {
	for _, s := range w.servers {
		if s.upstream == primary && !s.dead && !s.dropped {
			listed = append(listed, Replica{s.address, s.offset})
		}
	}
	return listed
}

func (w *world) run(d time.Duration) {
	for end := w.now + d; w.now < end; w.now += step {
		for _, s := range w.servers {
			if s.upstream != nil && s.upstream.serves() && !s.dead && !s.held {
				s.data = s.upstream.data
			}
		}
		for _, c := range w.clients {
			if !c.paused {
				c.act(w)
			}
		}
	}
}

// A client does with a machine what the backend does. It alone writes its keys.
type client struct {
	*Machine
	index          int
	paused, cutOff bool
	cannotWait     bool
	stranded       bool // it keeps its connection, and can make no other

	server          *server
	process         uint64
	dialAt, namedAt time.Duration

	beatAt  time.Duration
	reading *Reading // of the beat under way
	awaited int      // the replicas that it waits for, until it is answered
	touch   int64
	write   *Write

	pending struct {
		active, applied   bool
		key, version      int
		term              uint64
		began, answeredAt time.Duration
	}
}

func (w *world) newClient(index int) *client {
	c := &client{Machine: New(w.now, false, w.Uint64), index: index, namedAt: never}
	c.off = w.off
	return c
}

func (c *client) connected() bool {
	return !c.cutOff && c.server != nil && c.server.serves() && c.server.process == c.process
}

func (c *client) act(w *world) {
	c.Tick(w.now)
	c.dial(w)
	c.beat(w)
	c.read(w)
	c.set(w)
}

// dial follows the name when the connection has failed, when the machine asks, and
// otherwise seldom.
func (c *client) dial(w *world) {
	if c.cutOff || c.stranded || w.now < c.dialAt || c.connected() && !c.WantsName() && w.now-c.namedAt < 5*time.Second {
		return
	}
	c.dialAt = w.now + Heartbeat + w.upTo(Heartbeat)
	if !w.named.serves() {
		return
	}
	if c.process != w.named.process {
		c.server, c.process, c.reading, c.write = w.named, w.named.process, nil, nil
	}
	c.namedAt = w.now
}

func (c *client) beat(w *world) {
	s := c.server
	switch {
	case !c.connected():
		c.reading = nil
	case c.reading == nil:
		if w.now >= c.beatAt {
			c.beginBeat(w)
		}
	case c.awaited >= 0:
		r := c.reading
		r.Replicas, r.Acked = w.replicasOf(s), 0
		for _, replica := range r.Replicas {
			if replica.Offset >= c.touch && !c.cannotWait {
				r.Acked++
			}
		}
		if r.CannotWait = c.cannotWait; r.Acked >= c.awaited || c.cannotWait || w.now-r.Began >= ReplicaWait {
			r.ReplID, r.Offset, r.PreviousID, r.PreviousEnd, r.Record = s.replID, s.offset, s.previousID, s.previousEnd, s.record
			c.awaited = -1
		}
	default:
		r := c.reading
		r.Ended, r.NamedAt, c.reading = w.now, c.namedAt, nil
		if c.write = c.Step(r); c.write != nil {
			c.beatAt = w.now
		}
	}
}

func (c *client) beginBeat(w *world) {
	s := c.server
	clock := w.now + s.skew
	if write := c.write; write != nil && write.Replaces == Head(s.record) && clock < write.Deadline {
		clock += time.Duration(c.index) * time.Microsecond
		s.record = strings.ReplaceAll(write.Record, Now, strconv.FormatInt(clock.Microseconds(), 10))
	}
	s.offset++
	c.write, c.touch, c.awaited, c.beatAt = nil, s.offset, c.Replicas(), w.now+Heartbeat
	c.reading = &Reading{
		Began: w.now, Clock: clock, Server: s.process, StartedBy: s.startedAt,
		Survey: Survey{AtRest: allSlots, AsOf: w.now},
	}
}

var allSlots = AllSlots()

// stamp returns zero unless the client may use its server.
func (c *client) stamp(now time.Duration) uint64 {
	if l := &c.lease; c.connected() && l.Server == c.process && now < l.ReadUntil {
		return l.Generations.Of(0)
	}
	return 0
}

func (c *client) read(w *world) {
	stamp := c.stamp(w.now)
	if stamp == 0 {
		return
	}
	key := w.IntN(keyCount)
	switch v := &c.server.values[key]; {
	case v.stamp != stamp:
		*v = value{stamp, w.database[key]}
		c.server.offset++
	case v.version < w.acknowledged[key]:
		w.stale++
	default:
		w.hits++
	}
}

func (c *client) set(w *world) {
	p, lease := &c.pending, &c.lease
	if !p.active {
		p.active, p.applied, p.began = true, false, w.now
		p.key = c.index + len(w.clients)*w.IntN(keyCount/len(w.clients))
		w.database[p.key]++
		p.version = w.database[p.key]
	}
	if p.applied = p.applied && p.term == lease.Term; !p.applied {
		if stamp := c.stamp(w.now); stamp != 0 {
			c.server.values[p.key] = value{stamp, p.version}
			c.server.offset++
			p.applied, p.term, p.answeredAt, c.beatAt = true, lease.Term, w.now, min(c.beatAt, w.now+3*step)
		}
	}
	if p.applied && p.answeredAt < lease.AckBefore {
		if w.acknowledged[p.key], p.active = p.version, false; w.now-p.began > WriteWait {
			w.failed++
		}
	}
}

package membership

import (
	"container/heap"
	"maps"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/shardcache/shardcache/strategies"
)

// A rule is a part of the protocol that a simulated world can go without.
type rule string

const (
	ruleLease      rule = "lease"
	ruleSettle     rule = "settle time"
	ruleHigher     rule = "higher-ranked terms in the stamp"
	ruleServer     rule = "server process in the term"
	ruleQuorum     rule = "quorum"
	ruleIdentity   rule = "fresh identity for a lost view"
	ruleAgreement  rule = "agreement of live placements"
	ruleHistory    rule = "agreement of retired placements"
	ruleUnanswered rule = "new stamp or a fence after an unanswered write"
	ruleVoters     rule = "votes of nodes that refuse"
	ruleArbiter    rule = "only one arbiter"
	ruleVouch      rule = "vouching"

	ruleToken           rule = "token for a fill"
	ruleTokenStamp      rule = "stamp on a token"
	ruleTokenEpoch      rule = "epoch on a token"
	ruleOvertaking      rule = "no copy after a notice that overtook its reply"
	ruleFlush           rule = "guards end with a flush"
	ruleGuardProof      rule = "guards need an answer"
	ruleGuardLease      rule = "guards need a lease"
	ruleGuardStamp      rule = "guards end with their stamp"
	ruleGuardPlacements rule = "guards end with a new placement"
)

const ms = time.Millisecond

// A world is servers, clients and the links between them, in simulated time.
type world struct {
	rand    *rand.Rand
	without rule
	quorum  Quorum
	// defers leaves some answers to a later step, as the driver of a large fleet does.
	defers bool
	// fences lets a client have the server drop its old connection.
	fences bool

	now    time.Duration
	events events
	serial uint64 // orders events, and names revisions and processes

	servers []*server
	clients []*client
	first   *Record // the record as it was before any fault

	history
}

func newWorld(seed uint64, without rule, servers int) *world {
	w := &world{rand: rand.New(rand.NewPCG(seed, 0)), without: without}
	if without == ruleQuorum {
		w.quorum = One
	}
	for i := range servers {
		s := &server{index: i, skew: 1000*time.Hour + w.between(0, 100*ms)}
		w.servers = append(w.servers, s)
		w.boot(s, memory{})
	}
	return w
}

func (w *world) between(low, high time.Duration) time.Duration {
	return low + time.Duration(w.rand.Int64N(int64(high-low)))
}

func (w *world) after(d time.Duration, do func()) {
	w.serial++
	heap.Push(&w.events, event{w.now + d, w.serial, do})
}

func (w *world) run(d time.Duration) {
	end := w.now + d
	for len(w.events) > 0 && w.events[0].at <= end {
		e := heap.Pop(&w.events).(event)
		w.now = e.at
		e.do()
	}
	w.now = end
}

// when runs do as soon as *until has passed.
func (w *world) when(until *time.Duration, do func()) {
	if w.now >= *until {
		do()
		return
	}
	w.after(*until-w.now+w.between(0, 3*ms), func() { w.when(until, do) })
}

type event struct {
	at     time.Duration
	serial uint64
	do     func()
}

type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].serial < e[j].serial
}
func (e *events) Push(x any) { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

type value struct {
	stamp, epoch uint64
	write        *write // nil if there is only a claim, or nothing
	claim        claim
}

// memory is what a server holds, or has saved to a file.
type memory struct {
	values   map[string]value
	record   *Record
	revision string
}

func (m memory) clone() memory {
	values := map[string]value{}
	maps.Copy(values, m.values)
	m.values = values
	return m
}

type server struct {
	memory
	index                 int
	process               uint64 // zero while it is dead
	skew                  time.Duration
	pausedUntil           time.Duration
	file                  memory
	feeds                 []*feed
	viewWrites, viewReads int // reads of the whole record
}

func (w *world) boot(s *server, from memory) {
	w.serial++
	s.memory, s.process, s.feeds = from.clone(), w.serial, nil
}

// id is what the server says when it is asked which process it is.
func (w *world) id(s *server) uint64 {
	if w.without == ruleServer {
		return 1
	}
	return s.process
}

func (w *world) answer(s *server, r Request) Answer {
	clock := w.now + s.skew
	if r.Write != nil && r.Replaces == s.revision && clock < r.Deadline {
		storedAt := clock
		if w.without == ruleSettle {
			storedAt -= Settle
		}
		w.serial++
		s.record, s.revision = r.Write.Stored(storedAt), strconv.FormatUint(w.serial, 36)
		s.viewWrites++
		if w.without == ruleVouch {
			maps.DeleteFunc(s.record.marks, func(k mark, _ time.Duration) bool { return k.server == vouchKind })
		}
		if w.now < time.Second {
			w.first = s.record
		}
	}
	if r.Known != "" && r.Known == s.revision {
		return Answer{Server: w.id(s), Unchanged: true}
	}
	s.viewReads++
	a := Answer{Server: w.id(s), Clock: clock, Revision: s.revision, Record: s.record}
	if w.without == ruleIdentity && s.record == nil && w.first != nil {
		again := *w.first // a lost view starts as the first one did
		again.server = a.Server
		a.Record = &again
	}
	return a
}

// A link joins one client to one server. While it is cut it holds messages back,
// as TCP does, and may deliver them after their sender has given up.
type link struct {
	cutUntil        time.Duration
	repliesCutUntil time.Duration
	dataStuckUntil  time.Duration // calls but for probes, if sent before then,
	dataFreedAt     time.Duration // arrive no sooner than this
	lag             time.Duration // added each way
	slowUntil       time.Duration
	refusedUntil    time.Duration // whether or not the server lives
	lossyUntil      time.Duration
}

type outcome int

const (
	answered outcome = iota
	refused
	unanswered
)

// call runs serve on a server and then done on the client.
func (w *world) call(c *client, s *server, isProbe bool, timeout time.Duration, serve func(), done func(outcome)) {
	l := &c.links[s.index]
	ended := false
	end := func(o outcome) {
		w.when(&c.pausedUntil, func() {
			if !ended && !c.gone {
				ended = true
				done(o)
			}
		})
	}
	travel := func(cutUntil *time.Duration, arrive func()) {
		delay := w.between(ms/10, 2*ms)
		if w.now < l.slowUntil {
			delay = w.between(0, 300*ms)
		}
		if w.now < l.lossyUntil && w.rand.IntN(8) == 0 {
			delay += 200 * ms << w.rand.IntN(3) // until TCP has sent it again
		}
		w.after(delay+l.lag, func() { w.when(&l.cutUntil, func() { w.when(cutUntil, arrive) }) })
	}
	outward := &l.cutUntil
	if !isProbe && w.now < l.dataStuckUntil {
		outward = &l.dataFreedAt
	}
	process := s.process
	if w.now < l.refusedUntil {
		w.after(w.between(ms/10, 2*ms), func() { end(refused) })
		return
	}
	w.after(timeout, func() { end(unanswered) })
	travel(outward, func() {
		w.when(&s.pausedUntil, func() {
			result := answered
			switch {
			case s.process != process:
				result = unanswered
			case process == 0:
				result = refused
			default:
				serve()
			}
			travel(&l.repliesCutUntil, func() { end(result) })
		})
	})
}

func mustPlace(strategy strategies.Strategy, nodes ...strategies.Node) *Placement {
	p, err := NewPlacement(strategy, "custom", nodes)
	if err != nil {
		panic(err)
	}
	return p
}

// fleet returns nodes named after the letters, which stand for servers 0 to 25.
func fleet(letters string) []strategies.Node {
	var nodes []strategies.Node
	for _, letter := range letters {
		nodes = append(nodes, strategies.Node{Name: string(letter)})
	}
	return nodes
}

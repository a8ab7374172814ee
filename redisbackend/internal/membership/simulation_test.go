package membership

import (
	"flag"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/strategies"
)

var schedules = flag.Uint64("schedules", defaultSchedules, "number of seeded schedules to simulate")

// lastByte is a custom strategy, which other clients cannot rebuild.
type lastByte struct{}

func (lastByte) Locator(nodes []strategies.Node) (strategies.Locator, error) {
	return func(key []byte) int { return int(key[len(key)-1]) % len(nodes) }, nil
}

// variants holds, by number of nodes, placements that differ in all but the
// set of nodes.
var variants = sync.OnceValue(func() (all [6][]*Placement) {
	for n := 1; n < len(all); n++ {
		nodes := fleet("abcde"[:n])
		weighted := slices.Clone(nodes)
		weighted[0].Weight = 3
		all[n] = []*Placement{
			mustPlace(nil, nodes...), mustPlace(nil, weighted...),
			mustPlace(strategies.Jump(), nodes...), mustPlace(lastByte{}, nodes...),
		}
	}
	return all
})

// lists holds placements over different nodes, all of which have a and b.
var lists = sync.OnceValue(func() (all []*Placement) {
	for _, letters := range []string{"abc", "ab", "abcd", "abd", "abcde"} {
		all = append(all, mustPlace(nil, fleet(letters)...))
	}
	return all
})

// A schedule is a world with random calls and faults.
type schedule struct {
	*world
	placements []*Placement
	faults     []func()
	keys       int
	writeShare float64
	tiered     bool // the clients also load, and keep copies
	calm       bool
}

const (
	faultyTime = 8 * time.Second
	spare      = 5 // the index of the server that no name stands for
)

func newSchedule(seed uint64, without rule) *schedule {
	s := &schedule{world: newWorld(seed, without, spare+1), tiered: seed/4%2 == 1}
	s.defers, s.fences = seed%5 == 0, seed%3 == 0
	s.keys, s.writeShare = 2<<s.rand.IntN(4), 0.03+0.3*s.rand.Float64()
	all := []func(){s.pauseClient, s.replaceClient, s.changePlacement, s.flush, s.evictView, s.restart, s.spoil}
	// Clients with different lists are safe only if they can hear of each other,
	// so those worlds keep their links and their first node.
	switch seed % 4 {
	case 0:
		s.placements = lists()
		all = append(all, s.changePlacement, s.readdress, func() { s.kill(s.servers[1+s.rand.IntN(4)]) })
	case 1:
		// New clients would take nodes that have all forgotten the view for a new fleet, so
		// a world with refusals has only the one or the other.
		s.placements = variants()[[]int{2, 2, 3, 3, 3, 4, 5}[s.rand.IntN(7)]]
		s.faults = []func(){s.refuse, s.refuseInTurn}
		all = []func(){s.pauseClient, s.replaceClient, s.changePlacement, s.spoil, s.refuse, s.refuseInTurn, s.cutLink, s.split, s.pauseServer, s.slowLink}
		if seed/8%2 == 1 {
			all[1], s.faults = s.restart, append(s.faults, func() { s.kill(s.server()) })
		}
	default:
		s.placements = variants()[[]int{1, 2, 3, 3, 3, 4, 5}[s.rand.IntN(7)]]
		all = append(all, s.pauseServer, s.cutLink, s.cutLink, s.isolateServer, s.split, s.slowLink, s.stallData,
			s.forgetEjection,
			func() { s.kill(s.server()) })
	}
	// A few kinds at a time reach deeper than all at once.
	for range 2 + s.rand.IntN(5) {
		s.faults = append(s.faults, all[s.rand.IntN(len(all))])
	}
	for range 2 + s.rand.IntN(2) {
		s.newClient(s.placements[0])
	}
	return s
}

func (s *schedule) client() *client { return s.clients[s.rand.IntN(len(s.clients))] }

func (s *schedule) server() *server {
	c := s.client()
	return c.addresses[c.name(s.rand.IntN(len(c.placement.nodes)))]
}

func (s *schedule) span() time.Duration {
	return s.between(0, []time.Duration{600 * ms, 3000 * ms, 5000 * ms}[s.rand.IntN(3)])
}

func (s *schedule) extend(until *time.Duration, d time.Duration) { *until = max(*until, s.now+d) }

func (s *schedule) pauseClient() { s.extend(&s.client().pausedUntil, s.span()) }
func (s *schedule) pauseServer() { s.extend(&s.server().pausedUntil, s.span()) }
func (s *schedule) link() *link  { return &s.client().links[s.server().index] }
func (s *schedule) slowLink()    { s.extend(&s.link().slowUntil, s.span()) }

// stallData holds up one connection, while a later one gets through.
func (s *schedule) stallData() {
	l := s.link()
	s.extend(&l.dataStuckUntil, s.between(0, time.Second))
	s.extend(&l.dataFreedAt, s.between(0, 4*time.Second))
}

func (s *schedule) cutLink() {
	if l := s.link(); s.rand.IntN(3) == 0 {
		s.extend(&l.repliesCutUntil, s.span())
	} else {
		s.extend(&l.cutUntil, s.span())
	}
}

func (s *schedule) isolateServer() { s.isolate(s.server(), s.span()) }

func (w *world) isolate(s *server, d time.Duration) {
	for _, c := range w.clients {
		c.links[s.index].cutUntil = max(c.links[s.index].cutUntil, w.now+d)
	}
}

// forgetEjection brings a server back just as those who knew of its ejection
// die or forget it.
func (s *schedule) forgetEjection() {
	victim, d := s.server(), s.between(2700*ms, 4000*ms)
	s.isolate(victim, d)
	s.after(d-s.between(0, 100*ms), func() {
		for _, other := range s.servers {
			if other == victim || s.rand.IntN(5) == 0 {
				continue
			}
			if s.rand.IntN(2) == 0 {
				s.kill(other)
			} else {
				other.record, other.revision = nil, ""
			}
		}
		s.replace(slices.Clone(s.clients[s.rand.IntN(2):]))
	})
}

func (s *schedule) split() {
	sides, d := s.rand.Uint32(), s.span()
	for i, c := range s.clients {
		for j := range c.links {
			if sides>>j&1 != sides>>(16+i)&1 {
				s.extend(&c.links[j].cutUntil, d)
			}
		}
	}
}

// refuse has each client refused by some nodes, all at once or each at its own time.
func (s *schedule) refuse() {
	spread := []time.Duration{ms, 2 * time.Second}[s.rand.IntN(2)]
	for _, c := range s.clients {
		for i := range c.links {
			if d := 2 * s.span(); s.rand.IntN(3) == 0 {
				s.after(s.between(0, spread), func() { s.extend(&c.links[i].refusedUntil, d) })
			}
		}
	}
}

// refuseInTurn lets one client see the nodes die one by one, while the others, and
// those that replace them, see the reverse.
func (s *schedule) refuseInTurn() {
	one, at := s.client(), time.Duration(0)
	order := s.rand.Perm(len(one.placement.nodes))
	last := order[len(order)-1]
	for _, i := range order[:len(order)-1] {
		s.after(at, func() { s.extend(&one.links[i].refusedUntil, 5*time.Second) })
		at += s.between(0, 1500*ms)
	}
	for _, c := range s.clients {
		if c != one {
			s.extend(&c.pausedUntil, s.between(0, at+time.Second))
			s.extend(&c.links[last].refusedUntil, 5*time.Second)
		}
	}
}

// replaceClient ends a client, or all, and starts others that know nothing.
func (s *schedule) replaceClient() {
	if s.rand.IntN(3) == 0 {
		s.replace(slices.Clone(s.clients))
	} else {
		s.replace([]*client{s.client()})
	}
}

func (s *schedule) replace(victims []*client) {
	for _, old := range victims {
		old.gone = true
		s.clients = slices.DeleteFunc(s.clients, func(c *client) bool { return c == old })
		copy(s.newClient(old.placement).links, old.links)
	}
}

func (s *schedule) changePlacement() {
	p, everyone := s.placements[s.rand.IntN(len(s.placements))], s.rand.IntN(2) == 0
	one := s.client()
	for _, c := range s.clients {
		if everyone || c == one {
			c.later(s.between(0, 300*ms), func() { c.reconfigure(p) })
		}
	}
}

// readdress makes one client take another server for node b, for a while.
func (s *schedule) readdress() {
	c := s.client()
	point := func(at *server) {
		c.addresses["b"] = at
		c.reconfigure(c.placement, "b")
	}
	c.later(0, func() {
		point(s.servers[spare])
		c.later(s.span(), func() { point(s.servers[1]) })
	})
}

// spoil has a client end one node's term, or all terms as a full history does.
func (s *schedule) spoil() {
	c := s.client()
	c.later(0, func() {
		if m := c.machine; s.rand.IntN(2) == 0 {
			m.peers[s.rand.IntN(len(m.peers))].rewound = true
		} else if c.clock() < m.leaseEnd {
			m.startIdentity(c.clock())
		}
	})
}

// some returns one server, or a random set of them.
func (s *schedule) some() []*server {
	if s.rand.IntN(2) == 0 {
		return []*server{s.server()}
	}
	return slices.DeleteFunc(slices.Clone(s.servers), func(*server) bool { return s.rand.IntN(4) == 0 })
}

func (s *schedule) flush() {
	for _, server := range s.some() {
		server.flush()
	}
}

func (s *schedule) evictView() {
	for _, server := range s.some() {
		server.record, server.revision = nil, ""
	}
}

func (s *schedule) restart() {
	server := s.server()
	s.boot(server, []memory{{}, server.file, server.memory}[s.rand.IntN(3)])
}

func (s *schedule) kill(server *server) {
	server.process = 0
	s.after(s.span(), func() { s.boot(server, server.file) })
}

func (s *schedule) causeFaults() {
	if s.calm {
		return
	}
	s.faults[s.rand.IntN(len(s.faults))]()
	if server := s.server(); s.rand.IntN(2) == 0 {
		server.file = server.clone()
	}
	s.after(s.between(0, []time.Duration{200 * ms, 1500 * ms}[s.rand.IntN(2)]), s.causeFaults)
}

func (s *schedule) makeCalls() {
	c, key := s.client(), strconv.Itoa(s.rand.IntN(s.keys))
	if s.now >= c.pausedUntil {
		switch {
		case s.rand.Float64() < s.writeShare:
			c.set(key, s.rand.IntN(4) == 0)
		case s.tiered && s.rand.IntN(8) == 0:
			c.load(key, s.between(0, []time.Duration{20 * ms, 20 * ms, 6 * time.Second}[s.rand.IntN(3)]))
		case s.tiered && s.rand.IntN(3) > 0:
			c.getLocally(key)
		default:
			c.get(key)
		}
	}
	s.after(s.between(0, 20*ms), s.makeCalls)
}

func (s *schedule) play() {
	s.makeCalls()
	s.after(time.Second, s.causeFaults)
	s.run(faultyTime)
	s.calm = true
}

// healthy reports whether every client can use all its nodes.
func (w *world) healthy() bool {
	return !slices.ContainsFunc(w.clients, func(c *client) bool {
		r := c.routes()
		return !r.Steady(c.clock()) || slices.ContainsFunc(r.Nodes, func(n NodeState) bool { return !n.Up || n.Suspect })
	})
}

// runUntil returns how long it took for done to hold, or limit.
func (w *world) runUntil(limit time.Duration, done func() bool) time.Duration {
	start := w.now
	for !done() && w.now-start < limit {
		w.run(10 * ms)
	}
	return min(w.now-start, limit)
}

func TestNoScheduleGivesAStaleRead(t *testing.T) {
	t.Parallel()
	var hits, localHits, fills, acknowledged int
	for seed := range *schedules {
		s := newSchedule(seed, "")
		s.play()
		require.Less(t, s.runUntil(time.Minute, s.healthy), time.Minute, "seed %d never recovers", seed)
		s.run(300 * ms)
		require.Empty(t, s.stale, "seed %d", seed)
		hits, acknowledged = hits+s.hits, acknowledged+s.acknowledged
		localHits, fills = localHits+s.localHits, fills+s.fills
	}
	t.Logf("%d schedules, %d hits, %d local hits, %d fills, %d acknowledged writes", *schedules, hits, localHits, fills, acknowledged)
	assert.Greater(t, uint64(localHits), 30**schedules)
	assert.Greater(t, uint64(fills), 2**schedules)
	assert.Greater(t, uint64(hits), 100**schedules, "a cache that always misses proves nothing")
}

func TestEveryRuleIsNeeded(t *testing.T) {
	if raceDetector {
		t.Skip("make test-builds runs this without the race detector")
	}
	t.Parallel()
	tierRules := []rule{
		ruleToken, ruleOvertaking, ruleFlush,
		ruleGuardProof, ruleGuardLease, ruleGuardStamp, ruleGuardPlacements,
	}
	for _, without := range append([]rule{
		ruleLease, ruleSettle, ruleHigher, ruleServer, ruleQuorum, ruleIdentity,
		ruleAgreement, ruleHistory, ruleUnanswered, ruleVoters, ruleArbiter,
	}, tierRules...) {
		t.Run(string(without), func(t *testing.T) {
			for seed := range uint64(3000) {
				s := newSchedule(seed, without)
				if s.tiered != slices.Contains(tierRules, without) {
					continue
				}
				s.play()
				if s.run(3 * time.Second); len(s.stale) > 0 {
					t.Logf("seed %d: %s", seed, s.stale[0])
					return
				}
			}
			t.Error("no stale read without this rule")
		})
	}
}

func TestASeedFixesItsSchedule(t *testing.T) {
	t.Parallel()
	for seed := range uint64(8) {
		a, b := newSchedule(seed, ""), newSchedule(seed, "")
		a.play()
		b.play()
		assert.Equal(t, a.history, b.history)
	}
}

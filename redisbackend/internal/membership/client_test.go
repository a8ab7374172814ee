package membership

import (
	"fmt"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/routing"
)

// A client drives a Machine as the Redis backend does.
type client struct {
	*world
	machine     *Machine
	placement   *Placement
	addresses   map[string]*server
	links       []link
	rate        float64 // of its clock
	pausedUntil time.Duration
	gone        bool
	sick        bool // its misses and errors are its own
	probing     map[string]*probe
	tier
}

// A probe is under way. If another is asked for meanwhile, it follows at once.
type probe struct{ overdue bool }

func (w *world) newClient(placement *Placement) *client {
	addresses := map[string]*server{}
	for i, s := range w.servers {
		addresses[string(rune('a'+i))] = s
	}
	return w.newClientAt(placement, addresses)
}

func (w *world) newClientAt(placement *Placement, addresses map[string]*server) *client {
	c := &client{
		world: w, placement: placement, rate: 0.99 + 0.02*w.rand.Float64(),
		links: make([]link, len(w.servers)), addresses: addresses, probing: map[string]*probe{},
		tier: tier{map[uint64]*feed{}, map[string]localCopy{}, map[string]int{}},
	}
	c.machine = New(c.clock(), placement, w.quorum)
	if c.machine.id = w.rand.Uint64() | 1; w.without == ruleArbiter {
		c.machine.id = 1
	}
	c.machine.Join(c.clock())
	w.clients = append(w.clients, c)
	c.beat()
	c.tick()
	return c
}

func (c *client) clock() time.Duration { return time.Duration(float64(c.now) * c.rate) }

func (c *client) later(d time.Duration, do func()) {
	c.after(d, func() {
		c.when(&c.pausedUntil, func() {
			if !c.gone {
				do()
			}
		})
	})
}

func (c *client) reconfigure(placement *Placement, moved ...string) {
	c.placement = placement
	for name := range c.probing {
		if len(moved) > 0 && name == moved[0] || !c.lists(name) {
			delete(c.probing, name)
		}
	}
	c.machine.Reconfigure(c.clock(), placement, moved...)
}

func (c *client) lists(name string) bool {
	for i := range c.placement.nodes {
		if c.name(i) == name {
			return true
		}
	}
	return false
}

func (c *client) name(node int) string { return c.placement.nodes[node].name.Value() }

// These are the Redis backend's.
const (
	probeTimeout = 1800 * ms
	hungAfter    = 1750 * ms
	writeTimeout = 3400 * ms
)

func (c *client) tick() {
	c.step()
	c.later(Heartbeat/2, c.tick)
}

func (c *client) step() {
	c.machine.Step(c.clock())
	for i := range c.placement.nodes {
		if c.machine.Behind(c.clock(), c.name(i)) {
			c.probe(c.name(i))
		}
	}
}

func (c *client) beat() {
	for i := range c.placement.nodes {
		c.probe(c.name(i))
	}
	c.later(Heartbeat, c.beat)
}

func (c *client) probe(name string) {
	if c.probing[name] != nil {
		c.probing[name].overdue = true
		return
	}
	s := c.addresses[name]
	token := &probe{}
	c.probing[name] = token
	request := c.machine.Ask(c.clock(), name)
	var a Answer
	c.call(c, s, true, probeTimeout, func() { a = c.answer(s, request) }, func(o outcome) {
		if c.probing[name] != token {
			return
		}
		delete(c.probing, name)
		if o == answered {
			c.machine.Answered(c.clock(), name, a)
		} else {
			c.machine.Failed(c.clock(), name, o == refused)
		}
		if o == refused && c.without == ruleVoters {
			c.machine.byName[name].vote = &entry{term: term{counter: uint64(voteless)}}
		}
		if !c.defers || c.rand.IntN(2) == 0 {
			c.step()
		}
		if token.overdue && o == answered {
			c.probe(name)
		}
	})
}

func (c *client) routes() *Routes {
	r := *c.machine.Routes()
	if c.without == ruleLease {
		r.LeaseEnd = never
	}
	return &r
}

// route returns the way to key, and the stamp for its value.
func (c *client) route(r *Routes, key string) (routing.Route, uint64) {
	route := r.Route(c.clock(), key)
	if c.without == ruleAgreement && route.Verdict == routing.Contested {
		route.Verdict = routing.Serve
	}
	if c.without == ruleHigher {
		return route, route.Term
	}
	return route, route.Stamp
}

// history checks reads against writes.
type history struct {
	// latest holds for each key the last start of an acknowledged write.
	latest map[string]time.Duration
	writes map[string][]*write // all those that were acknowledged

	hits, acknowledged, failed int
	localHits, fills           int
	stale                      []string

	// What clients that are not sick have lost: keys whose stamp has changed, and
	// reads and writes that could not be served.
	cold, unserved int
}

type write struct {
	start, acknowledgedAt time.Duration
	isDelete              bool
	doubtful              uint64 // the stamp under which its latest attempt went unanswered
	sent, fenced          int    // counts of attempts; those that are fenced can no longer land
}

func (c *client) suffer(count *int) {
	if !c.sick {
		*count++
	}
}

func (c *client) get(key string) {
	r := c.routes()
	route, stamp := c.route(r, key)
	if route.Verdict != routing.Serve {
		c.suffer(&c.unserved)
		return
	}
	s, replacedAt := c.addresses[c.name(route.Owner)], c.latest[key]
	var v value
	c.call(c, s, false, 250*ms, func() {
		if c.id(s) == r.Nodes[route.Owner].Server {
			v = s.values[key]
		}
	}, func(o outcome) {
		if v.write != nil && v.stamp != stamp {
			c.suffer(&c.cold)
		}
		if o != answered || v.write == nil || v.stamp != stamp ||
			c.without != ruleHistory && !r.Accepts(key, route.Stamp, v.epoch) {
			return
		}
		c.hits++
		if v.write.acknowledgedAt < replacedAt {
			c.stale = append(c.stale, fmt.Sprintf("at %v, %s gave key %s as written by %v, which was replaced at %v",
				c.now, string(rune('a'+s.index)), key, v.write.acknowledgedAt, replacedAt))
		}
	})
}

func (c *client) set(key string, isDelete bool) {
	c.attempt(key, &write{start: c.now, acknowledgedAt: never, isDelete: isDelete}, c.now+writeTimeout)
}

func (c *client) attempt(key string, w *write, deadline time.Duration) {
	again := func() { c.later(40*ms, func() { c.attempt(key, w, deadline) }) }
	r := c.routes()
	route, stamp := c.route(r, key)
	switch {
	case c.now > deadline || route.Verdict == routing.Unreachable:
		c.failed++
		c.suffer(&c.unserved)
		return
	case route.Verdict > routing.Contested:
		again()
		return
	case w.doubtful == route.Stamp && !c.fences:
		c.failed++
		c.suffer(&c.unserved)
		return
	case w.doubtful == route.Stamp:
		c.call(c, c.addresses[c.name(route.Owner)], false, hungAfter, func() { w.fenced = w.sent }, func(o outcome) {
			if o == answered {
				w.doubtful = 0
			}
			again()
		})
		return
	}
	w.sent++
	attempt := w.sent
	name := c.name(route.Owner)
	s, done := c.addresses[name], false
	removes := w.isDelete || route.Verdict == routing.Contested
	c.call(c, s, false, hungAfter, func() {
		if done = c.id(s) == r.Nodes[route.Owner].Server && attempt > w.fenced; done && removes {
			s.put(key, value{})
		} else if done {
			s.put(key, value{stamp: stamp, epoch: r.Epoch, write: w})
		}
	}, func(o outcome) {
		if o == unanswered && !removes && c.without != ruleUnanswered {
			w.doubtful = route.Stamp
		}
		if o != answered || !done || !c.routes().Confirms(c.clock(), key, route) {
			again()
			return
		}
		w.acknowledgedAt = c.now
		c.acknowledged++
		if c.latest == nil {
			c.latest, c.writes = map[string]time.Duration{}, map[string][]*write{}
		}
		c.writes[key] = append(c.writes[key], w)
		c.latest[key] = max(c.latest[key], w.start)
	})
}

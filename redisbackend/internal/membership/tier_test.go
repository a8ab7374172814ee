package membership

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend/internal/routing"
)

// These are the Redis backend's, and the lag that the cache promises.
const (
	tokenLife    = 1500 * ms
	guardLife    = 900 * ms
	confirmEvery = 200 * ms
	promisedLag  = time.Second
)

// A claim is part of a value, so a write replaces it.
type claim struct {
	token, epoch uint64
	until        time.Duration
}

// load claims a key, reads the database, and fills the key some time later. Its
// claim lasts as if it were renewed.
func (c *client) load(key string, takes time.Duration) {
	c.serial++
	token, won := c.serial, false
	c.takeStep(key, func(s *server, stamp, epoch, floor uint64) {
		v := s.values[key]
		if v.stamp != stamp {
			v = value{stamp: stamp}
		}
		if won = !c.holds(v.claim, floor); won {
			v.claim = claim{token, epoch, c.now + takes + tokenLife}
			s.put(key, v)
		}
	}, func() {
		if !won {
			return
		}
		// What it reads is as good as a write that was acknowledged just now.
		loaded := &write{acknowledgedAt: c.now}
		c.later(takes, func() { c.fill(key, token, loaded) })
	})
}

func (c *client) fill(key string, token uint64, loaded *write) {
	c.takeStep(key, func(s *server, stamp, epoch, floor uint64) {
		v := s.values[key]
		if c.without == ruleToken || v.claim.token == token && c.holds(v.claim, floor) && (v.stamp == stamp || c.without == ruleTokenStamp) {
			c.fills++
			s.put(key, value{stamp: stamp, epoch: epoch, write: loaded})
		}
	}, func() {})
}

func (c *client) holds(k claim, floor uint64) bool {
	return c.now < k.until && (k.epoch >= floor || c.without == ruleTokenEpoch)
}

// takeStep makes one attempt, which may land after the client has given up.
func (c *client) takeStep(key string, serve func(s *server, stamp, epoch, floor uint64), then func()) {
	r := c.routes()
	route, stamp := c.route(r, key)
	if route.Verdict != routing.Serve {
		return
	}
	s := c.addresses[c.name(route.Owner)]
	c.call(c, s, false, 250*ms, func() {
		if c.id(s) == r.Nodes[route.Owner].Server {
			serve(s, stamp, r.Epoch, r.Floor(key, route.Stamp))
		}
	}, func(o outcome) {
		if o == answered {
			then()
		}
	})
}

// A feed is a client's tracked connection to one server process. Its notices
// arrive as late as they can: just before the first reply that follows them.
type feed struct {
	server  *server
	process uint64
	tracked map[string]bool
	notices []string // keys, or flushed
	heard   int

	routes *Routes
	guards map[uint64]*guard // by stamp
}

const flushed = "*"

type guard struct {
	sample  string
	until   time.Duration
	revoked bool
}

type localCopy struct {
	write *write
	guard *guard
}

// tier is a client's local tier.
type tier struct {
	feeds   map[uint64]*feed // by process
	copies  map[string]localCopy
	changes map[string]int
}

// put stores a value, or with the zero value deletes one.
func (s *server) put(key string, v value) {
	s.values[key] = v
	for _, f := range s.feeds {
		if f.tracked[key] {
			f.tracked[key], f.notices = false, append(f.notices, key)
		}
	}
}

func (s *server) flush() {
	s.memory = memory{}.clone()
	for _, f := range s.feeds {
		clear(f.tracked)
		f.notices = append(f.notices, flushed)
	}
}

// getLocally is a read through the local tier.
func (c *client) getLocally(key string) {
	if local, ok := c.copies[key]; ok && !local.guard.revoked && c.clock() < local.guard.until {
		c.localHits++
		for _, w := range c.writes[key] {
			if c.now-w.acknowledgedAt >= promisedLag && local.write.acknowledgedAt < w.start {
				c.stale = append(c.stale, fmt.Sprintf("at %v, a copy gave key %s as written by %v, which was replaced by %v",
					c.now, key, local.write.acknowledgedAt, w.acknowledgedAt))
			}
		}
		return
	}
	r := c.routes()
	route, stamp := c.route(r, key)
	if route.Verdict != routing.Serve {
		return
	}
	f := c.feedTo(c.addresses[c.name(route.Owner)], r)
	if c.id(f.server) != r.Nodes[route.Owner].Server {
		return
	}
	c.align(f, r)
	if f.guards[route.Stamp] == nil {
		f.guards[route.Stamp] = &guard{sample: key}
	}
	g, changes, start := f.guards[route.Stamp], c.changes[key], c.clock()
	var v value
	c.ask(f, func() { v, f.tracked[key] = f.server.values[key], true }, func() {
		g.until = max(g.until, start+guardLife)
		if v.write != nil && v.stamp == stamp && r.Accepts(key, route.Stamp, v.epoch) &&
			(c.changes[key] == changes || c.without == ruleOvertaking) {
			c.copies[key] = localCopy{v.write, g}
		}
	})
}

func (c *client) feedTo(s *server, r *Routes) *feed {
	f := c.feeds[s.process]
	if f == nil {
		f = &feed{server: s, process: s.process, tracked: map[string]bool{}, routes: r, guards: map[uint64]*guard{}}
		c.feeds[s.process], s.feeds = f, append(s.feeds, f)
		c.keepConfirming(f)
	}
	return f
}

// ask sends a request on a feed. Only an answered one calls done.
func (c *client) ask(f *feed, serve, done func()) {
	sent := -1
	c.call(c, f.server, false, time.Second, func() {
		if f.server.process == f.process {
			serve()
			sent = len(f.notices)
		}
	}, func(o outcome) {
		if o != answered || sent < 0 {
			return
		}
		for ; f.heard < sent; f.heard++ {
			key := f.notices[f.heard]
			c.changes[key]++
			delete(c.copies, key)
			if key == flushed && c.without != ruleFlush {
				f.revoke(func(uint64, *guard) bool { return true })
			}
		}
		done()
	})
}

func (f *feed) revoke(which func(stamp uint64, g *guard) bool) {
	for stamp, g := range f.guards {
		if g.revoked = which(stamp, g); g.revoked {
			delete(f.guards, stamp)
		}
	}
}

func (c *client) align(f *feed, r *Routes) {
	if r.PlacesLike(f.routes) || c.without == ruleGuardStamp {
		return
	}
	f.revoke(func(stamp uint64, g *guard) bool {
		if c.without == ruleGuardPlacements {
			return !r.table.own.agrees(g.sample, stamp)
		}
		return !r.Upholds(f.routes, g.sample, stamp)
	})
	f.routes = r
}

func (c *client) keepConfirming(f *feed) {
	c.later(confirmEvery, func() {
		if f.server.process != f.process {
			return // it can get no more answers
		}
		c.keepConfirming(f)
		r, start := c.routes(), c.clock()
		if c.align(f, r); len(f.guards) == 0 || start >= r.LeaseEnd && c.without != ruleGuardLease {
			return
		}
		var guards []*guard
		for _, g := range f.guards {
			guards = append(guards, g)
		}
		confirm := func() {
			for _, g := range guards {
				g.until = max(g.until, start+guardLife)
			}
		}
		if c.ask(f, func() {}, confirm); c.without == ruleGuardProof {
			confirm()
		}
	})
}

// Random schedules seldom leave a claim alone for long enough.
func TestAClaimEndsWithADetourOfItsKey(t *testing.T) {
	for needed, detour := range map[rule]func(writer *client){
		ruleTokenStamp: func(writer *client) {
			writer.isolate(writer.servers[2], 3*time.Second)
			writer.run(time.Second)
		},
		ruleTokenEpoch: func(writer *client) {
			writer.reconfigure(lists()[1])
			writer.later(2*time.Second, func() { writer.reconfigure(lists()[0]) })
		},
	} {
		for _, without := range []rule{"", needed} {
			w := newWorld(1, without, 3)
			loader, writer := w.newClient(lists()[0]), w.newClient(lists()[0])
			forKeys := func(then time.Duration, do func(key string)) {
				for i := range 20 {
					do(strconv.Itoa(i))
				}
				w.run(then)
			}
			w.run(2 * time.Second)
			forKeys(100*ms, func(key string) { loader.load(key, 10*time.Second) })
			detour(writer)
			w.run(time.Second)
			forKeys(10*time.Second, func(key string) { writer.set(key, true) })
			forKeys(time.Second, loader.get)
			require.Equal(t, 20, w.acknowledged)
			assert.Equal(t, without != "", len(w.stale) > 0, "%s, without %q: %v", needed, without, w.stale)
		}
	}
}

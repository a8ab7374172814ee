package membership

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/strategies"
)

// steadyWorld returns a fleet that two clients have used for a while.
func steadyWorld(t *testing.T, seed uint64, letters string, quorum Quorum) (w *world, a, b *client) {
	t.Helper()
	w = newWorld(seed, "", len(letters))
	w.quorum = quorum
	placement := mustPlace(nil, fleet(letters)...)
	a = w.newClient(placement)
	w.run(w.between(0, Heartbeat))
	b = w.newClient(placement)
	w.run(3*time.Second + w.between(0, Heartbeat))
	require.True(t, w.healthy())
	return w, a, b
}

func eachSeed(t *testing.T, test func(t *testing.T, w *world, a, b *client)) {
	t.Helper()
	for seed := range uint64(10) {
		w, a, b := steadyWorld(t, seed, "abc", LiveMajority)
		test(t, w, a, b)
	}
}

// stamps returns the routes of some keys.
func (c *client) stamps() (routes []Route) {
	for i := range 30 {
		routes = append(routes, c.routes().Route(c.clock(), strconv.Itoa(i)))
	}
	return routes
}

func (c *client) servesAll() bool {
	return !slices.ContainsFunc(c.stamps(), func(r Route) bool { return r.Verdict != Serve })
}

func TestFalseAlarmsChangeNoStamp(t *testing.T) {
	for name, alarm := range map[string]func(w *world, c *client){
		"a node stalls": func(w *world, _ *client) { w.servers[0].pausedUntil = w.now + 499*ms },
		"all nodes stall": func(w *world, _ *client) {
			for _, s := range w.servers {
				s.pausedUntil = w.now + 499*ms
			}
		},
		"a client sleeps": func(w *world, c *client) { c.pausedUntil = w.now + 5*time.Second },
		"all clients sleep": func(w *world, _ *client) {
			for _, c := range w.clients {
				c.pausedUntil = w.now + 5*time.Second
			}
		},
		"a client is cut off, and its links return one by one": func(w *world, c *client) {
			for i := range c.links {
				c.links[i].cutUntil = w.now + 4*time.Second + time.Duration(i)*300*ms
			}
		},
		"a client reaches only one node": func(w *world, c *client) {
			c.links[0].cutUntil, c.links[1].cutUntil = w.now+4*time.Second, w.now+4*time.Second
		},
		"a client finds all nodes slow": func(w *world, c *client) {
			for i := range c.links {
				c.links[i].lag = 110 * ms
				w.after(4*time.Second, func() { c.links[i].lag = 0 })
			}
		},
		"the views are evicted": func(w *world, _ *client) {
			for _, s := range w.servers {
				s.record, s.revision = nil, ""
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, w *world, a, _ *client) {
				before := a.stamps()
				alarm(w, a)
				w.run(7 * time.Second)
				require.Equal(t, before, a.stamps())
			})
		})
	}
}

func TestALostNodeCostsOnlyItsOwnKeysAndOnlyBriefly(t *testing.T) {
	for name, lose := range map[string]func(*world){
		"killed": func(w *world) { w.servers[0].process = 0 },
		"hung":   func(w *world) { w.servers[0].pausedUntil = time.Hour },
		"slow":   func(w *world) { w.clients[0].links[0].lag = 200 * ms },
	} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, w *world, a, _ *client) {
				before := a.stamps()
				lose(w)
				took := w.runUntil(5*time.Second, func() bool {
					for i, route := range a.stamps() {
						if before[i].Node != 0 {
							require.Equal(t, before[i], route)
						}
					}
					return !a.routes().Nodes[0].Up && a.servesAll()
				})
				require.Less(t, took, 1800*ms)
			})
		})
	}
}

func TestASteadyHeartbeatOnlyChecksTheRevision(t *testing.T) {
	w, _, _ := steadyWorld(t, 1, "abc", LiveMajority)
	before := *w.servers[0]
	w.run(time.Minute)
	assert.Equal(t, before.viewWrites, w.servers[0].viewWrites)
	assert.Equal(t, before.viewReads, w.servers[0].viewReads)
}

func TestANewClientServesAfterOneRoundTrip(t *testing.T) {
	eachSeed(t, func(t *testing.T, w *world, a, _ *client) {
		c := w.newClient(a.placement)
		w.run(5 * ms)
		require.Equal(t, a.stamps(), c.stamps())
	})
}

func TestTheLastNodeStaysWarmForOldAndNewClients(t *testing.T) {
	eachSeed(t, func(t *testing.T, w *world, a, _ *client) {
		identity := a.machine.view.identity
		w.servers[0].process, w.servers[1].process = 0, 0
		w.run(3 * time.Second)
		c := w.newClient(a.placement)
		w.run(time.Second)
		require.True(t, c.servesAll())
		require.Equal(t, identity, c.machine.view.identity)
	})
}

func TestQuorumsDifferInWhatTheySurvive(t *testing.T) {
	for _, tc := range []struct {
		quorum               Quorum
		twoKilled, twoSilent bool
	}{{LiveMajority, true, false}, {Majority, false, false}, {One, true, true}} {
		w, a, _ := steadyWorld(t, 1, "abc", tc.quorum)
		w.servers[0].process, w.servers[1].process = 0, 0
		w.run(3 * time.Second)
		assert.Equal(t, tc.twoKilled, a.servesAll(), "quorum %d", tc.quorum)

		w, a, _ = steadyWorld(t, 1, "abc", tc.quorum)
		w.servers[0].pausedUntil, w.servers[1].pausedUntil = time.Hour, time.Hour
		w.run(3 * time.Second)
		assert.Equal(t, tc.twoSilent, a.servesAll(), "quorum %d", tc.quorum)
		assert.Equal(t, !tc.twoSilent, a.routes().Hopeless(a.clock()))
	}
}

func TestOneBadLinkDoesNotMakeANodeFlap(t *testing.T) {
	for name, trouble := range map[string]func(w *world, c *client){
		"silence": func(w *world, c *client) { c.links[0].cutUntil = w.now + 1200*ms },
		"resets":  func(_ *world, c *client) { c.machine.Spoil(c.clock(), "a", c.routes().Nodes[0].Term) },
	} {
		t.Run(name, func(t *testing.T) {
			w, a, b := steadyWorld(t, 1, "abc", LiveMajority)
			changes := func(troubles int) uint64 {
				before := b.machine.peers[0].entry.term.counter
				for range troubles {
					trouble(w, a)
					w.run(4 * time.Second)
				}
				return b.machine.peers[0].entry.term.counter - before
			}
			changes(15)
			assert.LessOrEqual(t, changes(15), uint64(4), "at most two returns a minute")
			assert.Less(t, w.runUntil(time.Minute, w.healthy), time.Minute)
		})
	}
}

func TestAWriterThatSleptCannotAcknowledgeAtAFormerOwner(t *testing.T) {
	w, a, b := steadyWorld(t, 1, "abc", LiveMajority)
	route := a.routes().Route(a.clock(), "k")
	require.True(t, a.routes().Confirms(a.clock(), "k", route))

	a.pausedUntil = w.now + 3*time.Second
	b.links[route.Node].cutUntil = time.Hour
	w.run(2900 * ms)
	assert.False(t, a.routes().Confirms(a.clock(), "k", route), "on waking")
	w.run(time.Second)
	require.True(t, a.servesAll())
	assert.False(t, a.routes().Confirms(a.clock(), "k", route), "under its next lease")
}

func TestANodeClockThatIsSetBackDelaysNoClient(t *testing.T) {
	w, a, _ := steadyWorld(t, 1, "abc", LiveMajority)
	for _, s := range w.servers {
		s.skew -= time.Hour
	}
	c := w.newClient(a.placement)
	assert.Less(t, w.runUntil(time.Minute, c.servesAll), 2*time.Second)
	assert.Equal(t, a.stamps(), c.stamps())
}

func TestTheHistoryOfPlacementsIsBounded(t *testing.T) {
	w := newWorld(1, "", 1)
	c := w.newClient(mustPlace(nil, fleet("a")...))
	for weight := range maxRetired + 5 {
		c.reconfigure(mustPlace(nil, strategies.Node{Name: "a", Weight: weight + 2}))
		w.run(2 * time.Second)
		require.True(t, c.servesAll())
	}
	assert.Less(t, len(w.servers[0].record.holdings), 10)
}

type constant int

func (c constant) Locator([]strategies.Node) (strategies.Locator, error) {
	return func([]byte) int { return int(c) }, nil
}

type panicky struct{}

func (panicky) Locator([]strategies.Node) (strategies.Locator, error) {
	return func([]byte) int { panic("not one of my keys") }, nil
}

func TestCustomStrategiesAreToldApart(t *testing.T) {
	describe := func(strategy strategies.Strategy, label string) subject {
		p, err := NewPlacement(strategy, label, fleet("ab"))
		require.NoError(t, err)
		return p.subject
	}
	first := describe(constant(0), "x")
	assert.True(t, first == describe(constant(0), "x"))
	assert.False(t, first == describe(constant(0), "y"))
	assert.False(t, first == describe(constant(1), "x"), "a label that was not changed")
	assert.Nil(t, describedPlacement(describe(constant(0), "rendezvous")).ranking(), "a label is never parsed")
	assert.NotPanics(t, func() { describe(panicky{}, "x") })
}

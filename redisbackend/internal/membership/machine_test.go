package membership

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend/internal/routing"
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
func (c *client) stamps() (routes []routing.Route) {
	for i := range 30 {
		routes = append(routes, c.routes().Route(c.clock(), strconv.Itoa(i)))
	}
	return routes
}

func (c *client) servesAll() bool {
	return !slices.ContainsFunc(c.stamps(), func(r routing.Route) bool { return r.Verdict != routing.Serve })
}

func TestFalseAlarmsChangeNoStamp(t *testing.T) {
	for name, alarm := range map[string]func(w *world, c *client){
		"a node stalls": func(w *world, _ *client) { w.servers[0].pausedUntil = w.now + 1500*ms },
		"all nodes stall": func(w *world, _ *client) {
			for _, s := range w.servers {
				s.pausedUntil = w.now + 1500*ms
			}
		},
		"the nodes stall in turn": func(w *world, _ *client) {
			for i := range 6 {
				w.after(time.Duration(i)*time.Second, func() { w.servers[i%3].pausedUntil = w.now + time.Second })
			}
		},
		"a node refuses one client": func(w *world, c *client) { c.links[0].refusedUntil = w.now + 4*time.Second },
		"a client sleeps":           func(w *world, c *client) { c.pausedUntil = w.now + 5*time.Second },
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
	for name, tc := range map[string]struct {
		lose   func(*world)
		within time.Duration
	}{
		"killed": {func(w *world) { w.servers[0].process = 0 }, time.Second},
		"hung":   {func(w *world) { w.servers[0].pausedUntil = time.Hour }, 3 * time.Second},
		"slow":   {func(w *world) { w.clients[0].links[0].lag, w.clients[1].links[0].lag = 300*ms, 300*ms }, 3 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, w *world, a, _ *client) {
				before := a.stamps()
				tc.lose(w)
				took := w.runUntil(5*time.Second, func() bool {
					for i, route := range a.stamps() {
						if before[i].Owner != 0 {
							require.Equal(t, before[i], route)
						}
					}
					return !a.routes().Nodes[0].Up && a.servesAll()
				})
				require.Less(t, took, tc.within)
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
		w.killInTurn(0, 1)
		c := w.newClient(a.placement)
		w.run(time.Second)
		require.True(t, c.servesAll())
		require.Equal(t, identity, c.machine.view.identity)
	})
}

// killInTurn leaves each death just over a second to be dealt with.
func (w *world) killInTurn(servers ...int) {
	for _, i := range servers {
		w.servers[i].process = 0
		w.run(1200 * ms)
	}
}

func TestQuorumsDifferInWhatTheySurvive(t *testing.T) {
	for quorum, want := range map[Quorum]struct{ inTurn, atOnce bool }{
		LiveMajority: {true, false}, Majority: {false, false}, One: {true, true},
	} {
		w, a, _ := steadyWorld(t, 1, "abc", quorum)
		w.killInTurn(0, 1)
		assert.Equal(t, want.inTurn, a.servesAll(), "quorum %d", quorum)

		w, a, _ = steadyWorld(t, 1, "abc", quorum)
		w.servers[0].process, w.servers[1].pausedUntil = 0, time.Hour
		w.run(3 * time.Second)
		assert.Equal(t, want.atOnce, a.servesAll(), "quorum %d", quorum)
		assert.Equal(t, !want.atOnce, a.routes().Hopeless(a.clock()))
	}
}

func TestNodesCanDieInAnyOrderAndComeBack(t *testing.T) {
	for seed := range uint64(40) {
		w, a, b := steadyWorld(t, seed, "abcde"[:2+seed%4], LiveMajority)
		order := w.rand.Perm(len(w.servers))
		last := order[0]
		before := a.stamps()
		w.killInTurn(order[1:]...)
		require.True(t, a.servesAll() && b.servesAll(), "seed %d", seed)
		for _, i := range order[1:] {
			w.boot(w.servers[i], memory{})
		}
		require.Less(t, w.runUntil(time.Minute, w.healthy), 2*time.Second, "seed %d", seed)
		for i, route := range b.stamps() {
			require.True(t, before[i].Owner != last || route == before[i], "seed %d: the last node keeps its keys", seed)
		}
		w.run(time.Second)
		w.killInTurn(last)
		require.True(t, a.servesAll() && b.servesAll(), "seed %d: the others have their votes back", seed)
	}
}

func TestANodeThatReturnsEmptyGivesNoQuorumToThoseWhoWereCutOff(t *testing.T) {
	eachSeed(t, func(t *testing.T, w *world, ahead, behind *client) {
		ahead.links[0].refusedUntil = time.Hour
		behind.links[1].refusedUntil, behind.links[2].refusedUntil = time.Hour, time.Hour
		w.run(2 * time.Second)
		w.killInTurn(1)
		require.True(t, ahead.servesAll())

		w.boot(w.servers[1], memory{})
		ahead.links[1].refusedUntil, behind.links[1].refusedUntil = time.Hour, 0
		fresh := w.newClient(behind.placement)
		copy(fresh.links, behind.links)
		fresh.probing = map[string]*probe{} // the first probes left before it had those links
		w.run(5 * time.Second)
		assert.True(t, ahead.servesAll())
		assert.True(t, behind.routes().Hopeless(behind.clock()) && fresh.routes().Hopeless(fresh.clock()))

		for _, c := range w.clients {
			clear(c.links)
		}
		assert.Less(t, w.runUntil(time.Minute, w.healthy), 2*time.Second)
	})
}

func TestTheSurvivorsCanRestartWhileTheOthersAreDead(t *testing.T) {
	for _, dead := range [][]int{{0}, {0, 1}} {
		eachSeed(t, func(t *testing.T, w *world, a, b *client) {
			w.killInTurn(dead...)
			w.run(time.Second)
			for _, s := range w.servers[len(dead):] {
				s.process = 0
				w.after(time.Second, func() { w.boot(s, memory{}) })
			}
			w.run(3 * time.Second)
			assert.True(t, a.servesAll() && b.servesAll())
		})
	}
}

func TestAfterMostDieAtOnceEachMustReturnOrLeaveTheList(t *testing.T) {
	for name, remedy := range map[string]func(w *world){
		"it returns": func(w *world) { w.boot(w.servers[1], memory{}) },
		"it leaves the list": func(w *world) {
			for _, c := range w.clients {
				c.reconfigure(mustPlace(nil, fleet("ac")...))
			}
		},
	} {
		eachSeed(t, func(t *testing.T, w *world, a, _ *client) {
			w.servers[0].process, w.servers[1].process = 0, 0
			w.run(3 * time.Second)
			w.boot(w.servers[0], memory{})
			w.run(3 * time.Second)
			require.True(t, a.routes().Hopeless(a.clock()))
			remedy(w)
			assert.Less(t, w.runUntil(time.Minute, w.healthy), 5*time.Second, name)
		})
	}
}

func TestTheArbiterIsReplaced(t *testing.T) {
	for _, resigns := range []bool{true, false} {
		w, arbiter, other := steadyWorld(t, 1, "ab", LiveMajority)
		if other.machine.isArbiter() {
			arbiter, other = other, arbiter
		}
		limit := arbiterLife + time.Second
		if resigns {
			arbiter.machine.Resign(arbiter.clock())
			w.run(100 * ms)
			limit = time.Second
		}
		arbiter.gone = true
		require.Less(t, w.runUntil(time.Minute, other.machine.isArbiter), limit)
		w.killInTurn(0)
		assert.True(t, other.servesAll())
	}
}

func TestTwoNodesOutliveAHangOfTheSecond(t *testing.T) {
	w, a, b := steadyWorld(t, 1, "ab", LiveMajority)
	w.servers[1].pausedUntil = time.Hour
	w.run(3 * time.Second)
	assert.True(t, a.servesAll() && b.servesAll())
}

// The challenger's records grow old while its lease lasts, and the marks in them run out.
func TestAChallengerThatIsCutOffDoesNotOutwaitAVouch(t *testing.T) {
	for seed := range uint64(200) {
		w, a, b := steadyWorld(t, seed, "abc", LiveMajority)
		before := b.stamps()
		a.links[0].refusedUntil = time.Hour
		b.links[1].lag, b.links[2].lag = 20*ms, 20*ms
		w.run(w.between(time.Second, 2*time.Second))
		a.links[1].cutUntil, a.links[2].cutUntil = w.now+time.Second, w.now+time.Second
		w.run(2 * time.Second)
		require.Equal(t, before, b.stamps(), "seed %d", seed)
	}
}

func TestTheOnlyNodeIsNeverEjected(t *testing.T) {
	w, a, _ := steadyWorld(t, 1, "a", LiveMajority)
	before := a.stamps()
	w.servers[0].pausedUntil = w.now + time.Minute
	w.run(time.Minute + 300*ms)
	assert.Equal(t, before, a.stamps())
}

func TestALongLinkServes(t *testing.T) {
	w, a, _ := steadyWorld(t, 1, "abc", LiveMajority)
	lapses := 0
	for step := range 2000 {
		for i := range a.links {
			a.links[i].lag = w.between(37*ms, 112*ms)
		}
		if w.run(10 * ms); step == 500 {
			w.servers[0].process = 0 // so that the view changes, and both other nodes are needed
		}
		if step > 100 && a.clock() >= a.routes().LeaseEnd {
			lapses++
		}
	}
	assert.True(t, a.servesAll())
	assert.Less(t, lapses, 10)
}

func TestANodeThatKeepsHangingStaysOutForLonger(t *testing.T) {
	w, a, _ := steadyWorld(t, 1, "abc", LiveMajority)
	changes := func() uint64 {
		before := a.machine.peers[0].entry.term.counter
		for range 10 {
			w.servers[0].pausedUntil = w.now + 3*time.Second
			w.run(6 * time.Second)
		}
		return a.machine.peers[0].entry.term.counter - before
	}
	assert.Positive(t, changes())
	assert.Zero(t, changes())
	assert.Less(t, w.runUntil(time.Minute, w.healthy), time.Minute)
}

func TestRewoundDataGetsANewTerm(t *testing.T) {
	w, a, b := steadyWorld(t, 1, "abc", LiveMajority)
	before := b.stamps()
	a.machine.Answered(a.clock(), "a", Answer{Server: w.servers[0].process, Unchanged: true, Rewound: true})
	assert.True(t, a.routes().Nodes[0].Suspect)
	w.run(time.Second)
	require.True(t, w.healthy())
	for i, route := range b.stamps() {
		assert.Equal(t, route.Owner != 0, route == before[i])
	}
}

func TestAClientWithOtherNamesStaysOutWhileTheOthersRun(t *testing.T) {
	for name, tc := range map[string]struct {
		letters string
		servers [3]int
		want    Clash
	}{
		"one name":    {"abx", [...]int{0, 1, 2}, Clash{"x", "c"}},
		"all names":   {"xyz", [...]int{0, 1, 2}, Clash{"z", "c"}},
		"two swapped": {"abc", [...]int{0, 2, 1}, Clash{"b", "c"}},
	} {
		t.Run(name, func(t *testing.T) {
			w, a, b := steadyWorld(t, 1, "abc", LiveMajority)
			before := a.stamps()
			addresses := map[string]*server{}
			for i, letter := range tc.letters {
				addresses[string(letter)] = w.servers[tc.servers[i]]
			}
			c := w.newClientAt(mustPlace(nil, fleet(tc.letters)...), addresses)
			w.run(5 * time.Second)
			assert.Equal(t, tc.want, c.routes().Clash)
			assert.True(t, c.routes().Hopeless(c.clock()))
			assert.Equal(t, before, a.stamps())

			a.gone, b.gone = true, true
			assert.Less(t, w.runUntil(time.Minute, c.servesAll), 6*time.Second)
		})
	}
}

func TestAWriterThatSleptCannotAcknowledgeAtAFormerOwner(t *testing.T) {
	w, a, b := steadyWorld(t, 1, "abc", LiveMajority)
	route := a.routes().Route(a.clock(), "k")
	require.True(t, a.routes().Confirms(a.clock(), "k", route))

	a.pausedUntil = w.now + 4*time.Second
	b.links[route.Owner].cutUntil = time.Hour
	w.run(3900 * ms)
	assert.False(t, a.routes().Confirms(a.clock(), "k", route), "on waking")
	w.run(2 * time.Second)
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

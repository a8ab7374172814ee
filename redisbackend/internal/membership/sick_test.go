package membership

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// newWard returns a schedule in which every server is well, and so is one client.
// Whatever that client loses is lost needlessly.
func newWard(seed uint64, without rule) *schedule {
	nodes := []int{1, 2, 3, 3, 3, 4, 5}[seed%7]
	s := &schedule{world: newWorld(seed, without, nodes), keys: 16, writeShare: 0.1}
	s.defers, s.fences = seed%5 == 0, seed%3 == 0
	placement := variants()[nodes][0]
	for range 2 + s.rand.IntN(3) {
		s.newClient(placement).sick = true
	}
	s.run(2 * time.Second)
	s.client().sick = false

	patient := func() *client {
		for {
			if c := s.client(); c.sick {
				return c
			}
		}
	}
	someLinks := func(c *client, harm func(l *link, d time.Duration)) {
		d, all := 2*s.span(), s.rand.IntN(3) == 0
		for i := range c.links {
			if all || s.rand.IntN(2) == 0 {
				harm(&c.links[i], d)
			}
		}
	}
	refuse := func(l *link, d time.Duration) { s.extend(&l.refusedUntil, d) }
	all := []func(){
		func() { s.extend(&patient().pausedUntil, s.span()) },
		func() { someLinks(patient(), func(l *link, d time.Duration) { s.extend(&l.cutUntil, d) }) },
		func() { someLinks(patient(), func(l *link, d time.Duration) { s.extend(&l.repliesCutUntil, d) }) },
		func() { someLinks(patient(), func(l *link, d time.Duration) { s.extend(&l.slowUntil, d) }) },
		func() { someLinks(patient(), func(l *link, d time.Duration) { s.extend(&l.lossyUntil, d) }) },
		func() { someLinks(patient(), refuse) },
		func() {
			lag := s.between(0, 400*ms)
			someLinks(patient(), func(l *link, d time.Duration) {
				l.lag = lag
				s.after(d, func() { l.lag = 0 })
			})
		},
		func() { // it starts while nodes refuse it
			s.replace([]*client{patient()})
			c := s.clients[len(s.clients)-1]
			c.sick = true
			someLinks(c, refuse)
		},
		func() { // it is starved
			c := patient()
			for at := time.Duration(0); at < 3*time.Second; {
				d := s.between(50*ms, 400*ms)
				s.after(at, func() { s.extend(&c.pausedUntil, d) })
				at += d + 5*ms
			}
		},
	}
	for range 1 + s.rand.IntN(4) {
		s.faults = append(s.faults, all[s.rand.IntN(len(all))])
	}
	return s
}

// playWard returns the number of keys whose stamp has changed, needlessly.
func (s *schedule) playWard() (changed int) {
	stamps := func() (all []uint64) {
		for _, c := range s.clients {
			for key := 0; !c.sick && key < s.keys; key++ {
				all = append(all, c.routes().Route(c.clock(), strconv.Itoa(key)).Stamp)
			}
		}
		return all
	}
	before := stamps()
	s.play()
	s.run(3 * time.Second)
	for key, stamp := range stamps() {
		if stamp != before[key] {
			changed++
		}
	}
	return changed
}

func TestSickClientsCostAHealthyOneNothing(t *testing.T) {
	t.Parallel()
	var hits, failed int
	for seed := range *schedules / 3 {
		s := newWard(seed, "")
		changed := s.playWard()
		require.Empty(t, s.stale, "seed %d", seed)
		require.Zero(t, changed+s.cold, "seed %d: cold keys", seed)
		require.Zero(t, s.unserved, "seed %d: calls that were not served", seed)
		hits, failed = hits+s.hits, failed+s.failed
	}
	t.Logf("%d hits, and %d failed writes of sick clients", hits, failed)
	assert.Positive(t, failed, "clients that never fail are not sick")
}

func TestKeysGoColdIfNobodyVouches(t *testing.T) {
	t.Parallel()
	cold := 0
	for seed := range uint64(30) {
		s := newWard(seed, ruleVouch)
		s.playWard()
		cold += s.cold
	}
	assert.Positive(t, cold)
}

package failover

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A tally counts the episodes in which the values should have stayed, and those of them in
// which they did not.
type tally struct{ failovers, others, needlessCold int }

// episode has the replica lag and a client fall sick, and then upsets the primary. It keeps
// to the protocol's one condition: if a client is cut off, another lives to know better.
func (w *world) episode(t *tally) {
	primary := w.named
	replicas := slices.DeleteFunc(slices.Clone(w.servers), func(s *server) bool { return s.upstream != primary || s.dead })
	replica := replicas[w.IntN(len(replicas))]
	before, warm := w.generation(), !slices.ContainsFunc(w.clients, func(c *client) bool { return !c.Status().Warm })

	sick := w.clients[0]
	switch w.IntN(4) {
	case 0:
		sick.paused = true
	case 1:
		sick.cutOff = true
	}
	lag := []time.Duration{0, 0, 80, 80, 700, 2200, 4000}[w.IntN(7)] * time.Millisecond
	lag -= w.upTo(lag/8 + 1)
	replica.held, replica.dropped = lag > 0, lag > 0 && w.IntN(2) == 0
	if spare := slices.IndexFunc(w.servers, func(s *server) bool { return s.dead }); spare >= 0 && w.IntN(2) == 0 {
		w.start(w.servers[spare], data{})
		w.servers[spare].follow(primary)
	}
	// Half of the long lags end just as the roster is emptied.
	for end, brief := w.now+lag, w.IntN(2) == 0; w.now < end; w.run(step) {
		if brief && lag > dropAfter && strings.Contains(primary.record, string(phaseEmptied)) {
			break
		}
	}
	file := primary.data
	w.run(w.upTo(Heartbeat))

	event := w.IntN(7)
	if event < 4 && !sick.cutOff && w.IntN(2) == 0 {
		warm = warm && !sick.paused && lag == 0 // which leaves it awake to vouch
		w.clients[1], w.clients[2] = w.newClient(1), w.newClient(2)
	}
	w.story = append(w.story, fmt.Sprintf("\nafter %d stale reads: event %d, lag %v, paused %t, cut off %t, %d replicas, %d listed, writers die %t, %s",
		w.stale, event, lag, sick.paused, sick.cutOff, len(replicas), len(w.replicasOf(primary)), w.clients[1].server == nil, primary.record))
	promotes := event < 3
	switch event {
	case 0, 1: // a crash
		primary.dead = true
		w.run(w.upTo(time.Second))
		w.promote(replica)
		w.named = replica
	case 2: // the old primary lives on
		w.promote(replica)
		w.run(w.upTo(500 * time.Millisecond))
		w.named = replica
	case 3:
		w.start(primary, file)
		for _, s := range replicas {
			s.held, s.dropped = true, true
		}
	case 4:
		replica.dead = true
	case 5:
		primary.record = "" // it is evicted
	}
	sick.stranded = !sick.paused && !sick.cutOff && w.clients[1].server != nil && w.IntN(2) == 0
	sick.paused, sick.cutOff = false, false
	w.run(1200 * time.Millisecond)
	sick.stranded = false
	w.run(2 * time.Second)

	switch {
	case promotes && warm && lag <= time.Second:
		t.failovers++
	case event > 3 && before != 0:
		t.others++
	default:
		before = w.generation()
	}
	if before != w.generation() {
		t.needlessCold++
	}
	w.repair()
}

// repair leaves the primary one or two replicas, and not always time to trust them.
func (w *world) repair() {
	wanted := 1 + w.IntN(2)
	for _, s := range w.servers {
		if s == w.named {
			continue
		}
		if wanted--; wanted < 0 {
			s.dead = true
			continue
		}
		if s.dead {
			w.start(s, data{})
		}
		s.follow(w.named)
	}
	w.run(w.upTo([]time.Duration{time.Second, 6 * time.Second}[w.IntN(2)]))
}

func (w *world) generation() uint64 {
	rec, err := decodeRecord(w.named.record)
	if err != nil {
		return 0
	}
	return rec.generations.Of(0)
}

func simulate(seed uint64, off rule, t *tally) *world {
	w := newWorld(seed, off, 3)
	w.run(time.Second/2 + w.upTo(2*time.Second))
	for range 4 {
		w.episode(t)
	}
	return w
}

func TestSimulatedFailoversAreNeverStaleAndSeldomCold(t *testing.T) {
	t.Parallel()
	seeds := uint64(1500)
	if testing.Short() {
		seeds = 200
	}
	var total tally
	hits := 0
	for seed := range seeds {
		var own tally
		w := simulate(seed, 0, &own)
		require.Zero(t, w.stale, "seed %d %s", seed, w.story)
		require.Zero(t, own.needlessCold, "seed %d %s", seed, w.story)
		hits, total.failovers, total.others = hits+w.hits, total.failovers+own.failovers, total.others+own.others
	}
	t.Logf("%d hits; the values stayed in all %d failovers and %d other upsets in which they should", hits, total.failovers, total.others)
	assert.Greater(t, total.failovers, int(seeds)/4)
}

func TestSimulationFindsAStaleReadWithoutEachRule(t *testing.T) {
	t.Parallel()
	for name, off := range map[string]rule{
		"writes wait for the replicas":          waitForReplicas,
		"the replicas are exactly the roster":   matchRoster,
		"a takeover settles":                    settleTakeover,
		"an emptied roster settles":             settleEmptied,
		"a new roster settles":                  settleFilled,
		"the server must be named":              requireNaming,
		"the successor has the offset":          checkOffset,
		"the successor has not restarted":       checkUptime,
		"a client that paused does not vouch":   checkPause,
		"only a roster can be vouched for":      checkRoster,
		"a client that knows better objects":    object,
		"a write is repeated on a new primary ": endTerm,
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(3000) {
				if simulate(seed, off, new(tally)).stale > 0 {
					t.Log("seed", seed)
					return
				}
			}
			t.Error("no stale read")
		})
	}
}

func TestWritesOutlastTheDeathOfAReplicaAndReadsGoOn(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		w := newWorld(seed, 0, 2)
		w.run(3 * time.Second)
		w.servers[1].dead = true
		for range 500 {
			w.run(step)
			for _, c := range w.clients {
				require.NotZero(t, c.stamp(w.now), "seed %d", seed)
			}
		}
		assert.Zero(t, w.failed)
		assert.Equal(t, w.database, w.acknowledged)
	}
}

func TestAReplicaThatKeepsLaggingWaitsLongerToRejoin(t *testing.T) {
	t.Parallel()
	w := newWorld(1, 0, 2)
	var waits []time.Duration
	for range 4 {
		start := w.now
		for w.servers[1].held = false; !w.clients[0].Status().Warm; {
			w.run(step)
		}
		waits = append(waits, (w.now - start).Round(time.Second))
		w.servers[1].held = true
		w.run(3 * time.Second)
	}
	assert.Equal(t, []time.Duration{time.Second, 2 * time.Second, 5 * time.Second, 17 * time.Second}, waits)
}

func TestAClientThatCannotWaitEmptiesTheRosterOnceAndForAsLongAsItRuns(t *testing.T) {
	t.Parallel()
	w := newWorld(1, 0, 2)
	w.run(2 * time.Second)
	require.Contains(t, w.named.record, phaseFilled)
	w.clients[0].cannotWait = true
	w.run(dropAfter + 3*Heartbeat)
	for range 1000 {
		require.Contains(t, w.named.record, phaseEmptied)
		w.run(Heartbeat)
	}
	assert.Zero(t, w.failed)

	w.clients[0].paused = true
	w.run(barTime + 2*time.Second)
	assert.True(t, w.clients[1].Status().Warm)
}

func TestFailoversAreCountedAsWarmOrCold(t *testing.T) {
	t.Parallel()
	w := newWorld(1, 0, 2)
	w.run(2 * time.Second)
	w.named.dead, w.named = true, w.servers[1]
	w.promote(w.named)
	w.run(2 * time.Second)
	assert.Equal(t, Status{WarmFailovers: 1}, w.clients[0].Status())
	w.start(w.named, w.named.data)
	w.run(2 * time.Second)
	assert.Equal(t, Status{WarmFailovers: 1, ColdFailovers: 1}, w.clients[0].Status())
}

package soak

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardcache/shardcache/redisbackend"
)

const (
	servers = 5
	// homeServers are the nodes at the start and at every measurement.
	homeServers = 3
	clients     = 4
	// directClients see a dead server refuse them. The others go through relays.
	directClients = 2
	// mortalClient alone is killed, so that the others' leaks have the whole run to show.
	mortalClient = clients - 1
	nobody       = -1
)

var home = []int{0, 1, 2}

type faultKind int

const (
	killServer faultKind = iota
	revertServer
	pauseServer
	flushServer
	fillServer
	squeezeServer
	cutLink
	stallLink
	stallReplies
	slowLink
	pauseClient
	killClient
	reweigh
	faultKinds
)

func (k faultKind) String() string {
	return [faultKinds]string{
		"kill -9, restart empty", "kill -9, restart from an old file", "SIGSTOP of a server", "FLUSHALL",
		"maxmemory, no eviction", "maxmemory, random eviction",
		"cut link", "stalled link", "stalled replies", "slow link",
		"SIGSTOP of a client", "kill -9 of a client", "one client's weights differ",
	}[k]
}

// A target is a server, a client, or the link between them.
type target struct{ client, server int }

func (t target) String() string {
	switch {
	case t.client == nobody:
		return fmt.Sprint("server ", t.server)
	case t.server == nobody:
		return fmt.Sprint("client ", t.client)
	}
	return fmt.Sprintf("client %d to server %d", t.client, t.server)
}

type fault struct {
	kind      faultKind
	target    target
	at, lasts time.Duration
	// variant chooses among old files, weights and delays.
	variant int
}

func (f fault) String() string {
	return fmt.Sprintf("at %v for %v, %v: %v", f.at, f.lasts, f.target, f.kind)
}

// A round is a storm of faults on some of the servers.
type round struct {
	nodes  []int
	faults []fault // by time; those of one target do not overlap
}

// plan depends on its arguments alone.
func plan(seed uint64, number int, storm time.Duration, mode redisbackend.Mode) round {
	r := rand.New(rand.NewPCG(seed, uint64(number)))
	p := round{nodes: home}
	if mode == redisbackend.Remap && number%2 == 0 {
		// Any three of the five servers include one from home, as SetNodes demands.
		p.nodes = slices.Sorted(slices.Values(r.Perm(servers)[:homeServers+r.IntN(servers-homeServers+1)]))
	}
	between := func(least, most time.Duration) time.Duration {
		return (least + time.Duration(r.Int64N(int64(most-least)))).Truncate(time.Millisecond)
	}
	var kinds []int
	for at := time.Duration(0); at < storm; at += between(0, min(storm/2, 3*time.Second)) {
		if len(kinds) == 0 {
			// Every kind has its turn, but Fixed gives no guarantee under old files, and refuses new weights.
			kinds = slices.DeleteFunc(r.Perm(int(faultKinds)), func(kind int) bool {
				return mode == redisbackend.Fixed && (faultKind(kind) == revertServer || faultKind(kind) == reweigh)
			})
		}
		f := fault{kind: faultKind(kinds[0]), at: at, variant: r.IntN(1000)}
		kinds = kinds[1:]
		// Shorter than a lease, around the time of an ejection, or longer than a call may wait.
		longest := []time.Duration{500 * time.Millisecond, 2 * time.Second, 2 * time.Second, 8 * time.Second}[r.IntN(4)]
		f.lasts = min(between(longest/8, longest), storm-at)
		for _, f.target = range targetsOf(r, f.kind, p.nodes) {
			if !slices.ContainsFunc(p.faults, func(g fault) bool { return g.target == f.target && g.at+g.lasts > at }) {
				p.faults = append(p.faults, f)
			}
		}
	}
	return p
}

// targetsOf mostly returns one target, and else the same for several servers.
func targetsOf(r *rand.Rand, kind faultKind, nodes []int) (targets []target) {
	client := nobody
	switch {
	case kind == killClient:
		return []target{{mortalClient, nobody}}
	case kind >= pauseClient:
		return []target{{r.IntN(clients), nobody}}
	case kind >= cutLink:
		client = directClients + r.IntN(clients-directClients)
	}
	n := 1
	if r.IntN(3) == 0 {
		n += r.IntN(len(nodes))
	}
	for _, i := range r.Perm(len(nodes))[:n] {
		targets = append(targets, target{client, nodes[i]})
	}
	return targets
}

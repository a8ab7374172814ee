package soak

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	clients = 4
	// directClients see a dead server refuse them. The others go through relays.
	directClients = 2
	// mortalClient alone is killed, so that the others' leaks have the whole run to show.
	mortalClient = clients - 1

	nobody   = -1
	everyone = -2
)

// A target is a server, a client, the link between them, or the whole fleet.
type target struct{ client, server int }

var wholeTarget = target{nobody, everyone}

func (t target) String() string {
	switch {
	case t == wholeTarget:
		return "the fleet"
	case t.client == nobody:
		return fmt.Sprint("server ", t.server)
	case t.server == nobody:
		return fmt.Sprint("client ", t.client)
	case t.client == everyone:
		return fmt.Sprint("every client to node ", t.server)
	}
	return fmt.Sprintf("client %d to node %d", t.client, t.server)
}

type fault struct {
	kind      *faultKind
	target    target
	at, lasts time.Duration
	// variant chooses among old files, weights, delays, shards and slots.
	variant int
}

func (f fault) String() string {
	return fmt.Sprintf("at %v for %v, %v: %s", f.at, f.lasts, f.target, f.kind.name)
}

// A round is a storm of faults on the nodes in use, and on the links to them.
type round struct {
	nodes  []int
	links  []target
	faults []fault // by time; those of one target do not overlap
}

// home returns the nodes at the start and at every measurement.
func (m *mode) home() []int {
	nodes := make([]int, m.nodes)
	for i := range nodes {
		nodes[i] = i
	}
	return nodes
}

// plan gives the same round for the same mode, seed and arguments.
func (f *fleet) plan(number int, storm time.Duration) round {
	r := rand.New(rand.NewPCG(f.config.Seed, uint64(number)))
	p := round{nodes: f.mode.home()}
	if spare := len(f.addrs) - f.mode.nodes; spare > 0 && number%2 == 0 {
		// There are fewer spares than nodes, so the list includes one from home, as SetNodes demands.
		p.nodes = slices.Sorted(slices.Values(r.Perm(len(f.addrs))[:f.mode.nodes+r.IntN(spare+1)]))
	}
	p.links = slices.SortedFunc(maps.Keys(f.links), func(a, b target) int { return cmp.Or(a.client-b.client, a.server-b.server) })
	p.links = slices.DeleteFunc(p.links, func(link target) bool { return !slices.Contains(p.nodes, link.server) })

	between := func(least, most time.Duration) time.Duration {
		return (least + time.Duration(r.Int64N(int64(most-least)))).Truncate(time.Millisecond)
	}
	var turns []int // every kind has one before any has another
	for at := time.Duration(0); at < storm; at += between(0, min(storm/2, 3*time.Second)) {
		if len(turns) == 0 {
			turns = r.Perm(len(f.mode.faults))
		}
		next := fault{kind: f.mode.faults[turns[0]], at: at, variant: r.IntN(1000)}
		turns = turns[1:]
		// Shorter than a lease, around the time of an ejection, or longer than a call may wait.
		longest := []time.Duration{500 * time.Millisecond, 2 * time.Second, 2 * time.Second, 8 * time.Second}[r.IntN(4)]
		next.lasts = min(between(longest/8, longest), storm-at)
		for _, next.target = range next.kind.aim(r, p) {
			if !slices.ContainsFunc(p.faults, func(g fault) bool { return g.target == next.target && g.at+g.lasts > at }) {
				p.faults = append(p.faults, next)
			}
		}
	}
	return p
}

// An aim chooses the targets of a fault.
type aim func(*rand.Rand, round) []target

func wholeFleet(*rand.Rand, round) []target      { return []target{wholeTarget} }
func theMortalClient(*rand.Rand, round) []target { return []target{{mortalClient, nobody}} }
func anyClient(r *rand.Rand, _ round) []target   { return []target{{r.IntN(clients), nobody}} }

func someServers(r *rand.Rand, p round) (targets []target) {
	for _, node := range p.nodes {
		targets = append(targets, target{nobody, node})
	}
	return some(r, targets)
}

// someLinks chooses among the links of one client.
func someLinks(r *rand.Rand, p round) []target {
	client := p.links[r.IntN(len(p.links))].client
	return some(r, slices.DeleteFunc(slices.Clone(p.links), func(link target) bool { return link.client != client }))
}

// some mostly returns one of the targets, and else any number of them.
func some(r *rand.Rand, targets []target) []target {
	r.Shuffle(len(targets), func(i, j int) { targets[i], targets[j] = targets[j], targets[i] })
	if r.IntN(3) > 0 {
		return targets[:1]
	}
	return targets[:1+r.IntN(len(targets))]
}

package strategies_test

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/toolkit/movement"
	"github.com/shardcache/shardcache/strategies"
)

// byLength is a user's strategy, and as skewed as one can be.
type byLength struct{}

func (byLength) Locator(nodes []strategies.Node) (strategies.Locator, error) {
	return func(key []byte) int { return len(key) % len(nodes) }, nil
}

type subject struct {
	name     string
	strategy strategies.Strategy
	ordered  bool
	weighted bool
}

func subjects() []subject {
	return []subject{
		{"rendezvous", strategies.Rendezvous(), false, true},
		{"jump", strategies.Jump(), true, false},
		{"bounded", strategies.Bounded(strategies.BoundedOptions{Replicas: 2, Load: 1, Partitions: 64_000}), false, false}, // quick to build, with no node empty
		{"modulo", strategies.Modulo(0), true, false},
		{"presharded", strategies.Presharded(strategies.PreshardedOptions{}), true, true},
		{"cluster", strategies.ClusterSlots(), true, true},
		{"twemproxy-ketama", strategies.TwemproxyKetama(0), false, true},
		{"twemproxy-modula", strategies.TwemproxyModula(0), false, true},
		{"redis-rb-4", strategies.RedisRB4(), true, false},
		{"redis-rb-5", strategies.RedisRB5(), true, false},
		{"predis-hashring", strategies.PredisHashRing(), true, true},
		{"predis-ketama", strategies.PredisKetama(), true, true},
		{"range", strategies.Range([]strategies.IDRange{{Kind: "user", Last: 99, Node: "0"}}, nil), false, true},
		{"custom", byLength{}, true, true},
	}
}

func eachSubject(t *testing.T, test func(*testing.T, subject)) {
	for _, s := range subjects() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			test(t, s)
		})
	}
}

// nodes returns n numbered nodes, with mixed weights if the strategy allows.
func (s subject) nodes(n int) []strategies.Node {
	nodes := numbered(n)
	for i := range nodes {
		if s.weighted {
			nodes[i].Weight = 1 + i%3
		}
	}
	return nodes
}

func place(t testing.TB, s strategies.Strategy, nodes []strategies.Node) *strategies.Placement {
	t.Helper()
	p, err := strategies.New(s, nodes)
	require.NoError(t, err)
	return p
}

func userKey(i int) string { return "user:" + strconv.Itoa(i) }

func allUp(n int) []bool { return slices.Repeat([]bool{true}, n) }

func compare(before, after *strategies.Placement, keys int) movement.Report {
	tally, key := movement.NewTally(before, after), []byte("user:")
	for i := range keys {
		key = strconv.AppendInt(key[:len("user:")], int64(i), 10)
		tally.Add(key)
	}
	return tally.Report()
}

func TestEveryBuiltInIsASubject(t *testing.T) {
	for _, name := range strategies.Names() {
		assert.True(t, slices.ContainsFunc(subjects(), func(s subject) bool { return s.name == name }), name)
	}
}

// One ranking for all states of health means that a node's loss moves only its
// own keys, and that its return restores them.
func TestOwnerIsFirstUpInAFixedRanking(t *testing.T) {
	eachSubject(t, func(t *testing.T, s subject) {
		random := rand.New(rand.NewPCG(1, 2))
		for _, n := range []int{1, 2, 3, 10, 64, 1000} {
			p := place(t, s.strategy, s.nodes(n))
			for i := range 4 + 400/n {
				key := userKey(37 * i)
				none, ranking := p.Route(key, nil, nil)
				require.Equal(t, -1, none)
				require.Len(t, slices.Compact(slices.Sorted(slices.Values(ranking))), n)
				require.Len(t, ranking, n)
				require.Equal(t, p.Owner(key), ranking[0])

				for _, health := range []float64{1, 0.9, 0.5, 0.02} {
					up := make([]bool, n)
					for node := range up {
						up[node] = random.Float64() < health
					}
					up[random.IntN(n)] = true
					rank := slices.IndexFunc(ranking, func(node int) bool { return up[node] })
					owner, above := p.Route(key, up, []int{-7})
					require.Equal(t, ranking[rank], owner)
					require.Equal(t, append([]int{-7}, ranking[:rank]...), above)
				}
			}
		}
	})
}

// Libraries that bound each node's load have failed at particular counts.
func TestEveryNodeCountWorks(t *testing.T) {
	eachSubject(t, func(t *testing.T, s subject) {
		for n := 1; n <= 40; n++ {
			if s.name == "bounded" { // one partition a node, and no room to spare
				s.strategy = strategies.Bounded(strategies.BoundedOptions{Partitions: n, Replicas: 2, Load: 1})
			}
			assert.Len(t, rankedNames(place(t, s.strategy, s.nodes(n)), "key"), n)
		}
	})
}

func TestLostKeysSpreadOverSurvivorsByWeight(t *testing.T) {
	eachSubject(t, func(t *testing.T, s subject) {
		for n, keys := range map[int]int{3: 3000, 10: 3000, 1000: 600} {
			nodes := s.nodes(n)
			p, up := place(t, s.strategy, nodes), allUp(n)
			// Each key's own node fails in turn. A survivor's due is its share
			// of the remaining weight.
			got, due := make([]float64, n), make([]float64, n)
			var total float64
			for _, node := range nodes {
				total += float64(max(node.Weight, 1))
			}
			heirs := map[[2]int]bool{}
			for i := range keys {
				lost := p.Owner(userKey(i))
				up[lost] = false
				heir, _ := p.Route(userKey(i), up, nil)
				up[lost] = true
				got[heir]++
				heirs[[2]int{lost, heir}] = true
				for survivor, node := range nodes {
					if survivor != lost {
						due[survivor] += float64(max(node.Weight, 1)) / (total - float64(max(nodes[lost].Weight, 1)))
					}
				}
			}
			for node := range nodes {
				assert.InDelta(t, due[node], got[node], 5*math.Sqrt(due[node])+3, "node %d of %d", node, n)
			}
			assert.Greater(t, len(heirs), min(3*(n-1), keys)*3/4-1, "one node's keys have several heirs")
		}
	})
}

func TestOrderOfNodesDoesNotMatter(t *testing.T) {
	eachSubject(t, func(t *testing.T, s subject) {
		if s.ordered {
			t.Skip("documented as ordered")
		}
		for _, n := range []int{2, 7, 64, 1000} {
			nodes, shuffled := s.nodes(n), s.nodes(n)
			rand.New(rand.NewPCG(3, 4)).Shuffle(n, func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
			p, q := place(t, s.strategy, nodes), place(t, s.strategy, shuffled)
			assert.Zero(t, compare(p, q, 1000).Moved)
			assert.Equal(t, rankedNames(p, "key"), rankedNames(q, "key"))
		}
	})
}

func rankedNames(p *strategies.Placement, key string) (names []string) {
	nodes := p.Nodes()
	_, ranking := p.Route(key, nil, nil)
	for _, node := range ranking {
		names = append(names, nodes[node].Name)
	}
	return names
}

// Data in Redis is found by these placements. A changed digest loses it.
func TestPlacementsNeverChange(t *testing.T) {
	digests := map[string]string{
		"bounded":          "54f066f8118d2274",
		"cluster":          "1748af5152c10d1b",
		"custom":           "5891ef5a2d512212",
		"jump":             "f637ae50266e321f",
		"modulo":           "09856447a42301a9",
		"predis-hashring":  "91d7a579cb98c77b",
		"predis-ketama":    "7ffaba974511d7ed",
		"presharded":       "35dff2fabc480934",
		"range":            "2ad90d809ec0f78c",
		"redis-rb-4":       "aa793b14eeab51f1",
		"redis-rb-5":       "8bd0d1fedc042171",
		"rendezvous":       "364290b41e51f534",
		"twemproxy-ketama": "9d97459748d6549a",
		"twemproxy-modula": "a8ebd5c54dfc6462",
	}
	eachSubject(t, func(t *testing.T, s subject) {
		if s.name == "bounded" {
			s.strategy = strategies.Bounded(strategies.BoundedOptions{})
		}
		digest := fnv.New64a()
		for _, n := range []int{3, 25} {
			p := place(t, s.strategy, s.nodes(n))
			for i := range 300 {
				fmt.Fprintln(digest, rankedNames(p, userKey(i)), p.Owner("a{"+strconv.Itoa(97*i)+"}b"))
			}
		}
		assert.Equal(t, digests[s.name], fmt.Sprintf("%016x", digest.Sum64()))
	})
}

func TestAnAddedNodeMovesLittleMoreThanItsShare(t *testing.T) {
	for _, s := range []strategies.Strategy{nil, strategies.Jump(), strategies.Presharded(strategies.PreshardedOptions{})} {
		var sum float64
		sizes := []int{1, 2, 3, 5, 9, 16, 33, 64, 200, 999}
		for _, n := range sizes {
			r := compare(place(t, s, numbered(n)), place(t, s, numbered(n+1)), 4000+20*n)
			assert.Equal(t, r.After.Nodes[n].Share, r.Moved, "%v at %d nodes: keys move only to the new node", s, n)
			sum += r.Moved / r.Ideal
		}
		assert.InDelta(t, 1, sum/float64(len(sizes)), 0.1, "%v", s)
	}
}

func TestRendezvousFollowsWeights(t *testing.T) {
	equal, weighted := numbered(10), numbered(10)
	for i := range weighted {
		weighted[i].Weight = 1 + i/2
	}
	r := compare(place(t, nil, equal), place(t, nil, weighted), 1_000_000)
	for _, balance := range []movement.Balance{r.Before, r.After} {
		assert.InDelta(t, 1, balance.Lightest, 0.03)
		assert.InDelta(t, 1, balance.Heaviest, 0.03)
	}

	heavier := numbered(10)
	heavier[3].Weight = 2
	r = compare(place(t, nil, equal), place(t, nil, heavier), 20_000)
	assert.InDelta(t, r.After.Nodes[3].Share-r.Before.Nodes[3].Share, r.Moved, 1e-9, "keys move only to the heavier node")

	extreme := place(t, nil, []strategies.Node{{Name: "a", Weight: strategies.MaxWeight}, {Name: "b", Weight: strategies.MaxWeight / 50}})
	assert.InDelta(t, 1.0/51, compare(extreme, extreme, 50_000).After.Nodes[1].Share, 0.002)
}

func TestKeysWithOneTagRankNodesAlike(t *testing.T) {
	eachSubject(t, func(t *testing.T, s subject) {
		for _, tags := range []strategies.Tags{strategies.RedisTags(), strategies.RegexpTags(`user:(?<tag>\d+)`)} {
			p := place(t, strategies.WithTags(s.strategy, tags), s.nodes(7))
			for i := range 50 {
				assert.Equal(t, rankedNames(p, "{"+userKey(i)+"}"), rankedNames(p, "cart:{"+userKey(i)+"}:items"))
			}
		}
	})
}

func TestLookupsDoNotAllocate(t *testing.T) {
	keys := []string{"", "user:42", "user:x", "{a}b", "doc{5}", strings.Repeat("long", 100)}
	for _, s := range append(subjects(), subject{name: "murmur", strategy: strategies.Modulo(strategies.Murmur)}) {
		p, above, up := place(t, s.strategy, s.nodes(64)), make([]int, 0, 64), []bool{40: true}
		lookups := map[string]func(string){
			"Owner":  func(key string) { p.Owner(key) },
			"Locate": func(key string) { p.Locate(key) },
			"Route":  func(key string) { p.Route(key, up, above) },
			"OwnerBytes": func(key string) {
				var onStack [512]byte
				p.OwnerBytes(append(onStack[:0], key...))
			},
		}
		for name, lookup := range lookups {
			for _, key := range keys {
				// The average rounds down, which hides the race detector's
				// habit of dropping pooled buffers.
				assert.Zero(t, testing.AllocsPerRun(100, func() { lookup(key) }), "%s: %s(%.10q)", s.name, name, key)
			}
		}
	}
}

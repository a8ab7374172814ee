package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/buraksezer/consistent"
	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"

	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/report"
	"github.com/shardcache/shardcache/bench/internal/rounds"
	"github.com/shardcache/shardcache/internal/toolkit/term"
	"github.com/shardcache/shardcache/strategies"
)

// A key comes in both forms, so that no contender pays for a conversion.
type key struct {
	text  string
	bytes []byte
}

// A lookup is one cell of a table. find returns any number that depends on the result.
type lookup func(k *key) int

// A contender is one row. Its lookup is nil if it cannot have nodes down.
type contender struct {
	name   string
	lookup func(up []bool) lookup // up is nil while all nodes are
}

const (
	timedKeys = 1 << 16 // too many for a branch predictor to learn
	batchSize = 256     // lookups between readings of the clock
)

func makeKeys(prefix string) []key {
	random, keys := rand.New(rand.NewPCG(1, 2)), make([]key, timedKeys)
	for i := range keys {
		keys[i].bytes = appendKey([]byte(prefix), random.IntN(10_000_000))
		keys[i].text = string(keys[i].bytes)
	}
	return keys
}

// A column is one kind of lookup in a fleet of one size.
type column struct {
	title string
	nodes int
	keys  []key
	down  func(node int) bool // nil if none is
}

func lookupSuite(_ context.Context, s settings) error {
	short, long := makeKeys(""), makeKeys(strings.Repeat("catalogue/", 19))
	var columns []column
	for _, n := range s.sizes {
		columns = append(columns, column{nodesTitle(n), n, short, nil})
	}
	middle, last := s.sizes[len(s.sizes)/2], s.sizes[len(s.sizes)-1]
	half := func(node int) bool { return node%2 == 1 }
	columns = append(columns,
		column{term.Count(middle) + ", 200-byte keys", middle, long, nil},
		column{term.Count(middle) + ", one down", middle, short, func(node int) bool { return node == 0 }},
		column{term.Count(middle) + ", half down", middle, short, half},
		column{term.Count(last) + ", half down", last, short, half})

	header, fleets := []string{"Lookup"}, map[int][]contender{}
	var rows [][]string
	for _, c := range columns {
		if fleets[c.nodes] == nil {
			var err error
			if fleets[c.nodes], err = contenders(fleet(c.nodes)); err != nil {
				return err
			}
		}
		medians, err := rounds.Medians(s.rounds, fleets[c.nodes], func(who contender) (float64, error) { return c.time(who, s.turn), nil })
		if err != nil {
			return err
		}
		header = append(header, c.title)
		for i, who := range fleets[c.nodes] {
			if i == len(rows) {
				rows = append(rows, []string{who.name})
			}
			rows[i] = append(rows[i], strings.Replace(fmt.Sprintf("%.1f", medians[i]), "NaN", "-", 1))
		}
	}
	table := mdtable.New(header...)
	for _, row := range rows {
		table.Add(row...)
	}
	s.report.Put("lookup", "Nanoseconds for a lookup, with a goroutine at work on each core. Medians of %d interleaved turns.\n%s.\n\n%s",
		s.rounds, report.Machine(), table)
	return nil
}

func nodesTitle(n int) string { return term.Count(n) + " nodes" }

func (c column) time(who contender, turn time.Duration) float64 {
	var up []bool
	if c.down != nil {
		for node := range c.nodes {
			up = append(up, !c.down(node))
		}
	}
	find := who.lookup(up)
	if find == nil {
		return math.NaN()
	}
	return find.time(c.keys, turn)
}

func buildSuite(_ context.Context, s settings) error {
	header := []string{"Build"}
	for _, n := range s.sizes {
		header = append(header, nodesTitle(n))
	}
	table := mdtable.New(header...)
	for _, name := range strategies.Names() {
		millis, err := rounds.Medians(s.rounds, s.sizes, func(n int) (float64, error) {
			nodes, start := fleet(n), time.Now()
			_, err := place(name, nodes)
			return time.Since(start).Seconds() * 1000, err
		})
		if err != nil {
			return err
		}
		row := []string{name}
		for _, ms := range millis {
			row = append(row, fmt.Sprintf("%.2f", ms))
		}
		table.Add(row...)
	}
	s.report.Put("build", "Milliseconds to build a placement. Medians of %d turns.\n%s.\n\n%s", s.rounds, report.Machine(), table)
	return nil
}

var sink atomic.Int64

// time returns the nanoseconds that one goroutine spends on a lookup.
func (find lookup) time(keys []key, turn time.Duration) float64 {
	var workers sync.WaitGroup
	var lookups, spent atomic.Int64
	for worker := range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			done, sum, start := 0, 0, time.Now()
			for ; done == 0 || time.Since(start) < turn; done += batchSize {
				for i := range batchSize {
					sum += find(&keys[(worker*7919+done+i)%timedKeys])
				}
			}
			spent.Add(int64(time.Since(start)))
			lookups.Add(int64(done))
			sink.Add(int64(sum))
		})
	}
	workers.Wait()
	return float64(spent.Load()) / float64(lookups.Load())
}

func contenders(nodes []strategies.Node) ([]contender, error) {
	weighted := slices.Clone(nodes)
	var ranges []string
	for i, node := range nodes {
		weighted[i].Weight = 1 + i%3
		ranges = append(ranges, fmt.Sprintf("user:%d-%d=%s", i*(10_000_000/len(nodes)), (i+1)*(10_000_000/len(nodes))-1, node.Name))
	}
	type row struct {
		name, text string
		nodes      []strategies.Node
	}
	var rows []row
	for _, name := range strategies.Names() {
		rows = append(rows, row{name, name, nodes})
	}
	rows = append(rows,
		row{"range, one a node", "range(" + strings.Join(ranges, ",") + ")", nodes},
		row{"rendezvous, three weights", "rendezvous", weighted})

	var all []contender
	for _, r := range rows {
		p, err := place(r.text, r.nodes)
		if err != nil {
			return nil, err
		}
		all = append(all, contender{r.name, func(up []bool) lookup {
			if up == nil {
				return func(k *key) int { return p.Owner(k.text) }
			}
			return func(k *key) int {
				var above [32]int
				owner, _ := p.Route(k.text, up, above[:0])
				return owner
			}
		}})
	}
	return append(all, goRedis(nodes), buraksezer(nodes)), nil
}

// peer is a library that has no notion of a node that is down.
func peer(name string, find lookup) contender {
	return contender{name, func(up []bool) lookup {
		if up != nil {
			return nil
		}
		return find
	}}
}

// goRedis times Ring's hash alone, without Ring's lock, map and search for a tag.
func goRedis(nodes []strategies.Node) contender {
	ring := redis.NewRing(&redis.RingOptions{}) // with no addresses, it only fills in its defaults
	defer ring.Close()
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	hash := ring.Options().NewConsistentHash(names)
	return peer("go-redis Ring's hash", func(k *key) int { return len(hash.Get(k.text)) })
}

type member string

func (m member) String() string { return string(m) }

type hasher struct{}

func (hasher) Sum64(b []byte) uint64 { return xxhash.Sum64(b) }

// buraksezer has the settings of our bounded strategy, and so the same placement.
func buraksezer(nodes []strategies.Node) contender {
	var members []consistent.Member
	for _, node := range nodes {
		members = append(members, member(node.Name))
	}
	ring := consistent.New(members, consistent.Config{Hasher: hasher{}, PartitionCount: 7919, ReplicationFactor: 160, Load: 1.25})
	return peer("buraksezer/consistent", func(k *key) int { return len(ring.LocateKey(k.bytes).(member)) })
}

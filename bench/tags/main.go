// Command tags measures what tags cost: on a hit, in Invalidate, in memory, and in loads that
// are not stored. It starts its own server on loopback, prints Markdown tables, and can
// write them into the docs. From the bench folder:
//
//	export SHARDCACHE_REDIS_SERVER=$(../scripts/redis-server.sh)
//	go run ./tags -docs .
//	go run ./tags -suites hits,loads
package main

import (
	"context"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/bench/internal/command"
	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/report"
	"github.com/shardcache/shardcache/bench/internal/server"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

type settings struct {
	rounds int
	turn   time.Duration
	// entries is the size of the largest cache. Memory is measured under ten times as many tags.
	entries int
	report  *report.Report
}

var suites = []command.Suite[settings]{
	suite("hits", "hits with three tags beside hits with none", compareHits),
	suite("invalidate", "Invalidate by the number of entries", timeInvalidate),
	suite("memory", "memory under ever new tags", measureMemory),
	suite("loads", "loads that are stored among other invalidations", countStoredLoads),
}

// A rig is a server, and a backend for each of two processes.
type rig struct {
	settings
	server   *redisproc.Server
	backends [2]store.Store
}

func suite(name, summary string, measure func(context.Context, *rig) (*mdtable.Table, error)) command.Suite[settings] {
	return command.Suite[settings]{Name: name, Summary: summary, Run: func(ctx context.Context, s settings) (err error) {
		conditions, err := server.Conditions(ctx)
		if err != nil {
			return err
		}
		r := &rig{settings: s}
		if r.server, err = redisproc.Start(); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, r.server.Close()) }()
		for i := range r.backends {
			backend, err := redisbackend.New(ctx, redisbackend.Options{Nodes: []redisbackend.Node{{URL: r.server.Addr()}}})
			if err != nil {
				return err
			}
			defer backend.Close()
			r.backends[i] = backend
		}
		table, err := measure(ctx, r)
		if err == nil {
			s.report.Put("tags-"+name, "%s\n%s.", table, conditions)
		}
		return err
	}}
}

// A place is where a cache keeps its entries.
type place struct {
	name          string
	remote, local bool
}

var (
	inProcess = place{"in the process", false, true}
	inRedis   = place{"in Redis", true, false}
	inTiers   = place{"in a local tier", true, true}
)

type (
	cache   = shardcache.Cache[string, int]
	options = shardcache.Options[string, int]
)

// open returns a cache for a number of entries, and its tags. It has none if tagsOf is nil.
func (r *rig) open(p place, process int, o options, entries int, tagsOf func(value int) []string) (*cache, *shardcache.Tags, error) {
	if p.remote {
		o.Remote = r.backends[process]
	}
	if p.local {
		o.MaxEntries = entries
	}
	if tagsOf != nil {
		var err error
		if o.Tags, err = shardcache.NewTags(shardcache.TagOptions{Remote: o.Remote, Name: o.Name}); err != nil {
			return nil, nil, err
		}
		o.TagFunc = func(_ string, value int, _ bool) []string { return tagsOf(value) }
	}
	c, err := shardcache.New(o)
	return c, o.Tags, err
}

func keyOf(i int) string { return "page:" + strconv.Itoa(i) }

// fill stores each number from first up to end under its key.
func fill(ctx context.Context, c *cache, first, end int) error {
	const batchSize = 1000
	for batch := map[string]int{}; first < end; clear(batch) {
		for ; first < end && len(batch) < batchSize; first++ {
			batch[keyOf(first)] = first
		}
		if err := c.SetMany(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

func main() { command.Main("tags", run) }

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	program := command.NewProgram("tags", suites, stdout, stderr)
	s, flags := settings{report: program.Report}, program.Flags
	command.Rounds(flags, &s.rounds, 5, "turns for each contender")
	command.Turn(flags, &s.turn, 100*time.Millisecond)
	flags.IntVar(&s.entries, "entries", 1_000_000, "the size of the largest cache, and a tenth of the distinct tags")
	if err := program.Parse(args, "entries"); err != nil {
		return err
	}
	if s.entries < 1000 {
		return errors.New("-entries must be at least 1000")
	}
	return program.Run(ctx, s)
}

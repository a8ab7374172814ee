// Command redis compares a Cache over redisbackend with go-redis and rueidis, and
// the backend's modes with each other. It starts its own servers on loopback and
// prints Markdown tables. From the bench folder:
//
//	export SHARDCACHE_REDIS_SERVER=$(../scripts/redis-server.sh)
//	export SHARDCACHE_TWEMPROXY=$(../scripts/redis-server.sh twemproxy)
//	go run ./redis -docs .
//	go run ./redis -cells '^get/128B/256$' -clients shardcache -cpuprofile cpu.prof
//	go tool pprof -top cpu.prof
//	go run ./redis -cells '^bulk$' -clients fixed,cluster -keys 100000
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/shardcache/shardcache/bench/internal/command"
	"github.com/shardcache/shardcache/bench/internal/profile"
	"github.com/shardcache/shardcache/bench/internal/report"
	"github.com/shardcache/shardcache/bench/internal/server"
	"github.com/shardcache/shardcache/internal/toolkit/term"
)

// A benchmark holds the settings and the outputs of one run.
type benchmark struct {
	comparisons []comparison
	// The clients of the two tables that are not comparisons; none leaves a table out.
	bulkClients, heapClients []string

	rounds   int
	turn     time.Duration
	bulkKeys int
	profile  string

	conditions string // the machine and the server's version, for captions
	report     *report.Report
	progress   *term.Progress
}

func main() { command.Main("redis", run) }

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	b, err := parse(args, stdout, stderr)
	if err != nil {
		return err
	}
	if b.conditions, err = server.Conditions(ctx); err != nil {
		return err
	}
	b.progress = term.NewProgress(stderr)
	defer b.progress.Clear()
	stopProfile, err := profile.Start(b.profile)
	if err != nil {
		return err
	}
	defer stopProfile()

	for _, measure := range []func(context.Context) error{b.compareSpeed, b.timeBulk, b.compareHeap} {
		if err := measure(ctx); err != nil {
			return err
		}
		if err := b.report.Publish(ctx); err != nil {
			return err
		}
	}
	return nil
}

func parse(args []string, stdout, stderr io.Writer) (*benchmark, error) {
	names := []string{bulkCell, heapCell}
	for _, c := range allCells() {
		names = append(names, c.String())
	}
	clientChoice := "choose from " + strings.Join(slices.Sorted(maps.Keys(topologyOf)), ", ")
	flags := flag.NewFlagSet("redis", flag.ContinueOnError)
	flags.SetOutput(stderr)
	b := &benchmark{report: report.New(flags, stdout)}
	pattern := flags.String("cells", "", "run only the cells that match this `regexp`:\n  "+strings.Join(names, "\n  "))
	list := flags.String("clients", "", "compare the first in this `list` with the others, in place of the usual tables;\n"+clientChoice)
	command.Rounds(flags, &b.rounds, 5, "turns for each client in each cell")
	command.Turn(flags, &b.turn, 140*time.Millisecond)
	flags.IntVar(&b.bulkKeys, "keys", 1_000_000, "size of the larger cache in the cell "+bulkCell)
	flags.StringVar(&b.profile, "cpuprofile", "", "write a CPU profile to this `file`; samples have the tag client=NAME")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	chosen, err := regexp.Compile(*pattern)
	if err != nil {
		return nil, fmt.Errorf("-cells: %w", err)
	}
	clients := command.Split(strings.ToLower(*list))
	switch {
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case slices.ContainsFunc(clients, func(name string) bool { _, known := topologyOf[name]; return !known }):
		return nil, errors.New("-clients: " + clientChoice)
	case b.bulkKeys < bulkGrowth:
		return nil, fmt.Errorf("-keys must be at least %d", bulkGrowth)
	}
	if b.choose(chosen, clients); len(b.comparisons)+len(b.bulkClients)+len(b.heapClients) == 0 {
		return nil, errors.New("-cells matches no cell that the clients can run; -h lists them")
	}
	return b, b.report.Check("cells", "clients")
}

// choose settles what to measure. No clients means each table's own.
func (b *benchmark) choose(cells *regexp.Regexp, clients []string) {
	tables, bulk, heap := comparisons, modeClients, peerClients
	if len(clients) > 0 {
		tables = []comparison{{region: "redis/chosen", clients: clients, cells: allCells()}}
		bulk = slices.DeleteFunc(slices.Clone(clients), func(name string) bool { _, listsNodes := modeOf[name]; return !listsNodes })
		heap = slices.DeleteFunc(slices.Clone(clients), func(name string) bool { return topologyOf[name] != standalone })
	}
	for _, t := range tables {
		t.cells = slices.DeleteFunc(slices.Clone(t.cells), func(c cell) bool { return !cells.MatchString(c.String()) || !c.suits(t.clients) })
		if len(t.cells) > 0 {
			b.comparisons = append(b.comparisons, t)
		}
	}
	if cells.MatchString(bulkCell) {
		b.bulkClients = bulk
	}
	if cells.MatchString(heapCell) {
		b.heapClients = heap
	}
}

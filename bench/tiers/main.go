// Command tiers measures a Cache with a local tier over Redis: its hits beside
// rueidis's DoCache and go-redis/cache, how it stands up to stampedes, races and
// faults, and what each kind of client tracking costs a server. It starts its own
// servers on loopback, prints Markdown tables, and can write them into the docs.
// From the bench folder:
//
//	export SHARDCACHE_REDIS_SERVER=$(../scripts/redis-server.sh)
//	go run ./tiers -docs .
//	go run ./tiers -suites hits,tracking
package main

import (
	"context"
	"io"
	"time"

	"github.com/shardcache/shardcache/bench/internal/command"
	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/report"
	"github.com/shardcache/shardcache/bench/internal/server"
	"github.com/shardcache/shardcache/internal/testkit/drill"
)

type settings struct {
	rounds  int
	turn    time.Duration
	clients int
	report  *report.Report
}

var suites = []command.Suite[settings]{
	suite("hits", "local hits beside the peers'", compareHits),
	suite("bytes", "the live heap of a tier under MaxBytes", measureHeaps),
	suite("loads", "stampedes, races and a loader that is killed", drillLoads),
	suite("lag", "how soon another process's write is seen", drillLag),
	suite("outage", "GetOrLoad while every node is lost", drillOutages),
	suite("tracking", "what each kind of tracking costs a server", compareTracking),
}

func suite(name, summary string, measure func(context.Context, settings) (*mdtable.Table, error)) command.Suite[settings] {
	return command.Suite[settings]{Name: name, Summary: summary, Run: func(ctx context.Context, s settings) error {
		conditions, err := server.Conditions(ctx)
		if err != nil {
			return err
		}
		table, err := measure(ctx, s)
		if err == nil {
			s.report.Put("tiers-"+name, "%s\n%s.", table, conditions)
		}
		return err
	}}
}

func main() {
	drill.Main()
	command.Main("tiers", run)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	program := command.NewProgram("tiers", suites, stdout, stderr)
	s, flags := settings{report: program.Report}, program.Flags
	command.Rounds(flags, &s.rounds, 5, "turns for each contender, and repeats of each fault")
	command.Turn(flags, &s.turn, 200*time.Millisecond)
	command.Count(flags, &s.clients, "clients", 1000, "`number` of tracking connections in the tracking suite")
	if err := program.Parse(args, "clients"); err != nil {
		return err
	}
	return program.Run(ctx, s)
}

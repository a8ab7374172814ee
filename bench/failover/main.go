// Command failover measures what callers feel when a node fails: errors, the
// slowest calls, and the time until the lost keys are cached again. It starts its
// own servers on loopback, prints Markdown, and can write that into the docs. From
// the bench folder:
//
//	export SHARDCACHE_REDIS_SERVER=$(../scripts/redis-server.sh)
//	go run ./failover -docs .
//	go run ./failover -suites faults -only 'kill|hang'
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"time"

	"github.com/shardcache/shardcache/bench/internal/command"
	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/report"
	"github.com/shardcache/shardcache/bench/internal/server"
)

type settings struct {
	rounds int
	faults []fault
	report *report.Report
}

var suites = []command.Suite[settings]{
	{Name: "faults", Summary: "calls while one node fails", Run: faultsSuite},
	{Name: "join", Summary: "a new client's time to its first hit", Run: joinSuite},
	{Name: "heartbeat", Summary: "what idle clients cost a server", Run: heartbeatSuite},
}

func main() { command.Main("failover", run) }

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	program := command.NewProgram("failover", suites, stdout, stderr)
	s := settings{report: program.Report}
	command.Rounds(program.Flags, &s.rounds, 3, "runs of each fault, each against another node")
	pattern := program.Flags.String("only", "", "cause only the faults that match this `regexp`: none, kill, hang, stall, restart, read-only")
	if err := program.Parse(args, "only"); err != nil {
		return err
	}
	only, err := regexp.Compile(*pattern)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	s.faults = slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !only.MatchString(f.name) })
	if len(s.faults) == 0 {
		return errors.New("-only matches no fault; -h lists them")
	}
	return program.Run(ctx, s)
}

func faultsSuite(ctx context.Context, s settings) error {
	conditions, err := server.Conditions(ctx)
	if err != nil {
		return err
	}
	table := mdtable.New("Fault in one node", "Errors", "Slowest read", "Slowest write", "Its keys cached again", "Its keys kept",
		"Other keys kept", "p99 on other nodes")
	for _, f := range s.faults {
		worst := outcome{itsKept: 1, othersKept: 1}
		for round := range s.rounds {
			o, err := measure(ctx, f, round%fleetSize)
			if err != nil {
				return fmt.Errorf("%s: %w", f.name, err)
			}
			worst = worst.orWorse(o)
		}
		table.Add(f.name, fmt.Sprint(worst.errors), millis(worst.read), millis(worst.write), millis(worst.recovery),
			percent(worst.itsKept), percent(worst.othersKept), millis(worst.othersP99))
	}
	s.report.Put("faults", "The worst of %d runs, with two clients on %d servers. Times are in milliseconds.\n%s.\n\n%s",
		s.rounds, fleetSize, conditions, table)
	return nil
}

func millis(d time.Duration) string { return fmt.Sprintf("%.1f", d.Seconds()*1e3) }

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// Command outages counts a database's calls and the callers' errors through a stall, an
// outage and a deploy, beside otter and go-redis/cache. It starts its own servers on
// loopback, prints Markdown, and can write that into the docs. From the bench folder:
//
//	export SHARDCACHE_REDIS_SERVER=$(../scripts/redis-server.sh)
//	go run ./outages -docs .
package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/shardcache/shardcache/bench/internal/command"
	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/report"
	"github.com/shardcache/shardcache/bench/internal/server"
)

type settings struct {
	during time.Duration
	rounds int
	report *report.Report
}

var suites = []command.Suite[settings]{{Name: "outages", Summary: "a database behind each cache, in trouble", Run: compare}}

func main() {
	logging.Disable()
	command.Main("outages", run)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	program := command.NewProgram("outages", suites, stdout, stderr)
	s := settings{report: program.Report}
	command.Rounds(program.Flags, &s.rounds, 1, "runs of each row, of which the one with the most errors counts")
	command.Duration(program.Flags, &s.during, "during", 5*time.Second, "`time` that the trouble lasts")
	if err := program.Parse(args); err != nil {
		return err
	}
	return program.Run(ctx, s)
}

func compare(ctx context.Context, s settings) error {
	conditions, err := server.Conditions(ctx)
	if err != nil {
		return err
	}
	table := mdtable.New("Trouble: cache", "Database calls", "At once", "Errors", "Half-filled values", "p99, ms")
	for _, scenario := range scenarios {
		for _, subject := range subjects {
			var worst outcome
			for round := range s.rounds {
				o, err := play(ctx, scenario, subject, s.during)
				if err != nil {
					return fmt.Errorf("%s: %s: %w", scenario.name, subject.name, err)
				}
				if round == 0 || o.errors > worst.errors {
					worst = o
				}
			}
			table.Add(scenario.name+": "+subject.name, strconv.Itoa(worst.calls), strconv.Itoa(worst.atOnce),
				strconv.Itoa(worst.errors), strconv.Itoa(worst.halfFilled), fmt.Sprintf("%.1f", worst.p99.Seconds()*1000))
		}
	}
	s.report.Put("outages", "%d requests in %v, for %d keys.\n%s.\n\n%s", s.during/interval, s.during, keys, conditions, table)
	return nil
}

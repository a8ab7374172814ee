// Command trouble measures what sick clients and stalled servers cost the healthy
// clients of a fleet, beside go-redis Ring over the same kind of links. It starts its
// own servers on loopback, prints Markdown, and can write that into the docs. From
// the bench folder:
//
//	export SHARDCACHE_REDIS_SERVER=$(../scripts/redis-server.sh)
//	go run ./trouble -docs .
//	go run ./trouble -suites clients -only 'held|reset' -during 5s
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/shardcache/shardcache/bench/internal/chart"
	"github.com/shardcache/shardcache/bench/internal/command"
	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/report"
	"github.com/shardcache/shardcache/bench/internal/server"
	"github.com/shardcache/shardcache/internal/testkit/trouble"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

const fleetSize = 3

var subjects = []trouble.Subject{trouble.Remap, ring}

type settings struct {
	setup  trouble.Setup
	rounds int
	only   *regexp.Regexp
	report *report.Report
	stderr io.Writer
}

var suites = []command.Suite[settings]{
	{Name: "clients", Summary: "healthy clients beside sick ones", Run: func(ctx context.Context, s settings) error {
		return s.suite(ctx, "sick-clients", "A sick client", trouble.SickClients)
	}},
	{Name: "servers", Summary: "servers that stall or are far away", Run: func(ctx context.Context, s settings) error {
		return s.suite(ctx, "slow-servers", "Slow servers", append(slices.Clone(trouble.Stalls), trouble.Distant))
	}},
}

func main() {
	logging.Disable()
	trouble.Main(subjects...)
	command.Main("trouble", run)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	program := command.NewProgram("trouble", suites, stdout, stderr)
	s := settings{
		setup:  trouble.Setup{Clients: 10, Rate: 200, Keys: 10_000, Before: time.Second, After: 4 * time.Second},
		report: program.Report, stderr: stderr,
	}
	command.Rounds(program.Flags, &s.rounds, 1, "runs of each scenario, of which the one with the fewest hits counts")
	command.Duration(program.Flags, &s.setup.During, "during", 10*time.Second, "`time` that the trouble may last")
	pattern := program.Flags.String("only", "", "play only the scenarios whose names match this `regexp`")
	if err := program.Parse(args, "only"); err != nil {
		return err
	}
	if s.only, err = regexp.Compile(*pattern); err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	return program.Run(ctx, s)
}

func (s settings) suite(ctx context.Context, region, title string, scenarios []trouble.Scenario) error {
	conditions, err := server.Conditions(ctx)
	if err != nil {
		return err
	}
	table := mdtable.New(title, "Hits", "Errors", "Stale reads", "Peak loads/s", "Untouched keys kept", "Hits of the sick")
	loads := chart.Lines{
		Title: title + ": loads a second, by all clients", XLabel: "seconds",
		Subtitle: fmt.Sprintf("The clients make %d reads a second. The trouble starts after %v.", s.setup.Clients*s.setup.Rate*9/10, s.setup.Before),
		Series:   []string{subjects[0].Name, subjects[1].Name},
	}
	for _, scenario := range scenarios {
		if !s.only.MatchString(scenario.Name) {
			continue
		}
		outcomes, err := s.compare(ctx, scenario)
		if err != nil {
			return fmt.Errorf("%s: %w", scenario.Name, err)
		}
		if cause := outcomes[0].Healthy.FirstError; cause != "" {
			fmt.Fprintf(s.stderr, "%s: the first error was: %s\n", scenario.Name, cause)
		}
		table.Add(row(scenario.Name, outcomes)...)
		loads.Panels = append(loads.Panels, s.panel(scenario.Name, outcomes))
	}
	if len(loads.Panels) > 0 {
		s.report.Draw(region, loads)
		s.report.Put(region, "Each cell is shardcache / go-redis Ring. The trouble lasts up to %v of a run of %v.\n%s.\n\n%s",
			s.setup.During, s.length(), conditions, table)
	}
	return nil
}

func (s settings) length() time.Duration { return s.setup.Before + s.setup.During + s.setup.After }

// compare plays a scenario for all subjects at once, each on servers of its own.
func (s settings) compare(ctx context.Context, scenario trouble.Scenario) ([]trouble.Outcome, error) {
	worst, errs := make([]trouble.Outcome, len(subjects)), make([]error, len(subjects))
	var runs sync.WaitGroup
	for i, subject := range subjects {
		runs.Go(func() {
			for round := 0; round < s.rounds && errs[i] == nil; round++ {
				var o trouble.Outcome
				if o, errs[i] = s.play(ctx, subject, scenario); round == 0 || o.Healthy.HitShare() < worst[i].Healthy.HitShare() {
					worst[i] = o
				}
			}
		})
	}
	runs.Wait()
	return worst, errors.Join(errs...)
}

func (s settings) play(ctx context.Context, subject trouble.Subject, scenario trouble.Scenario) (o trouble.Outcome, err error) {
	setup := s.setup
	if setup.Servers, err = redisproc.StartFleet(fleetSize, trouble.ServerConfig); err != nil {
		return o, err
	}
	setup.Subject = subject
	o, err = trouble.Play(ctx, setup, scenario)
	return o, errors.Join(err, setup.Servers.Close())
}

func row(name string, outcomes []trouble.Outcome) []string {
	cells := []string{name}
	for _, figure := range []func(trouble.Outcome) string{
		func(o trouble.Outcome) string { return percent(o.Healthy.HitShare()) },
		func(o trouble.Outcome) string { return strconv.Itoa(o.Healthy.Errors) },
		func(o trouble.Outcome) string { return strconv.Itoa(o.Healthy.Stale + o.Sick.Stale) },
		func(o trouble.Outcome) string { return strconv.Itoa(o.PeakLoads()) },
		func(o trouble.Outcome) string { return percent(o.Kept) },
	} {
		cells = append(cells, figure(outcomes[0])+" / "+figure(outcomes[1]))
	}
	if outcomes[0].Sick.Reads > 0 {
		cells = append(cells, percent(outcomes[0].Sick.HitShare())+" / "+percent(outcomes[1].Sick.HitShare()))
	}
	return cells
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

func (s settings) panel(title string, outcomes []trouble.Outcome) chart.Panel {
	p := chart.Panel{Title: title, Y: make([][]float64, len(outcomes))}
	for at := range int(s.length() / trouble.Interval) {
		p.X = append(p.X, float64(at)*trouble.Interval.Seconds())
		for i, o := range outcomes {
			var loads float64
			if at < len(o.Loads) {
				loads = float64(o.Loads[at]) / trouble.Interval.Seconds()
			}
			p.Y[i] = append(p.Y[i], loads)
		}
	}
	return p
}

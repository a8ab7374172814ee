// Command local compares the in-process cache with its peers. It prints Markdown
// tables, and can write them into the docs. From the bench folder:
//
//	go run ./local -traces DIR -docs .
//	go run ./local -suites matrix
//	go run ./local -suites matrix -cells 'read/.*/16k' -caches shardcache,otter -cpuprofile cpu.prof
//	go tool pprof -top -tagfocus cache=shardcache cpu.prof
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/shardcache/shardcache/bench/internal/command"
	"github.com/shardcache/shardcache/bench/internal/contender"
	"github.com/shardcache/shardcache/bench/internal/profile"
	"github.com/shardcache/shardcache/bench/internal/report"
	"github.com/shardcache/shardcache/bench/internal/workload"
	"github.com/shardcache/shardcache/internal/toolkit/term"
)

var suites = []command.Suite[*runner]{
	suite("matrix", "throughput of 32 workloads", 5, matrixSuite),
	suite("shapes", "throughput with one goroutine, a struct key, a 200-byte value", 3, shapesSuite),
	suite("extremes", "throughput with uniform, hot and long keys, large values, mixed TTLs, 1,000 goroutines", 3, extremesSuite),
	suite("calls", "Cache.Get against Local.Get", 3, callsSuite),
	suite("loading", "GetOrLoad against otter's loading Get", 5, loadingSuite),
	suite("batches", "the calls for many keys, by the size of the batch", 3, batchesSuite),
	suite("scale", "the other calls, by the size of the cache", 3, scaleSuite),
	suite("snapshot", "saving and loading, against otter", 3, snapshotSuite),
	suite("allocs", "allocations per request", 1, allocsSuite),
	suite("memory", "heap per entry", 1, memorySuite),
	suite("bytes", "live heap against MaxBytes", 1, bytesSuite),
	suite("empty", "heap of an empty cache", 1, emptySuite),
	suite("pause", "the slowest Set while a cache grows", 3, pauseSuite),
	suite("hits", "hit ratios on the traces in -traces", 1, hitsSuite),
	suite("recency", "hit ratios on the traces in the folder recency of -traces", 1, recencySuite),
	suite("sized", "hit ratios under weights, on the folder sized of -traces and with made-up sizes", 1, sizedSuite),
}

// errNoCells is a suite's answer when -cells selects nothing of it.
var errNoCells = errors.New("-cells matches no row of the chosen suites")

// A runner holds the settings and the outputs. Each suite gets a copy.
type runner struct {
	caches  []string // ratios compare the first with each of the others
	cells   *regexp.Regexp
	rounds  int
	turn    time.Duration
	entries int
	traces  string

	report   *report.Report
	stderr   io.Writer
	progress *term.Progress
	handoffs []float64 // one for each timed turn of the suite
	// alsoAlone gives the first cache further turns with one goroutine.
	alsoAlone bool
	matched   bool // some suite had rows to run
}

// huge is the size of the largest caches. Filling them takes most of a run.
func (r *runner) huge() int { return 3 * r.entries }

// suite takes the number of rounds that holds unless -rounds is given.
func suite(name, summary string, rounds int, run func(*runner) error) command.Suite[*runner] {
	return command.Suite[*runner]{Name: name, Summary: summary, Run: func(_ context.Context, r *runner) error {
		defer r.progress.Clear()
		own := *r
		own.rounds = cmp.Or(r.rounds, rounds)
		err := run(&own)
		if errors.Is(err, errNoCells) {
			return nil
		}
		r.matched = true
		return err
	}}
}

func main() { command.Exit("local", run(context.Background(), os.Args[1:], os.Stdout, os.Stderr)) }

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	program := command.NewProgram("local", suites, stdout, stderr)
	r, flags := &runner{report: program.Report, stderr: stderr, progress: term.NewProgress(stderr)}, program.Flags
	caches := flags.String("caches", strings.Join(contender.Default, ","),
		"`list` of caches; ratios compare the first with the others\nalso known: "+contender.OtterStats+", "+contender.Layered+", "+contender.LRU)
	cells := flags.String("cells", "", "run only rows whose name matches this `regexp`, such as 'read/string/16k/ttl' or 'oltp'")
	command.Rounds(flags, &r.rounds, 0, "turns for each cache in each row (default 1 to 5, by suite)")
	command.Turn(flags, &r.turn, 30*time.Millisecond)
	flags.IntVar(&r.entries, "entries", workload.Large, "usual size of a cache in the suites that fill one; some rows take three times this")
	flags.StringVar(&r.traces, "traces", "", "`folder` of traces with one key a line, plain or gzipped")
	profilePath := flags.String("cpuprofile", "", "write a CPU profile to this `file`; timed samples have the tag cache=NAME")
	if err := program.Parse(args, "cells", "caches"); err != nil {
		return err
	}

	if r.entries < 1000 || r.entries > 100_000_000 {
		return errors.New("-entries must be from 1000 to 100000000")
	}
	if r.cells, err = regexp.Compile(*cells); err != nil {
		return fmt.Errorf("-cells: %w", err)
	}
	if r.caches, err = chooseCaches(*caches); err != nil {
		return fmt.Errorf("-caches: %w", err)
	}
	if r.traces != "" {
		// Say so now, not after minutes of other suites.
		if _, err := listTraces(r.traces); err != nil {
			return fmt.Errorf("-traces: %w", err)
		}
	} else if len(program.Suites) == 1 && slices.Contains([]string{"hits", "recency", "sized"}, program.Suites[0].Name) {
		return fmt.Errorf("%s needs -traces", program.Suites[0].Name)
	}

	stopProfile, err := profile.Start(*profilePath)
	if err != nil {
		return err
	}
	defer stopProfile()
	if err := program.Run(ctx, r); err != nil || r.matched {
		return err
	}
	return errNoCells
}

func chooseCaches(list string) ([]string, error) {
	known := append(slices.Clone(contender.Default), contender.OtterStats, contender.Layered, contender.LRU)
	var chosen []string
	for _, name := range command.Split(list) {
		i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, name) })
		if i < 0 {
			return nil, fmt.Errorf("unknown cache %q; choose from %s", name, strings.Join(known, ", "))
		}
		chosen = append(chosen, known[i])
	}
	if len(chosen) == 0 {
		return nil, errors.New("the list is empty")
	}
	return chosen, nil
}

package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"
	"strconv"

	"github.com/shardcache/shardcache/internal/toolkit/keyfile"
	"github.com/shardcache/shardcache/internal/toolkit/movement"
	"github.com/shardcache/shardcache/strategies"
)

type planFlags struct {
	from, to             string
	strategy, toStrategy *strategyValue
	all, rebalance, json bool
	keys, prefix         string
	format               keyfile.Format
	sample               count
}

// A plan is what one strategy makes of a change. It has a report or an error.
type plan struct {
	Strategy   string `json:"strategy"`
	ToStrategy string `json:"to_strategy,omitempty"` // if it differs
	*movement.Report
	Error string `json:"error,omitempty"`

	tally *movement.Tally
}

func setupPlan(flags *flag.FlagSet) action {
	f := planFlags{strategy: strategyFlag(flags), toStrategy: new(strategyValue), sample: 1_000_000}
	flags.StringVar(&f.from, "from", "", "the `list` of nodes before the change: "+nodeListHelp)
	flags.StringVar(&f.to, "to", "", "the `list` of nodes after the change (default -from)")
	flags.Var(f.toStrategy, "to-strategy", "the strategy's `text` after the change, if that changes too")
	flags.BoolVar(&f.rebalance, "rebalance", false, "under presharded or cluster, work out and print the table that moves the fewest partitions")
	flags.BoolVar(&f.all, "all", false, "compare all strategies that need no settings")
	flags.StringVar(&f.keys, "keys", "", "a `file` of your keys, plain or gzipped; - is standard input")
	f.format.Flags(flags)
	flags.Var(&f.sample, "sample", "the `number` of keys to make up, such as 5000 or 100k, without -keys")
	flags.StringVar(&f.prefix, "prefix", "key:", "the `text` before the number in each made-up key")
	flags.BoolVar(&f.json, "json", false, "print a JSON object, or with -all an array of them")

	return func(ctx context.Context, std streams, _ []string) error {
		if err := f.check(flags); err != nil {
			return err
		}
		plans, err := f.plans(ctx)
		if err != nil {
			return err
		}
		if err := f.measure(ctx, std, plans); err != nil {
			return err
		}
		switch {
		case f.json && f.all:
			return writeJSON(std.out, plans)
		case f.json:
			return writeJSON(std.out, plans[0])
		case f.all:
			return printComparison(std.out, plans, f.keySource())
		}
		return printPlan(std.out, plans[0], f.keySource())
	}
}

// check refuses flags that would be ignored.
func (f *planFlags) check(flags *flag.FlagSet) error {
	given := map[string]bool{}
	flags.Visit(func(set *flag.Flag) { given[set.Name] = true })
	given["all"], given["rebalance"] = f.all, f.rebalance
	for _, pair := range [][2]string{
		{"all", "strategy"}, {"all", "to-strategy"}, {"all", "rebalance"},
		{"rebalance", "to-strategy"}, {"keys", "sample"}, {"keys", "prefix"},
	} {
		if given[pair[0]] && given[pair[1]] {
			return usagef("-%s cannot be used with -%s", pair[0], pair[1])
		}
	}
	return checkKeyFormat(f.format, f.keys != "", "-keys")
}

func (f *planFlags) plans(ctx context.Context) ([]plan, error) {
	from, err := readNodes(ctx, "from", f.from)
	if err != nil {
		return nil, err
	}
	to := from
	if f.to != "" {
		if to, err = readNodes(ctx, "to", f.to); err != nil {
			return nil, err
		}
	}
	// With -all too, this finds the faults of the lists themselves.
	chosen, err := f.newPlan(f.strategy.Strategy, from, to)
	if err != nil {
		return nil, usageError{err}
	}
	if !f.all {
		return []plan{chosen}, nil
	}
	var plans []plan
	for _, name := range strategies.Names() {
		s, err := strategies.Parse(name)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		p, err := f.newPlan(s, withWeights(from), withWeights(to))
		if err != nil {
			p = plan{Strategy: name, Error: err.Error()}
		}
		plans = append(plans, p)
	}
	return plans, nil
}

// withWeights gives all strategies the same weights, though their defaults differ.
func withWeights(nodes []strategies.Node) []strategies.Node {
	nodes = slices.Clone(nodes)
	for i := range nodes {
		nodes[i].Weight = max(nodes[i].Weight, 1)
	}
	return nodes
}

func (f *planFlags) newPlan(s strategies.Strategy, from, to []strategies.Node) (p plan, err error) {
	before, err := strategies.New(s, from)
	if err != nil {
		return p, fmt.Errorf("-from: %w", err)
	}
	next := cmp.Or(f.toStrategy.Strategy, s)
	if f.rebalance {
		if next, err = before.Rebalance(to); err != nil {
			return p, fmt.Errorf("-rebalance: %w", err)
		}
	}
	after, err := strategies.New(next, to)
	if err != nil {
		return p, fmt.Errorf("-to: %w", err)
	}
	p.Strategy, _ = strategies.Format(s)
	if text, _ := strategies.Format(next); text != p.Strategy {
		p.ToStrategy = text
	}
	p.tally = movement.NewTally(before, after)
	return p, nil
}

// measure reads the keys once, for all plans, and fills in their reports.
func (f *planFlags) measure(ctx context.Context, std streams, plans []plan) error {
	err := f.eachKey(ctx, std, func(key []byte) error {
		for i := range plans {
			if tally := plans[i].tally; tally != nil {
				tally.Add(key)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for i := range plans {
		if tally := plans[i].tally; tally != nil {
			plans[i].Report = new(tally.Report())
		}
	}
	return nil
}

func (f *planFlags) eachKey(ctx context.Context, std streams, visit func(key []byte) error) error {
	if f.keys != "" {
		return f.format.Each(ctx, f.keys, std.in, visit)
	}
	key := []byte(f.prefix)
	for i := range f.sample {
		key = strconv.AppendInt(key[:len(f.prefix)], int64(i), 10)
		if err := cmp.Or(ctx.Err(), visit(key)); err != nil {
			return err
		}
	}
	return nil
}

func (f *planFlags) keySource() string {
	if f.keys != "" {
		return "as given"
	}
	return fmt.Sprintf("made up, from %q to %q", f.prefix+"0", f.prefix+strconv.Itoa(int(f.sample)-1))
}

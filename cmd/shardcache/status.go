package main

import (
	"context"
	"flag"
	"fmt"
	"slices"

	"github.com/shardcache/shardcache/redisbackend"
)

const serverListHelp = "ADDRESS, NAME=ADDRESS or NAME=WEIGHT=ADDRESS, with commas between; or @FILE, with one a line.\n" +
	"An ADDRESS is host:port or a URL such as redis://user:password@host:port/db"

func setupStatus(flags *flag.FlagSet) action {
	list := flags.String("nodes", "", "the `list` of nodes, named as the service names them:\n"+serverListHelp)
	var mode redisbackend.Mode
	flags.TextVar(&mode, "mode", mode, "the service's `mode`: remap, fixed, cluster or proxy.\n"+
		"In fixed mode, give a NAME again for each further address of its node")
	strategy := strategyFlag(flags)
	fleet := flags.String("fleet", "", "the service's Options.Fleet, if it sets a `name`")
	asJSON := flags.Bool("json", false, "print a JSON array, with an object for each node")

	return func(ctx context.Context, std streams, _ []string) error {
		if *list == "" {
			return usagef("-nodes is required: %s", serverListHelp)
		}
		nodes, err := readServers(ctx, *list)
		if err != nil {
			return usagef("-nodes: %w", err)
		}
		if mode == redisbackend.Fixed {
			if nodes, err = withAlternates(nodes); err != nil {
				return usagef("-nodes: %w", err)
			}
		}
		reports, err := redisbackend.Inspect(ctx, redisbackend.Options{Nodes: nodes, Mode: mode, Strategy: strategy.Strategy, Fleet: *fleet})
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return usageError{err}
		}
		printReports := printStatus
		if *asJSON {
			printReports = printStatusJSON
		}
		if err := printReports(std.out, reports); err != nil {
			return err
		}
		total := len(reports)
		silent := slices.DeleteFunc(reports, func(r redisbackend.NodeReport) bool { return r.Err == nil })
		if len(silent) > 0 {
			return fmt.Errorf("%d of %d nodes did not answer or cannot serve", len(silent), total)
		}
		return nil
	}
}

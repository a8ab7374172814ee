package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"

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

	trust := flags.Bool("trust-failover", false, "with a URL, accept a service that hides its replication, as Options.TrustFailover does")
	secure := declareTLS(flags)

	return func(ctx context.Context, std streams, args []string) (err error) {
		options := redisbackend.Options{Mode: mode, Strategy: strategy.Strategy, Fleet: *fleet, TrustFailover: *trust}
		if err := readTarget(ctx, &options, args, *list); err != nil {
			return err
		}
		if options.TLSConfig, err = secure.config(); err != nil {
			return err
		}
		reports, err := redisbackend.Inspect(ctx, options)
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return usageError{err}
		}
		printReports := func(w io.Writer, reports []redisbackend.NodeReport) error { return printStatus(w, reports, *trust) }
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

// readTarget fills in the options' URL from the arguments, or else their Nodes from the list.
func readTarget(ctx context.Context, options *redisbackend.Options, args []string, list string) (err error) {
	switch {
	case list == "" && len(args) == 0:
		return usagef("give a URL such as redis://localhost:6379, or @FILE with one, or a list of servers in -nodes")
	case list != "" && len(args) > 0:
		return usagef("unexpected argument %q; give a URL or -nodes, not both, and write a list without spaces, or in quotes", withoutLogin(args[0]))
	case list != "":
		if options.Nodes, err = readServers(ctx, list); err == nil && options.Mode == redisbackend.Fixed {
			options.Nodes, err = withAlternates(options.Nodes)
		}
		if err != nil {
			return usagef("-nodes: %w", err)
		}
		return nil
	case strings.HasPrefix(args[0], "@") && len(args) == 1:
		if args, err = readEntries(ctx, args[0]); err != nil {
			return usageError{err}
		}
	}
	if len(args) != 1 {
		return usagef("give one URL; a list of servers goes in -nodes")
	}
	options.URL = args[0]
	return nil
}

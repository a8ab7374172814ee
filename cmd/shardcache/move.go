package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"

	"github.com/shardcache/shardcache/internal/toolkit/term"
	"github.com/shardcache/shardcache/redisbackend"
)

// moveFlags puts the library's names for options in the terms of the command line.
var moveFlags = strings.NewReplacer("SourceAddr", "-source-addr", "NoPersist", "-no-persist", "redisbackend: ", "")

func setupMove(flags *flag.FlagSet) action {
	var options redisbackend.MoveOptions
	const address = "host:port, a URL such as redis://user:password@host:port, or @FILE with either"
	from := flags.String("from", "", "the `address` of the instance to move: "+address)
	to := flags.String("to", "", "the `address` of an empty server to move it to")
	flags.StringVar(&options.SourceAddr, "source-addr", "", "the `host:port` at which the target reaches the source, if not that of -from")
	flags.BoolVar(&options.DryRun, "dry-run", false, "make the checks and say what is left to do, but change nothing")
	flags.BoolVar(&options.CopyOnly, "copy-only", false, "stop once the target is a replica that has caught up")
	flags.BoolVar(&options.NoPersist, "no-persist", false, "do not write the new roles to the servers' configuration files")
	secure := declareTLS(flags)

	return func(ctx context.Context, std streams, _ []string) (err error) {
		if *from == "" || *to == "" {
			return usagef("-from and -to are required, each as %s", address)
		}
		if options.Source, err = readServer(ctx, *from); err != nil {
			return usagef("-from: %w", err)
		}
		if options.Target, err = readServer(ctx, *to); err != nil {
			return usagef("-to: %w", err)
		}
		if options.TLSConfig, err = secure.config(); err != nil {
			return err
		}
		progress := term.NewProgress(std.err)
		options.Progress = func(s redisbackend.MoveStatus) {
			if s.Stage == redisbackend.MoveCopying && !options.DryRun {
				progress.Update(s.Copied, "copying "+moveSize(s))
			}
		}
		status, err := redisbackend.Move(ctx, options)
		progress.Clear()
		if err != nil {
			if status.Stage >= redisbackend.MoveCopying {
				fmt.Fprintln(std.err, "The move is unfinished. Run the same command again to go on.")
			}
			return errors.New(moveFlags.Replace(err.Error()))
		}
		printMove(std.out, options, status)
		return nil
	}
}

// readServer reads a list that must hold one server, and returns its URL.
func readServer(ctx context.Context, list string) (string, error) {
	nodes, err := readServers(ctx, list)
	if err != nil {
		return "", err
	}
	if len(nodes) != 1 {
		return "", fmt.Errorf("it lists %d servers; a move takes one", len(nodes))
	}
	return nodes[0].URL, nil
}

func moveSize(s redisbackend.MoveStatus) string {
	return fmt.Sprintf("%s keys (%s)", term.Count(s.Keys), term.Bytes(s.Bytes))
}

func printMove(w io.Writer, options redisbackend.MoveOptions, s redisbackend.MoveStatus) {
	switch {
	case options.DryRun:
		fmt.Fprintln(w, "The checks pass, and nothing was changed. The move would:")
		if s.Stage == redisbackend.MoveChecked {
			fmt.Fprintf(w, "  make %s a replica of %s\n", s.Target, s.Source)
		}
		if s.Stage < redisbackend.MoveHandedOver {
			fmt.Fprintf(w, "  wait until it has all %s\n", moveSize(s))
		}
		if s.Stage < redisbackend.MoveHandedOver && !options.CopyOnly {
			fmt.Fprintf(w, "  pause writes for a moment, and make %s the primary\n", s.Target)
		}
		if !options.NoPersist {
			fmt.Fprintln(w, "  write the roles to both configuration files")
		}
	case s.Stage == redisbackend.MoveCopied:
		fmt.Fprintf(w, "%s is a replica of %s, and has all %s.\n", s.Target, s.Source, moveSize(s))
		fmt.Fprintln(w, "Give every client both addresses, then run the move again without -copy-only.")
	default:
		fmt.Fprintf(w, "%s is the primary, with %s.\n", s.Target, moveSize(s))
		if options.NoPersist {
			fmt.Fprintf(w, "The roles are not saved: see that %s starts as a primary, and that %s does not.\n", s.Target, s.Source)
		}
		if s.OtherReplicas == 0 {
			fmt.Fprintf(w, "%s can be stopped now.\n", s.Source)
		}
	}
	if s.OtherReplicas > 0 {
		fmt.Fprintf(w, "%s has other replicas (%d). It can be stopped once they follow the new primary.\n", s.Source, s.OtherReplicas)
	}
}

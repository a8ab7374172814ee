package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"
)

// A command is one subcommand.
type command struct {
	name    string
	args    string // what may follow the flags, such as "[KEY...]"; empty refuses any
	summary string
	// setup declares the command's flags, and returns what to run once they are parsed.
	setup func(*flag.FlagSet) action
}

// An action does a command's work, given the arguments that are not flags. It
// returns soon after ctx ends.
type action func(ctx context.Context, std streams, args []string) error

// streams are a command's standard files. Results go to out, progress to err.
type streams struct {
	in       io.Reader
	out, err io.Writer
}

// A usageError blames the command line, not the work.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

func (c command) run(ctx context.Context, args []string, std streams) int {
	flags := flag.NewFlagSet(c.name, flag.ContinueOnError)
	flags.SetOutput(io.Discard) // errors and help are printed below, each to its own stream
	act := c.setup(flags)

	args, err := c.parse(flags, args)
	if err == nil {
		err = act(ctx, std, args)
	}
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, flag.ErrHelp):
		c.printHelp(std.out)
		return exitOK
	case errors.As(err, new(usageError)):
		fmt.Fprintf(std.err, "shardcache %s: %v\nRun 'shardcache help %[1]s' for its flags.\n", c.name, err)
		return exitUsage
	case ctx.Err() != nil:
		fmt.Fprintf(std.err, "shardcache %s: interrupted\n", c.name)
		return exitInterrupted
	default:
		fmt.Fprintf(std.err, "shardcache %s: %v\n", c.name, err)
		return exitFailure
	}
}

// parse returns the arguments that are not flags. Flags may follow them, up to
// a "--": the flag package alone would take a late flag for an argument.
func (c command) parse(flags *flag.FlagSet, args []string) ([]string, error) {
	var plain []string
	var slip error
	texts := watchTexts(flags, &slip)
	for len(args) > 0 {
		if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
			return nil, err
		} else if err != nil {
			return nil, usageError{err}
		}
		rest := flags.Args()
		used := args[:len(args)-len(rest)]
		if len(rest) == 0 || len(used) > 0 && used[len(used)-1] == "--" {
			plain = append(plain, rest...)
			break
		}
		for _, text := range texts {
			if text.endsArgs(used) {
				text.next = rest[0]
			}
		}
		plain, args = append(plain, rest[0]), rest[1:]
	}
	if c.args == "" && len(plain) > 0 {
		return nil, usagef("unexpected argument %q; put a flag before it, or if it is part of a list, leave out the spaces", withoutLogin(plain[0]))
	}
	return plain, slip
}

func (c command) printHelp(w io.Writer) {
	flags := flag.NewFlagSet(c.name, flag.ContinueOnError) // afresh, as parse has wrapped the values
	c.setup(flags)
	synopsis := strings.TrimSpace(c.name + " [flags] " + c.args)
	fmt.Fprintf(w, "shardcache %s: %s\n\nUsage: shardcache %s\n\nFlags:\n", c.name, c.summary, synopsis)
	flags.SetOutput(w)
	flags.PrintDefaults()
}

// withoutLogin hides what may be a URL's password.
func withoutLogin(arg string) string {
	if before, _, found := strings.Cut(arg, "password="); found {
		arg = before + "password=..."
	}
	if at := strings.LastIndexByte(arg, '@'); at > 0 {
		return "..." + arg[at:]
	}
	return arg
}

// Command shardcache tries out and inspects the shardcache library from a
// terminal. Run it with no arguments for the list of commands.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"text/tabwriter"
)

// commands lists the subcommands in the order that the usage text shows them.
var commands = []command{
	{"demo", "", "run a workload in the process or on Redis, or replay a trace", setupDemo},
	{"locate", "[KEY...]", "show which node owns each key", setupLocate},
	{"move", "", "move a Redis instance to another server while clients use it", setupMove},
	{"plan", "", "show how a change of nodes shares out the keys, and how many move", setupPlan},
	{"status", "[URL]", "show the state of each Redis node, and what a service allows", setupStatus},
}

const (
	exitOK          = 0
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130 // what shells report for Ctrl-C
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal lets the command clean up; a second one kills it.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// run executes one command line, and returns its exit code.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	if len(args) == 0 {
		printCommands(stderr)
		return exitUsage
	}
	name, args := args[0], args[1:]
	switch name {
	case "help", "-h", "-help", "--help":
		if len(args) == 0 {
			printCommands(stdout)
			return exitOK
		}
		name, args = args[0], []string{"-h"}
	case "version", "-version", "--version":
		fmt.Fprintln(stdout, "shardcache", version(), runtime.Version())
		return exitOK
	}
	for _, cmd := range commands {
		if cmd.name == name {
			return cmd.run(ctx, args, streams{stdin, stdout, stderr})
		}
	}
	fmt.Fprintf(stderr, "shardcache: unknown command %q\n\n", name)
	printCommands(stderr)
	return exitUsage
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func printCommands(w io.Writer) {
	fmt.Fprint(w, "Usage: shardcache COMMAND [flags]\n\nCommands:\n")
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, cmd := range commands {
		fmt.Fprintf(table, "  %s\t%s\n", cmd.name, cmd.summary)
	}
	table.Flush()
	fmt.Fprint(w, "\nRun 'shardcache help COMMAND' for a command's flags, and 'shardcache version' for the version.\n")
}

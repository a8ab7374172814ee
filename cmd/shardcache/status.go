package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/shardcache/shardcache/internal/toolkit/term"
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
		nodes, err := parseServers(ctx, *list)
		if err != nil {
			return usagef("-nodes: %w", err)
		}
		if mode == redisbackend.Fixed {
			nodes = withAlternates(nodes)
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

// withAlternates folds the entries that repeat a name into the first.
func withAlternates(entries []redisbackend.Node) (nodes []redisbackend.Node) {
	for _, entry := range entries {
		if i := slices.IndexFunc(nodes, func(n redisbackend.Node) bool { return n.Name == entry.Name }); i >= 0 && entry.Name != "" {
			nodes[i].Alternates, nodes[i].Weight = append(nodes[i].Alternates, entry.URL), max(nodes[i].Weight, entry.Weight)
		} else {
			nodes = append(nodes, entry)
		}
	}
	return nodes
}

// parseServers reads a list as serverListHelp describes it. Its errors quote no
// address, since one may hold a password.
func parseServers(ctx context.Context, list string) ([]redisbackend.Node, error) {
	entries, err := readList(ctx, list)
	if err != nil {
		return nil, err
	}
	// This comes first: if a comma has cut a password, any entry may hold a piece.
	for i, entry := range entries {
		if beforeAt, _, found := strings.Cut(entry, "@"); found && !strings.Contains(beforeAt, ":/") {
			return nil, fmt.Errorf("entry %d has credentials but no redis:// before them; in a password, write , as %%2C and ; as %%3B", i+1)
		}
	}
	nodes := make([]redisbackend.Node, len(entries))
	for i, entry := range entries {
		if nodes[i], err = parseServer(entry); err != nil {
			return nil, fmt.Errorf("entry %d: %w", i+1, err)
		}
	}
	return nodes, nil
}

func parseServer(entry string) (redisbackend.Node, error) {
	// A URL may hold "=" too, but not before its scheme.
	head, _, _ := strings.Cut(entry, ":/")
	cut := strings.LastIndexByte(head, '=')
	node := redisbackend.Node{URL: unquoted(entry[cut+1:])}
	if !strings.Contains(node.URL, ":") {
		return node, errors.New("it does not end in an address; write host:port, NAME=host:port or NAME=WEIGHT=host:port")
	}
	if cut < 0 {
		return node, nil
	}
	named, err := parseNode(entry[:cut])
	node.Name, node.Weight = named.Name, named.Weight
	return node, err
}

func printStatus(w io.Writer, reports []redisbackend.NodeReport) error {
	var notes []string
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tADDRESS\tSTATE\tSHARE\tKEYS\tMEMORY\tLIMIT\tLATENCY\tVERSION")
	for _, r := range reports {
		fmt.Fprintf(table, "%s\t%s\t%v\t%.1f%%\t", r.Name, r.Addr, stateOf(r), 100*r.Share)
		if r.Err != nil {
			fmt.Fprintln(table, "-\t-\t-\t-\t-")
			notes = append(notes, fmt.Sprintf("%s: %v", r.Name, r.Err))
			continue
		}
		if r.State == redisbackend.Down && !r.Replica {
			notes = append(notes, r.Name+": it answers, but the fleet's clients have it down. If they call it by another name, use that in -nodes.")
		}
		if r.Version == "" { // a proxy tells nothing about itself
			fmt.Fprintf(table, "-\t-\t-\t%.2f ms\t-\n", latencyMS(r))
			continue
		}
		limit := "none"
		if r.MaxMemory > 0 {
			limit = term.Bytes(r.MaxMemory) + ", " + r.EvictionPolicy
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.2f ms\t%s\n", term.Count(r.Keys), term.Bytes(r.UsedMemory), limit, latencyMS(r), r.Version)
	}
	if slices.ContainsFunc(reports, func(r redisbackend.NodeReport) bool { return r.State == redisbackend.Unused }) {
		notes = append(notes, "No client has used these nodes under this fleet's name. If one has, check -fleet.")
	}
	if len(notes) > 0 {
		fmt.Fprintf(table, "\n%s\n", strings.Join(notes, "\n"))
	}
	return table.Flush()
}

func stateOf(r redisbackend.NodeReport) string {
	if r.Replica && r.Err == nil {
		return "replica"
	}
	return r.State.String()
}

func latencyMS(r redisbackend.NodeReport) float64 { return float64(r.Latency.Microseconds()) / 1000 }

// A nodeJSON has an error, or else the server's figures.
type nodeJSON struct {
	Name    string  `json:"name"`
	Address string  `json:"address"`
	State   string  `json:"state"`
	Share   float64 `json:"share"`
	Error   string  `json:"error,omitempty"`
	*serverJSON
}

type serverJSON struct {
	Keys           int64   `json:"keys"`
	UsedMemory     int64   `json:"used_memory"`
	MaxMemory      int64   `json:"max_memory"`
	EvictionPolicy string  `json:"eviction_policy"`
	LatencyMS      float64 `json:"latency_ms"`
	Version        string  `json:"version"`
}

func printStatusJSON(w io.Writer, reports []redisbackend.NodeReport) error {
	nodes := make([]nodeJSON, len(reports))
	for i, r := range reports {
		nodes[i] = nodeJSON{Name: r.Name, Address: r.Addr, State: stateOf(r), Share: r.Share}
		if r.Err != nil {
			nodes[i].Error = r.Err.Error()
		} else {
			nodes[i].serverJSON = &serverJSON{r.Keys, r.UsedMemory, r.MaxMemory, r.EvictionPolicy, latencyMS(r), r.Version}
		}
	}
	return writeJSON(w, nodes)
}

package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/shardcache/shardcache/internal/toolkit/keyfile"
	"github.com/shardcache/shardcache/strategies"
)

func setupLocate(flags *flag.FlagSet) action {
	nodeList := flags.String("nodes", "", "the `list` of nodes: "+nodeListHelp)
	strategy := strategyFlag(flags)
	downList := flags.String("down", "", "a `list` of nodes that are down, whose keys others take over")
	keyPath := flags.String("keys", "", "a `file` of keys, plain or gzipped (default standard input, if there are no arguments)")
	var format keyfile.Format
	format.Flags(flags)
	asJSON := flags.Bool("json", false, "print a JSON array")

	return func(ctx context.Context, std streams, keys []string) error {
		if len(keys) > 0 && *keyPath != "" {
			return usagef("give keys as arguments or in -keys, not both")
		}
		if err := checkKeyFormat(format, len(keys) == 0, "a file of keys, not arguments"); err != nil {
			return err
		}
		nodes, err := readNodes(ctx, "nodes", *nodeList)
		if err != nil {
			return err
		}
		if err := checkListsAreWhole(flags, nodes); err != nil {
			return err
		}
		l := locator{nodes: nodes}
		if l.placement, err = strategies.New(strategy.Strategy, nodes); err != nil {
			return usageError{err}
		}
		if l.up, err = nodesUp(ctx, nodes, *downList); err != nil {
			return usagef("-down: %w", err)
		}

		// Arguments are few, so their columns can wait to be lined up. A file's
		// keys stream through.
		var out flushWriter = bufio.NewWriterSize(std.out, 64<<10)
		if len(keys) > 0 && !*asJSON {
			out = tabwriter.NewWriter(std.out, 0, 0, 2, ' ', 0)
		}
		printer := locationPrinter{out: out, json: *asJSON, eager: len(keys) == 0 && *keyPath == "" && isTyped(std.in)}
		if len(keys) > 0 {
			for _, key := range keys {
				err = errors.Join(err, printer.print(l.locate(key)))
			}
		} else {
			if *keyPath == "" {
				*keyPath = keyfile.Stdin
			}
			err = format.Each(ctx, *keyPath, std.in, func(key []byte) error { return printer.print(l.locate(string(key))) })
		}
		return printer.finish(err)
	}
}

// checkListsAreWhole refuses a key that may be a part of the list before it,
// which the shell has split off at a space.
func checkListsAreWhole(flags *flag.FlagSet, nodes []strategies.Node) error {
	const separators = ",;"
	for _, name := range []string{"nodes", "down"} {
		list, next := wordAfter(flags, name)
		if next == "" || strings.HasPrefix(list, "@") || name == "nodes" && isNumber(list) {
			continue
		}
		atSeparator := strings.TrimRight(list, separators) != list || strings.Trim(next, separators) != next
		likeANode := serverAddress.MatchString(next) || name == "down" && indexOfNode(nodes, next) >= 0
		if atSeparator || likeANode || name == "nodes" && len(nodes) == 1 {
			return usagef("%q could be a key or more of -%s; write a list with commas and no spaces, or put -- before the keys", withoutLogin(next), name)
		}
	}
	return nil
}

// serverAddress is narrower than what a list takes, so that the key user:4200 does not match.
var serverAddress = regexp.MustCompile(`(?i)(^|=)((redis|valkey)s?://|unix:/|(localhost|[\w-]+\.[\w.-]+|\[.*\]):\d+($|[,;=]))`)

func indexOfNode(nodes []strategies.Node, name string) int {
	return slices.IndexFunc(nodes, func(node strategies.Node) bool { return node.Name == name })
}

func nodesUp(ctx context.Context, nodes []strategies.Node, downList string) ([]bool, error) {
	up := slices.Repeat([]bool{true}, len(nodes))
	if downList == "" {
		return up, nil
	}
	down, err := readEntries(ctx, downList)
	if err != nil {
		return nil, err
	}
	for _, entry := range down {
		i := indexOfNode(nodes, entry)
		if i < 0 {
			node, err := parseEntry(entry)
			if err != nil {
				return nil, err
			}
			if i = indexOfNode(nodes, node.Name); i < 0 {
				return nil, fmt.Errorf("%q is not in -nodes", node.Name)
			}
		}
		up[i] = false
	}
	if !slices.Contains(up, true) {
		return nil, errors.New("no node is left up")
	}
	return up, nil
}

func isTyped(input io.Reader) bool {
	file, ok := input.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

type locator struct {
	placement *strategies.Placement
	nodes     []strategies.Node
	up        []bool
	above     []int
}

type location struct {
	key, node, hashed string
	partition         int // -1 if there is none
}

func (l *locator) locate(key string) location {
	found := l.placement.Locate(key)
	if !l.up[found.Node] {
		found.Node, l.above = l.placement.Route(key, l.up, l.above[:0])
	}
	return location{key, l.nodes[found.Node].Name, found.Hashed, found.Partition}
}

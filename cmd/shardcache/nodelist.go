package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/strategies"
)

const nodeListHelp = "NAME, NAME=WEIGHT, or any entry that status takes, with commas between;\n@FILE, with one a line; or a count N, for 0 to N-1"

// readNodeList is the one parser of node lists. Every node that it returns has a
// name, and may have a URL. A misread name would silently move keys, so whatever
// could be meant in two ways is refused.
func readNodeList(ctx context.Context, list string) ([]redisbackend.Node, error) {
	entries, err := readEntries(ctx, list)
	if err != nil {
		return nil, err
	}
	named := slices.ContainsFunc(entries, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !isNumber(unquoted(name))
	})
	nodes := make([]redisbackend.Node, len(entries))
	for i, entry := range entries {
		if named && isNumber(entry) {
			return nil, fmt.Errorf("%q could be a weight or a name; write NAME=%[2]s for a weight, or %[2]s=1 for a node", entry, entry)
		}
		if nodes[i], err = parseEntry(entry); err != nil {
			return nil, fmt.Errorf("entry %d: %w", i+1, err)
		}
	}
	return nodes, nil
}

// readEntries is readList for entries that may hold passwords. If a comma has cut
// one, any entry may hold a piece, so this fails before an error can quote it.
func readEntries(ctx context.Context, list string) ([]string, error) {
	entries, err := readList(ctx, list)
	for i, entry := range entries {
		if beforeAt, _, found := strings.Cut(entry, "@"); found && !strings.Contains(beforeAt, ":/") {
			return nil, fmt.Errorf("entry %d has credentials but no redis:// before them; in a password, write , as %%2C and ; as %%3B", i+1)
		}
	}
	return entries, err
}

// readServers reads a list for a command that connects, so each node needs an address.
func readServers(ctx context.Context, list string) ([]redisbackend.Node, error) {
	nodes, err := readNodeList(ctx, list)
	if i := slices.IndexFunc(nodes, func(node redisbackend.Node) bool { return node.URL == "" }); i >= 0 {
		return nil, fmt.Errorf("entry %d: it does not end in an address; write host:port, NAME=host:port or NAME=WEIGHT=host:port", i+1)
	}
	return nodes, err
}

// readNodes reads the flag with the given name, for a command that only places keys.
func readNodes(ctx context.Context, name, list string) ([]strategies.Node, error) {
	if list == "" {
		return nil, usagef("-%s is required: %s", name, nodeListHelp)
	}
	if count, err := strconv.Atoi(strings.TrimSpace(list)); err == nil {
		if count < 1 || count > strategies.MaxNodes {
			return nil, usagef("-%s: the count is %d; want 1 to %d", name, count, strategies.MaxNodes)
		}
		return numberedNodes(count), nil
	}
	servers, err := readNodeList(ctx, list)
	if err == nil {
		servers, err = withAlternates(servers)
	}
	if err != nil {
		return nil, usagef("-%s: %w", name, err)
	}
	nodes := make([]strategies.Node, len(servers))
	for i, server := range servers {
		nodes[i] = strategies.Node{Name: server.Name, Weight: server.Weight}
	}
	return nodes, nil
}

// numberedNodes names nodes as local shards are named.
func numberedNodes(count int) []strategies.Node {
	nodes := make([]strategies.Node, count)
	for i := range nodes {
		nodes[i].Name = strconv.Itoa(i)
	}
	return nodes
}

// withAlternates folds an entry that gives a name a further address into the name's first entry.
func withAlternates(entries []redisbackend.Node) (nodes []redisbackend.Node, err error) {
	index := make(map[string]int, len(entries))
	for _, entry := range entries {
		i, seen := index[entry.Name]
		if !seen || entry.URL == "" || nodes[i].URL == "" || entry.URL == nodes[i].URL {
			index[entry.Name], nodes = len(nodes), append(nodes, entry)
			continue
		}
		first := &nodes[i]
		if first.Weight = cmp.Or(first.Weight, entry.Weight); entry.Weight != 0 && entry.Weight != first.Weight {
			return nil, fmt.Errorf("node %q is given two weights", entry.Name)
		}
		first.Alternates = append(first.Alternates, entry.URL)
	}
	return nodes, nil
}

package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	usualBatch  = 100
	largeBatch  = 10_000
	longKeySize = 1000
	relayDelay  = time.Millisecond
)

// A cell is one workload.
type cell struct {
	call    string // a key of workload.calls
	value   string // 128B, 64KB or struct
	callers int
	variant variant
}

// A variant is a departure from the usual workload.
type variant string

const (
	overRelay    variant = "relay"    // adds relayDelay to each round trip
	farAway      variant = "far"      // puts the replica relayDelay away
	withDeadline variant = "deadline" // gives each call a context.WithTimeout
	oneHotKey    variant = "hot"
	longKeys     variant = "longkeys" // of longKeySize
	largeBatches variant = "10k"      // of largeBatch
)

// A comparison is one table, whose ratios set the first client against each other one.
type comparison struct {
	region  string
	chart   string // its name, if it has one
	clients []string
	cells   []cell
}

var comparisons = []comparison{
	{"redis/peers", "redis-throughput", peerClients, []cell{
		{"get", "128B", 1, ""},
		{"get", "128B", 2, ""},
		{"get", "128B", 4, ""},
		{"get", "128B", 8, ""},
		{"get", "128B", 16, ""},
		{"get", "128B", 64, ""},
		{"get", "128B", 256, ""},
		{"get", "128B", 1000, ""},
		{"get", "128B", 1, withDeadline},
		{"get", "128B", 256, withDeadline},
		{"get", "128B", 256, oneHotKey},
		{"get", "128B", 256, longKeys},
		{"set", "128B", 1, ""},
		{"set", "128B", 64, ""},
		{"set", "128B", 256, ""},
		{"mixed", "128B", 4, ""},
		{"mixed", "128B", 256, ""},
		{"getmany", "128B", 1, ""},
		{"getmany", "128B", 16, ""},
		{"getmany", "128B", 1, largeBatches},
		{"setmany", "128B", 1, ""},
		{"setmany", "128B", 1, largeBatches},
		{"get", "64KB", 1, ""},
		{"get", "64KB", 64, ""},
		{"set", "64KB", 64, ""},
		{"get", "struct", 256, ""},
		{"set", "struct", 256, ""},
		{"get", "128B", 1, overRelay},
		{"get", "128B", 16, overRelay},
		{"get", "128B", 256, overRelay},
		{"set", "128B", 256, overRelay},
	}},
	{"redis/modes", "", modeClients, slices.Concat(basicCells, []cell{
		{"update", "128B", 1, ""},
		{"update", "128B", 64, ""},
		{"update", "128B", 64, oneHotKey},
		{"load", "128B", 1, ""},
		{"load", "128B", 64, ""},
	})},
	{"redis/cluster", "", clusterClients, basicCells},
	{"redis/url", "", urlClients, []cell{
		{"get", "128B", 1, ""},
		{"get", "128B", 64, ""},
		{"get", "128B", 256, ""},
		{"set", "128B", 1, ""},
		{"set", "128B", 64, ""},
		{"set", "128B", 256, ""},
		{"mixed", "128B", 256, ""},
		{"get", "128B", 256, farAway},
		{"set", "128B", 1, farAway},
		{"set", "128B", 256, farAway},
	}},
}

var basicCells = []cell{
	{"get", "128B", 1, ""},
	{"get", "128B", 256, ""},
	{"set", "128B", 1, ""},
	{"set", "128B", 256, ""},
	{"getmany", "128B", 16, ""},
}

func allCells() (all []cell) {
	for _, table := range comparisons {
		for _, c := range table.cells {
			if !slices.Contains(all, c) {
				all = append(all, c)
			}
		}
	}
	return all
}

// suits reports whether all the clients can run the cell. Only a Cache has Update
// and GetOrLoad, and relays stand only before standalone servers.
func (c cell) suits(clients []string) bool {
	return !slices.ContainsFunc(clients, func(name string) bool {
		return (c.call == "update" || c.call == "load") && !isCache(name) || c.variant == overRelay && topologyOf[name] != standalone ||
			c.variant == farAway && topologyOf[name] != replicated
	})
}

func (c cell) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%s/%s/%d/%s", c.call, c.value, c.callers, c.variant), "/")
}

func (c cell) keysPerCall() int {
	switch {
	case c.variant == largeBatches:
		return largeBatch
	case strings.HasSuffix(c.call, "many"):
		return usualBatch
	}
	return 1
}

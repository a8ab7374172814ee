// Command placement measures the built-in strategies: how evenly they share out
// keys, how many move when a node is added, and how long a build and a lookup take
// beside go-redis and buraksezer/consistent. It prints Markdown tables, and can
// write them into the docs. From the bench folder:
//
//	go run ./placement -docs .
//	go run ./placement -suites lookup -nodes 64
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/shardcache/shardcache/bench/internal/command"
	"github.com/shardcache/shardcache/bench/internal/report"
	"github.com/shardcache/shardcache/strategies"
)

type settings struct {
	sizes  []int // numbers of nodes in the timed suites
	keys   int
	rounds int
	turn   time.Duration
	report *report.Report
}

var suites = []command.Suite[settings]{
	{Name: "spread", Summary: "balance, and the keys that move", Run: spreadSuite},
	{Name: "lookup", Summary: "time of a lookup, also with long keys and with nodes down", Run: lookupSuite},
	{Name: "build", Summary: "time to build a placement", Run: buildSuite},
}

func main() { command.Exit("placement", run(context.Background(), os.Args[1:], os.Stdout, os.Stderr)) }

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	program := command.NewProgram("placement", suites, stdout, stderr)
	s, flags := settings{report: program.Report}, program.Flags
	sizeList := flags.String("nodes", "10,100,1000", "`list` of fleet sizes for the timed suites")
	command.Count(flags, &s.keys, "keys", 1_000_000, "`number` of keys for the spread suite")
	command.Rounds(flags, &s.rounds, 7, "turns for each lookup and build")
	command.Turn(flags, &s.turn, 10*time.Millisecond)
	if err := program.Parse(args, "nodes"); err != nil {
		return err
	}
	for _, word := range command.Split(*sizeList) {
		n, err := strconv.Atoi(word)
		if err != nil || n < 2 || n > 1024 {
			return fmt.Errorf("-nodes: %q is not a number from 2 to 1024", word)
		}
		s.sizes = append(s.sizes, n)
	}
	if len(s.sizes) == 0 {
		return errors.New("-nodes: the list is empty")
	}
	return program.Run(ctx, s)
}

func fleet(n int) []strategies.Node {
	nodes := make([]strategies.Node, n)
	for i := range nodes {
		nodes[i].Name = "cache-" + strconv.Itoa(i+1)
	}
	return nodes
}

func place(text string, nodes []strategies.Node) (*strategies.Placement, error) {
	s, err := strategies.Parse(text)
	if err != nil {
		return nil, err
	}
	return strategies.New(s, nodes)
}

func appendKey(dst []byte, i int) []byte {
	return strconv.AppendInt(append(dst, "user:"...), int64(i), 10)
}

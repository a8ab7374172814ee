package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/shardcache/shardcache/internal/toolkit/movement"
	"github.com/shardcache/shardcache/internal/toolkit/term"
)

const planBarWidth = 20

func printPlan(w io.Writer, p plan, keySource string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Strategy: %s\n", p.Strategy)
	if p.ToStrategy != "" {
		fmt.Fprintf(table, "After:    %s\n", p.ToStrategy)
	}
	fmt.Fprintf(table, "Keys:     %s, %s\n\n", term.Count(p.Keys), keySource)

	var names []string
	var largest float64
	shares := map[string][2]*movement.Share{}
	for side, balance := range []movement.Balance{p.Before, p.After} {
		for _, node := range balance.Nodes {
			pair, seen := shares[node.Name]
			if !seen {
				names = append(names, node.Name)
			}
			pair[side] = &node
			shares[node.Name] = pair
			largest = max(largest, node.Share)
		}
	}
	fmt.Fprintln(table, "NODE\tBEFORE\t SHARE\t IDEAL\tAFTER\t SHARE\t IDEAL")
	for _, name := range names {
		cells := []string{name}
		for _, node := range shares[name] {
			if node == nil {
				cells = append(cells, "", "     -", "     -")
			} else {
				cells = append(cells, term.Bar(node.Share/largest, planBarWidth), percentCell(node.Share), percentCell(node.Ideal))
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	fmt.Fprintf(table, "\n%.2f%% of the keys move. The ideal is %.2f%%.\n", 100*p.Moved, 100*p.Ideal)
	return table.Flush()
}

func printComparison(w io.Writer, plans []plan, keySource string) error {
	measured := slices.DeleteFunc(slices.Clone(plans), func(p plan) bool { return p.Report == nil })
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Keys: %s, %s\n\n", term.Count(measured[0].Keys), keySource)
	fmt.Fprintln(table, "STRATEGY\tKEYS THAT MOVE\t\tLOAD BEFORE\tLOAD AFTER")
	fmt.Fprintf(table, "(ideal)\t%s\t%s\t1.00\t1.00\n", term.Bar(measured[0].Ideal, planBarWidth), percentCell(measured[0].Ideal))
	for _, p := range measured {
		fmt.Fprintf(table, "%s\t%s\t%s\t%.2f to %.2f\t%.2f to %.2f\n", p.Strategy, term.Bar(p.Moved, planBarWidth), percentCell(p.Moved),
			p.Before.Lightest, p.Before.Heaviest, p.After.Lightest, p.After.Heaviest)
	}
	fmt.Fprintln(table, "\nA node's load is its share of the keys divided by its share of the weight.")
	for _, p := range plans {
		if p.Report == nil {
			fmt.Fprintf(table, "Left out: %s\n", strings.Replace(p.Error, "strategies: ", "", 1))
		}
	}
	return table.Flush()
}

func percentCell(fraction float64) string { return fmt.Sprintf("%5.2f%%", 100*fraction) }

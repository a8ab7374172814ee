package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/rounds"
	"github.com/shardcache/shardcache/internal/toolkit/movement"
	"github.com/shardcache/shardcache/internal/toolkit/term"
	"github.com/shardcache/shardcache/strategies"
)

// Balance is reported at two of the sizes over which movement is averaged.
const smallFleet, largeFleet = 10, 64

var spreadSizes = []int{3, 5, smallFleet, 20, 40, largeFleet}

func spreadSuite(_ context.Context, s settings) error {
	table := mdtable.New("Strategy", fmt.Sprintf("Load, %d nodes", smallFleet), fmt.Sprintf("Load, %d nodes", largeFleet),
		"Last node added", "First node removed")
	for _, name := range strategies.Names() {
		row := []string{name}
		var added, removed []float64
		for _, n := range spreadSizes {
			grown, err := change(name, fleet(n), fleet(n+1), s.keys)
			if err != nil {
				return err
			}
			shrunk, err := change(name, fleet(n), fleet(n)[1:], s.keys)
			if err != nil {
				return err
			}
			added, removed = append(added, grown.Moved/grown.Ideal), append(removed, shrunk.Moved/shrunk.Ideal)
			if slices.Contains([]int{smallFleet, largeFleet}, n) {
				row = append(row, fmt.Sprintf("%.2f to %.2f", grown.Before.Lightest, grown.Before.Heaviest))
			}
		}
		table.Add(append(row, fmt.Sprintf("%.2f", rounds.Mean(added)), fmt.Sprintf("%.2f", rounds.Mean(removed)))...)
	}
	s.report.Put("spread", "%s keys. Movement is the mean over fleets of %s nodes.\n\n%s",
		term.Count(s.keys), strings.ReplaceAll(strings.Trim(fmt.Sprint(spreadSizes), "[]"), " ", ", "), table)
	return nil
}

func change(strategy string, from, to []strategies.Node, keys int) (movement.Report, error) {
	before, err := place(strategy, from)
	if err != nil {
		return movement.Report{}, err
	}
	after, err := place(strategy, to)
	if err != nil {
		return movement.Report{}, err
	}
	tally := movement.NewTally(before, after)
	var key []byte
	for i := range keys {
		key = appendKey(key[:0], i)
		tally.Add(key)
	}
	return tally.Report(), nil
}

package main

import (
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"slices"

	"github.com/shardcache/shardcache/bench/internal/chart"
	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/rounds"
)

// A result holds each client's medians in one cell.
type result struct {
	cell  cell
	rates []float64 // thousands of keys a second
	p99s  []float64 // milliseconds
}

func (b *benchmark) compareSpeed(ctx context.Context) (err error) {
	var servers servers
	defer func() { err = errors.Join(err, servers.close()) }()
	for _, t := range b.comparisons {
		var results []result
		for i, c := range t.cells {
			b.progress.Update(float64(i)/float64(len(t.cells)), t.region+" "+c.String())
			r, err := b.measure(ctx, c, t.clients, &servers)
			if err != nil {
				return fmt.Errorf("%v: %w", c, err)
			}
			results = append(results, r)
		}
		b.progress.Clear()
		on := fmt.Sprintf("%d servers", serverCount)
		if topologyOf[t.clients[0]] == replicated {
			on = "one primary with a replica"
		}
		b.report.Put(t.region, "Medians of %d turns of %v, on %s.\n%s.\n\n%s", b.rounds, b.turn, on, b.conditions, t.table(results))
		if t.chart != "" {
			b.report.Draw(t.chart, t.bars(results))
		}
	}
	return nil
}

func (b *benchmark) measure(ctx context.Context, c cell, clients []string, servers *servers) (result, error) {
	drivers := make([]driver, len(clients))
	for i, name := range clients {
		way := topologyOf[name]
		switch c.variant {
		case overRelay:
			way = relayed
		case farAway:
			way = farReplica
		}
		addrs, err := servers.addrs(way)
		if err != nil {
			return result{}, err
		}
		// A client's own goroutines inherit the label.
		pprof.Do(ctx, pprof.Labels("client", name), func(ctx context.Context) { drivers[i], err = c.newDriver(ctx, name, addrs) })
		if err != nil {
			return result{}, fmt.Errorf("%s: %w", name, err)
		}
		defer drivers[i].close() //nolint:errcheck // the figures are in by then
	}
	if err := fill(ctx, drivers...); err != nil {
		return result{}, err
	}
	samples, err := rounds.Run(b.rounds, drivers, func(d driver) (sample, error) { return d.turn(ctx, c.callers, b.turn) })
	r := result{cell: c}
	for _, turns := range samples {
		r.rates = append(r.rates, rounds.MedianOf(turns, func(t sample) float64 { return t.rate * float64(c.keysPerCall()) / 1000 }))
		r.p99s = append(r.p99s, rounds.MedianOf(turns, func(t sample) float64 { return t.p99.Seconds() * 1000 }))
	}
	return r, err
}

func (t comparison) table(results []result) *mdtable.Table {
	header := append([]string{"call/value/callers"}, t.clients...)
	for _, peer := range t.clients[1:] {
		header = append(header, "× "+peer)
	}
	for _, name := range t.clients {
		header = append(header, "p99 "+name)
	}
	table := mdtable.New(header...)
	for _, r := range results {
		row := []string{r.cell.String()}
		for _, rate := range r.rates {
			row = append(row, fmt.Sprintf("%.1f", rate))
		}
		for _, rate := range r.rates[1:] {
			row = append(row, fmt.Sprintf("%.2f", r.rates[0]/rate))
		}
		for _, p99 := range r.p99s {
			row = append(row, fmt.Sprintf("%.2f", p99))
		}
		table.Add(row...)
	}
	return table
}

func (t comparison) bars(results []result) chart.Bars {
	bars := chart.Bars{
		Title:    "Redis throughput",
		Subtitle: fmt.Sprintf("Thousands of keys a second, by call and number of callers; 128-byte values, %d servers", serverCount),
		Series:   t.clients,
	}
	calls := map[string]string{"get": "Get", "set": "Set", "getmany": "GetMany", "setmany": "SetMany"}
	for _, r := range results {
		if c := r.cell; calls[c.call] != "" && c.value == "128B" && c.variant == "" && slices.Contains([]int{1, 64, 256}, c.callers) {
			bars.Groups = append(bars.Groups, chart.Group{Label: fmt.Sprintf("%s × %d", calls[c.call], c.callers), Values: r.rates})
		}
	}
	return bars
}

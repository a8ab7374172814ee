package main

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/shardcache/shardcache/bench/internal/chart"
	"github.com/shardcache/shardcache/bench/internal/contender"
	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/report"
	"github.com/shardcache/shardcache/bench/internal/rounds"
)

// A grid holds one figure for each row and cache. NaN stands for none.
type grid struct {
	caches []string
	rows   []chart.Group
}

func (g *grid) add(label string, values []float64) {
	g.rows = append(g.rows, chart.Group{Label: label, Values: values})
}

// summary reduces each column, over the rows where it has a figure.
func (g grid) summary(reduce func([]float64) float64) []float64 {
	result := make([]float64, len(g.caches))
	for i := range result {
		var column []float64
		for _, row := range g.rows {
			if !math.IsNaN(row.Values[i]) {
				column = append(column, row.Values[i])
			}
		}
		result[i] = reduce(column)
	}
	return result
}

// A sense says whether a figure is better high or low.
type sense bool

const (
	speed sense = true
	cost  sense = false
)

// lead returns how many times better ours is than theirs.
func (s sense) lead(ours, theirs float64) float64 {
	if s == speed {
		return ours / theirs
	}
	return theirs / ours
}

// leads holds the first cache's lead over each other cache.
func (g grid) leads(s sense) grid {
	leads := grid{caches: mapped(g.caches[1:], func(name string) string { return "× " + name })}
	for _, row := range g.rows {
		leads.add(row.Label, mapped(row.Values[1:], func(v float64) float64 { return s.lead(row.Values[0], v) }))
	}
	return leads
}

// table has every cache's figures, in bold where they beat the first cache's.
func (g grid) table(corner, format string, s sense) *mdtable.Table {
	table := mdtable.New(append([]string{corner}, g.caches...)...)
	for _, row := range g.rows {
		ours := figure(format, row.Values[0])
		table.Add(append([]string{row.Label}, mapped(row.Values, func(v float64) string {
			text := figure(format, v)
			return boldIf(text != ours && s.lead(row.Values[0], v) < 1, text)
		})...)...)
	}
	return table
}

// leadTable has the figures of the first few caches, then the first one's leads,
// in bold where it trails. With means, a last row holds the geometric means.
func (g grid) leadTable(corner, format string, s sense, shown int, means bool) *mdtable.Table {
	leads := g.leads(s)
	table := mdtable.New(slices.Concat([]string{corner}, g.caches[:shown], leads.caches)...)
	add := func(label string, figures, leads []float64) {
		table.Add(slices.Concat([]string{label},
			mapped(figures[:shown], func(v float64) string { return figure(format, v) }),
			mapped(leads, formatLead))...)
	}
	for i, row := range g.rows {
		add(row.Label, row.Values, leads.rows[i].Values)
	}
	if means {
		add("geometric mean", g.summary(rounds.GeoMean), leads.summary(rounds.GeoMean))
	}
	return table
}

// againstOtter returns the table for the costs of shardcache and otter.
func (g grid) againstOtter(corner string) *mdtable.Table {
	return g.leadTable(corner, "%.1f", cost, 2, false)
}

// withOtter is for suites that need calls which the other peers lack.
var withOtter = []string{contender.Shardcache, contender.Otter}

func formatLead(lead float64) string { return boldIf(lead < 0.995, figure("%.2f", lead)) }

func boldIf(bold bool, text string) string {
	if bold {
		return "**" + text + "**"
	}
	return text
}

func figure(format string, v float64) string {
	if math.IsNaN(v) {
		return "-"
	}
	return fmt.Sprintf(format, v)
}

func mapped[A, B any](items []A, f func(A) B) []B {
	result := make([]B, len(items))
	for i, item := range items {
		result[i] = f(item)
	}
	return result
}

// orNone turns a cache's refusal of a workload into a missing figure.
func orNone(v float64, err error) (float64, error) {
	if errors.Is(err, contender.ErrUnsupported) {
		return math.NaN(), nil
	}
	return v, err
}

// selected keeps the rows that -cells matches.
func selected[R fmt.Stringer](r *runner, rows []R) ([]R, error) {
	rows = slices.DeleteFunc(rows, func(row R) bool { return !r.cells.MatchString(row.String()) })
	if len(rows) == 0 {
		return nil, errNoCells
	}
	return rows, nil
}

func (r *runner) step(done, total int, row fmt.Stringer) {
	r.progress.Update(float64(done)/float64(total), row.String())
}

// put adds a table to the report, under its caption and the run's conditions.
func (r *runner) put(region string, table *mdtable.Table, caption string, args ...any) {
	r.progress.Clear()
	r.report.Put(region, "%s\n%s.%s\n\n%s", fmt.Sprintf(caption, args...), report.Machine(), describeHandoffs(r.handoffs), table)
}

func (r *runner) turns() string {
	return fmt.Sprintf("Medians of %d interleaved turns of %v.", r.rounds, r.turn)
}

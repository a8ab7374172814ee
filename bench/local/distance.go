package main

import (
	"math"
	"slices"
	"strconv"

	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/rounds"
	"github.com/shardcache/shardcache/bench/internal/workload"
)

// A distance says how far apart the cores were during a turn.
type distance string

const (
	near distance = "near"
	far  distance = "far"
	// unknown is for a turn during which they moved, or after which they could not be timed.
	unknown distance = ""
)

// farHandoff, in nanoseconds, lies between cores that share their last cache and cores that do not.
const farHandoff = 90

// distanceOf takes the handoffs before and after a turn.
func distanceOf(before, after float64) distance {
	switch {
	case max(before, after) < farHandoff:
		return near
	case min(before, after) >= farHandoff:
		return far
	}
	return unknown
}

// A turn is one timed run of a cache.
type turn struct {
	workload.Result
	distance distance
}

// speedAt returns the median throughput of the turns at a distance, or NaN if there were none.
func speedAt(d distance, turns []turn) float64 {
	turns = slices.DeleteFunc(slices.Clone(turns), func(t turn) bool { return t.distance != d })
	return rounds.MedianOf(turns, turn.PerSecond) / 1e6
}

// distanceTable sums up the first cache's leads, from the turns at each distance alone.
func distanceTable(caches []string, cells []measuredCell) *mdtable.Table {
	columns := append(slices.Clone(caches), "one goroutine")
	table := mdtable.New(append([]string{"Cores, workloads", "Cells"}, grid{caches: columns}.leads(speed).caches...)...)
	for _, d := range []distance{near, far} {
		add := func(label string, reduce func([]float64) float64, mixes ...workload.Mix) {
			speeds := grid{caches: columns}
			for _, c := range cells {
				if slices.Contains(mixes, c.Mix) && !math.IsNaN(speedAt(d, c.turns[0])) {
					row := mapped(c.turns, func(turns []turn) float64 { return speedAt(d, turns) })
					speeds.add(c.String(), append(row, rounds.MedianOf(c.alone, turn.PerSecond)/1e6))
				}
			}
			leads := mapped(speeds.leads(speed).summary(reduce), formatLead)
			table.Add(append([]string{string(d) + ", " + label, strconv.Itoa(len(speeds.rows))}, leads...)...)
		}
		for _, mix := range workload.Mixes {
			add(string(mix), rounds.GeoMean, mix)
		}
		add("all", rounds.GeoMean, workload.Mixes...)
		add("worst cell", least, workload.Mixes...)
	}
	return table
}

func least(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return slices.Min(values)
}

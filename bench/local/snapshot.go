package main

import (
	"fmt"

	"github.com/shardcache/shardcache/internal/toolkit/term"
	"github.com/shardcache/shardcache/internal/toolkit/zipf"
)

type profileValue struct {
	ID    uint64
	Name  string
	Score float64
}

func snapshotSuite(r *runner) error {
	times := grid{caches: withOtter}
	text := func(i int) string { return fmt.Sprint("user:", uint32(zipf.Scramble(uint64(i)))|1, ":", i) }
	err := timeSnapshots(r, &times, "uint64 to uint64", entry)
	if err != nil {
		return err
	}
	err = timeSnapshots(r, &times, "string to struct", func(i int) (string, profileValue) {
		return text(i), profileValue{uint64(i), text(i + 1), float64(i) / 7}
	})
	if err != nil {
		return err
	}
	if len(times.rows) == 0 {
		return errNoCells
	}
	r.put("snapshot", times.againstOtter("Step"),
		"Milliseconds for %s entries with a TTL, to and from memory. Medians of %d interleaved turns.", term.Count(r.entries), r.rounds)
	return nil
}

func timeSnapshots[K comparable, V any](r *runner, times *grid, label string, entry func(int) (K, V)) error {
	if !r.cells.MatchString(label) {
		return nil
	}
	steps := []step[K, V]{{"save", (*fixture[K, V]).save}, {"load", (*fixture[K, V]).load}}
	nanos, err := timeSteps(r.rounds, r.entries, entry, steps)
	for i, perEntry := range nanos {
		times.add(steps[i].name+", "+label, mapped(perEntry, func(ns float64) float64 { return ns * float64(r.entries) / 1e6 }))
	}
	return err
}

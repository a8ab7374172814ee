package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shardcache/shardcache/bench/internal/chart"
	"github.com/shardcache/shardcache/bench/internal/contender"
	"github.com/shardcache/shardcache/bench/internal/rounds"
	"github.com/shardcache/shardcache/internal/toolkit/keyfile"
	"github.com/shardcache/shardcache/internal/toolkit/term"
	"github.com/shardcache/shardcache/internal/toolkit/zipf"
)

// standardCapacities are the sizes at which the docs report well-known traces.
var standardCapacities = map[string][]int{
	"gli":        {500, 1000, 1500},
	"ibm-docker": {1024, 4096, 16_384, 32_768, 65_536},
	"multi2":     {600, 1800, 3000},
	"oltp":       {1000, 5000, 15_000},
	"orm-busy":   {1250, 5000, 10_000},
	"p3":         {25_000, 100_000, 300_000},
	"scarab":     {5000, 25_000, 75_000},
	"shift":      {512, 750, 1000},
	"web07":      {300, 1200, 3000},
}

// A traceFile is the path of a trace.
type traceFile string

// String returns the file's name without its extensions.
func (f traceFile) String() string {
	name := strings.TrimSuffix(filepath.Base(string(f)), ".gz")
	return strings.TrimSuffix(name, filepath.Ext(name))
}

// listTraces takes every file in the folder but hidden ones and documents.
func listTraces(folder string) ([]traceFile, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	var files []traceFile
	for _, e := range entries {
		name := strings.ToLower(e.Name())
		skipped := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		if !e.IsDir() && filepath.Ext(name) != ".md" && !slices.ContainsFunc([]string{".", "readme", "license"}, skipped) {
			files = append(files, traceFile(filepath.Join(folder, e.Name())))
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s holds no traces", folder)
	}
	return files, nil
}

// tracesIn lists the traces in a subfolder of -traces. Either may be absent.
func (r *runner) tracesIn(subfolder string) ([]traceFile, error) {
	if r.traces == "" {
		return nil, nil
	}
	files, err := listTraces(filepath.Join(r.traces, subfolder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return files, err
}

func hitsSuite(r *runner) error {
	if r.traces == "" {
		fmt.Fprintln(r.stderr, "No -traces, so the hit ratios are not measured and the docs keep theirs.")
	}
	lines, err := r.hitRatios("hits", ".")
	if err == nil {
		r.report.Draw("hit-ratio", lines)
	}
	return err
}

func recencySuite(r *runner) error {
	_, err := r.hitRatios("recency", "recency")
	return err
}

// hitRatios reports the table for a subfolder of -traces, and returns its chart.
func (r *runner) hitRatios(region, subfolder string) (lines chart.Lines, err error) {
	files, err := r.tracesIn(subfolder)
	if err == nil {
		files, err = selected(r, files)
	}
	if err != nil {
		return lines, err
	}
	hits := grid{caches: r.caches}
	if !slices.Contains(hits.caches, contender.LRU) {
		hits.caches = append(slices.Clone(hits.caches), contender.LRU)
	}
	lines = chart.Lines{
		Title: "Hit ratio on real traces", Subtitle: "Get, and Set after a miss. Higher is better.",
		XLabel: "Capacity in entries", Unit: "%", LogX: true, Series: hits.caches,
	}

	for i, file := range files {
		trace, err := keyfile.Format{}.ReadTrace(context.Background(), string(file), nil)
		if err != nil {
			return lines, err
		}
		capacities, standard := standardCapacities[file.String()]
		if !standard {
			capacities = trace.Capacities(1, 5, 20)
		}
		panel := chart.Panel{Title: file.String(), Y: make([][]float64, len(hits.caches))}
		for _, capacity := range capacities {
			percents, err := rounds.Medians(r.rounds, hits.caches, func(name string) (float64, error) {
				r.step(i, len(files), file)
				got, err := replay(trace, name, capacity)
				return got.hits, err
			})
			if err != nil {
				return lines, err
			}
			hits.add(fmt.Sprintf("%s at %s", file, term.Count(capacity)), percents)
			panel.X = append(panel.X, float64(capacity))
			for series, percent := range percents {
				panel.Y[series] = append(panel.Y[series], percent)
			}
		}
		lines.Panels = append(lines.Panels, panel)
	}

	hits.add("mean", hits.summary(rounds.Mean))
	r.put(region, hits.table("Trace and capacity", "%.2f", speed), "Percent. Replays for each figure: %d.", r.rounds)
	return lines, nil
}

// ratios are the percentages of the requests, and of their bytes, that hit.
type ratios struct{ hits, bytes float64 }

// replay bounds the cache by bytes if the trace has sizes.
func replay(trace keyfile.Trace, cache string, capacity int) (ratios, error) {
	c, err := contender.New[uint64, uint64](cache, contender.Config{Capacity: capacity, Synchronous: true, Weighted: trace.Sizes != nil})
	if err != nil {
		return ratios{}, err
	}
	defer c.Close()
	var hits, bytesHit, bytes uint64
	for _, number := range trace.Requests {
		key, size := zipf.Scramble(uint64(number)), uint64(1)
		if trace.Sizes != nil {
			size = uint64(trace.Sizes[number])
		}
		bytes += size
		if _, ok := c.Get(key); ok {
			hits, bytesHit = hits+1, bytesHit+size
		} else {
			c.Set(key, size)
		}
	}
	return ratios{100 * float64(hits) / float64(len(trace.Requests)), 100 * float64(bytesHit) / float64(bytes)}, nil
}

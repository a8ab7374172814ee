package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/rounds"
	"github.com/shardcache/shardcache/internal/toolkit/keyfile"
)

// getMadeUpSizes are the traces whose keys stand for objects that could differ in size.
var getMadeUpSizes = []string{"oltp", "orm-busy", "scarab", "web07"}

// A sizedTrace is a file with the columns key and size, or one of keys that get made-up sizes.
type sizedTrace struct {
	file   traceFile
	madeUp bool
}

func (t sizedTrace) String() string {
	if t.madeUp {
		return t.file.String() + " (made-up sizes)"
	}
	return t.file.String()
}

// read makes up log-normal sizes with a median of about 1 KB, for the first million requests.
func (t sizedTrace) read() (keyfile.Trace, error) {
	if !t.madeUp {
		return keyfile.Format{Key: "key", Size: "size"}.ReadTrace(context.Background(), string(t.file), nil)
	}
	trace, err := keyfile.Format{}.ReadTrace(context.Background(), string(t.file), nil)
	if err != nil {
		return trace, err
	}
	trace.Requests = trace.Requests[:min(len(trace.Requests), 1_000_000)]
	trace.Distinct = int(slices.Max(trace.Requests)) + 1
	random := rand.New(rand.NewPCG(7, 7))
	for range trace.Distinct {
		trace.Sizes = append(trace.Sizes, 64+int64(1000*math.Exp(1.5*random.NormFloat64())))
	}
	return trace, nil
}

func (r *runner) sizedTraces() ([]sizedTrace, error) {
	files, err := r.tracesIn("sized")
	if err != nil {
		return nil, err
	}
	traces := mapped(files, func(file traceFile) sizedTrace { return sizedTrace{file: file} })
	if files, err = r.tracesIn("."); err != nil {
		return nil, err
	}
	for _, file := range files {
		if slices.Contains(getMadeUpSizes, file.String()) {
			traces = append(traces, sizedTrace{file: file, madeUp: true})
		}
	}
	return selected(r, traces)
}

func sizedSuite(r *runner) error {
	traces, err := r.sizedTraces()
	if err != nil {
		return err
	}
	// Each row has the hits of both caches, and then their bytes hit.
	figures := grid{caches: slices.Concat(
		mapped(withOtter, func(name string) string { return "Hits, " + name }),
		mapped(withOtter, func(name string) string { return "Bytes hit, " + name }))}
	for i, sized := range traces {
		trace, err := sized.read()
		if err != nil {
			return err
		}
		for _, percent := range []int64{1, 5, 20} {
			var hits, bytes []float64
			for _, name := range withOtter {
				r.step(i, len(traces), sized)
				var mean ratios
				for range r.rounds {
					got, err := replay(trace, name, int(max(trace.Footprint()*percent/100, 1)))
					if err != nil {
						return err
					}
					mean.hits += got.hits / float64(r.rounds)
					mean.bytes += got.bytes / float64(r.rounds)
				}
				hits, bytes = append(hits, mean.hits), append(bytes, mean.bytes)
			}
			figures.add(fmt.Sprintf("%s at %d%%", sized, percent), append(hits, bytes...))
		}
	}
	figures.add("mean", figures.summary(rounds.Mean))
	table := mdtable.New(append([]string{"Trace and bound"}, figures.caches...)...)
	for _, row := range figures.rows {
		table.Add(append([]string{row.Label}, mapped(row.Values, func(v float64) string { return figure("%.2f", v) })...)...)
	}
	r.put("sized", table, "Percent. The bound is a share of the distinct keys' bytes. Replays for each figure: %d.", r.rounds)
	return nil
}

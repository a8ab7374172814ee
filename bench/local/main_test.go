package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/bench/internal/contender"
	"github.com/shardcache/shardcache/bench/internal/workload"
	"github.com/shardcache/shardcache/internal/toolkit/term"
)

func output(t *testing.T, args ...string) string {
	var out strings.Builder
	require.NoError(t, run(t.Context(), append(args, "-rounds=1", "-duration=1ms"), &out, io.Discard))
	return out.String()
}

// figures returns the numbers in the first table row with the given label.
func figures(t *testing.T, out, label string) []float64 {
	row := regexp.MustCompile(`(?m)^\| ` + regexp.QuoteMeta(label) + ` +\|(.*)\|$`).FindStringSubmatch(out)
	require.NotNil(t, row, "no row %q in\n%s", label, out)
	return mapped(strings.Split(row[1], "|"), func(cell string) float64 {
		v, err := strconv.ParseFloat(strings.Trim(cell, " *"), 64)
		if err != nil {
			return math.NaN()
		}
		return v
	})
}

func TestLeadsMeansAndLosses(t *testing.T) {
	g := grid{caches: []string{"us", "a", "b"}}
	g.add("x", []float64{8, 1, math.NaN()})
	g.add("y", []float64{2, 4, 1})
	assert.Equal(t, `| Speed          |  us |      × a |  × b |
| -------------- | --: | -------: | ---: |
| x              |   8 |     8.00 |    - |
| y              |   2 | **0.50** | 2.00 |
| geometric mean |   4 |     2.00 | 2.00 |
`, g.leadTable("Speed", "%.0f", speed, 1, true).String())
	assert.Equal(t, `| Cost |  us |     a |     b |
| ---- | --: | ----: | ----: |
| x    |   8 | **1** |     - |
| y    |   2 |     4 | **1** |
`, g.table("Cost", "%.0f", cost).String())
}

func TestHandoffsLeaveOutFailedSamples(t *testing.T) {
	assert.Empty(t, describeHandoffs([]float64{math.NaN()}))
	assert.Regexp(t, "median of 30 ns .* 20 to 90", describeHandoffs([]float64{90, math.NaN(), 20, 30}))
}

func TestTurnsAreComparedAtTheSameDistance(t *testing.T) {
	at := func(before, after float64, requests int64) turn {
		return turn{workload.Result{Requests: requests, Elapsed: time.Second}, distanceOf(before, after)}
	}
	out := distanceTable([]string{"us", "them"}, []measuredCell{{
		Cell: workload.Cell{Mix: workload.Read},
		turns: [][]turn{
			{at(40, 45, 80), at(200, 180, 30), at(40, 200, 1), at(math.NaN(), 40, 1)},
			{at(200, 200, 60), at(40, 40, 20)},
		},
		alone: []turn{at(40, 40, 40)},
	}}).String()
	assert.Equal(t, []float64{1, 4, 2}, figures(t, out, "near, read"))
	assert.Equal(t, []float64{1, 0.5, 0.75}, figures(t, out, "far, worst cell"))
	assert.Zero(t, figures(t, out, "far, write")[0])
}

func TestLoadingHitsNeverReachTheLoader(t *testing.T) {
	out := output(t, "-suites=loading", "-cells=^hit/uint64/16k/ttl/(refresh|tier)$")
	for _, row := range []string{"hit/uint64/16k/ttl/refresh", "hit/uint64/16k/ttl/tier"} {
		assert.Positive(t, slices.Min(figures(t, out, row)), row)
	}
}

func TestCellsThatShareACacheKeepTheirOwnMix(t *testing.T) {
	r := runner{cells: regexp.MustCompile("uint64/16k/no-ttl"), rounds: 1, turn: time.Millisecond, progress: term.NewProgress(io.Discard)}
	cells, err := r.measureThroughput(workload.Matrix(), []string{contender.Shardcache})
	require.NoError(t, err)
	getShares := mapped(cells, func(c measuredCell) float64 { return float64(c.turns[0][0].Gets) / float64(c.turns[0][0].Requests) })
	assert.Equal(t, []float64{1, 0.75, 0, 1}, getShares)
	assert.Less(t, cells[3].turns[0][0].HitRatio(), 0.9, "evict has a small cache of its own")
}

func TestThroughputSuites(t *testing.T) {
	out := output(t, "-suites=matrix,shapes,calls", "-caches=shardcache, Ristretto",
		"-cells=^(evict/uint64|read/struct|get/uint64)/16k/no-ttl$")
	assert.Len(t, figures(t, out, "evict/uint64/16k/no-ttl"), 2)
	assert.Positive(t, figures(t, out, "get/uint64/16k/no-ttl")[2])
	assert.True(t, math.IsNaN(figures(t, out, "read/struct/16k/no-ttl")[1]), "ristretto takes no struct keys")
	assert.NotContains(t, out, "write/")
}

func TestAllocationsAreCounted(t *testing.T) {
	out := output(t, "-suites=allocs", "-caches=LRU", "-cells=^(read|evict)/uint64/16k/no-ttl")
	assert.InDelta(t, 0, figures(t, out, "read/uint64/16k/no-ttl")[0], 0.01)
	assert.InDelta(t, 0.35, figures(t, out, "evict/uint64/16k/no-ttl")[0], 0.1, "one list node for each miss")
}

func TestMemoryOfACacheOfKnownLayout(t *testing.T) {
	// phuslu/lru makes all its 32-byte nodes at once, and 8-byte buckets for them.
	out := output(t, "-suites=memory,empty,pause", "-caches=phuslu", "-entries=50000", "-cells=fresh|bound 50,000")
	assert.InDelta(t, 50, figures(t, out, "fresh")[0], 12)
	assert.InDelta(t, 50*50_000/1024, figures(t, out, "empty, bound 50,000")[0], 600)
	assert.NotContains(t, out, "slowest")
}

func TestSlowestSetFindsAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &contender.Cache[uint64, uint64]{
			Set: func(_, i uint64) {
				if i%1000 == 7 {
					time.Sleep(time.Duration(i))
				}
			},
			Settle: func() { time.Sleep(time.Hour) },
		}
		assert.Equal(t, time.Duration(2007), slowestSet(c, 3000))
	})
}

func TestHitRatiosOfAFolder(t *testing.T) {
	// Each key is used twice in a row, and never again.
	var text strings.Builder
	for key := range 1000 {
		fmt.Fprintf(&text, "k%d\r\nk%[1]d\r\n", key)
	}
	folder := t.TempDir()
	for _, name := range []string{"pairs.txt", "gli.txt", "README.md"} {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(text.String()), 0o600))
	}
	out := output(t, "-suites=hits", "-caches=shardcache", "-traces", folder)
	assert.Equal(t, []float64{50, 50}, figures(t, out, "pairs at 200"))
	assert.Equal(t, []float64{50, 50}, figures(t, out, "gli at 1,500"))
	assert.NotContains(t, out, "README")
}

func TestHitRatiosBySize(t *testing.T) {
	// Each small key is used twice in a row, and each large one once.
	text := "key,size\n"
	for key := range 1000 {
		text += fmt.Sprintf("s%d,10\ns%[1]d,10\nl%[1]d,80\n", key)
	}
	folder := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(folder, "sized"), 0o700))
	for _, name := range []string{"other.txt", "sized/pairs.csv"} {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
	out := output(t, "-suites=sized,recency", "-traces", folder)
	assert.Equal(t, []float64{33.33, 33.33, 10, 10}, figures(t, out, "pairs at 20%"))
}

func TestScaleSuitesTimeEveryCall(t *testing.T) {
	out := output(t, "-suites=scale,batches,snapshot", "-entries=1000", "-cells=^[A-Z].*/(1k|10)$|struct")
	for _, row := range []string{"Set/1k", "All/1k", "Resize/1k", "LoadFrom/1k", "DeleteMany/10", "GetOrLoadMany/miss/10", "load, string to struct"} {
		for _, v := range figures(t, out, row) {
			assert.Positive(t, v, row)
		}
	}
}

func TestTheDocsHaveARegionForASuite(t *testing.T) {
	docs := t.TempDir()
	published, err := os.ReadFile("../README.md")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(docs, "README.md"), published, 0o644))
	output(t, "-suites=memory,hits", "-entries=1234", "-docs", docs)
	page, err := os.ReadFile(filepath.Join(docs, "README.md"))
	require.NoError(t, err)
	assert.Contains(t, string(page), "after 3,702 more keys")
	assert.FileExists(t, filepath.Join(docs, "charts", "memory.svg"))
	assert.NoFileExists(t, filepath.Join(docs, "charts", "hit-ratio.svg"), "there were no traces")
	assert.ErrorContains(t, run(t.Context(), []string{"-docs", docs, "-cells=read"}, io.Discard, io.Discard), "-cells")
}

func TestBadFlags(t *testing.T) {
	for arg, want := range map[string]string{
		"-suites=speed":          `unknown suite "speed"`,
		"-suites=hits":           "hits needs -traces",
		"-caches=beaver":         `unknown cache "beaver"`,
		"-caches=":               "the list is empty",
		"-cells=(":               "-cells: error parsing",
		"-cells=nothing":         "matches no row",
		"-duration=0":            "must be positive",
		"-traces=" + t.TempDir(): "holds no traces",
		"folder":                 "unexpected argument",
	} {
		assert.ErrorContains(t, run(t.Context(), []string{arg}, io.Discard, io.Discard), want)
	}
}

package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
)

func runDemo(ctx context.Context, stdin, flags string) outcome {
	return runCLI(ctx, stdin, strings.Fields("demo "+flags)...)
}

func TestDemoReportsAWorkload(t *testing.T) {
	got := runDemo(t.Context(), "", "--keys 5k --capacity 100 --duration 10ms --goroutines 3 --ttl 1h --writes 25")
	require.Equal(t, exitOK, got.code, got.stderr)
	for _, want := range []string{
		`capacity 100, .* TTL 1h0m0s`,
		`5,000 keys, Zipf 0.99, 25% writes, goroutines: 3`,
		`Throughput +[\d.]+ million`,
		`Hit ratio +[1-7]\d\.\d\d%`,
		`Entries +100 held, [1-9][\d,]* evicted, 0 expired`,
		`Memory +[\d.]+ .*B of heap`,
		`shard 0 +█`,
	} {
		assert.Regexp(t, want, got.stdout)
	}
	assert.NotRegexp(t, "[\r\x1b]", got.stdout+got.stderr, "a pipe gets no terminal codes")
}

func TestDemoReportsWhatItSawWhenInterrupted(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	got := runDemo(ctx, "", "--keys 100 --duration 1h --writes 100")
	assert.Equal(t, exitInterrupted, got.code)
	assert.Contains(t, got.stdout, "there were no reads")

	got = runDemo(ctx, "a\n", "--trace -")
	assert.Equal(t, exitInterrupted, got.code)
	assert.Empty(t, got.stdout, "part of a trace would give a wrong ratio")
}

func TestDemoMakesTheAskedShareOfWrites(t *testing.T) {
	cache, err := shardcache.NewLocal(shardcache.Options[uint64, uint64]{MaxEntries: 10})
	require.NoError(t, err)
	defer cache.Close()
	assert.Equal(t, 139, request(cache, make([]uint32, 200), 30))
	assert.EqualValues(t, 1, cache.Stats().Misses)
}

func TestDemoReplaysATrace(t *testing.T) {
	const clean = "a\nb\na\nc\na\nb\nc\nc\n"
	want := runDemo(t.Context(), clean, "--trace - --capacity 3,1k")
	require.Equal(t, exitOK, want.code, want.stderr)
	assert.Regexp(t, `Requests +8\nDistinct keys +3\nBest possible +62.50%`, want.stdout)
	assert.Regexp(t, `\n +3 +3 +0 +62.50% │█{15} {9}│\n +1,000 +3 +0 +62.50%`, want.stdout)

	path := filepath.Join(t.TempDir(), "saved on Windows.txt")
	require.NoError(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(clean, "\n", " \r\n\r\n")), 0o600))
	got := runCLI(t.Context(), "", "demo", "--trace", path, "--capacity", "1K, 3,", "--capacity=3")
	assert.Equal(t, want.stdout, got.stdout)

	// The default capacities are 1 and 2. With one entry, only the repeated c hits.
	got = runDemo(t.Context(), clean, "--trace -")
	assert.Regexp(t, `\n +1 +7 +6 +12.50%.*\n +2 `, got.stdout)
}

func TestDemoNamesWhatIsWrong(t *testing.T) {
	for flags, want := range map[string]string{
		"--capacity 0":                 `"0" is not a whole number`,
		"--capacity 1.5":               `"1.5" is not a whole number`,
		"--capacity nan":               `"nan" is not a whole number`,
		"--capacity 64MB":              `"64MB" is not a whole number`,
		"--capacity ,":                 "the list is empty",
		"--capacity 10,20":             "a list only with -trace",
		"--trace - --capacity 100,000": "write thousands as",
		"--trace - --ttl 1s":           "-ttl shapes the generated workload",
		"--trace=":                     "-trace is empty",
		"--keys 6M":                    "at most 5,000,000",
		"--writes 101":                 "from 0 to 100",
		"--goroutines 0":               "from 1 to 256",
		"--duration 0":                 "-duration must be above 0",
		"--duration 10":                "with a unit",
		"--duration 2h":                "at most 1h",
		"--ttl -1s":                    "-ttl must not be negative",
		"--shards -1":                  "-shards must not be negative",
		"trace.txt":                    `unexpected argument "trace.txt"`,

		"--trace - --capacity " + strings.Repeat("1,", 65): "at most 64 sizes",
	} {
		got := runDemo(t.Context(), "a\n", flags)
		assert.Equal(t, exitUsage, got.code, flags)
		assert.Contains(t, got.stderr, want)
		assert.Empty(t, got.stdout)
	}

	got := runDemo(t.Context(), "\n", "--trace -")
	assert.Equal(t, exitFailure, got.code)
	assert.Contains(t, got.stderr, "standard input: no keys found")
}

func TestManyShardsShowTheirExtremes(t *testing.T) {
	shards := make([]shardcache.ShardStats, 101)
	for i := range shards {
		shards[i].Entries = 50 + i
	}
	var out strings.Builder
	printShards(&out, shards)
	assert.Regexp(t, `(?s)101, holding 0.50 to 1.50 times.*shard 100 █{30} 150\n.*93 shards in between.*shard 0 +█{10} +50\n$`, out.String())
}

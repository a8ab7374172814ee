package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// keyReaders are the command lines that read keys from standard input.
var keyReaders = []string{"demo -trace - -capacity 9", "plan -from a,b -to a,b,c -keys -", "locate -nodes a,b"}

func TestEveryCommandFindsTheKeyColumn(t *testing.T) {
	const logLine = `10.0.0.1 - - [02/Jan/2027:10:00:0# +0000] "GET @ HTTP/1.1" 200 9 "-" "Mozilla/5.0 (X11; KHTML, like Gecko)"`
	for _, c := range []struct{ header, row, column, shown string }{
		{"", "#,@,1,9,4,get,0", "2", `1="0" 2="/k" 3="1"`},
		{"time,Key\n", "#,@", "key", `1="time" 2="Key"`},
		{"", "#;@", "2", `2="/k"`},
		{"", "#\t@\tx y", "2", `2="/k" 3="x y"`},
		{"", `"@"`, "1", `1="/k"`},
		{"", logLine, "7", `7="/k"`},
		{"", `{"at":#,"key":"@"}`, "key", `["at" "key"]`},
	} {
		text := c.header
		for i, key := range []string{"/k", "/j", "/k"} {
			text += strings.NewReplacer("#", "012"[i:i+1], "@", key).Replace(c.row) + "\n"
		}
		for _, line := range keyReaders {
			refused := runCLI(t.Context(), text, strings.Fields(line)...)
			assert.Equal(t, exitFailure, refused.code, text)
			assert.Contains(t, refused.stderr, c.shown)
			assert.Contains(t, refused.stderr, "-key-column line")

			want := runCLI(t.Context(), "/k\n/j\n/k\n", strings.Fields(line)...)
			got := runCLI(t.Context(), text, strings.Fields(line+" -key-column "+c.column)...)
			require.Equal(t, exitOK, got.code, got.stderr)
			assert.Equal(t, want.stdout, got.stdout, text)
		}
	}
}

func TestTheWholeLineCanBeTheKey(t *testing.T) {
	got := runDemo(t.Context(), "a, b\na, c\na, b\n", "-trace - -key-column line")
	assert.Contains(t, got.stdout, "Distinct keys  2")
}

func TestOtherCompressionsAreNamedWithTheirPipe(t *testing.T) {
	for start, pipe := range map[string]string{
		"\x28\xb5\x2f\xfd\x04\x58": "zstd -dc", "\xfd7zXZ\x00": "xz -dc", "BZh91AY&SY": "bzip2 -dc", "BZh11AY&SY": "bzip2 -dc",
		"\x04\x22\x4d\x18\x64": "lz4 -dc", "PK\x03\x04\x14\x00": "unzip -p",
	} {
		for _, line := range keyReaders {
			got := runCLI(t.Context(), start+"\nrest", strings.Fields(line)...)
			assert.Equal(t, exitFailure, got.code)
			assert.Contains(t, got.stderr, pipe)
		}
	}
}

func TestATraceWithSizesIsReplayedUnderABoundInBytes(t *testing.T) {
	const trace = "key,size\nsmall,100\nbig,2900\nsmall,100\nbig,2900\n"
	got := runDemo(t.Context(), trace, "-trace - -key-column key -size-column size -capacity 1KiB,4kB")
	require.Equal(t, exitOK, got.code, got.stderr)
	assert.Regexp(t, `1.0 KiB +3 .* 25.00% .* 1.67% of the bytes\n +3.9 KiB +2 .* 50.00% .* 50.00% of the bytes`, got.stdout)

	for flags, want := range map[string]string{
		"-trace - -size-column 2": "need a -key-column",
		"-key-column 1":           "need -trace",
		"-trace - -key-column 1 -size-column 2 -capacity 1XB":  "not a size in bytes",
		"-trace - -key-column 1 -size-column 2 -capacity 1kkB": "not a size in bytes",
	} {
		got := runDemo(t.Context(), trace, flags)
		assert.Equal(t, exitUsage, got.code, flags)
		assert.Contains(t, got.stderr, want)
	}
}

package keyfile

import (
	"compress/gzip"
	"context"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func keysOf(ctx context.Context, r io.Reader) (keys []string, err error) {
	err = Format{Key: WholeLine}.Each(ctx, Stdin, r, func(key []byte) error {
		keys = append(keys, string(key))
		return nil
	})
	return keys, err
}

func gzipped(t *testing.T, text string) string {
	var packed strings.Builder
	w := gzip.NewWriter(&packed)
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return packed.String()
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for name, text := range map[string]string{
		"clean":        "a\nB c\na\n",
		"unterminated": "a\nB c\na",
		"CRLF":         "a\r\nB c\r\na\r\n",
		"CR":           "a\rB c\ra\r",
		"spaces":       " a\t\n\u00a0B c  \na \n",
		"empty lines":  "\n\na\n \nB c\n\r\na\n\n",
		"BOM":          "\ufeffa\nB c\n\ufeffa\n",
		"gzip":         gzipped(t, "\ufeffa\r\nB c\r\na"),
		"joined gzip":  gzipped(t, "a\nB c\n") + gzipped(t, "a\n"),
	} {
		for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			keys, err := keysOf(t.Context(), r)
			require.NoError(t, err, name)
			assert.Equal(t, []string{"a", "B c", "a"}, keys, name)
		}
	}
}

func TestBadInputNamesItsCause(t *testing.T) {
	longest := strings.Repeat("k", MaxLine)
	damaged := []byte(gzipped(t, "a\n"))
	damaged[len(damaged)-5]++
	for _, c := range []struct{ text, want string }{
		{"", "standard input: no keys found"},
		{"\ufeff \r\n\n", "no keys found"},
		{longest + "\r\n\r\n" + longest + "k\r\n", "line 3 is longer than 65536 bytes"},
		{"\xff\xfea\x00\n\x00", "line 1 holds a NUL byte, as UTF-16"},
		{"\x1f\x8b", "truncated"},
		{string(damaged), "invalid checksum"},
	} {
		_, err := keysOf(t.Context(), strings.NewReader(c.text))
		assert.ErrorContains(t, err, c.want)
	}
}

func TestTruncatedGzipYieldsNoPartialKey(t *testing.T) {
	var text strings.Builder
	for i := range 200 {
		text.WriteString("key-" + strconv.Itoa(i*7919) + "-end\n")
	}
	packed := gzipped(t, text.String())
	for cut := 2; cut < len(packed); cut += 13 {
		keys, err := keysOf(t.Context(), strings.NewReader(packed[:cut]))
		require.ErrorContains(t, err, "truncated")
		for _, key := range keys {
			require.True(t, strings.HasSuffix(key, "-end"), key)
		}
	}
}

func TestCancelEndsABlockedRead(t *testing.T) {
	silent, w := io.Pipe()
	defer w.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := keysOf(ctx, silent)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestReadTrace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace")
	_, err := Format{}.ReadTrace(t.Context(), path, nil)
	require.ErrorIs(t, err, os.ErrNotExist)

	require.NoError(t, os.WriteFile(path, []byte("7\nx\n7\n07\nX\n"), 0o600))
	trace, err := Format{}.ReadTrace(t.Context(), path, nil)
	require.NoError(t, err)
	assert.Equal(t, Trace{Requests: []uint32{0, 1, 0, 2, 3}, Distinct: 4}, trace)
}

func TestCapacities(t *testing.T) {
	assert.Equal(t, []int{1900, 19000, 93000}, Trace{Distinct: 186_880}.Capacities(1, 10, 50))
	assert.Equal(t, []int{1, 2}, Trace{Distinct: 4}.Capacities(1, 10, 50))
}

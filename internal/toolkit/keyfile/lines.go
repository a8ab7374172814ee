package keyfile

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
)

// MaxLine is the length in bytes of the longest line that is accepted.
const MaxLine = 64 << 10

// Stdin is the path that stands for standard input.
const Stdin = "-"

const gzipMagic = "\x1f\x8b"

// otherPackings are known by their first bytes, only so that an error can name them.
var otherPackings = []struct{ magic, name, command string }{
	{"\x28\xb5\x2f\xfd", "zstd", "zstd -dc"},
	{"\x50\x2a\x4d\x18", "zstd", "zstd -dc"}, // as pzstd writes it
	{"\xfd7zXZ", "xz", "xz -dc"},
	{"BZh?1AY&SY", "bzip2", "bzip2 -dc"},
	{"\x04\x22\x4d\x18", "lz4", "lz4 -dc"},
	{"PK\x03\x04", "zip", "unzip -p"},
	{"7z\xbc\xaf", "7-Zip", "7z x -so"},
}

// hasMagic reports whether src starts with magic, in which "?" is any byte.
// It reads no further than the first difference, as someone may be typing.
func hasMagic(src *bufio.Reader, magic string) bool {
	for i := range len(magic) {
		if head, err := src.Peek(i + 1); err != nil || magic[i] != '?' && magic[i] != head[i] {
			return false
		}
	}
	return true
}

var (
	utf8BOM = []byte("\ufeff")

	errLongLine = fmt.Errorf("is longer than %d bytes", MaxLine)
	errNotText  = errors.New("holds a NUL byte, as UTF-16 and binary files do; save it as UTF-8 text, plain or gzipped")
)

// Lines calls visit with every line that is not blank, without the space around it.
func Lines(ctx context.Context, path string, visit func(line string) error) error {
	return read(ctx, path, nil, func(lines *lineScanner) error {
		for lines.nextFilled() {
			if err := visit(string(lines.trimmed())); err != nil {
				return err
			}
		}
		return lines.err()
	})
}

// read hands the lines of a file, or of stdin, to consume, and names the source in any error.
func read(ctx context.Context, path string, stdin io.Reader, consume func(*lineScanner) error) error {
	name, source := "standard input", stdin
	if path != Stdin {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		name, source = path, file
	}

	// A read from a terminal cannot be cancelled, but a read from this pipe can.
	// It also lets decompression run beside the caller's work.
	text, sink := io.Pipe()
	defer text.Close()
	defer context.AfterFunc(ctx, func() { sink.CloseWithError(ctx.Err()) })()
	go func() { sink.CloseWithError(decompress(sink, source)) }()

	if err := consume(newLineScanner(text)); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// decompress copies src to dst, and unpacks it if its first bytes say gzip.
func decompress(dst io.Writer, src io.Reader) error {
	buffered := bufio.NewReaderSize(src, MaxLine)
	if _, err := buffered.Peek(1); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	if hasMagic(buffered, gzipMagic) {
		return gunzip(dst, buffered)
	}
	for _, packing := range otherPackings {
		if hasMagic(buffered, packing.magic) {
			return fmt.Errorf("it is compressed with %s, and only gzip is read; pipe it in with `%s FILE |`, and give %s as the file",
				packing.name, packing.command, Stdin)
		}
	}
	_, err := io.Copy(dst, buffered)
	return err
}

func gunzip(dst io.Writer, src io.Reader) error {
	unpacked, err := gzip.NewReader(src)
	if err == nil {
		_, err = io.Copy(dst, unpacked)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the gzip data is truncated")
	default:
		return fmt.Errorf("unpacking gzip data: %w", err)
	}
}

// A lineScanner splits text at LF, CRLF or CR, and drops byte order marks.
type lineScanner struct {
	scanner *bufio.Scanner
	line    []byte // valid until the next line is read
	number  int    // of line, from 1
	afterCR bool
	again   bool // next gives line once more
}

func newLineScanner(text io.Reader) *lineScanner {
	s := &lineScanner{scanner: bufio.NewScanner(text)}
	s.scanner.Buffer(make([]byte, 2*MaxLine), 2*MaxLine)
	s.scanner.Split(s.split)
	return s
}

func (s *lineScanner) split(data []byte, atEOF bool) (int, []byte, error) {
	start := 0
	if s.afterCR && len(data) > 0 && data[0] == '\n' {
		start, data = 1, data[1:]
	}
	for i, b := range data[:min(len(data), MaxLine+1)] {
		if b > '\r' {
			continue
		}
		switch b {
		case 0:
			return 0, nil, fmt.Errorf("line %d %w", s.number+1, errNotText)
		case '\n', '\r':
			s.afterCR = b == '\r'
			return start + i + 1, data[:i], nil
		}
	}
	if len(data) > MaxLine {
		return 0, nil, fmt.Errorf("line %d %w", s.number+1, errLongLine)
	}
	// After a failed read the last line may be cut short, so it is left out.
	if atEOF && len(data) > 0 && s.err() == nil {
		return start + len(data), data, nil
	}
	return 0, nil, nil
}

func (s *lineScanner) next() bool {
	if s.again {
		s.again = false
		return true
	}
	if !s.scanner.Scan() {
		return false
	}
	s.number++
	// Files that were joined have a byte order mark in the middle.
	s.line = bytes.TrimPrefix(s.scanner.Bytes(), utf8BOM)
	return true
}

// nextFilled skips blank lines.
func (s *lineScanner) nextFilled() bool {
	for s.next() {
		if len(s.trimmed()) > 0 {
			return true
		}
	}
	return false
}

func (s *lineScanner) trimmed() []byte { return bytes.TrimSpace(s.line) }

func (s *lineScanner) err() error { return s.scanner.Err() }

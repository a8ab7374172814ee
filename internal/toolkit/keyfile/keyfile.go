// Package keyfile reads text that holds one key a line, plain or gzipped.
//
// A line ends at LF, CRLF or CR. White space around a key, byte order marks and
// empty lines are dropped. Everything else is the key, letter case included.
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

// ErrNoKeys is wrapped by the error for input that is empty or blank.
var ErrNoKeys = errors.New("no keys found; expected one key a line")

var (
	gzipMagic = []byte{0x1f, 0x8b}
	utf8BOM   = []byte("\ufeff")

	errLongLine = fmt.Errorf("is longer than %d bytes; expected one key a line", MaxLine)
	errNotText  = errors.New("holds a NUL byte, as UTF-16 and binary files do; save it as UTF-8 text, plain or gzipped")
)

// Each calls visit with every key of the file at path, or of stdin if path is
// [Stdin]. The key's bytes are valid only during the call. Each stops at visit's
// first error, and when ctx ends. Input without a key is an error.
func Each(ctx context.Context, path string, stdin io.Reader, visit func(key []byte) error) error {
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

	if err := scan(text, visit); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// decompress copies src to dst, and unpacks it if its first bytes say gzip.
func decompress(dst io.Writer, src io.Reader) error {
	buffered := bufio.NewReaderSize(src, MaxLine)
	magic, err := buffered.Peek(len(gzipMagic))
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !bytes.Equal(magic, gzipMagic) {
		_, err = io.Copy(dst, buffered)
		return err
	}
	unpacked, err := gzip.NewReader(buffered)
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

func scan(text io.Reader, visit func(key []byte) error) error {
	lines := bufio.NewScanner(text)
	lines.Buffer(make([]byte, 2*MaxLine), 2*MaxLine)
	number := 1
	var afterCR bool
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		for i, b := range data[:min(len(data), MaxLine+1)] {
			if b > '\r' {
				continue
			}
			switch b {
			case 0:
				return 0, nil, fmt.Errorf("line %d %w", number, errNotText)
			case '\n', '\r':
				if endsCRLF := afterCR && i == 0 && b == '\n'; !endsCRLF {
					number++
				}
				afterCR = b == '\r'
				return i + 1, data[:i], nil
			}
		}
		if len(data) > MaxLine {
			return 0, nil, fmt.Errorf("line %d %w", number, errLongLine)
		}
		// After a failed read the last line may be cut short, so it is no key.
		if atEOF && len(data) > 0 && lines.Err() == nil {
			return len(data), data, nil
		}
		return 0, nil, nil
	})

	found := false
	for lines.Scan() {
		// Files that were joined have a byte order mark in the middle.
		key := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), utf8BOM))
		if len(key) == 0 {
			continue
		}
		found = true
		if err := visit(key); err != nil {
			return err
		}
	}
	if lines.Err() == nil && !found {
		return ErrNoKeys
	}
	return lines.Err()
}

// Package keyfile reads keys from text, plain or gzipped: one key a line, or a
// column of a CSV file, a log or JSON lines.
//
// A line ends at LF, CRLF or CR. White space around a key, byte order marks and
// empty lines are dropped. Letter case counts. Where a file could be read in two
// ways, the error names the flag of [Format.Flags] that settles it.
package keyfile

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
)

// WholeLine is the [Format.Key] that takes each line as a key, whatever it holds.
const WholeLine = "line"

var errNoKeys = errors.New("no keys found")

// A Format says where a file has its keys. The zero Format reads one key a line,
// and refuses a line that looks like columns.
type Format struct {
	// Key is a column's number from 1, its name in the header, or [WholeLine].
	// For JSON lines it is a member's name.
	Key string
	// Size is the column with the size in bytes of the key's value, if there is one.
	Size string
	// Separator is the character between columns. A space stands for any run of
	// white space. Zero leaves it to the first line.
	Separator rune
	// Header says whether the first line names the columns. Nil means that it does
	// if a column is given by name.
	Header *bool
}

// Flags declares the flags that fill in the format, apart from Size.
func (f *Format) Flags(flags *flag.FlagSet) {
	flags.StringVar(&f.Key, "key-column", "", "the `column` of the file that holds the key: a number from 1, a name, or '"+WholeLine+"' for the whole line")
	flags.Func("separator", "`what` stands between columns: comma, semicolon, tab, pipe or space (default as in the first line)", func(text string) error {
		for _, s := range separators {
			if strings.EqualFold(text, s.name) || text == string(s.char) {
				f.Separator = s.char
				return nil
			}
		}
		return errors.New("want comma, semicolon, tab, pipe or space")
	})
	flags.BoolFunc("header", "the file's first line names the columns, and is no key (default true if a column is given by name)", func(text string) error {
		header, err := strconv.ParseBool(text)
		f.Header = &header
		return err
	})
}

// Check refuses settings that contradict each other.
func (f Format) Check() error {
	switch {
	case !f.hasColumns() && (f.Size != "" || f.Separator != 0):
		return errors.New("-size-column and -separator need a -key-column that is a number or a name")
	case f.Size != "" && strings.EqualFold(f.Size, f.Key):
		return errors.New("-key-column and -size-column are the same")
	}
	return nil
}

func (f Format) hasColumns() bool { return f.Key != "" && f.Key != WholeLine }

// Each calls visit with every key of the file at path, or of stdin if path is
// [Stdin]. The key's bytes are valid only during the call. Each stops at visit's
// first error, and when ctx ends. Input without a key is an error.
func (f Format) Each(ctx context.Context, path string, stdin io.Reader, visit func(key []byte) error) error {
	return f.eachRequest(ctx, path, stdin, func(key []byte, _ int64) error { return visit(key) })
}

// A visitor is given a key, and its size or else zero.
type visitor func(key []byte, size int64) error

func (f Format) eachRequest(ctx context.Context, path string, stdin io.Reader, visit visitor) error {
	if err := f.Check(); err != nil {
		return err
	}
	return read(ctx, path, stdin, func(lines *lineScanner) error {
		scan, found := f.scanLines, false
		if f.hasColumns() {
			scan = f.scanColumns
		}
		err := scan(lines, func(key []byte, size int64) error {
			found = true
			return visit(key, size)
		})
		if err == nil && !found {
			return errNoKeys
		}
		return err
	})
}

func (f Format) scanLines(lines *lineScanner, visit visitor) error {
	if f.Header != nil && *f.Header {
		lines.nextFilled()
	}
	for lines.nextFilled() {
		key := lines.trimmed()
		if f.Key != WholeLine && looksLikeColumns(key) {
			return fmt.Errorf("line %d looks like columns: %s\nPick the key with -key-column NUMBER or NAME, or take the whole line with -key-column %s",
				lines.number, describeLine(string(key)), WholeLine)
		}
		if err := visit(key, 0); err != nil {
			return err
		}
	}
	return lines.err()
}

// looksLikeColumns is also true of a single quoted column, whose quotes are no part of
// the key, and of the fence around text that was pasted from Markdown.
func looksLikeColumns(line []byte) bool {
	for _, b := range line {
		if isSeparator[b] {
			return true
		}
	}
	return line[0] == '"' || line[0] == '`' || isJSON(line)
}

// scanColumns reads the key and the size from each row.
func (f Format) scanColumns(lines *lineScanner, visit visitor) error {
	if !lines.nextFilled() {
		return lines.err()
	}
	lines.again = true
	scan := f.scanTable
	if f.Separator == 0 && isJSON(lines.trimmed()) {
		scan = f.scanJSON
	}
	var buffer []byte
	return scan(lines, func(key, sizeText string) (err error) {
		if key == "" {
			return fmt.Errorf("line %d has no key in column %s", lines.number, f.Key)
		}
		var size int64
		if f.Size != "" {
			if size, err = parseSize(sizeText); err != nil {
				return fmt.Errorf("line %d: %w", lines.number, err)
			}
		}
		buffer = append(buffer[:0], key...)
		return visit(buffer, size)
	})
}

// parseSize also takes 1200.0 and 1.2E+03, as data frames and spreadsheets write them.
func parseSize(text string) (int64, error) {
	if text == "-" { // web servers log this for no bytes
		return 0, nil
	}
	size, err := strconv.ParseFloat(text, 64)
	mayBeThousands := strings.HasSuffix(text, ".000")
	if err != nil || mayBeThousands || size != math.Trunc(size) || size < 0 || size >= 1<<40 {
		return 0, fmt.Errorf("the size %.40q is not a whole number of bytes below 1 TiB", text)
	}
	return int64(size), nil
}

package keyfile

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// rowsCompared is how many rows must bear out a separator that the first one left in doubt.
const rowsCompared = 10

// A rowReader splits lines into fields: by the rules of CSV, or at white space as awk does.
type rowReader struct {
	lines     *lineScanner
	separator rune
	csv       *csv.Reader // nil for white space
	doubts    int         // rows still to compare

	line, unread []byte // the line that csv is being fed, and the rest of it
	rowBytes     int    // fed since the last row
}

// newRowReader takes the separator from the current line, unless one is given.
func newRowReader(lines *lineScanner, separator rune) (*rowReader, error) {
	r := &rowReader{lines: lines, separator: separator}
	if separator == 0 {
		found := separatorsOf(r.text())
		if len(found) > 1 {
			return nil, fmt.Errorf("line %d could be split at %q or at %q; say which with -separator", lines.number, found[0], found[1])
		}
		r.separator = append(found, ',')[0]
		if len(found) == 0 || r.separator == ' ' { // as in a title
			r.doubts = rowsCompared
		}
	}
	if r.separator != ' ' {
		r.csv = newCSVReader(r, r.separator)
	}
	return r, nil
}

// text keeps the line's outer tabs, which stand for empty fields.
func (r *rowReader) text() string { return string(bytes.Trim(r.lines.line, " ")) }

// next returns the next row that is not blank, or io.EOF. The row is valid until the next call.
func (r *rowReader) next() ([]string, error) {
	for {
		row, err := r.split()
		if err != nil {
			return nil, err
		}
		for i := range row {
			row[i] = strings.TrimSpace(row[i])
		}
		if !slices.ContainsFunc(row, func(field string) bool { return field != "" }) {
			continue
		}
		if r.doubts > 0 {
			r.doubts--
			if found := separatorsOf(r.text()); len(found) > 0 && found[0] != r.separator {
				return nil, fmt.Errorf("line %d is split at %q, but the first line is not; remove any title, or give -separator", r.lines.number, found[0])
			}
		}
		return row, nil
	}
}

func (r *rowReader) split() ([]string, error) {
	if r.csv == nil {
		if !r.lines.next() {
			return nil, cmp.Or(r.lines.err(), io.EOF)
		}
		return strings.Fields(string(r.lines.line)), nil
	}
	r.rowBytes = 0
	row, err := r.csv.Read()
	if err == nil {
		return row, nil
	}
	if malformed, ok := errors.AsType[*csv.ParseError](err); ok {
		return nil, fmt.Errorf("line %d is not valid CSV: %w", r.lines.number, malformed.Err)
	}
	return nil, err
}

// Read feeds the CSV reader one line at a time, so that the scanner's line number is the row's.
func (r *rowReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		// A quote that is never closed would swallow the rest of the file.
		if r.rowBytes > MaxLine || r.rowBytes > 0 && r.csv.LazyQuotes {
			return 0, fmt.Errorf("a quote is still open at the end of line %d", r.lines.number)
		}
		if !r.lines.next() {
			return 0, cmp.Or(r.lines.err(), io.EOF)
		}
		r.line = append(append(r.line[:0], bytes.Trim(r.lines.line, " ")...), '\n')
		r.unread = r.line
		if len(r.line) > 1 || r.rowBytes > 0 { // the CSV reader skips empty lines between rows
			r.rowBytes += len(r.line)
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

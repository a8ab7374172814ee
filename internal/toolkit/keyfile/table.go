package keyfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A table is what its first row says about a file of columns.
type table struct {
	key, size  int      // indexes; without sizes, both are the key's
	width      int      // the fields of every row, or 0 in a log, whose lines vary
	header     []string // nil if there is none
	spaced     bool     // split at white space, with no regard for quotes
	mayBeTitle bool     // the header has gaps, and no row has followed it yet
}

func (f Format) scanTable(lines *lineScanner, visit func(key, size string) error) error {
	rows, err := newRowReader(lines, f.Separator)
	if err != nil {
		return err
	}
	var t *table
	var lastKey string
	for {
		row, err := rows.next()
		switch {
		case errors.Is(err, io.EOF) && (lastKey == "Total" || lastKey == "TOTAL"):
			return fmt.Errorf("the last row, %q, looks like a spreadsheet's sum; remove it", lastKey)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		if t == nil {
			t, err = f.newTable(row, rows.separator == ' ')
		}
		if err == nil && slices.Equal(row, t.header) { // files that were joined repeat it
			continue
		}
		if err == nil {
			lastKey, err = t.keyOf(row)
		}
		if err != nil {
			return fmt.Errorf("line %d %w: %s", lines.number, err, describeFields(row))
		}
		if err := visit(lastKey, row[t.size]); err != nil {
			return err
		}
	}
}

func (f Format) newTable(first []string, spaced bool) (*table, error) {
	key, named, err := findColumn(f.Key, first)
	t := &table{key: key, size: key, spaced: spaced}
	if err == nil && f.Size != "" {
		var sizeNamed bool
		t.size, sizeNamed, err = findColumn(f.Size, first)
		named = named || sizeNamed
	}
	switch {
	case err != nil:
		return nil, err
	case named && f.Header != nil && !*f.Header:
		return nil, errors.New("is no header under -header=false, so give columns by number")
	case named || f.Header != nil && *f.Header:
		t.header, t.mayBeTitle = slices.Clone(first), !named && slices.Contains(first, "")
	case f.Header == nil && mayBeHeader(first, key):
		return nil, errors.New("may be a header; give -header if it is, or -header=false if it is not")
	}
	if !spaced || t.header != nil {
		t.width = len(first)
	}
	return t, nil
}

// findColumn returns the index of a column that is given by its number, or by its name in any case.
func findColumn(column string, first []string) (index int, named bool, err error) {
	column = strings.TrimSpace(column)
	if number, err := strconv.Atoi(column); err == nil {
		if number < 1 || number > len(first) {
			return 0, false, fmt.Errorf("has no column %d", number)
		}
		return number - 1, false, nil
	}
	matches := func(name string) bool { return strings.EqualFold(name, column) }
	switch index = slices.IndexFunc(first, matches); {
	case index < 0:
		return 0, true, fmt.Errorf("has no column named %q", column)
	case slices.ContainsFunc(first[index+1:], matches):
		return 0, true, fmt.Errorf("has two columns named %q, so give a number", column)
	}
	return index, true, nil
}

var columnName = regexp.MustCompile(`^$|^[\pL_#@]`)

// mayBeHeader reports whether all fields start as names do, and the key's has no digit.
func mayBeHeader(row []string, key int) bool {
	return !strings.ContainsAny(row[key], "0123456789") &&
		!slices.ContainsFunc(row, func(field string) bool { return !columnName.MatchString(field) })
}

// keyOf refuses a row in which the columns may have slipped.
func (t *table) keyOf(row []string) (string, error) {
	switch {
	case t.width > 0 && len(row) != t.width:
		return "", fmt.Errorf("has %d fields, but the first line has %d", len(row), t.width)
	case len(row) <= max(t.key, t.size):
		return "", fmt.Errorf("has no column %d", max(t.key, t.size)+1)
	case t.mayBeTitle && mayBeHeader(row, t.key):
		return "", errors.New("may be the header, under a title; remove the title, or give the column by name")
	}
	t.mayBeTitle = false
	key := row[t.key]
	if !t.spaced {
		return key, nil
	}
	if strings.HasPrefix(key, `"`) != strings.HasSuffix(key, `"`) {
		return "", fmt.Errorf("has only a part of a quoted text in column %d", t.key+1)
	}
	return strings.Trim(key, `"`), nil
}

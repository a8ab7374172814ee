package keyfile

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"strings"
)

// maxFieldsShown keeps an error short.
const maxFieldsShown = 20

// separators lists what may stand between columns.
var separators = []struct {
	char rune
	name string
}{{'\t', "tab"}, {',', "comma"}, {';', "semicolon"}, {'|', "pipe"}, {' ', "space"}}

// isSeparator is indexed by byte, since every byte of a plain key file is tested.
var isSeparator = func() (is [256]bool) {
	for _, s := range separators {
		is[s.char] = true
	}
	return is
}()

func newCSVReader(text io.Reader, separator rune) *csv.Reader {
	r := csv.NewReader(text)
	r.Comma, r.ReuseRecord, r.FieldsPerRecord = separator, true, -1
	// Tab-separated files seldom escape their quotes, and trimming would eat their empty fields.
	r.LazyQuotes, r.TrimLeadingSpace = separator == '\t', separator != '\t'
	return r
}

// splitLine returns nothing for a line that is not valid with the separator.
func splitLine(line string, separator rune) []string {
	if separator == ' ' {
		return strings.Fields(line)
	}
	fields, err := newCSVReader(strings.NewReader(line), separator).Read()
	if err != nil {
		return nil
	}
	return fields
}

// separatorsOf returns the separators that may be the line's, which are none for a single column.
// A tab outranks the others, and a space counts only if nothing else does.
func separatorsOf(line string) (found []rune) {
	for _, s := range separators {
		if s.char == ' ' && (len(found) > 0 || strings.HasPrefix(line, `"`) && len(splitLine(line, ',')) == 1) {
			break
		}
		if len(splitLine(line, s.char)) > 1 {
			if found = append(found, s.char); s.char == '\t' {
				break
			}
		}
	}
	return found
}

// describeLine shows the fields of a line as -key-column would find them.
func describeLine(line string) string {
	var object jsonObject
	if json.Unmarshal([]byte(line), &object) == nil {
		return object.describe()
	}
	fields := splitLine(line, append(separatorsOf(line), ',')[0])
	if fields == nil {
		fields = []string{line}
	}
	return describeFields(fields)
}

func describeFields(fields []string) string {
	var shown []string
	for i, field := range fields[:min(len(fields), maxFieldsShown)] {
		shown = append(shown, fmt.Sprintf("%d=%.40q", i+1, field))
	}
	if len(fields) > maxFieldsShown {
		shown = append(shown, "...")
	}
	return strings.Join(shown, " ")
}

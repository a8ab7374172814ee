package main

import (
	"encoding/hex"
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

type flushWriter interface {
	io.Writer
	Flush() error
}

// A locationPrinter writes a table with a header, or a JSON array.
type locationPrinter struct {
	out     flushWriter
	json    bool
	eager   bool // someone is typing the keys, so every line is flushed
	started bool
	line    []byte
}

func (p *locationPrinter) print(l location) error {
	if p.json {
		p.line = p.appendJSON(p.line[:0], l)
	} else {
		p.line = p.appendRow(p.line[:0], l)
	}
	p.started = true
	_, err := p.out.Write(p.line)
	if err == nil && p.eager {
		return p.out.Flush()
	}
	return err
}

// finish leaves the array open after a failure, so that it cannot pass for complete.
func (p *locationPrinter) finish(err error) error {
	if err == nil && p.json {
		_, err = io.WriteString(p.out, "\n]\n")
	}
	if flushErr := p.out.Flush(); err == nil {
		return flushErr
	}
	return err
}

func (p *locationPrinter) appendRow(b []byte, l location) []byte {
	if !p.started {
		b = append(b, "KEY\tNODE\tHASHED\tPARTITION\n"...)
	}
	for _, text := range [...]string{l.key, l.node, l.hashed} {
		if isPlain(text) || needsNoQuotes(text) {
			b = append(append(b, text...), '\t')
		} else {
			b = append(strconv.AppendQuote(b, text), '\t')
		}
	}
	if l.partition < 0 {
		return append(b, "-\n"...)
	}
	return append(strconv.AppendInt(b, int64(l.partition), 10), '\n')
}

// needsNoQuotes reports whether text, as it is, makes one unmistakable cell.
func needsNoQuotes(text string) bool {
	return text != "" && text[0] != '"' && text == strings.TrimSpace(text) && utf8.ValidString(text) &&
		!strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) })
}

// isPlain is the fast test for text that no format has to escape.
func isPlain(text string) bool {
	for i := range len(text) {
		if c := text[i]; c <= ' ' || c > '~' || c == '"' || c == '\\' {
			return false
		}
	}
	return text != ""
}

func (p *locationPrinter) appendJSON(b []byte, l location) []byte {
	opening := ",\n"
	if !p.started {
		opening = "[\n"
	}
	b = appendJSONString(append(append(b, opening...), `{"key":`...), l.key)
	if !utf8.ValidString(l.key) { // which a JSON string cannot hold
		b = appendJSONString(append(b, `,"key_hex":`...), hex.EncodeToString([]byte(l.key)))
	}
	b = appendJSONString(append(b, `,"node":`...), l.node)
	b = appendJSONString(append(b, `,"hashed":`...), l.hashed)
	if b = append(b, `,"partition":`...); l.partition < 0 {
		return append(b, "null}"...)
	}
	return append(strconv.AppendInt(b, int64(l.partition), 10), '}')
}

func appendJSONString(b []byte, text string) []byte {
	if isPlain(text) {
		return append(append(append(b, '"'), text...), '"')
	}
	quoted, _ := json.Marshal(text) // a string cannot fail
	return append(b, quoted...)
}

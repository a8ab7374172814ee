package main

import (
	"bufio"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/shardcache/shardcache/internal/toolkit/keyfile"
	"github.com/shardcache/shardcache/strategies"
)

func setupLocate(flags *flag.FlagSet) action {
	nodeList := flags.String("nodes", "", "the `list` of nodes: "+nodeListHelp)
	strategy := strategyFlag(flags)
	downList := flags.String("down", "", "a `list` of nodes that are down, whose keys others take over")
	keyPath := flags.String("keys", "", "a `file` with one key a line, plain or gzipped (default standard input, if there are no arguments)")
	asJSON := flags.Bool("json", false, "print a JSON array")

	return func(ctx context.Context, std streams, keys []string) error {
		if len(keys) > 0 && *keyPath != "" {
			return usagef("give keys as arguments or in -keys, not both")
		}
		for _, list := range []string{*nodeList, *downList} {
			if len(keys) > 0 && strings.HasSuffix(list, ",") {
				return usagef("a list ends in a comma, so the rest of it would be taken for keys; write it without spaces, or in quotes")
			}
		}
		nodes, err := readNodes(ctx, "nodes", *nodeList)
		if err != nil {
			return err
		}
		l := locator{nodes: nodes}
		if l.placement, err = strategies.New(strategy.Strategy, nodes); err != nil {
			return usageError{err}
		}
		if l.up, err = nodesUp(ctx, nodes, *downList); err != nil {
			return usagef("-down: %w", err)
		}

		// Arguments are few, so their columns can wait to be lined up. A file's
		// keys stream through.
		var out flushWriter = bufio.NewWriterSize(std.out, 64<<10)
		if len(keys) > 0 && !*asJSON {
			out = tabwriter.NewWriter(std.out, 0, 0, 2, ' ', 0)
		}
		printer := locationPrinter{out: out, json: *asJSON, eager: len(keys) == 0 && *keyPath == "" && isTyped(std.in)}
		if len(keys) > 0 {
			for _, key := range keys {
				err = errors.Join(err, printer.print(l.locate(key)))
			}
		} else {
			if *keyPath == "" {
				*keyPath = keyfile.Stdin
			}
			err = keyfile.Each(ctx, *keyPath, std.in, func(key []byte) error { return printer.print(l.locate(string(key))) })
		}
		return printer.finish(err)
	}
}

func nodesUp(ctx context.Context, nodes []strategies.Node, downList string) ([]bool, error) {
	up := slices.Repeat([]bool{true}, len(nodes))
	if downList == "" {
		return up, nil
	}
	down, err := readList(ctx, downList)
	if err != nil {
		return nil, err
	}
	for _, name := range down {
		i := slices.IndexFunc(nodes, func(node strategies.Node) bool { return node.Name == name })
		if i < 0 {
			return nil, errors.New(strconv.Quote(name) + " is not in -nodes")
		}
		up[i] = false
	}
	if !slices.Contains(up, true) {
		return nil, errors.New("no node is left up")
	}
	return up, nil
}

func isTyped(input io.Reader) bool {
	file, ok := input.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

type locator struct {
	placement *strategies.Placement
	nodes     []strategies.Node
	up        []bool
	above     []int
}

type location struct {
	key, node, hashed string
	partition         int // -1 if there is none
}

func (l *locator) locate(key string) location {
	found := l.placement.Locate(key)
	if !l.up[found.Node] {
		found.Node, l.above = l.placement.Route(key, l.up, l.above[:0])
	}
	return location{key, l.nodes[found.Node].Name, found.Hashed, found.Partition}
}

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

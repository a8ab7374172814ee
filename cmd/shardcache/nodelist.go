package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/shardcache/shardcache/internal/toolkit/keyfile"
	"github.com/shardcache/shardcache/strategies"
)

const nodeListHelp = "NAME or NAME=WEIGHT, with commas between; @FILE, with one a line; or a count N, for 0 to N-1"

// readList returns the entries of a flag's value: a list with commas or
// semicolons, or "@FILE" for such lists in a file, where "#" starts a comment.
func readList(ctx context.Context, value string) ([]string, error) {
	var entries []string
	add := func(line string) error {
		for entry := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(",;\r\n", r) }) {
			if entry = unquoted(entry); entry != "" {
				entries = append(entries, entry)
			}
		}
		if len(entries) > strategies.MaxNodes {
			return fmt.Errorf("the list has more than %d entries", strategies.MaxNodes)
		}
		return nil
	}
	var err error
	path, isFile := strings.CutPrefix(value, "@")
	switch {
	case !isFile:
		err = add(value)
		if info, statErr := os.Stat(value); statErr == nil && info.Mode().IsRegular() && strings.ContainsAny(value, `./\`) {
			err = fmt.Errorf("%s is a file; write @%[1]s to read the list from it", value)
		}
	case path == "":
		err = errors.New("write a file's name straight after @")
	case path == keyfile.Stdin:
		err = errors.New("a list cannot come from standard input")
	default:
		err = keyfile.Each(ctx, path, nil, func(line []byte) error { return add(comment.ReplaceAllString(string(line), "")) })
	}
	if len(entries) == 0 && (err == nil || errors.Is(err, keyfile.ErrNoKeys)) {
		err = errors.New("the list is empty")
		if isFile {
			err = fmt.Errorf("%s: %w", path, err)
		}
	}
	return entries, err
}

var (
	comment        = regexp.MustCompile(`(^|\s)#.*`)
	hostPortWeight = regexp.MustCompile(`^([^:]+:\d+):(\d+)$`)
)

// unquoted drops the spaces and quotes around a word.
func unquoted(word string) string {
	word = strings.TrimSpace(word)
	if n := len(word); n >= 2 && word[0] == word[n-1] && strings.IndexByte(`"'`, word[0]) >= 0 && strings.Count(word, word[:1]) == 2 {
		return strings.TrimSpace(word[1 : n-1])
	}
	return word
}

// readNodes reads the value of the flag with the given name, as nodeListHelp
// describes it. A misread name would silently move keys, so whatever could be
// meant in two ways is refused.
func readNodes(ctx context.Context, name, value string) ([]strategies.Node, error) {
	if value == "" {
		return nil, usagef("-%s is required: %s", name, nodeListHelp)
	}
	nodes, err := parseNodes(ctx, value)
	if err != nil {
		return nil, usagef("-%s: %w", name, err)
	}
	return nodes, nil
}

func parseNodes(ctx context.Context, value string) ([]strategies.Node, error) {
	if count, err := strconv.Atoi(strings.TrimSpace(value)); err == nil {
		if count < 1 || count > strategies.MaxNodes {
			return nil, fmt.Errorf("the count is %d; want 1 to %d", count, strategies.MaxNodes)
		}
		nodes := make([]strategies.Node, count)
		for i := range nodes {
			nodes[i].Name = strconv.Itoa(i)
		}
		return nodes, nil
	}
	entries, err := readList(ctx, value)
	if err != nil {
		return nil, err
	}
	named := slices.ContainsFunc(entries, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !isNumber(unquoted(name))
	})
	nodes := make([]strategies.Node, len(entries))
	for i, entry := range entries {
		if named && isNumber(entry) {
			return nil, fmt.Errorf("%q could be a weight or a name; write NAME=%[2]s for a weight, or %[2]s=1 for a node", entry, entry)
		}
		if nodes[i], err = parseNode(entry); err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

func isNumber(word string) bool { return word != "" && strings.Trim(word, "0123456789") == "" }

func parseNode(entry string) (node strategies.Node, err error) {
	name, weight, hasWeight := strings.Cut(entry, "=")
	node.Name = unquoted(name)
	unclear := func(r rune) bool { return r == ' ' || r == '"' || r == '\'' || !unicode.IsPrint(r) }
	switch {
	case strings.Contains(entry, "://") && strings.Contains(entry, "@"):
		return node, errors.New("an entry is a URL with credentials; placement needs only the nodes' names")
	case !utf8.ValidString(entry):
		return node, fmt.Errorf("%.60q is not UTF-8 text", entry)
	case strings.ContainsFunc(node.Name, unclear):
		return node, fmt.Errorf("%.60q holds a space, a quote or an unseen character; write NAME or NAME=WEIGHT, with commas or line breaks between", entry)
	case hostPortWeight.MatchString(node.Name):
		return node, fmt.Errorf("%q seems to end in a weight; write %s", node.Name, hostPortWeight.ReplaceAllString(node.Name, "$1=$2"))
	case hasWeight:
		// Zero would be read as the default, not as "no keys".
		if node.Weight, err = strconv.Atoi(unquoted(weight)); err != nil || node.Weight < 1 {
			return node, fmt.Errorf("the weight in %.60q must be a whole number from 1 to %d", entry, strategies.MaxWeight)
		}
	}
	return node, nil
}

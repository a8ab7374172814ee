package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/shardcache/shardcache/internal/toolkit/keyfile"
	"github.com/shardcache/shardcache/strategies"
)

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
		err = keyfile.Lines(ctx, path, func(line string) error { return add(comment.ReplaceAllString(line, "")) })
	}
	if len(entries) == 0 && err == nil {
		err = errors.New("the list is empty")
		if isFile {
			err = fmt.Errorf("%s: %w", path, err)
		}
	}
	return entries, err
}

var comment = regexp.MustCompile(`(^|\s)#.*`)

// unquoted drops the spaces and quotes around a word.
func unquoted(word string) string {
	word = strings.TrimSpace(word)
	if n := len(word); n >= 2 && word[0] == word[n-1] && strings.IndexByte(`"'`, word[0]) >= 0 && strings.Count(word, word[:1]) == 2 {
		return strings.TrimSpace(word[1 : n-1])
	}
	return word
}

package main

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/strategies"
)

var (
	// address matches what is meant as an address. The backend judges whether it is a good one.
	address = regexp.MustCompile(`:/|:\d|^\[`)
	// hostAlone matches a host that the backend would name with the port 6379, and twemproxy might not.
	hostAlone = regexp.MustCompile(`(?i)^(localhost|\d+(\.\d+){3}|[\w.-]+\.[a-z]{2,})$`)
	// twemproxyServer matches "host:port:weight name" and "/socket:weight name", perhaps
	// as items of a YAML list. The name is optional.
	twemproxyServer = regexp.MustCompile(`^(?:-\s+)?["']?(?:([^\s:=/@"']+):(\d+)|(/[^\s:=]+)):(\d+)(?:\s+([^\s"']+))?["']?$`)
)

// parseEntry reads one entry of a node list, in any of these forms:
//
//	NAME            ADDRESS           NAME=ADDRESS
//	NAME=WEIGHT     ADDRESS=WEIGHT    NAME=WEIGHT=ADDRESS
//	a server's line from a twemproxy pool
//
// Its errors quote no address, since one may hold a password.
func parseEntry(entry string) (node redisbackend.Node, err error) {
	parts, err := splitEntry(entry)
	if err != nil {
		return node, err
	}
	node = redisbackend.Node{Name: parts.name, URL: parts.address}
	if node.URL != "" {
		if node.Name, err = node.PlacementName(); err != nil {
			return node, fmt.Errorf("its address: %w", err)
		}
	}
	if err := checkName(node.Name); err != nil {
		return node, err
	}
	if parts.weight != "" {
		// Zero would be read as the default, not as "no keys".
		if node.Weight, err = strconv.Atoi(parts.weight); err != nil || node.Weight < 1 {
			return node, fmt.Errorf("the weight of %.60q must be a whole number from 1 to %d, and an address needs its port", node.Name, strategies.MaxWeight)
		}
	}
	return node, nil
}

// entryParts are an entry's texts. Any may be empty.
type entryParts struct{ name, weight, address string }

func splitEntry(entry string) (entryParts, error) {
	if match := twemproxyServer.FindStringSubmatch(entry); match != nil {
		return twemproxyParts(match[1], match[2], match[3], match[4], match[5]), nil
	}
	words := splitAtEquals(entry)
	first, last := words[0], words[len(words)-1]
	switch {
	case len(words) > 3 || len(words) == 3 && !address.MatchString(last) || first == "" || last == "":
		return entryParts{}, errors.New("write NAME, ADDRESS, either with =WEIGHT, NAME=ADDRESS or NAME=WEIGHT=ADDRESS")
	case len(words) == 3:
		return entryParts{name: first, weight: cmp.Or(words[1], "none"), address: last}, nil
	case len(words) == 2 && address.MatchString(last):
		return entryParts{name: first, address: last}, nil
	}
	var weight string
	if len(words) == 2 {
		weight = last
	}
	switch {
	case address.MatchString(first):
		return entryParts{address: first, weight: weight}, nil
	case hostAlone.MatchString(first):
		return entryParts{}, fmt.Errorf("%.60q could be a host or a name; write %.60[1]s:6379 for the address, or NAME=ADDRESS for a name", first)
	case strings.HasPrefix(first, "/"):
		return entryParts{}, errors.New("write a socket as unix:///path, or as twemproxy's /path:WEIGHT")
	case strings.HasSuffix(first, ":"):
		return entryParts{}, fmt.Errorf("%.60q ends in a colon; list only the nodes", first)
	}
	return entryParts{name: first, weight: weight}, nil
}

// splitAtEquals cuts an entry at each "=", until a URL with a login or a query
// begins. Such a URL may hold "=" itself, and runs to the end.
func splitAtEquals(entry string) (words []string) {
	for {
		word, rest, found := strings.Cut(entry, "=")
		if !found || strings.Contains(word, ":/") && !endsURL(word, rest) {
			return append(words, unquoted(entry))
		}
		words, entry = append(words, unquoted(word)), rest
	}
}

// endsURL reports whether the "=" between word and rest is no part of the URL in word.
// Clients such as redis-rb name a node by a URL, and its address may then follow.
func endsURL(word, rest string) bool {
	if strings.ContainsAny(word, "@?") {
		return false
	}
	beforeAt, _, hasLogin := strings.Cut(rest, "@")
	_, err := redisbackend.Node{URL: unquoted(word)}.PlacementName()
	return err == nil && (!hasLogin || strings.Contains(beforeAt, "://"))
}

// twemproxyParts names a server as twemproxy does, since its placement hashes that name.
func twemproxyParts(host, port, socket, weight, name string) entryParts {
	const memcachedPort = "11211"
	switch {
	case socket != "":
		return entryParts{cmp.Or(name, socket+":"), weight, "unix://" + socket}
	case port == memcachedPort:
		name = cmp.Or(name, host)
	}
	return entryParts{cmp.Or(name, host+":"+port), weight, host + ":" + port}
}

func checkName(name string) error {
	unclear := func(r rune) bool { return strings.ContainsRune(" \"'`", r) || !unicode.IsPrint(r) }
	switch {
	case !utf8.ValidString(name):
		return fmt.Errorf("%.60q is not UTF-8 text", name)
	case strings.ContainsFunc(name, unclear):
		return fmt.Errorf("%.60q holds a space, a quote or an unseen character; write NAME or NAME=WEIGHT, with commas or line breaks between", name)
	}
	return nil
}

func isNumber(word string) bool { return word != "" && strings.Trim(word, "0123456789") == "" }

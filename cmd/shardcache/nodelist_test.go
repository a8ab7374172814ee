package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/strategies"
)

func fileWith(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "list.txt")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestNodeListsAsPeopleWriteThem(t *testing.T) {
	want := []strategies.Node{{Name: "a"}, {Name: "10.0.0.1:6379", Weight: 2}, {Name: "C"}}
	for _, value := range []string{
		"a,10.0.0.1:6379=2,C",
		" a , 10.0.0.1:6379 = 2;\n'C',",
		"@" + fileWith(t, "\ufeff# the fleet\r\n\r\na\r\n\"10.0.0.1:6379=2\" # big, new\r\n\tC"),
	} {
		nodes, err := readNodes(t.Context(), "nodes", value)
		require.NoError(t, err, value)
		assert.Equal(t, want, nodes, value)
	}
	for _, value := range []string{"2", "0,1"} {
		nodes, err := readNodes(t.Context(), "nodes", value)
		require.NoError(t, err)
		assert.Equal(t, []strategies.Node{{Name: "0"}, {Name: "1"}}, nodes)
	}
}

func TestUnclearNodeListsAreRefused(t *testing.T) {
	for value, want := range map[string]string{
		"":                          "-nodes is required",
		" , ":                       "the list is empty",
		"0":                         "the count is 0",
		"a b":                       "holds a space",
		"a\u200b":                   "unseen character",
		"caf\xe9":                   "not UTF-8",
		"a,2,b,1":                   "could be a weight or a name",
		"a=0":                       "whole number from 1",
		"a=1.5":                     "whole number from 1",
		"host:6379:0":               "whole number from 1",
		"/run/a.sock":               "unix:///",
		"10.0.0.1,10.0.0.2":         "write 10.0.0.1:6379",
		"cache.internal=2":          "write cache.internal:6379",
		"servers:":                  "ends in a colon",
		"a=h:1=2":                   "NAME=WEIGHT=ADDRESS",
		"a=1=h:1,a=2=h:2":           "two weights",
		"redis://u:secret@h:1=2":    "malformed",
		"redis://u:secret=x://@h":   "malformed",
		"redis://u:x,secret y@h":    "%2C",
		"@-":                        "standard input",
		"@no-such-file":             "no-such-file",
		"@" + fileWith(t, "#"):      "the list is empty",
		fileWith(t, "a"):            "is a file; write @",
		strings.Repeat("a,", 70000): "more than 65536 entries",
	} {
		_, err := readNodes(t.Context(), "nodes", value)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestStrategyFromFile(t *testing.T) {
	var value strategyValue
	require.NoError(t, value.Set("@"+fileWith(t, "\ufeffRange(\r\n  user:0-9 = a,\r\n)\r\n")))
	assert.Equal(t, "range(user:0-9=a)", value.String())
	assert.ErrorContains(t, value.Set("@"+fileWith(t, "j\x00u\x00")), "not UTF-8")
}

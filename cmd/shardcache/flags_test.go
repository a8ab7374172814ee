package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSlipsOnTheCommandLineAreNamed(t *testing.T) {
	const login = "redis://user:secret@127.0.0.1:1"
	empty := fileWith(t, "\r\n")
	for want, args := range map[string][]string{
		empty + ": the list is empty":  {"locate", "-nodes", "@" + empty, "k"},
		"a file's name straight after": {"locate", "-nodes", "@", "k"},
		`"b," could be a key`:          {"locate", "-nodes", "a,", "b,", "c", "k"},
		"-nodes is given twice":        {"status", "-nodes", login, "-nodes", login},
		"write a list without spaces":  {"status", "-nodes", login + ",", login},
		"-keys is empty":               {"plan", "-from", "a", "-keys", ""},
		"-to is empty":                 {"plan", "-from", "a", "-to", ""},
	} {
		got := runCLI(t.Context(), "", args...)
		assert.Equal(t, exitUsage, got.code, want)
		assert.Contains(t, got.stderr, want)
		assert.NotContains(t, got.stderr, "secret")
		assert.Empty(t, got.stdout, want)
	}
}

func TestSampleTakesASuffixAndAnEmptyPrefix(t *testing.T) {
	got := runCLI(t.Context(), "", "plan", "-from", "a", "-sample", "2k", "-prefix", "")
	assert.Contains(t, got.stdout, `from "0" to "1999"`)
}

func TestVersion(t *testing.T) {
	assert.Regexp(t, `^shardcache \S+ go`, runCLI(t.Context(), "", "version").stdout)
}

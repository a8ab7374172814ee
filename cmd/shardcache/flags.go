package main

import (
	"errors"
	"flag"
	"strings"
	"time"

	"github.com/shardcache/shardcache/internal/toolkit/keyfile"
)

// A strictText is a string flag that notes two slips that would pass unseen: a second
// value, which replaces the first, and an empty one, as from an unset shell variable.
// Set does not return them, since the flag package would quote the value, password and all.
type strictText struct {
	flag.Value
	name              string
	mayBeEmpty, given bool
	slip              *error
	next              string // the argument straight after the value, if that is no flag
}

// watchTexts makes all string flags strict, and has them report to slip.
func watchTexts(flags *flag.FlagSet, slip *error) (texts []*strictText) {
	flags.VisitAll(func(f *flag.Flag) {
		if getter, ok := f.Value.(flag.Getter); ok {
			if _, ok := getter.Get().(string); ok {
				text := &strictText{Value: f.Value, name: f.Name, mayBeEmpty: f.DefValue != "", slip: slip}
				f.Value, texts = text, append(texts, text)
			}
		}
	})
	return texts
}

func (t *strictText) Set(text string) error {
	if t.given {
		*t.slip = usagef("-%s is given twice; a list goes in one value, with commas between", t.name)
	} else if text == "" && !t.mayBeEmpty {
		*t.slip = usagef("-%s is empty; give it a value, or leave it out", t.name)
	}
	t.given = true
	return t.Value.Set(text)
}

// endsArgs reports whether args end in this flag, as "-name value" or "-name=value".
func (t *strictText) endsArgs(args []string) bool {
	last := len(args) - 1
	return last >= 0 && strings.TrimLeft(args[last], "-") == t.name+"="+t.String() ||
		last >= 1 && strings.TrimLeft(args[last-1], "-") == t.name && args[last] == t.String()
}

// wordAfter returns a string flag's value, and the argument straight after it, if any.
func wordAfter(flags *flag.FlagSet, name string) (value, next string) {
	text := flags.Lookup(name).Value.(*strictText)
	return text.String(), text.next
}

// checkKeyFormat refuses flags about a key file that contradict each other, or that no file would use.
func checkKeyFormat(format keyfile.Format, readsFile bool, needed string) error {
	if !readsFile && format != (keyfile.Format{}) {
		return usagef("the flags for columns need %s", needed)
	}
	if err := format.Check(); err != nil {
		return usageError{err}
	}
	return nil
}

// A duration is a flag like flag.Duration, whose error says what is wrong with the text.
type duration time.Duration

func (d *duration) String() string { return time.Duration(*d).String() }

func (d *duration) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if err != nil {
		return errors.New("want a number with a unit, such as 10s or 500ms")
	}
	*d = duration(parsed)
	return nil
}

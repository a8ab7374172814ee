package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/shardcache/shardcache/strategies"
)

// A strategyValue is a flag that holds a strategy's text form, or "@FILE" with
// one. Its Strategy is nil, which means rendezvous, until it is set.
type strategyValue struct{ strategies.Strategy }

// strategyFlag declares -strategy.
func strategyFlag(flags *flag.FlagSet) *strategyValue {
	value := new(strategyValue)
	flags.Var(value, "strategy", "the strategy's `text`, such as 'twemproxy-ketama(hash=md5,tag={})', or @FILE (default rendezvous)\nnames: "+
		strings.Join(strategies.Names(), ", ")+", range")
	return value
}

func (v *strategyValue) String() string {
	text, _ := strategies.Format(v.Strategy)
	return text
}

func (v *strategyValue) Set(text string) (err error) {
	if path, isFile := strings.CutPrefix(text, "@"); isFile {
		if text, err = readStrategyFile(path); err != nil {
			return err
		}
	}
	v.Strategy, err = strategies.Parse(text)
	return err
}

func readStrategyFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	// Parse refuses whatever is longer than its limit.
	data, err := io.ReadAll(io.LimitReader(file, strategies.MaxTextLength+int64(len(byteOrderMark))+1))
	if err == nil && (!utf8.Valid(data) || slices.Contains(data, 0)) {
		err = fmt.Errorf("%s is not UTF-8 text", path)
	}
	return strings.TrimPrefix(string(data), byteOrderMark), err
}

const byteOrderMark = "\ufeff"

// Package server asks the benchmarks' Redis servers about themselves.
package server

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/shardcache/shardcache/bench/internal/report"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

// Info is a reply to INFO.
type Info string

// Ask returns the server's INFO.
func Ask(ctx context.Context, s *redisproc.Server) (Info, error) {
	reply, err := s.DoAs(ctx, "", "", "INFO")
	text, _ := reply.(string)
	return Info(text), err
}

func (i Info) field(name string) string {
	_, rest, _ := strings.Cut(string(i), "\n"+name+":")
	text, _, _ := strings.Cut(rest, "\r")
	return text
}

// Sum adds up numeric fields.
func (i Info) Sum(names ...string) (sum float64) {
	for _, name := range names {
		number, _ := strconv.ParseFloat(i.field(name), 64)
		sum += number
	}
	return sum
}

// Conditions is [report.Machine] with the version of the servers.
func Conditions(ctx context.Context) (string, error) {
	s, err := redisproc.Start()
	if err != nil {
		return "", err
	}
	info, err := Ask(ctx, s)
	version := "Redis " + info.field("redis_version")
	if valkey := info.field("valkey_version"); valkey != "" {
		version = "Valkey " + valkey
	}
	return fmt.Sprintf("%s, %s on loopback", report.Machine(), version), errors.Join(err, s.Close())
}

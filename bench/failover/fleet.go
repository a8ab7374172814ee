package main

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/strategies"
)

const fleetSize = 3

var value = strings.Repeat("v", 128)

// A fleet is servers, and the clients made for them.
type fleet struct {
	servers   redisproc.Fleet
	nodes     []redisbackend.Node
	placement *strategies.Placement
	backends  []*redisbackend.Backend
}

// withFleet runs use on new servers, and ends everything afterwards.
func withFleet(use func(*fleet) error) (err error) {
	var f fleet
	if f.servers, err = redisproc.StartFleet(fleetSize); err != nil {
		return err
	}
	defer func() {
		for _, backend := range f.backends {
			err = errors.Join(err, backend.Close())
		}
		err = errors.Join(err, f.servers.Close())
	}()
	var named []strategies.Node
	for i, server := range f.servers {
		f.nodes = append(f.nodes, redisbackend.Node{Name: strconv.Itoa(i), URL: server.URL()})
		named = append(named, strategies.Node{Name: strconv.Itoa(i)})
	}
	if f.placement, err = strategies.New(nil, named); err != nil {
		return err
	}
	return use(&f)
}

type cache = shardcache.Cache[string, string]

func (f *fleet) connect(ctx context.Context) (*cache, error) {
	backend, err := redisbackend.New(ctx, redisbackend.Options{Nodes: f.nodes, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	f.backends = append(f.backends, backend)
	return shardcache.New(shardcache.Options[string, string]{Remote: backend, Name: "bench", TTL: time.Hour})
}

// keys returns some keys of one node, and some of the others.
func (f *fleet) keys(prefix string, node int) (its, others []string) {
	for i := range 900 {
		if key := prefix + strconv.Itoa(i); f.placement.Owner(key) == node {
			its = append(its, key)
		} else {
			others = append(others, key)
		}
	}
	return its, others
}

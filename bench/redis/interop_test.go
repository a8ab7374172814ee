package main

import (
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
)

func TestFixedModeAndRingShareKeys(t *testing.T) {
	options := redisbackend.Options{Mode: redisbackend.Fixed}
	var addrs []string
	for i, server := range redistest.StartMany(t, 4) {
		addrs = append(addrs, server.Addr())
		options.Nodes = append(options.Nodes, redisbackend.Node{Name: strconv.Itoa(i), URL: server.Addr()})
	}
	ring, err := dial[string](t.Context(), "ring", addrs)
	require.NoError(t, err)
	defer ring.Close()
	backend, err := redisbackend.New(t.Context(), options)
	require.NoError(t, err)
	defer backend.Close()
	cache, err := shardcache.New(shardcache.Options[string, string]{Remote: backend})
	require.NoError(t, err)
	defer cache.Close()

	for round, pair := range [][2]client[string]{{ring, cache}, {cache, ring}} {
		want := map[string]string{}
		for i := range 300 {
			want["key"+strconv.Itoa(i)], want["{"+strconv.Itoa(i%30)+"}"+strconv.Itoa(i)] = strconv.Itoa(round), strconv.Itoa(round+i)
		}
		require.NoError(t, pair[0].SetMany(t.Context(), want))
		got, err := pair[1].GetMany(t.Context(), slices.Collect(maps.Keys(want)))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
)

func TestEveryClientReadsWhatItWrote(t *testing.T) {
	checkClients(t, append([]string{"fixed"}, peerClients...), redistest.StartMany(t, 2))
	checkClients(t, urlClients, []*redistest.Server{redistest.StartService(t, redistest.Endpoint).Primary})
	checkClients(t, clusterClients, redistest.StartCluster(t, 2, 2))
}

func checkClients(t *testing.T, names []string, servers []*redistest.Server) {
	var addrs []string
	for _, server := range servers {
		addrs = append(addrs, server.Addr())
	}
	for _, name := range names {
		c, err := dial[account](t.Context(), name, addrs)
		require.NoError(t, err)
		want := map[string]account{name + "a": {ID: 1}, name + "b": {ID: 2}, name + "c": {ID: 3}}
		require.NoError(t, c.SetMany(t.Context(), want))
		got, err := c.GetMany(t.Context(), []string{name + "c", name + "a", name + "b"})
		assert.NoError(t, err)
		assert.Equal(t, want, got, name)

		require.NoError(t, c.Set(t.Context(), name+"a", account{ID: 4}))
		one, found, err := c.Get(t.Context(), name+"a")
		assert.NoError(t, err)
		assert.True(t, found)
		assert.Equal(t, account{ID: 4}, one, name)
		assert.NoError(t, c.Close())
	}
}

func TestRunPrintsTheChosenCells(t *testing.T) {
	redistest.Require(t)
	var out strings.Builder
	args := []string{"-cells", "^((get|update|load)/128B/1|bulk)$", "-clients", "fixed,Fixed", "-rounds", "1", "-duration", "200ms", "-keys", "100"}
	require.NoError(t, run(t.Context(), args, &out, io.Discard))
	for _, call := range []string{"get", "update", "load"} {
		assert.Regexp(t, `\| `+call+`/128B/1 +(\| +\d+\.\d+ ){5}\|`, out.String())
	}
	assert.Regexp(t, `\| fixed +\| +100 (\| +\d+\.\d+ ){6}\|`, out.String())
	assert.NotContains(t, out.String(), "set/")
}

func TestBadFlagsNameTheFlag(t *testing.T) {
	for flag, value := range map[string]string{"-cells": "nothing", "-clients": "other", "-rounds": "0", "-duration": "0s", "-keys": "1"} {
		assert.ErrorContains(t, run(t.Context(), []string{flag, value}, io.Discard, io.Discard), flag)
	}
}

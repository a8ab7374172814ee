package main

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
)

func TestStatusExplainsANodeUnderAnotherName(t *testing.T) {
	addr := redistest.Start(t).Addr()
	backend, err := redisbackend.New(t.Context(), redisbackend.Options{
		Nodes: []redisbackend.Node{{Name: "a", URL: addr}}, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	require.NoError(t, backend.Close())

	const hint = "call it by another name"
	assert.Contains(t, runCLI(t.Context(), "", "status", "-nodes", addr).stdout, hint)
	assert.NotContains(t, runCLI(t.Context(), "", "status", "-nodes", "a="+addr).stdout, hint)
}

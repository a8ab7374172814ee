package redisbackend_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
)

func TestACommitThatAProxyGivesUpOnIsUnavailable(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	proxy := redistest.StartProxy(t, []*redistest.Server{server})
	backend, err := redisbackend.New(t.Context(), redisbackend.Options{
		Mode: redisbackend.Proxy, Nodes: []redisbackend.Node{{URL: proxy.Addr()}}, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	defer backend.Close()
	cache, err := shardcache.New(shardcache.Options[string, int]{Remote: backend, Name: "counters"})
	require.NoError(t, err)
	defer cache.Close()

	err = cache.Update(t.Context(), []string{"a"}, func(tx *shardcache.Tx[string, int]) error {
		server.Kill()
		tx.Set("a", 1)
		return nil
	})
	assert.ErrorIs(t, err, redisbackend.ErrUnavailable)
	assert.ErrorContains(t, err, "may or may not have been made")
}

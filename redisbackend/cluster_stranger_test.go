package redisbackend_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
)

func TestClusterKeepsAskingForTheSlotsBesideASeedThatKnowsNone(t *testing.T) {
	t.Parallel()
	ours, removed := redistest.StartCluster(t, 1, 1)[0], redistest.StartCluster(t, 1, 1)[0]
	removed.Do("CLUSTER", "RESET") // as redis-cli does to a server that it takes out
	options := seededBy(ours)
	options.Nodes = append(options.Nodes, seededBy(removed).Nodes...)
	connect(t, options).set("k", "v")
	asked := calls(ours, "cluster slots")
	eventually(t, "the primary has had more turns", func() bool { return calls(ours, "cluster slots") >= asked+2 })
}

func TestClusterIgnoresASeedOfAnotherCluster(t *testing.T) {
	t.Parallel()
	ours, stranger := redistest.StartCluster(t, 1, 1)[0], redistest.StartCluster(t, 1, 1)[0]
	options := seededBy(ours)
	options.Nodes = append(options.Nodes, seededBy(stranger).Nodes...)
	_, err := redisbackend.New(t.Context(), options)
	require.ErrorContains(t, err, "another cluster")

	require.NoError(t, stranger.Pause())
	c := connect(t, options)
	c.set("k", "v")
	require.NoError(t, stranger.Resume())
	eventually(t, "the stranger has been asked for its slots again and again", func() bool {
		require.Equal(t, ours.Addr(), c.Status().Nodes[0].Addr)
		return calls(stranger, "cluster slots") > 10
	})
	assert.Equal(t, "v", c.get("k"))
}

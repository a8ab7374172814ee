package wire

import (
	"strings"
	"testing"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
)

func TestACommandThatAServerMightRefuseEarlyIsNotRecycled(t *testing.T) {
	var d Dialer
	endpoint, err := d.Parse("node", redistest.Start(t).URL())
	require.NoError(t, err)
	c, err := d.Dial(t.Context(), endpoint, DedicatedCapacity, nil)
	require.NoError(t, err)
	defer c.Close()

	large := strings.Repeat("v", minBulkLimit+1)
	for _, command := range []rueidis.Completed{c.Command("SET", "k", large), c.Script("return 1", []string{large})} {
		words := len(command.Commands())
		require.NoError(t, c.Client.Do(t.Context(), command).Error())
		assert.Equal(t, words, len(command.Commands()))
	}
}

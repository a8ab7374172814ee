package movement_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/toolkit/movement"
	"github.com/shardcache/shardcache/strategies"
)

func TestReport(t *testing.T) {
	place := func(text string, nodes ...strategies.Node) *strategies.Placement {
		s, err := strategies.Parse(text)
		require.NoError(t, err)
		p, err := strategies.New(s, nodes)
		require.NoError(t, err)
		return p
	}
	tally := movement.NewTally(
		place("range(1=a, 2-4=b)", strategies.Node{Name: "a"}, strategies.Node{Name: "b"}),
		place("range(1-2=c, 3-4=b)", strategies.Node{Name: "b"}, strategies.Node{Name: "c", Weight: 3}),
	)
	for _, key := range []string{"1", "2", "3", "4"} {
		tally.Add([]byte(key))
	}
	assert.Equal(t, movement.Report{
		Keys: 4, Moved: 0.5, Ideal: 0.75,
		Before: movement.Balance{Lightest: 0.5, Heaviest: 1.5, Nodes: []movement.Share{
			{Name: "a", Weight: 1, Share: 0.25, Ideal: 0.5}, {Name: "b", Weight: 1, Share: 0.75, Ideal: 0.5},
		}},
		After: movement.Balance{Lightest: 2.0 / 3, Heaviest: 2, Nodes: []movement.Share{
			{Name: "b", Weight: 1, Share: 0.5, Ideal: 0.25}, {Name: "c", Weight: 3, Share: 0.5, Ideal: 0.75},
		}},
	}, tally.Report())
}

package strategies_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/strategies"
)

func TestAPlacementThatLeavesANodeEmptyIsRefused(t *testing.T) {
	pair := []strategies.Node{{Name: "a"}, {Name: "b"}}
	lopsided := []strategies.Node{{Name: "a", Weight: strategies.MaxWeight}, {Name: "b"}}
	for _, c := range []struct {
		text   string
		nodes  []strategies.Node
		remedy string
	}{
		{"bounded(partitions=2)", pair, "raise partitions"},
		{"bounded(partitions=40,replicas=1,load=100)", numbered(30), "lower load"},
		{"presharded", lopsided, "weights"},
		{"cluster", lopsided, "weights"},
		{"presharded(partitions=4,0-3=a)", pair, "in the table"},
		{"cluster(0-16383=b)", pair, "in the table"},
		{"range(1-9=a,fallback=presharded(partitions=4,0-3=a))", pair, "in the table"},
	} {
		_, err := strategies.New(parse(t, c.text), c.nodes)
		assert.ErrorContains(t, err, "gets none of the", c.text)
		assert.ErrorContains(t, err, c.remedy, c.text)
	}
	_, err := place(t, parse(t, "presharded"), pair).Rebalance([]strategies.Node{lopsided[0], {Name: "c"}})
	assert.ErrorContains(t, err, `node "c" gets none`)

	// A range is keys too, and another tool's ring stays as that tool has it.
	place(t, parse(t, "range(1-9=b,fallback=presharded(partitions=4,0-3=a))"), pair)
	place(t, parse(t, "twemproxy-ketama"), lopsided)
}

func TestEveryHashThatAnErrorSuggestsIsTaken(t *testing.T) {
	for _, name := range []string{"twemproxy-ketama", "twemproxy-modula", "modulo", "presharded"} {
		_, err := strategies.Parse(name + "(hash=hsieh)")
		require.Error(t, err)
		_, suggested, found := strings.Cut(err.Error(), "want one of ")
		require.True(t, found, err)
		for hash := range strings.SplitSeq(suggested, ", ") {
			parse(t, name+"(hash="+hash+")")
		}
	}
}

package merge_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/shardcache/shardcache/redisbackend/internal/merge"
)

func TestFewCallersGoEarlyAndACrowdMerges(t *testing.T) {
	inBubble(t, merge.Limits{Items: 4, Bytes: 1000, Waiting: 100, Early: 1}, 1, func(t *testing.T, d *doubler) {
		sent := func(items ...int) [][]int {
			d.sent = nil
			d.results(d.add(items...))
			return d.sent
		}
		assert.Equal(t, [][]int{{1}, {2}, {3, 4}}, sent(1, 2, 3, 4))
		sent(make([]int, 50)...)
		assert.Equal(t, [][]int{{1}, {2, 3, 4}}, sent(1, 2, 3, 4))
		for range 200 {
			sent(1)
		}
		assert.Equal(t, [][]int{{1}, {2}, {3, 4}}, sent(1, 2, 3, 4))
	})
}

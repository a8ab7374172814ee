package engine

import (
	"strconv"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"

	"github.com/shardcache/shardcache/internal/table"
)

// Otherwise some shards would have their mutex on a line that every hit reads.
func TestAShardFillsWholeCacheLines(t *testing.T) {
	if strconv.IntSize < 64 {
		t.Skip("the padding is for 64 bits")
	}
	assert.Zero(t, unsafe.Sizeof(shard[int, int]{})%table.CacheLine)
}

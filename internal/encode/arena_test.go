package encode

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/store"
)

func TestALargeValueLeavesRoomForTheNext(t *testing.T) {
	codec, err := store.DefaultCodec[[]byte]()
	require.NoError(t, err)
	room, value := new(Arena), make([]byte, 3<<20)
	assert.Zero(t, testing.AllocsPerRun(3, func() {
		room.Reset()
		_, err = Value(codec, room, value)
	}))
	assert.NoError(t, err)
}

func TestSmallValuesDoNotPinALargeBlock(t *testing.T) {
	room := Borrow()
	room.take(3 << 20)
	for range maxWasted + 1 {
		room.take(100)
		room.Return()
		room = Borrow()
	}
	assert.LessOrEqual(t, cap(room.block), usualArenaBlock)
}

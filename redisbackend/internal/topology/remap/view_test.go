package remap

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend/internal/format"
)

// If a test in this file needs another constant, the format needs a new version.

func TestViewKeyIsPinned(t *testing.T) {
	assert.Equal(t, "sc1:default:view", newViewStore(nil, format.FleetPrefix("default")).key)
}

// goldenView holds a view with identity 9, in which node "a" is up.
const goldenView = "ABCDEFGHIJKLMNOP" + "00001800000000000005" + "\x84\x07\x09\x81\x85\xf4\x41a\x01\x07\x00\x80"

func TestViewFormatIsPinned(t *testing.T) {
	revision, record := parseView([]byte(goldenView))
	assert.Equal(t, "ABCDEFGHIJKLMNOP", revision)
	require.NotNil(t, record)
	// The term's time of zero has become that of the write, in nanoseconds.
	assert.Equal(t, "8407098185f4416101071b18fae27693b41388f6", hex.EncodeToString(record.Encode()))
}

func FuzzView(f *testing.F) {
	f.Add([]byte(goldenView))
	f.Fuzz(func(t *testing.T, data []byte) {
		revision, _ := parseView(data)
		require.Equal(t, string(data[:min(len(data), revisionSize)]), revision, "the script must find it, to replace it")
	})
}

// Package encode runs codecs over pooled buffers, and holds their output to the size limits.
package encode

import (
	"fmt"

	"github.com/shardcache/shardcache/store"
)

// Key returns bytes that are valid until room is reset or given back.
func Key[K comparable](codec store.KeyCodec[K], room *Arena, key K) ([]byte, error) {
	text, err := codec.AppendKey(room.spare(), key)
	if err != nil {
		return nil, fmt.Errorf("shardcache: %w", err)
	}
	room.take(len(text))
	return text, CheckSize("key", len(text), store.MaxKeySize)
}

// Value is Key for a value.
func Value[V any](codec store.Codec[V], room *Arena, value V) ([]byte, error) {
	data, err := codec.Append(room.spare(), value)
	if err != nil {
		return nil, fmt.Errorf("shardcache: cannot encode the value: %w", err)
	}
	room.take(len(data))
	return data, CheckSize("value", len(data), store.MaxValueSize)
}

// CheckSize returns an error that wraps store.ErrTooLarge if size is over limit.
func CheckSize(what string, size, limit int) error {
	if size > limit {
		return fmt.Errorf("shardcache: a %s of %d bytes is %w of %d", what, size, store.ErrTooLarge, limit)
	}
	return nil
}

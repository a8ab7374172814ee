package remote

import (
	"context"
	"errors"
)

// A Partition is the entries that one node holds.
type Partition[K comparable, V any] struct {
	Name string
	Scan func(ctx context.Context, visit func(K, V) bool) error
}

// Partitions divides the entries into parts that can be scanned at the same time.
func (c *Cache[K, V]) Partitions(ctx context.Context) ([]Partition[K, V], error) {
	stored, err := c.namespace.Partitions(ctx)
	if err != nil {
		return nil, err
	}
	partitions := make([]Partition[K, V], len(stored))
	for i, p := range stored {
		partitions[i] = Partition[K, V]{p.Name, func(ctx context.Context, visit func(K, V) bool) error {
			var failure error
			err := p.Scan(ctx, func(text string, data []byte) bool {
				if failure = c.entries.Err(); failure != nil {
					return false
				}
				key, ok := c.keyOf(text)
				if !ok {
					return true
				}
				value, found, err := c.decode(data)
				failure = err
				return err == nil && (!found || visit(key, value))
			})
			return errors.Join(err, failure)
		}}
	}
	return partitions, nil
}

// keyOf reports false for a text that is no key's, and so no entry of this cache.
func (c *Cache[K, V]) keyOf(text string) (K, bool) {
	key, err := c.config.KeyCodec.DecodeKey(text)
	if err != nil {
		return key, false
	}
	again, err := c.keyText(key)
	return key, err == nil && again == text
}

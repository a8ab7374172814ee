package remote

import (
	"context"

	"github.com/shardcache/shardcache/internal/encode"
	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/tags"
	"github.com/shardcache/shardcache/store"
)

// TellsTTLs reports whether Transact can set each cell's End.
func (c *Cache[K, V]) TellsTTLs() bool { return c.terms.TTLs }

// Transact is engine.Map.Transact in the store, which calls run again after a conflict.
func (c *Cache[K, V]) Transact(ctx context.Context, cells []engine.Cell[K, V], run func() error, removed *engine.Removals[K, V]) (err error) {
	texts := make([]string, len(cells))
	for i := range cells {
		if texts[i], err = c.begin(cells[i].Key); err != nil {
			return err
		}
	}
	defer func() {
		for i := range cells {
			if cells[i].Written {
				c.entries.Remove(cells[i].Key, removed) // as forget does
			}
		}
	}()
	room := encode.Borrow()
	defer room.Return()
	edit := func(stored []store.Cell) error {
		if err := c.decodeCells(stored, cells); err != nil {
			return err
		}
		if err := run(); err != nil {
			return err
		}
		room.Reset()
		return c.encodeCells(cells, stored, room)
	}
	if tagged, ok := c.namespace.(*tags.Namespace); ok {
		return tagged.Edit(ctx, texts, edit, func(i int) tags.Write {
			return c.config.Tagger.Write(cells[i].Key, cells[i].Value, cells[i].TTL)
		})
	}
	return c.namespace.Update(ctx, texts, edit)
}

func (c *Cache[K, V]) decodeCells(stored []store.Cell, cells []engine.Cell[K, V]) (err error) {
	now := c.now()
	for i := range cells {
		cell := &cells[i]
		if *cell = (engine.Cell[K, V]{Key: cell.Key, End: now.Add(max(stored[i].TTL, 0))}); stored[i].Value != nil {
			if cell.Value, cell.Found, err = c.decode(stored[i].Value); err != nil {
				return err
			}
		}
	}
	return c.entries.Err()
}

func (c *Cache[K, V]) encodeCells(cells []engine.Cell[K, V], stored []store.Cell, room *encode.Arena) (err error) {
	for i := range cells {
		cell := &cells[i]
		if stored[i] = (store.Cell{Write: cell.Written, TTL: cell.TTL, KeepTTL: cell.KeepEnd}); cell.Written && cell.TTL > 0 {
			if stored[i].Value, err = c.encode(room, cell.Value); err != nil {
				return err
			}
		}
	}
	return nil
}

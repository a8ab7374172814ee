package storetest

import (
	"context"
	"errors"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/shardcache/shardcache/store"
)

// partitions is enough to show that a caller visits more than the first.
const partitions = 3

var errConflict = errors.New("storetest: a key has changed")

func (n memoryNamespace) Update(ctx context.Context, keys []string, edit func([]store.Cell) error) error {
	for {
		if err := n.tryUpdate(ctx, keys, edit); !errors.Is(err, errConflict) {
			return err
		}
	}
}

func (n memoryNamespace) tryUpdate(ctx context.Context, keys []string, edit func([]store.Cell) error) error {
	cells, seen := make([]store.Cell, len(keys)), make([]uint64, len(keys))
	err := n.reachable(ctx, func() error {
		for i, key := range keys {
			cells[i].Value, seen[i] = n.presentLocked(key)
			cells[i].TTL = n.lookLocked(key).TTL
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := edit(cells); err != nil {
		return err
	}
	err = n.reachable(ctx, func() error {
		for i, key := range keys {
			if _, number := n.presentLocked(key); number != seen[i] {
				return errConflict
			}
		}
		for i, c := range cells {
			if c.KeepTTL {
				c.TTL = n.lookLocked(keys[i]).TTL
			}
			if c.Write {
				n.putLocked(store.Fill{Key: keys[i], Value: c.Value, TTL: c.TTL})
			}
		}
		return nil
	})
	for i, c := range cells {
		if c.Write && err == nil {
			n.tell(func(l store.Listener) { l.Changed(keys[i]) })
		}
	}
	return err
}

// presentLocked returns nil and zero for a miss.
func (n memoryNamespace) presentLocked(key string) (value []byte, number uint64) {
	if found := n.lookLocked(key); found.State == store.Present {
		return found.Value, found.Seen
	}
	return nil, 0
}

// reachable is locked for the calls that fail while the store is unreachable.
func (n memoryNamespace) reachable(ctx context.Context, f func() error) error {
	failure := ErrUnreachable
	err := n.locked(ctx, func() {
		if !n.unreachable {
			failure = f()
		}
	})
	if err != nil {
		return err
	}
	return failure
}

func (n memoryNamespace) Partitions(ctx context.Context) ([]store.Partition, error) {
	parts := make([]store.Partition, partitions)
	for i := range parts {
		parts[i] = store.Partition{Name: strconv.Itoa(i), Scan: func(ctx context.Context, visit func(string, []byte) bool) error {
			return n.scan(ctx, uint64(i), visit)
		}}
	}
	return parts, ctx.Err()
}

func (n memoryNamespace) scan(ctx context.Context, partition uint64, visit func(string, []byte) bool) error {
	values := map[string][]byte{}
	err := n.reachable(ctx, func() error {
		for a := range n.entries {
			if a.name == n.spec.Name && xxhash.Sum64String(a.key)%partitions == partition {
				values[a.key], _ = n.presentLocked(a.key)
			}
		}
		return nil
	})
	for key, value := range values {
		if value != nil && !visit(key, value) {
			break
		}
	}
	return err
}

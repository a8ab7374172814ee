package shardcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"sync"

	"github.com/shardcache/shardcache/internal/fanout"
	"github.com/shardcache/shardcache/internal/load"
	"github.com/shardcache/shardcache/internal/remote"
)

// BatchError is the error of a batch that failed for some or all of its keys.
// It succeeded for the others.
type BatchError[K comparable] struct {
	// Keys are the keys that failed, and Errs holds the cause for each.
	Keys []K
	Errs []error
}

// Error gives the number of failures and the first cause. It leaves out the
// keys, which may be many or private.
func (e *BatchError[K]) Error() string {
	return fmt.Sprintf("shardcache: %d keys of a batch failed, the first with: %v", len(e.Keys), e.Errs[0])
}

// Unwrap returns the causes, for errors.Is and errors.As.
func (e *BatchError[K]) Unwrap() []error { return e.Errs }

func (e *BatchError[K]) add(key K, err error) {
	e.Keys, e.Errs = append(e.Keys, key), append(e.Errs, err)
}

// orNil returns a copy, so that a batch that succeeds keeps e on its stack.
func (e *BatchError[K]) orNil() error {
	if len(e.Keys) == 0 {
		return nil
	}
	return &BatchError[K]{e.Keys, e.Errs}
}

// GetMany returns the values of those keys that are present. If some keys cannot
// be read, it returns the values of the rest, and a [*BatchError].
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	if err := c.local.entries.Err(); err != nil {
		return nil, err
	}
	var failed BatchError[K]
	if !c.bounded {
		values := c.remote.GetMany(ctx, keys, failed.add)
		return values, failed.orNil()
	}
	values, missing, _ := c.lookupMany(keys, false)
	if c.remote != nil {
		c.remote.FetchMany(ctx, missing, values, failed.add)
	}
	return c.batchResult(values, &failed)
}

// GetOrLoadMany is GetOrLoad for many keys. It calls loader with those keys that are
// neither cached nor being loaded. It calls it again for the keys that another process
// was loading, if that process stores nothing: when it dies or fails, or finds nothing
// and there is no NotFoundTTL.
//
// Keys that loader leaves out of its map count as [ErrNotFound], and are left out of the
// result. Keys that it was not asked for are dropped. If it returns an error, even one
// that wraps ErrNotFound, all its keys have failed and nothing is stored.
//
// If some keys fail, GetOrLoadMany returns the values of the rest, and a [*BatchError].
func (c *Cache[K, V]) GetOrLoadMany(
	ctx context.Context, keys []K, loader func(context.Context, []K) (map[K]V, error),
) (map[K]V, error) {
	values, missing, due := c.lookupMany(keys, true)
	var failed BatchError[K]
	load.Collect(c.loads.Many(ctx, missing, due, loader), values, failed.add)
	return c.batchResult(values, &failed)
}

// lookupMany returns the values that the process holds, and the keys that it knows nothing
// of. For a caller with a loader, it also lists the keys to refresh.
func (c *Cache[K, V]) lookupMany(keys []K, loading bool) (values map[K]V, missing, due []K) {
	values = make(map[K]V, len(keys))
	if !c.bounded {
		return values, keys, nil
	}
	prefetched := 0
	for i, key := range keys {
		if i == prefetched {
			prefetched += c.local.entries.Prefetch(keys[i:])
		}
		var value V
		switch meta, isDue, found := c.local.entries.Lookup(key, &value); {
		case !found:
			missing = append(missing, key)
		case !meta.IsAbsent():
			if values[key] = value; loading && isDue && c.loads.TakeRefresh(key) {
				due = append(due, key)
			}
		}
	}
	return values, missing, due
}

// batchResult gives a batch that overlapped Close no result, as its misses mean nothing.
func (c *Cache[K, V]) batchResult(values map[K]V, failed *BatchError[K]) (map[K]V, error) {
	if err := c.local.entries.Err(); err != nil {
		return nil, err
	}
	return values, failed.orNil()
}

// SetMany is Set for each entry; it is not atomic. If some entries cannot be
// stored, it stores the rest and returns a [*BatchError].
func (c *Cache[K, V]) SetMany(ctx context.Context, entries map[K]V) error {
	var failed BatchError[K]
	if c.remote == nil {
		for key, value := range entries {
			if err := c.Set(ctx, key, value); err != nil {
				failed.add(key, err)
			}
		}
	} else if c.local.entries.Err() == nil {
		c.remote.SetMany(ctx, entries, failed.add)
	}
	return cmp.Or(c.local.entries.Err(), failed.orNil())
}

// DeleteMany is Delete for each key; it is not atomic. If some keys cannot be
// removed, it removes the rest and returns a [*BatchError].
func (c *Cache[K, V]) DeleteMany(ctx context.Context, keys []K) error {
	if err := c.local.entries.Err(); err != nil {
		return err
	}
	var failed BatchError[K]
	if c.remote != nil {
		c.remote.DeleteMany(ctx, keys, failed.add)
		return failed.orNil()
	}
	for _, key := range keys {
		c.local.Delete(key)
	}
	return nil
}

// Range calls visit with each entry, in no particular order, until it returns false.
// An entry that is present throughout is visited exactly once, and one that comes or
// goes meanwhile at most once. Visit runs under no lock, and may call any method.
//
// With a remote store, the entries are those of the store. A node that fails does
// not stop the others from being visited, and is named in the error.
func (c *Cache[K, V]) Range(ctx context.Context, visit func(key K, value V) bool) error {
	partitions, err := c.partitions(ctx)
	failures, more := []error{err}, true
	for i := 0; i < len(partitions) && more; i++ {
		err := partitions[i].Scan(ctx, func(key K, value V) bool {
			more = visit(key, value)
			return more
		})
		failures = append(failures, partitionError(partitions[i].Name, err))
		more = more && (err == nil || ctx.Err() == nil)
	}
	return errors.Join(failures...)
}

// Gather runs each on every partition of a cache, up to parallel at once, and
// merges the results as they come. A partition is a node of the remote store, or
// else a shard. Its entries are as in [Cache.Range], and are read only as far as
// each asks for them. Calls of merge do not overlap, and start from the zero R.
//
// A partition that fails, in its scan or in each, adds nothing to the result and
// is named in the error. The result is then that of the others.
func Gather[K comparable, V, R any](ctx context.Context, c *Cache[K, V], parallel int,
	each func(ctx context.Context, partition string, entries iter.Seq2[K, V]) (R, error),
	merge func(total, part R) R,
) (total R, err error) {
	if parallel < 1 {
		return total, fmt.Errorf("shardcache: Gather cannot run %d partitions at once; want 1 or more", parallel)
	}
	partitions, err := c.partitions(ctx)
	if err != nil {
		return total, err
	}
	var merging sync.Mutex
	failures := fanout.Each(ctx, len(partitions), parallel, func(i int) error {
		var scanErr error
		part, err := each(ctx, partitions[i].Name, func(yield func(K, V) bool) {
			scanErr = errors.Join(scanErr, partitions[i].Scan(ctx, yield))
		})
		if err = errors.Join(scanErr, err); err != nil {
			return err
		}
		merging.Lock()
		defer merging.Unlock()
		total = merge(total, part)
		return nil
	})
	for i, err := range failures {
		failures[i] = partitionError(partitions[i].Name, err)
	}
	return total, errors.Join(failures...)
}

func (c *Cache[K, V]) partitions(ctx context.Context) ([]remote.Partition[K, V], error) {
	if err := c.local.entries.Err(); err != nil {
		return nil, err
	}
	if c.remote != nil {
		return c.remote.Partitions(ctx)
	}
	partitions := make([]remote.Partition[K, V], c.local.entries.Shards())
	for i := range partitions {
		partitions[i] = remote.Partition[K, V]{Name: strconv.Itoa(i), Scan: func(_ context.Context, visit func(K, V) bool) error {
			c.local.entries.Visit(i, i+1, visit)
			return c.local.entries.Err()
		}}
	}
	return partitions, nil
}

func partitionError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("shardcache: partition %q: %w", name, err)
}

package ops

import (
	"context"
	"errors"
	"hash/maphash"
	"strconv"
	"strings"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// scanBytes bounds the values that a scan holds at once, as far as their size is known.
const scanBytes = 4 << 20

// A scan goes through one owner's keys.
type scan struct {
	*namespace
	// table gives each key to one owner, for all the scans of one call of Partitions.
	table *topology.Table
	owner int
	link  *link.Link // a cursor means nothing to another server

	// SCAN repeats keys when the server resizes its table. Two hashes take less
	// room than most keys, and do not collide.
	seeds [2]maphash.Seed
	seen  map[[2]uint64]struct{}
}

// Partitions implements [store.Namespace]. Each owner is one.
func (ns *namespace) Partitions(ctx context.Context) ([]store.Partition, error) {
	t, err := ns.client.WholeTable(ctx)
	if err != nil {
		return nil, err
	}
	partitions := make([]store.Partition, len(t.Owners))
	for i, o := range t.Owners {
		partitions[i] = store.Partition{Name: o.Node.Name, Scan: func(ctx context.Context, visit func(string, []byte) bool) error {
			sc := &scan{
				namespace: ns, table: t, owner: i,
				seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, seen: map[[2]uint64]struct{}{},
			}
			err := sc.run(ctx, visit)
			if cause, ok := errors.AsType[wire.Retryable](err); ok {
				return cause.Err
			}
			return err
		}}
	}
	return partitions, nil
}

func (sc *scan) run(ctx context.Context, visit func(string, []byte) bool) error {
	c := sc.client
	err := c.retry(ctx, func(ctx context.Context) (err error) {
		if sc.link, err = c.linkNamed(sc.table.Owners[sc.owner].Node.Name); err != nil {
			return err
		}
		return sc.checkOwner(ctx)
	})
	if err != nil {
		return err
	}
	for cursor := uint64(0); ; {
		var keys []string
		if keys, cursor, err = sc.page(ctx, cursor); err != nil {
			return err
		}
		for len(keys) > 0 {
			some := keys[:min(len(keys), max(1, scanBytes/max(1, sc.cache.ValueSize.Get())))]
			values := make([][]byte, len(some))
			if err := c.retry(ctx, func(ctx context.Context) error { return sc.fetch(ctx, some, values) }); err != nil {
				return err
			}
			for i, value := range values {
				if value != nil && !visit(some[i], value) {
					return nil
				}
			}
			keys = keys[len(some):]
		}
		if cursor == 0 {
			return sc.checkOwner(ctx)
		}
	}
}

// page returns the next keys that are new to the scan and belong on its owner.
func (sc *scan) page(ctx context.Context, cursor uint64) (keys []string, next uint64, err error) {
	if err := sc.client.loop.Err(ctx); err != nil {
		return nil, 0, err
	}
	replies, err := sc.link.Ask(ctx, link.Call{{"SCAN", strconv.FormatUint(cursor, 10), "MATCH", wire.PatternFor(sc.cache.Prefix), "COUNT", scanCount, "TYPE", "string"}})
	if err != nil {
		return nil, 0, err
	}
	page, err := replies[0].AsScanEntry()
	now := sc.client.loop.Now()
	for _, stored := range page.Elements {
		key := strings.TrimPrefix(stored, sc.cache.Prefix)
		if !sc.client.Format.IsEntry(stored) || sc.table.Route(now, sc.key(key)).Owner != sc.owner {
			continue
		}
		before := len(sc.seen)
		if sc.seen[[2]uint64{maphash.String(sc.seeds[0], key), maphash.String(sc.seeds[1], key)}] = struct{}{}; len(sc.seen) > before {
			keys = append(keys, key)
		}
	}
	return keys, page.Cursor, err
}

// fetch is GetMany, except that a key which cannot be read is never a miss.
func (sc *scan) fetch(ctx context.Context, keys []string, values [][]byte) error {
	if sc.client.Semantics == Store {
		return sc.GetMany(ctx, keys, values)
	}
	found, guesses := make([]store.Found, len(keys)), sc.table.Guesses()
	if err := sc.readMany(ctx, sc.valueQuery(), keys, func(i int, f *store.Found, _ error) { found[i] = *f }); err != nil {
		return err
	}
	for i, f := range found {
		if values[i] = nil; f.State == store.Present {
			values[i] = f.Value
		} else if f.State == store.Unreachable {
			t, now := sc.client.Fleet.Snapshot()
			return outOfReach(t, now, sc.key(keys[i]))
		} else if err := checkGuesses(sc.table, guesses); err != nil {
			return err
		}
	}
	return nil
}

func (sc *scan) checkOwner(ctx context.Context) error {
	return sc.client.Topology.CheckOwner(ctx, sc.table, sc.owner, sc.link)
}

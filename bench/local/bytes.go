package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/internal/toolkit/heapsize"
	"github.com/shardcache/shardcache/internal/toolkit/term"
)

// A heapRow gives the live heap of a cache that is bounded by bytes, at each of heapStages.
type heapRow struct {
	name    string
	measure func(bound int64) ([]float64, error)
}

func (r heapRow) String() string { return r.name }

var heapStages = []string{"Full", "After two turnovers", "Resized to a third"}

type order struct {
	ID       string
	Placed   time.Time
	Lines    []*orderLine
	Labels   map[string]string
	Metadata any
}

type orderLine struct {
	Order    *order
	Product  string
	Quantity *int
}

func newOrder(random *rand.Rand) *order {
	text := func() string { return strings.Repeat("x", 5+random.IntN(60)) }
	o := &order{ID: text(), Placed: time.Now(), Labels: map[string]string{}, Metadata: []any{text(), random.Float64()}}
	for range random.IntN(12) {
		o.Lines = append(o.Lines, &orderLine{Order: o, Product: text(), Quantity: new(random.Int())})
		o.Labels[text()] = text()
	}
	return o
}

// heapOf loads new keys into a cache. value is told whether the cache has filled.
func heapOf[K comparable, V any](
	name string, options shardcache.Options[K, V], key func(i int) K, value func(random *rand.Rand, filled bool) (V, error),
) heapRow {
	return heapRow{name, func(bound int64) (shares []float64, err error) {
		baseline, random := heapsize.Live(), rand.New(rand.NewPCG(1, 1))
		options.MaxBytes = bound
		options := options // so that the row keeps no Tags alive
		if options.TagFunc != nil {
			if options.Tags, err = shardcache.NewTags(shardcache.TagOptions{}); err != nil {
				return nil, err
			}
		}
		c, err := shardcache.New(options)
		if err != nil {
			return nil, err
		}
		defer c.Close()
		note := func(bound int64) { shares = append(shares, float64(heapsize.Live()-baseline)/float64(bound)) }
		keys, filled := 0, false
		load := func(count int) {
			for end := keys + count; keys < end; keys++ {
				// The only error is that of a row of absent values.
				_, _ = c.GetOrLoad(context.Background(), key(keys), func(context.Context, K) (V, error) { return value(random, filled) })
			}
		}
		for c.Stats().Evictions == 0 {
			load(100)
		}
		note(bound)
		filled = true
		load(2 * keys)
		note(bound)
		err = c.Resize(bound / 3)
		note(bound / 3)
		return shares, err
	}}
}

func heapRows() []heapRow {
	type integers = shardcache.Options[int, int]
	type blobs = shardcache.Options[string, []byte]
	number, text := func(i int) int { return i }, func(i int) string { return "order:" + strconv.Itoa(i) }
	one := func(*rand.Rand, bool) (int, error) { return 1, nil }
	return []heapRow{
		heapOf("integers", integers{}, number, one),
		heapOf("integers, with TTL, IdleTTL and RefreshAfter", integers{TTL: time.Hour, IdleTTL: time.Hour, RefreshAfter: time.Minute}, number, one),
		heapOf("integers, each with a tag of its own", integers{TagFunc: func(key, _ int, _ bool) []string {
			return []string{"all", strconv.Itoa(key)}
		}}, number, one),
		heapOf("200-byte arrays", shardcache.Options[int, [200]byte]{}, number, func(*rand.Rand, bool) (v [200]byte, _ error) { return }),
		heapOf("2 KB arrays", shardcache.Options[int, [2048]byte]{}, number, func(*rand.Rand, bool) (v [2048]byte, _ error) { return }),
		heapOf("byte slices of up to 8 KB", blobs{}, text, func(r *rand.Rand, _ bool) ([]byte, error) { return make([]byte, r.IntN(8<<r.IntN(11))), nil }),
		heapOf("byte slices of 16 B, then of 200 B", blobs{}, text, func(_ *rand.Rand, filled bool) ([]byte, error) {
			if filled {
				return make([]byte, 200), nil
			}
			return make([]byte, 16), nil
		}),
		heapOf("remembered ErrNotFound", blobs{NotFoundTTL: time.Hour}, text, func(*rand.Rand, bool) ([]byte, error) { return nil, shardcache.ErrNotFound }),
		heapOf("structs with pointers, maps and cycles", shardcache.Options[string, *order]{}, text, func(r *rand.Rand, _ bool) (*order, error) { return newOrder(r), nil }),
	}
}

func bytesSuite(r *runner) error {
	rows, err := selected(r, heapRows())
	if err != nil {
		return err
	}
	table := mdtable.New(append([]string{"Values", "MaxBytes"}, heapStages...)...)
	for i, row := range rows {
		r.step(i, len(rows), row)
		for _, bound := range []int{max(2*r.entries, 100_000), max(32*r.entries, 200_000)} {
			shares, err := row.measure(int64(bound))
			if err != nil {
				return fmt.Errorf("%s: %w", row, err)
			}
			table.Add(append([]string{row.name, term.Count(bound)}, mapped(shares, func(share float64) string {
				return boldIf(share < 0.8 || share > 1.2, figure("%.2f", share))
			})...)...)
		}
	}
	r.put("bytes", table, "Live heap over MaxBytes.")
	return nil
}

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/bench/internal/rounds"
	"github.com/shardcache/shardcache/internal/toolkit/zipf"
)

var errMiss = errors.New("a key is missing")

// threeTags gives an entry a tag of its own, and two that it shares.
func threeTags(value int) []string {
	return []string{"product:" + strconv.Itoa(value), "category:" + strconv.Itoa(value%100), "tenant:" + strconv.Itoa(value%10)}
}

func compareHits(ctx context.Context, r *rig) (*mdtable.Table, error) {
	table := mdtable.New("Hit", "Entries", "TTL", "No tags, ns", "Three tags, ns", "Ratio")
	small := r.entries / 100
	for i, row := range []struct {
		place   place
		entries int
		ttl     time.Duration
	}{
		{inProcess, small, 0},
		{inProcess, small, time.Hour},
		{inProcess, r.entries, time.Hour},
		{inTiers, small, time.Hour},
		{inRedis, small, time.Hour},
	} {
		times, err := r.timeHits(ctx, row.place, options{Name: strconv.Itoa(i), TTL: row.ttl}, row.entries)
		if err != nil {
			return nil, err
		}
		table.Add(row.place.name, strconv.Itoa(row.entries), map[bool]string{true: "yes", false: "no"}[row.ttl > 0],
			fmt.Sprintf("%.1f", times[0]), fmt.Sprintf("%.1f", times[1]), fmt.Sprintf("%.2f", times[1]/times[0]))
	}
	return table, nil
}

// timeHits returns the nanoseconds of a hit without tags, and with them.
func (r *rig) timeHits(ctx context.Context, p place, o options, entries int) ([]float64, error) {
	keys := make([]string, entries)
	for i := range keys {
		keys[i] = keyOf(i)
	}
	var caches []*cache
	for _, tagsOf := range []func(int) []string{nil, threeTags} {
		o.Name += "+"
		c, _, err := r.open(p, 0, o, entries, tagsOf)
		if err != nil {
			return nil, err
		}
		defer c.Close()
		if err := fill(ctx, c, 0, entries); err != nil {
			return nil, err
		}
		if p == inTiers {
			if _, err := c.GetMany(ctx, keys); err != nil {
				return nil, err
			}
		}
		caches = append(caches, c)
	}
	sequence := zipf.Sequences(entries, 1)[0]
	return rounds.Medians(r.rounds, caches, func(c *cache) (float64, error) {
		const burst = 256
		n, start := 0, time.Now()
		for ; time.Since(start) < r.turn; n += burst {
			at := n % (len(sequence) - burst)
			for _, i := range sequence[at : at+burst] {
				if _, found, err := c.Get(ctx, keys[i]); !found {
					return 0, errors.Join(errMiss, err)
				}
			}
		}
		return float64(time.Since(start)) / float64(n), nil
	})
}

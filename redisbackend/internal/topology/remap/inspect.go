package remap

import (
	"context"
	"slices"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// Inspect reports on the nodes of a layout without joining their fleet.
func Inspect(ctx context.Context, d wire.Dialer, config Config, layout topology.Layout) ([]topology.Report, error) {
	placement, err := membership.NewPlacement(config.Strategy, config.StrategyID, layout.Members)
	if err != nil {
		return nil, err
	}
	answers := make([]membership.Answer, len(layout.Members))
	reports := topology.Visit(ctx, d, slices.Concat(layout.Endpoints...), func(ctx context.Context, i int, c *wire.Conn) error {
		next, err := newViewStore(c, config.KeyPrefix).exchange(ctx, membership.Request{Known: answers[i].Revision}, nil)
		if err == nil && !next.Unchanged {
			answers[i] = next
		}
		return err
	})
	var records []*membership.Record
	for _, answer := range answers {
		if answer.Record != nil {
			records = append(records, answer.Record)
		}
	}
	up := placement.UpIn(records)
	for i := range reports {
		r := &reports[i]
		switch {
		case len(records) == 0 && r.Err == nil:
			r.State, up[i] = topology.Unused, true
		case up[i] && r.Err == nil:
			r.State = topology.Up
		case up[i]:
			r.State = topology.Suspect
		}
	}
	for i, share := range placement.Shares(up, topology.ShareSamples) {
		reports[i].Share = share
	}
	return reports, nil
}

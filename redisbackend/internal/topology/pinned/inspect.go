package pinned

import (
	"context"
	"slices"

	"github.com/shardcache/shardcache/redisbackend/internal/topology"
	"github.com/shardcache/shardcache/redisbackend/internal/topology/slotmap"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// Inspect reports on the servers of each owner, and judges them as a backend would.
// Shares has each owner's part of the keys.
func Inspect(ctx context.Context, d wire.Dialer, owners [][]wire.Endpoint, shares []float64) []topology.Report {
	reports, _ := inspect(ctx, d, owners, shares)
	return reports
}

// InspectCluster reports on the servers that a Cluster names, or on the seeds if
// none of them tells.
func InspectCluster(ctx context.Context, d wire.Dialer, seeds [][]wire.Endpoint) []topology.Report {
	reports, ranges := inspect(ctx, d, seeds, make([]float64, len(seeds)))
	if len(ranges) == 0 {
		return reports
	}
	primaries := slotmap.New(ranges).Primaries
	owners, shares := make([][]wire.Endpoint, len(primaries)), make([]float64, len(primaries))
	for _, r := range ranges {
		i, _ := slices.BinarySearch(primaries, r.Primary)
		shares[i] += float64(r.Last-r.First+1) / wire.SlotCount
		owners[i] = nil
		for _, address := range slices.Concat([]string{r.Primary}, r.Replicas) {
			owners[i] = append(owners[i], seeds[0][0].Peer(address))
		}
	}
	return Inspect(ctx, d, owners, shares)
}

// inspect also returns the slots, if a server of a Cluster has told them.
func inspect(ctx context.Context, d wire.Dialer, owners [][]wire.Endpoint, shares []float64) ([]topology.Report, []slotmap.Range) {
	all := slices.Concat(owners...)
	servers, slots := make([]*server, len(all)), make([][]slotmap.Range, len(all))
	for i, e := range all {
		servers[i] = &server{Endpoint: e}
	}
	reports := topology.Visit(ctx, d, all, func(ctx context.Context, i int, c *wire.Conn) (err error) {
		if c.Kind == wire.Cluster && slots[i] == nil {
			if slots[i], err = slotmap.Ask(ctx, c, all[i]); err != nil {
				return err
			}
		}
		if err = c.CheckRole(ctx); !answered(err) {
			return err
		}
		servers[i].note(c, err)
		return nil
	})
	for i, r := range reports {
		if r.Err != nil {
			servers[i].note(nil, r.Err)
		}
	}
	rest := reports
	for i, endpoints := range owners {
		o := newOwner(servers[:len(endpoints)]...)
		fault := o.choose()
		for j, s := range o.servers {
			r := &rest[j]
			switch r.Replica = s.role == replica; {
			case r.Err != nil:
			case fault != nil:
				*r = topology.Report{Endpoint: r.Endpoint, Replica: r.Replica, Kind: r.Kind, Err: fault}
			default:
				r.State = topology.Up
			}
			if s == o.inUse {
				r.Share = shares[i]
			}
		}
		servers, rest = servers[len(endpoints):], rest[len(endpoints):]
	}
	return reports, slices.MaxFunc(slots, func(a, b []slotmap.Range) int { return len(a) - len(b) })
}

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/internal/toolkit/heapsize"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

const (
	heapCell    = "heap"
	heapServers = 64
)

// compareHeap measures each client after it has carried load to every node.
func (b *benchmark) compareHeap(ctx context.Context) error {
	if len(b.heapClients) == 0 {
		return nil
	}
	b.progress.Update(1, heapCell)
	servers, err := redisproc.StartFleet(heapServers)
	if err != nil {
		return err
	}
	defer servers.Close()

	table := mdtable.New("client", "MB")
	for _, name := range b.heapClients {
		size, err := b.heapOf(ctx, name, servers.Addrs())
		if err != nil {
			return fmt.Errorf("%s: %w", heapCell, err)
		}
		table.Add(name, fmt.Sprintf("%.1f", float64(size)/1e6))
	}
	b.progress.Clear()
	b.report.Put("redis-heap/sizes", "The live heap of a client of %d servers, after Gets from 256 callers.\n\n%s", heapServers, table)
	return nil
}

func (b *benchmark) heapOf(ctx context.Context, name string, addrs []string) (int64, error) {
	load := cell{"get", "128B", 256, ""}
	before := heapsize.Live()
	d, err := load.newDriver(ctx, name, addrs)
	if err != nil {
		return 0, err
	}
	if err = fill(ctx, d); err == nil {
		_, err = d.turn(ctx, load.callers, b.turn)
	}
	d.call, d.fills = nil, nil // the workload's keys are not the client's
	size := heapsize.Live() - before
	return size, errors.Join(err, d.close())
}

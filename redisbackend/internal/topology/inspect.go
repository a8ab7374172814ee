package topology

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

const (
	visitTimeout   = time.Second
	latencySamples = 5

	// ShareSamples is the number of keys by which a node's share is estimated.
	ShareSamples = 100_000
)

// A Report is what a look from outside finds at one server.
type Report struct {
	wire.Endpoint
	State   State
	Replica bool
	Share   float64

	// Info and Latency are zero if there is an error.
	Err     error
	Info    wire.Fields
	Latency time.Duration
	Kind    wire.Kind
	Service *Service // nil but for a primary behind a URL
}

// A Service is what the primary of a service allows.
type Service struct {
	Tracking, Wait bool
	Replicas       int
	Warm           bool
}

// Visit connects to all the servers at once, and times a few calls of ask at each.
func Visit(ctx context.Context, d wire.Dialer, endpoints []wire.Endpoint, ask func(ctx context.Context, i int, c *wire.Conn) error) []Report {
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	reports := make([]Report, len(endpoints))
	var visits sync.WaitGroup
	for i, e := range endpoints {
		visits.Go(func() { reports[i] = visit(ctx, d, e, func(c *wire.Conn) error { return ask(ctx, i, c) }) })
	}
	visits.Wait()
	return reports
}

func visit(ctx context.Context, d wire.Dialer, e wire.Endpoint, ask func(*wire.Conn) error) Report {
	if e.Locator != nil {
		loop := runloop.New(0)
		defer loop.Stop()
		e.Locator.Start(loop)
	}
	c, err := d.DialFirst(ctx, e)
	if err != nil {
		return Report{Endpoint: e, Err: err}
	}
	defer c.Close()
	defer c.CloseOnCancel(ctx)()

	var trips []time.Duration
	for range latencySamples {
		start := time.Now()
		if err := ask(c); err != nil {
			return Report{Endpoint: e, Err: err}
		}
		trips = append(trips, time.Since(start))
	}
	slices.Sort(trips)
	e.Address = c.Located
	return Report{Endpoint: e, Info: c.Info, Kind: c.Kind, Latency: trips[len(trips)/2]}
}

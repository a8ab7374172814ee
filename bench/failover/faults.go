package main

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

// watchFor is how long calls are timed from the start of a fault.
const watchFor = 4 * time.Second

type fault struct {
	name  string
	cause func(context.Context, *redisproc.Server) error
}

var faults = []fault{
	{"none", func(context.Context, *redisproc.Server) error { return nil }},
	{"kill", func(_ context.Context, s *redisproc.Server) error { s.Kill(); return nil }},
	{"hang", func(_ context.Context, s *redisproc.Server) error { return s.Pause() }},
	{"stall of 1.5 s", func(_ context.Context, s *redisproc.Server) error {
		err := s.Pause()
		time.Sleep(1500 * time.Millisecond)
		return errors.Join(err, s.Resume())
	}},
	{"restart", func(_ context.Context, s *redisproc.Server) error { return s.Restart() }},
	{"read-only", func(ctx context.Context, s *redisproc.Server) error {
		addr, err := redisproc.FreeAddr()
		if err != nil {
			return err
		}
		host, port, _ := net.SplitHostPort(addr)
		_, err = s.DoAs(ctx, "", "", "REPLICAOF", host, port)
		return err
	}},
}

// An outcome is what the callers of two clients felt.
type outcome struct {
	errors      int
	read, write time.Duration // the slowest
	othersP99   time.Duration // of reads and writes on the other nodes
	// recovery ends with the first Set and hit of one of the node's keys that
	// follows the last miss or slow write.
	recovery            time.Duration
	itsKept, othersKept float64 // of keys written before the fault
}

func (o outcome) orWorse(p outcome) outcome {
	return outcome{
		o.errors + p.errors, max(o.read, p.read), max(o.write, p.write), max(o.othersP99, p.othersP99),
		max(o.recovery, p.recovery), min(o.itsKept, p.itsKept), min(o.othersKept, p.othersKept),
	}
}

// A call is the record of one Get, or of one Set and the Get after it.
type call struct {
	read, write time.Duration
	end         time.Time
	hit         bool
	err         error
}

// keepCalling makes a call every millisecond until the deadline.
func keepCalling(ctx context.Context, c *cache, keys []string, write bool, until time.Time) (calls []call) {
	for i := 0; time.Now().Before(until) && ctx.Err() == nil; i++ {
		var next call
		key, start := keys[i%len(keys)], time.Now()
		if write {
			next.err = c.Set(ctx, key, value)
			next.write = time.Since(start)
		}
		_, hit, err := c.Get(ctx, key)
		next.end, next.hit, next.err = time.Now(), hit, errors.Join(next.err, err)
		next.read = next.end.Sub(start) - next.write
		calls = append(calls, next)
		time.Sleep(time.Millisecond)
	}
	return calls
}

func measure(ctx context.Context, fault fault, victim int) (o outcome, err error) {
	err = withFleet(func(f *fleet) error {
		var clients [2]*cache
		for i := range clients {
			if clients[i], err = f.connect(ctx); err != nil {
				return err
			}
		}
		itsOld, othersOld := f.keys("old", victim)
		for _, key := range slices.Concat(itsOld, othersOld) {
			if err := clients[0].Set(ctx, key, value); err != nil {
				return err
			}
		}
		its, others := f.keys("busy", victim)
		start := time.Now().Add(200 * time.Millisecond)
		var itsReads, itsWrites, otherCalls [len(clients)][]call
		var callers sync.WaitGroup
		for i, c := range clients {
			callers.Go(func() { itsReads[i] = keepCalling(ctx, c, itsOld, false, start.Add(watchFor)) })
			callers.Go(func() { itsWrites[i] = keepCalling(ctx, c, its, true, start.Add(watchFor)) })
			callers.Go(func() { otherCalls[i] = keepCalling(ctx, c, others, true, start.Add(watchFor)) })
		}
		time.Sleep(time.Until(start))
		err := fault.cause(ctx, f.servers[victim])
		callers.Wait()
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}

		var latencies []time.Duration
		for i := range clients {
			for _, c := range slices.Concat(itsReads[i], itsWrites[i], otherCalls[i]) {
				if o.read, o.write = max(o.read, c.read), max(o.write, c.write); c.err != nil {
					o.errors++
				}
			}
			for _, c := range otherCalls[i] {
				latencies = append(latencies, c.read, c.write)
			}
			o.recovery = max(o.recovery, recovery(itsWrites[i], start))
		}
		slices.Sort(latencies)
		o.othersP99 = latencies[len(latencies)*99/100]
		if o.itsKept, err = kept(ctx, clients[1], itsOld); err == nil {
			o.othersKept, err = kept(ctx, clients[1], othersOld)
		}
		return err
	})
	return o, err
}

func recovery(calls []call, start time.Time) (took time.Duration) {
	for i, c := range calls {
		if !c.hit {
			took = calls[min(i+1, len(calls)-1)].end.Sub(start)
		} else if c.write > 100*time.Millisecond {
			took = c.end.Sub(start)
		}
	}
	return took
}

func kept(ctx context.Context, c *cache, keys []string) (float64, error) {
	values, err := c.GetMany(ctx, keys)
	return float64(len(values)) / float64(len(keys)), err
}

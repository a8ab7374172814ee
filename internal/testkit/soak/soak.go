// Package soak runs client processes and real servers through rounds of seeded
// faults, and checks for stale reads, lost writes, stuck calls and growth.
// docs/design/soak.md describes a run.
//
// A mode (modes.go) says which servers run, which faults apply and what is promised.
// The parent plans the faults (schedule.go), inflicts them (faults.go, cluster.go) and
// reads the gauges (growth.go). Each client (client.go) makes calls (service.go,
// counters.go) under a watchdog, and judges their answers by the ledger that all
// processes share.
package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"
)

var (
	errStale       = errors.New("stale read")
	errLost        = errors.New("lost write")
	errWrongUpdate = errors.New("wrong update")
	errStuck       = errors.New("stuck call")
	errGrowth      = errors.New("growth")
	errNoRecovery  = errors.New("no recovery")
	errNoProof     = errors.New("the run proves nothing")
)

const (
	minDuration, maxDuration = time.Second, 24 * time.Hour
	// minRate leaves the clients enough calls to show that they have recovered.
	minRate      = 0.1
	longestStorm = 30 * time.Second
	// recoveryPatience covers the 32 s for which a node may be on probation.
	recoveryPatience = 75 * time.Second
	// restPatience covers loads that outlive their callers, and connections that are closing.
	restPatience = 15 * time.Second
)

// Config describes a run.
type Config struct {
	// Duration is the time after which no round begins.
	Duration time.Duration
	Seed     uint64
	// Mode is one of Modes.
	Mode string
	// Rate is the share of their full rate at which the clients call, from 0.1 to 1.
	Rate float64
}

// Check returns an error unless c describes a run.
func (c Config) Check() error {
	switch {
	case c.Duration < minDuration || c.Duration > maxDuration:
		return fmt.Errorf("the duration is %v; want %v to %v", c.Duration, minDuration, maxDuration)
	case !(c.Rate >= minRate && c.Rate <= 1):
		return fmt.Errorf("the rate is %v; want %v to 1", c.Rate, minRate)
	}
	_, err := modeNamed(c.Mode)
	return err
}

// A soak is a run in progress.
type soak struct {
	fleet
	out     io.Writer
	started time.Time

	round           round // the latest
	probeValue      int
	slowestRecovery time.Duration
	trends          []trend // the clients, and then the servers
}

// Run writes progress and a final table to out. Its error holds the evidence of the
// first check that failed. It ends all that it started, also when ctx ends.
// Several runs may share out, if each Write to it is atomic.
func Run(ctx context.Context, config Config, out io.Writer) (err error) {
	if err := config.Check(); err != nil {
		return err
	}
	mode, _ := modeNamed(config.Mode)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s := &soak{fleet: fleet{config: config, mode: mode, fail: fail}, out: out, started: time.Now()}
	if err := s.start(); err != nil {
		return errors.Join(err, s.close())
	}
	s.trends = make([]trend, clients+len(s.servers))
	for client := range clients {
		s.trends[client].allowance = readings{heap: heapPerReplica * int64(max(mode.nodes-shards, 0))}
	}
	for i := range s.servers {
		s.trends[clients+i].allowance = readings{serverConnections: mode.moreConnections}
	}
	s.printf("seed %d, %v at rate %v: %d clients, %d servers", config.Seed, config.Duration, config.Rate, clients, len(s.servers))
	var aging sync.WaitGroup
	aging.Go(func() { s.ledger.age(ctx) })

	passed := errors.New("passed")
	if err := s.play(ctx); err != nil {
		sleep(ctx, time.Second) // if a client has just exited, its evidence says more
		fail(err)
	}
	fail(passed)
	aging.Wait()
	if err = context.Cause(ctx); errors.Is(err, passed) {
		err = nil
	}
	s.printSummary(err != nil)
	return errors.Join(err, s.close())
}

func (s *soak) play(ctx context.Context) error {
	if err := s.recover(ctx); err != nil {
		return err
	}
	if err := s.measure(ctx); err != nil {
		return err
	}
	storm := min(s.config.Duration/2, longestStorm)
	for number := 1; number == 1 || time.Since(s.started) < s.config.Duration; number++ {
		s.round = s.plan(number, storm)
		s.printf("round %d: %d faults, with nodes %v", number, len(s.round.faults), s.round.nodes)
		if err := s.playRound(ctx); err != nil {
			return err
		}
		s.printProgress()
	}
	_, total := s.ledger.counts()
	return s.mode.proves(total, s.faultCount())
}

// playRound changes the node list only in a calm, since clients whose lists differ
// must be able to reach the nodes that they share.
func (s *soak) playRound(ctx context.Context) error {
	if err := s.rollOut(ctx, s.round.nodes); err != nil {
		return err
	}
	if slices.Contains(s.mode.faults, oldFile) {
		if err := s.saveFiles(ctx); err != nil {
			return err
		}
	}
	s.storm(ctx, s.round.faults)
	calm := time.Now()
	for _, f := range s.round.faults {
		if f.kind != reweigh {
			continue
		}
		if err := s.setNodes(ctx, f.target.client); err != nil {
			return err
		}
	}
	if err := s.recover(ctx); err != nil {
		return err
	}
	s.slowestRecovery = max(s.slowestRecovery, time.Since(calm))
	if err := s.rollOut(ctx, s.mode.home()); err != nil {
		return err
	}
	return s.measure(ctx)
}

func (s *soak) setNodes(ctx context.Context, client int) error {
	return await(ctx, 10*tick, func() error { return s.call(ctx, client, "SetNodes", s.nodesOf(client), nil) })
}

// rollOut moves the clients to other nodes, one at a time.
func (s *soak) rollOut(ctx context.Context, nodes []int) error {
	if slices.Equal(nodes, s.nodes) {
		return nil
	}
	s.nodes = nodes
	for client := range clients {
		if err := s.setNodes(ctx, client); err != nil {
			return err
		}
		sleep(ctx, 500*time.Millisecond)
	}
	return s.recover(ctx)
}

// recover waits until every client uses every node, reads what another has written,
// and gets its own work done.
func (s *soak) recover(ctx context.Context) error {
	before, _ := s.ledger.counts()
	err := await(ctx, recoveryPatience, func() error {
		if err := s.callAll(ctx, "Healthy", struct{}{}); err != nil {
			return err
		}
		s.probeValue++
		if err := s.call(ctx, s.probeValue%clients, "WriteProbes", s.probeValue, nil); err != nil {
			return err
		}
		now, _ := s.ledger.counts()
		for client := range now {
			if err := now[client].workedSince(before[client]); err != nil {
				return fmt.Errorf("client %d has had %w", client, err)
			}
		}
		return s.callAll(ctx, "ReadProbes", s.probeValue)
	})
	if err != nil {
		return fmt.Errorf("%w after %v of calm: %w", errNoRecovery, recoveryPatience, err)
	}
	return nil
}

// measure rests the load, and waits until every gauge is within its limit.
func (s *soak) measure(ctx context.Context) error {
	if err := s.callAll(ctx, "Rest", struct{}{}); err != nil {
		return err
	}
	sleep(ctx, 3*tick)
	for client := range clients {
		err := s.follow(ctx, client, target{client, nobody}, func() (readings, error) {
			r := readings{}
			return r, s.call(ctx, client, "Measure", struct{}{}, &r)
		})
		if err != nil {
			profiles := new(string)
			if s.call(ctx, client, "Profiles", struct{}{}, profiles) == nil {
				err = fmt.Errorf("%w\n\n%s", err, *profiles)
			}
			return err
		}
	}
	for i, server := range s.servers {
		err := s.follow(ctx, clients+i, target{nobody, i}, func() (readings, error) { return measureServer(ctx, server) })
		if err != nil {
			connections, _ := ask(ctx, server, "CLIENT", "LIST")
			return fmt.Errorf("%w\n\n%v", err, connections)
		}
	}
	s.ledger.settle()
	return s.callAll(ctx, "Work", struct{}{})
}

func (s *soak) follow(ctx context.Context, index int, of target, read func() (readings, error)) error {
	t := &s.trends[index]
	t.name = of.String()
	return await(ctx, restPatience, func() error {
		r, err := read()
		if err != nil {
			return err
		}
		return t.add(r)
	})
}

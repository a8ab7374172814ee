// Package soak runs client processes and real servers through rounds of seeded
// faults, and checks for stale reads, stuck calls and growth. docs/soak.md describes
// a run.
//
// The parent plans the faults (schedule.go), inflicts them (faults.go) and reads the
// gauges (growth.go). Each client (client.go) makes calls (service.go) under a
// watchdog, and judges their answers by the ledger that all processes share.
package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/shardcache/shardcache/redisbackend"
)

var (
	errStale      = errors.New("stale read")
	errStuck      = errors.New("stuck call")
	errGrowth     = errors.New("growth")
	errNoRecovery = errors.New("no recovery")
	errNoProof    = errors.New("the run proves nothing")
)

const (
	minDuration, maxDuration = time.Second, 24 * time.Hour
	longestStorm             = 30 * time.Second
	// recoveryPatience covers the 32 s for which a client may veto a node's return.
	recoveryPatience = 75 * time.Second
	// restPatience covers loads that outlive their callers, and connections that are closing.
	restPatience = 15 * time.Second
)

// Config describes a run.
type Config struct {
	// Duration is the time after which no round begins.
	Duration time.Duration
	Seed     uint64
	// Mode is Remap or Fixed.
	Mode redisbackend.Mode
}

// A soak is a run in progress.
type soak struct {
	fleet
	out     io.Writer
	started time.Time

	round           round // the latest
	probeValue      int
	slowestRecovery time.Duration
	trends          [clients + servers]trend
}

// Run writes progress and a final table to out. Its error holds the evidence of the
// first check that failed. It ends all that it started, also when ctx ends.
func Run(ctx context.Context, config Config, out io.Writer) (err error) {
	switch {
	case config.Duration < minDuration || config.Duration > maxDuration:
		return fmt.Errorf("the duration is %v; want %v to %v", config.Duration, minDuration, maxDuration)
	case config.Mode != redisbackend.Remap && config.Mode != redisbackend.Fixed:
		return fmt.Errorf("there is no soak for %v mode", config.Mode)
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s := &soak{fleet: fleet{config: config, fail: fail}, out: out, started: time.Now()}
	if err := s.start(); err != nil {
		return errors.Join(err, s.close())
	}
	s.printf("%v mode, seed %d, %v: %d clients, %d servers", config.Mode, config.Seed, config.Duration, clients, servers)
	var aging sync.WaitGroup
	aging.Go(func() { s.ledger.age(ctx) })

	passed := errors.New("passed")
	if err := s.play(ctx); err != nil {
		sleep(ctx, time.Second) // if a client has just exited, its evidence says more
		fail(err)
	}
	fail(passed)
	aging.Wait()
	s.printTables()
	if err = context.Cause(ctx); errors.Is(err, passed) {
		err = nil
	} else {
		s.printFaults()
	}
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
		s.round = plan(s.config.Seed, number, storm, s.config.Mode)
		s.printf("round %d: %d faults, with nodes %v", number, len(s.round.faults), s.round.nodes)
		if err := s.playRound(ctx); err != nil {
			return err
		}
		s.printProgress()
	}
	_, total := s.ledger.counts()
	return proves(total, s.faultCount())
}

// playRound changes the node list only in a calm, since clients whose lists differ
// must be able to reach the nodes that they share.
func (s *soak) playRound(ctx context.Context) error {
	if err := s.rollOut(ctx, s.round.nodes); err != nil {
		return err
	}
	if err := s.saveFiles(ctx); err != nil {
		return err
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
	if err := s.rollOut(ctx, home); err != nil {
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

// Package trouble plays scenarios in which some clients of a cache are sick, or its
// servers stall, and counts what that costs the healthy clients. Every client reaches
// every server through a link of its own. Tests and bench/trouble share it.
package trouble

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/shardcache/shardcache/internal/testkit/redistest/relay"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

// ServerConfig is the line of redis.conf that lets a scenario send too large a value.
const ServerConfig = "proto-max-bulk-len 1mb"

// A Client is one process's cache.
type Client interface {
	GetOrLoad(ctx context.Context, key string, load func() string) (string, error)
	Set(ctx context.Context, key, value string) error
	Close() error
}

// A Subject is a kind of client. One that is to be starved must be given to [Main].
type Subject struct {
	Name    string
	Connect func(ctx context.Context, addrs []string) (Client, error)
}

// A Setup is where and how hard a scenario is played.
type Setup struct {
	Subject Subject
	Servers redisproc.Fleet
	Clients int
	Rate    int // of each client, in calls a second; every tenth is a Set
	Keys    int // that the calls draw from; a tenth as many are left untouched

	// Calls go on for Before, then for During with the trouble, and then for After.
	Before, During, After time.Duration
}

// An Outcome is what came of a scenario.
type Outcome struct {
	Healthy, Sick Tally
	Kept          float64 // the share of the untouched keys that still hit at the end
	Loads         []int   // by all clients, in each Interval from the start
}

// PeakLoads returns the most loads within one second.
func (o Outcome) PeakLoads() (peak int) {
	const window = int(time.Second / Interval)
	sum := 0
	for i, n := range o.Loads {
		if sum += n; i >= window {
			sum -= o.Loads[i-window]
		}
		peak = max(peak, sum)
	}
	return peak
}

// A stage is a scenario under way.
type stage struct {
	Setup
	links   [][]*relay.Relay // by client and server; the sick clients come first
	clients []Client
	traffic *traffic
	extra   Tally // of clients that the scenario itself runs
}

// Play runs a scenario on servers that hold nothing yet.
func Play(ctx context.Context, setup Setup, scenario Scenario) (o Outcome, err error) {
	s := &stage{Setup: setup, traffic: newTraffic("busy", setup.Keys)}
	defer func() { err = errors.Join(err, s.close()) }()
	for range setup.Clients {
		links, err := s.newLinks()
		if err != nil {
			return o, err
		}
		client, err := setup.Subject.Connect(ctx, addrsOf(links))
		if err != nil {
			return o, err
		}
		s.clients = append(s.clients, client)
	}
	healthy, untouched := s.clients[len(s.clients)-1], newTraffic("untouched", setup.Keys/10)
	if err := errors.Join(s.traffic.warm(ctx, healthy), untouched.warm(ctx, healthy)); err != nil {
		return o, fmt.Errorf("warming the cache: %w", err)
	}

	calling, stop := context.WithCancel(ctx)
	tallies := make([]Tally, len(s.clients))
	var callers sync.WaitGroup
	s.traffic.start = time.Now()
	for i, client := range s.clients {
		callers.Go(func() { tallies[i] = s.traffic.run(calling, client, setup.Rate) })
	}
	sleep(ctx, setup.Before)
	during, cancel := context.WithTimeout(ctx, setup.During)
	err = scenario.cause(during, s)
	<-during.Done()
	cancel()
	sleep(ctx, setup.After)
	stop()
	callers.Wait()

	o = Outcome{Sick: s.extra, Loads: s.traffic.loads, Kept: untouched.kept(ctx, healthy)}
	for i, tally := range tallies {
		if i < scenario.sick {
			o.Sick.add(tally)
		} else {
			o.Healthy.add(tally)
		}
	}
	return o, errors.Join(err, ctx.Err())
}

func (s *stage) newLinks() ([]*relay.Relay, error) {
	s.links = append(s.links, nil)
	links := &s.links[len(s.links)-1]
	for _, server := range s.Servers {
		link, err := relay.Start(server.Addr())
		if err != nil {
			return nil, err
		}
		*links = append(*links, link)
	}
	return *links, nil
}

func addrsOf(links []*relay.Relay) (addrs []string) {
	for _, link := range links {
		addrs = append(addrs, link.Addr())
	}
	return addrs
}

func (s *stage) close() (err error) {
	for _, client := range s.clients {
		err = errors.Join(err, client.Close())
	}
	for _, links := range s.links {
		each(links, (*relay.Relay).Close)
	}
	return err
}

func each(links []*relay.Relay, do func(*relay.Relay)) {
	for _, link := range links {
		do(link)
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

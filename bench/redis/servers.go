package main

import (
	"errors"
	"fmt"

	"github.com/shardcache/shardcache/internal/testkit/redistest/relay"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

const serverCount = 3

// A topology is a set of servers, and a way to reach them.
type topology uint8

const (
	standalone topology = iota
	relayed             // the standalone servers, each behind a relay
	proxied             // the standalone servers, behind one twemproxy
	clustered
	replicated // one primary with a replica
	farReplica // the same, with a relay between the two
)

// servers starts each topology when it is first asked for.
type servers struct {
	started map[topology][]string
	stops   []func() error
}

func (s *servers) addrs(t topology) (addrs []string, err error) {
	if addrs = s.started[t]; addrs != nil {
		return addrs, nil
	}
	if addrs, err = s.start(t); err != nil {
		return nil, err
	}
	if s.started == nil {
		s.started = map[topology][]string{}
	}
	s.started[t] = addrs
	return addrs, nil
}

func (s *servers) start(t topology) ([]string, error) {
	switch t {
	case standalone:
		return s.keep(redisproc.StartFleet(serverCount))
	case clustered:
		return s.keep(redisproc.StartCluster(serverCount, serverCount))
	case replicated, farReplica:
		return s.startReplicated(t == farReplica)
	}
	behind, err := s.addrs(standalone)
	if err != nil {
		return nil, err
	}
	if t == proxied {
		return s.startProxy(behind)
	}
	return s.startRelays(behind)
}

func (s *servers) keep(fleet redisproc.Fleet, err error) ([]string, error) {
	if err != nil {
		return nil, err
	}
	s.stops = append(s.stops, fleet.Close)
	return fleet.Addrs(), nil
}

func (s *servers) startReplicated(far bool) ([]string, error) {
	pair, err := redisproc.StartFleet(2, redisproc.PromptSync)
	addrs, err := s.keep(pair, err)
	if err != nil {
		return nil, err
	}
	upstream := addrs[:1]
	if far {
		if upstream, err = s.startRelays(upstream); err != nil {
			return nil, err
		}
	}
	return addrs[:1], pair[1].Follow(upstream[0])
}

func (s *servers) startProxy(behind []string) ([]string, error) {
	var pool []string
	for i, addr := range behind {
		pool = append(pool, fmt.Sprintf("%s:1 %d", addr, i))
	}
	proxy, err := redisproc.StartProxy(pool, "hash: murmur")
	if err != nil {
		return nil, err
	}
	s.stops = append(s.stops, proxy.Close)
	return []string{proxy.Addr()}, nil
}

func (s *servers) startRelays(behind []string) (addrs []string, _ error) {
	for _, addr := range behind {
		link, err := relay.Start(addr)
		if err != nil {
			return nil, err
		}
		s.stops = append(s.stops, func() error { link.Close(); return nil })
		link.SetDelay(relayDelay)
		addrs = append(addrs, link.Addr())
	}
	return addrs, nil
}

func (s *servers) close() (err error) {
	for _, stop := range s.stops {
		err = errors.Join(err, stop())
	}
	return err
}

package main

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/redisbackend"
)

// A scene is the servers of the demo on Redis, and the one that it kills.
type scene struct {
	options redisbackend.Options
	servers redisproc.Fleet // to be closed, after an error too
	heading string

	victim     *redisproc.Server
	victimName string
	// restart brings the victim back, and says how.
	restart func() (how string, err error)
}

// startFleet starts three servers. The victim comes back with the data that it had.
func (s *scene) startFleet() (err error) {
	names := []string{"a", "b", "c"}
	if s.servers, err = redisproc.StartFleet(len(names), "save 1 1"); err != nil {
		return err
	}
	var labels []string
	for i, addr := range s.servers.Addrs() {
		s.options.Nodes = append(s.options.Nodes, redisbackend.Node{Name: names[i], URL: addr})
		labels = append(labels, names[i]+"="+addr)
	}
	s.heading, s.victim, s.victimName = "Servers     "+strings.Join(labels, ","), s.servers[1], names[1]
	s.restart = func() (string, error) {
		rdb, err := os.ReadFile(s.victim.RDBPath())
		how := "with its old data"
		if errors.Is(err, fs.ErrNotExist) {
			how = "empty, as it had saved nothing yet"
		} else if err != nil {
			return "", err
		}
		return how, s.victim.RestartFrom(rdb)
	}
	return nil
}

// startService starts a primary, its replica and three Sentinels. The victim is the primary.
func (s *scene) startService() (err error) {
	const master = "main"
	if s.servers, err = redisproc.StartFleet(2, redisproc.PromptSync); err != nil {
		return err
	}
	primary, replica := s.servers[0], s.servers[1]
	if err := replica.Follow(primary.Addr()); err != nil {
		return err
	}
	sentinels, err := redisproc.StartSentinels(3, master, primary.Addr())
	if err != nil {
		return err
	}
	s.servers = append(s.servers, sentinels...)
	s.options.URL = sentinels[0].URL() + "?master_name=" + master + "&addr=" + strings.Join(sentinels[1:].Addrs(), "&addr=")
	s.heading, s.victim, s.victimName = "URL         "+s.options.URL, primary, primary.Addr()
	s.restart = func() (string, error) {
		return "as a replica", primary.Restart("replicaof " + strings.Replace(replica.Addr(), ":", " ", 1))
	}
	return nil
}

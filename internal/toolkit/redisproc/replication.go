package redisproc

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
)

// PromptSync is config that spares a new replica a wait of five seconds.
const PromptSync = "repl-diskless-sync-delay 0"

// Follow makes the server a replica of the one at addr, and waits until it has caught up.
func (s *Server) Follow(addr string) error {
	if _, err := s.ask("REPLICAOF " + strings.Replace(addr, ":", " ", 1)); err != nil {
		return err
	}
	return s.AwaitReplica()
}

// Replicate is Follow within a Cluster.
func (s *Server) Replicate(primary *Server) error {
	reply, err := primary.ask("CLUSTER MYID")
	if err != nil {
		return err
	}
	if _, err := s.ask("CLUSTER REPLICATE " + strings.Fields(reply)[1]); err != nil {
		return err
	}
	return s.AwaitReplica()
}

// AwaitReplica waits until the server is a replica with a link to its primary.
func (s *Server) AwaitReplica() error { return s.Await("INFO replication", "master_link_status:up") }

// AwaitPrimary waits until the server is a primary.
func (s *Server) AwaitPrimary() error { return s.Await("INFO replication", "role:master") }

// Await repeats a command of plain words until its reply holds the wanted text.
func (s *Server) Await(command, wanted string) error {
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(20 * time.Millisecond) {
		reply, err := s.ask(command)
		if err == nil && strings.Contains(reply, wanted) {
			return nil
		}
		if time.Now().After(deadline) {
			return errors.Join(err, fmt.Errorf("%s at %s never gave %q:\n%s", command, s.addr, wanted, reply))
		}
	}
}

// StartSentinels starts n Sentinels that watch the primary at addr under a name, and
// waits until they know each other and a replica. They take a server for dead after
// a second. Each string of config is a line of sentinel.conf.
func StartSentinels(n int, name, addr string, config ...string) (Fleet, error) {
	host, port, _ := net.SplitHostPort(addr)
	config = append([]string{
		fmt.Sprintf("sentinel monitor %s %s %s %d", name, host, port, n/2+1),
		"sentinel down-after-milliseconds " + name + " 1000",
		"sentinel failover-timeout " + name + " 3000",
	}, config...)
	var fleet Fleet
	for range n {
		sentinel, err := start(config, sentinelRun)
		if err != nil {
			return nil, errors.Join(err, fleet.Close())
		}
		fleet = append(fleet, sentinel)
	}
	for _, s := range fleet {
		err := s.Await("INFO sentinel", ",sentinels="+strconv.Itoa(n))
		if err == nil {
			err = s.Await("SENTINEL REPLICAS "+name, "master-link-status\r\n$2\r\nok")
		}
		if err != nil {
			return nil, errors.Join(err, fleet.Close())
		}
	}
	return fleet, nil
}

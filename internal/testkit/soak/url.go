package soak

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/shardcache/shardcache/internal/testkit/redistest/gateway"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/redisbackend"
)

// The modes with a URL must survive failovers that lose writes, so their servers keep no
// file, and Sentinels and a Cluster also fail over whenever they see fit.

const masterName = "main"

var (
	movePrimary    = &faultKind{"failover, the old primary lives on", wholeFleet, moveAddress(false)}
	crashPrimary   = &faultKind{"lag, kill -9 of the primary, failover", wholeFleet, moveAddress(true)}
	askSentinel    = &faultKind{"SENTINEL FAILOVER", wholeFleet, sentinelFailover}
	cutReplication = &faultKind{"replication is cut", someServers, cutReplica}
)

// byURL lists the first n of a client's addresses, with the given parameters.
func byURL(n int, parameters string) func([]redisbackend.Node) redisbackend.Options {
	return func(nodes []redisbackend.Node) redisbackend.Options {
		url := "redis://" + nodes[0].URL + "?" + parameters
		for _, node := range nodes[1:n] {
			url += "&addr=" + node.URL
		}
		return redisbackend.Options{URL: url}
	}
}

// startReplicated starts n servers, of which the first is the primary.
func startReplicated(f *fleet, n int) error {
	if err := f.adopt(redisproc.StartFleet(n, redisproc.PromptSync)); err != nil {
		return err
	}
	for _, replica := range f.servers[1:] {
		if err := follow(replica, f.servers[0]); err != nil {
			return err
		}
	}
	return nil
}

// follow makes a replica, also for its later runs.
func follow(replica, primary *redisproc.Server) error {
	replica.Configure("replicaof " + strings.Replace(primary.Addr(), ":", " ", 1))
	return replica.Follow(primary.Addr())
}

// An endpoint is an address that leads to whichever of two servers is the primary.
type endpoint struct {
	*gateway.Gateway
	primary, replica *redisproc.Server
}

func startEndpoint(f *fleet) error {
	if err := startReplicated(f, 2); err != nil {
		return err
	}
	g, err := gateway.Start("127.0.0.1:0", f.servers[0].Addr())
	if err != nil {
		return err
	}
	f.endpoint = &endpoint{g, f.servers[0], f.servers[1]}
	f.closers = append(f.closers, func() error { g.Close(); return nil })
	return f.serveAt([]string{g.Addr(), g.Addr()})
}

// moveAddress promotes the replica, and later has the old primary follow it.
func moveAddress(crash bool) beginFunc {
	return func(ctx context.Context, f *fleet, fault fault) (endFunc, error) {
		e := f.endpoint
		old, next := e.primary, e.replica
		err := next.AwaitReplica()
		if crash && err == nil {
			err = setReplication(ctx, next, false)
			sleep(ctx, fault.lasts/2)
			old.Kill()
		}
		if err = errors.Join(err, tell(ctx, next, "REPLICAOF", "NO", "ONE"), setReplication(ctx, next, true)); err != nil {
			return nil, err
		}
		next.Configure("replicaof no one")
		e.primary, e.replica = next, old
		e.MoveTo(next.Addr())
		if sleep(ctx, fault.lasts/2); crash {
			err = old.Restart()
		}
		return func() error { return follow(old, next) }, err
	}
}

// setReplication cuts a replica off by a wrong login, or lets it back. It leaves a primary as it is.
func setReplication(ctx context.Context, server *redisproc.Server, on bool) error {
	if on {
		return tell(ctx, server, "CONFIG", "SET", "masterauth", "")
	}
	return errors.Join(
		tell(ctx, server, "CONFIG", "SET", "masteruser", "nobody"),
		tell(ctx, server, "CONFIG", "SET", "masterauth", "wrong"),
		tell(ctx, server, "CLIENT", "KILL", "TYPE", "master"))
}

func cutReplica(ctx context.Context, f *fleet, fault fault) (endFunc, error) {
	server := f.servers[fault.target.server]
	return func() error { return setReplication(ctx, server, true) }, setReplication(ctx, server, false)
}

// startSentinels gives the clients the addresses of the Sentinels, so it is to those that
// their links lead.
func startSentinels(f *fleet) (err error) {
	if err := startReplicated(f, shards); err != nil {
		return err
	}
	for _, server := range f.servers {
		server.Configure("replicaof no one") // after a restart, its role is for the Sentinels to say
	}
	if f.sentinels, err = redisproc.StartSentinels(shards, masterName, f.servers[0].Addr()); err != nil {
		return err
	}
	var dirs []string
	for _, sentinel := range f.sentinels {
		dirs = append(dirs, filepath.Dir(sentinel.RDBPath()))
	}
	if err := f.own(f.sentinels, dirs...); err != nil {
		return err
	}
	return f.serveAt(f.sentinels.Addrs())
}

// sentinelFailover waits for a replica that the Sentinels would promote.
func sentinelFailover(ctx context.Context, f *fleet, fault fault) (endFunc, error) {
	sentinel := f.sentinels[fault.variant%len(f.sentinels)]
	err := await(ctx, clusterPatience, func() error { return tell(ctx, sentinel, "SENTINEL", "FAILOVER", masterName) })
	return func() error { return nil }, err
}

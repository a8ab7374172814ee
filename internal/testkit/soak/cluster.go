package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

const (
	// clusterPatience is generous, as it bounds the work of Redis and not of the library.
	clusterPatience = time.Minute
)

// Replication is asynchronous, so a failover at a time of the cluster's own choosing
// loses writes. These faults bring about those that lose none.
var (
	plannedFailover = &faultKind{name: "CLUSTER FAILOVER", aim: wholeFleet, begin: reshaping(failOver)}
	killPrimary     = &faultKind{name: "kill -9 of a primary, takeover", aim: wholeFleet, begin: reshaping(takeOver)}
	moveSlots       = &faultKind{name: "slots move", aim: wholeFleet, begin: reshaping(migrate)}
)

func startDurableCluster(f *fleet) error {
	return startCluster(f, slices.Concat(durable, []string{"cluster-replica-no-failover yes"})...)
}

func startCluster(f *fleet, config ...string) error {
	err := f.adopt(redisproc.StartCluster(2*shards, shards, append(config,
		"cluster-node-timeout 3000", "cluster-allow-replica-migration no", redisproc.PromptSync)...))
	if err != nil {
		return err
	}
	ctx := context.Background()
	f.addrs = f.servers.Addrs()
	for i, server := range f.servers {
		// Clients dial what the cluster announces, so a link is the same for all of them.
		// The other servers have none, so that they refuse connections when they are dead.
		if i%2 == 0 {
			if f.addrs[i], err = f.addLink(target{everyone, i}, server.Addr()); err != nil {
				return err
			}
			_, port, _ := net.SplitHostPort(f.addrs[i])
			server.Configure("cluster-announce-port " + port)
			if err := server.Restart(); err != nil { // Redis 6.2 would not take a new port for its own
				return err
			}
		}
		if i >= shards {
			primary, err := askText(ctx, f.servers[i-shards], "CLUSTER", "MYID")
			if err != nil {
				return err
			}
			if err := tell(ctx, server, "CLUSTER", "REPLICATE", primary); err != nil {
				return err
			}
		}
	}
	_, err = settledShards(ctx, f.servers)
	return err
}

// A shard is servers i and i+shards, in their present roles.
type shard struct {
	primary, replica *redisproc.Server
	primaryID        string
}

// reshaping makes a fault of a change to the cluster, which starts and ends settled.
func reshaping(change func(context.Context, []shard, fault) error) beginFunc {
	return func(ctx context.Context, f *fleet, fault fault) (endFunc, error) {
		settled, err := settledShards(ctx, f.servers)
		if err != nil {
			return nil, err
		}
		return func() error {
			_, err := settledShards(ctx, f.servers)
			return err
		}, change(ctx, settled, fault)
	}
}

// settledShards waits until all servers agree on the slots, and each replica follows
// its primary and has its own file complete.
func settledShards(ctx context.Context, servers redisproc.Fleet) (settled []shard, _ error) {
	err := await(ctx, clusterPatience, func() error {
		settled = make([]shard, shards)
		var maps []string
		for i, server := range servers {
			info, infoErr := askText(ctx, server, "INFO")
			state, stateErr := askText(ctx, server, "CLUSTER", "INFO")
			slots, slotsErr := askText(ctx, server, "CLUSTER", "SLOTS")
			id, idErr := askText(ctx, server, "CLUSTER", "MYID")
			if err := errors.Join(infoErr, stateErr, slotsErr, idErr); err != nil {
				return err
			}
			maps = append(maps, slots)
			needed := []string{"cluster_state:ok", "aof_rewrite_in_progress:0", "aof_rewrite_scheduled:0"}
			if s := &settled[i%shards]; strings.Contains(info, "role:master") {
				s.primary, s.primaryID, needed = server, id, append(needed, "state=online")
			} else {
				s.replica, needed = server, append(needed, "master_link_status:up")
			}
			for _, field := range needed {
				if !strings.Contains(info+state, field) {
					nodes, err := askText(ctx, server, "CLUSTER", "NODES")
					return errors.Join(fmt.Errorf("server %d lacks %s, and sees:\n%s", i, field, nodes), err, endImports(ctx, server, nodes))
				}
			}
		}
		if slices.ContainsFunc(settled, func(s shard) bool { return s.primary == nil || s.replica == nil }) {
			return errors.New("a shard lacks its primary or its replica")
		}
		if maps = slices.Compact(maps); len(maps) > 1 {
			return fmt.Errorf("the servers differ on the slots:\n%s", strings.Join(maps, "\n"))
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("the cluster has not settled: %w", err)
	}
	return settled, nil
}

var importing = regexp.MustCompile(`\[(\d+)-<-`)

// endImports repairs a server as an operator would. One that restarts from an old file
// with keys of a slot that has moved marks that slot as being imported. It then never
// learns of the slot's next owner, and takes the cluster for down.
func endImports(ctx context.Context, server *redisproc.Server, nodes string) (err error) {
	for _, slot := range importing.FindAllStringSubmatch(nodes, -1) {
		err = errors.Join(err, tell(ctx, server, "CLUSTER", "SETSLOT", slot[1], "STABLE"))
	}
	return err
}

// promote repeats a CLUSTER FAILOVER, as Redis gives one up after five seconds.
func promote(ctx context.Context, replica *redisproc.Server, option ...string) error {
	return await(ctx, 10*tick, func() error {
		if _, err := replica.DoAs(ctx, "", "", append([]string{"CLUSTER", "FAILOVER"}, option...)...); err != nil &&
			!strings.Contains(err.Error(), "to a replica") { // it is the primary by now
			return err
		}
		return await(ctx, 6*time.Second, func() error {
			info, err := askText(ctx, replica, "INFO", "replication")
			if err == nil && !strings.Contains(info, "role:master") {
				err = errors.New("the replica was not promoted")
			}
			return err
		})
	})
}

func failOver(ctx context.Context, all []shard, fault fault) error {
	return promote(ctx, all[fault.variant%shards].replica)
}

// takeOver kills a primary whose replica has caught up, and later promotes that replica.
func takeOver(ctx context.Context, all []shard, fault fault) error {
	s := all[fault.variant%shards]
	if err := tell(ctx, s.primary, "CLIENT", "PAUSE", fmt.Sprint(time.Hour.Milliseconds()), "WRITE"); err != nil {
		return err
	}
	err := await(ctx, clusterPatience, func() error {
		sent, sentErr := askFields(ctx, s.primary, "INFO", "replication")
		got, gotErr := askFields(ctx, s.replica, "INFO", "replication")
		if lag := sent["master_repl_offset"] - got["master_repl_offset"]; lag > 0 {
			return fmt.Errorf("the replica lags by %d bytes", lag)
		}
		return errors.Join(sentErr, gotErr)
	})
	if err != nil {
		return err
	}
	s.primary.Kill()
	sleep(ctx, fault.lasts/2)
	if err := promote(ctx, s.replica, "TAKEOVER"); err != nil {
		return err
	}
	sleep(ctx, fault.lasts/2)
	return s.primary.Restart()
}

// migrate moves the slots of busy keys to the next shard, as redis-cli does but slowly.
func migrate(ctx context.Context, all []shard, fault fault) error {
	r := rand.New(rand.NewPCG(uint64(fault.variant), 0))
	keys := []string{
		fmt.Sprint(rowsName, ":", r.IntN(hotRows)), fmt.Sprint(rowsName, ":", r.IntN(rows)), counterKeys(r.IntN(groups))[0],
	}
	for _, key := range keys {
		slot, err := askText(ctx, all[0].primary, "CLUSTER", "KEYSLOT", key)
		if err != nil {
			return err
		}
		// A primary that does not own the key answers MOVED.
		from := slices.IndexFunc(all, func(s shard) bool {
			_, err := s.primary.DoAs(ctx, "", "", "EXISTS", key)
			return err == nil
		})
		if from < 0 {
			return fmt.Errorf("no primary serves slot %s", slot)
		}
		if err := migrateSlot(ctx, slot, slices.Concat(all[from:], all[:from]), fault.lasts/time.Duration(len(keys))); err != nil {
			return err
		}
	}
	return nil
}

// migrateSlot moves a slot from the first shard to the second.
func migrateSlot(ctx context.Context, slot string, all []shard, takes time.Duration) error {
	from, to := all[0], all[1]
	if err := tell(ctx, to.primary, "CLUSTER", "SETSLOT", slot, "IMPORTING", from.primaryID); err != nil {
		return err
	}
	if err := tell(ctx, from.primary, "CLUSTER", "SETSLOT", slot, "MIGRATING", to.primaryID); err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(to.primary.Addr())
	for pause := takes / 2; ; pause /= 2 {
		sleep(ctx, pause)
		reply, err := ask(ctx, from.primary, "CLUSTER", "GETKEYSINSLOT", slot, "1")
		if err != nil {
			return err
		}
		keys, _ := reply.([]any)
		if len(keys) == 0 {
			break
		}
		timeout := fmt.Sprint(clusterPatience.Milliseconds())
		if err := tell(ctx, from.primary, "MIGRATE", host, port, fmt.Sprint(keys[0]), "0", timeout, "REPLACE"); err != nil {
			return err
		}
	}
	for _, s := range slices.Concat([]shard{to, from}, all[2:]) {
		if err := tell(ctx, s.primary, "CLUSTER", "SETSLOT", slot, "NODE", to.primaryID); err != nil {
			return err
		}
	}
	return nil
}

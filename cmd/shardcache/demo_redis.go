package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/internal/toolkit/term"
	"github.com/shardcache/shardcache/redisbackend"
)

const (
	redisDemoClients = 2 // independent, as two replicas of a service are
	redisDemoRow     = "%6v  %9s  %9s  %6s  %5s  %12s  %13s  %s\n"
)

// runRedisDemo kills a server under load, and brings it back.
func runRedisDemo(ctx context.Context, std streams, f demoFlags) error {
	s := &scene{options: redisbackend.Options{Logger: slog.New(slog.DiscardHandler)}} // the table shows the nodes' states
	defer func() { s.servers.Close() }()
	start := s.startFleet
	if f.failover {
		start = s.startService
	}
	err := start()
	if errors.Is(err, redisproc.ErrNoBinary) {
		return fmt.Errorf("%w.\nInstall Redis, or in a checkout run: export %s=$(scripts/redis-server.sh)", err, redisproc.BinaryEnv)
	} else if err != nil {
		return err
	}

	var backend *redisbackend.Backend
	caches := make([]versionCache, redisDemoClients)
	for i := range caches {
		if backend, err = redisbackend.New(ctx, s.options); err != nil {
			return err
		}
		defer backend.Close()
		caches[i], err = shardcache.New(shardcache.Options[int, uint64]{Remote: backend, Name: "demo", TTL: maxDemoDuration})
		if err != nil {
			return err
		}
	}
	fmt.Fprintln(std.out, s.heading)
	fmt.Fprintf(std.out, "Workload    %s keys, %d%% writes, and a Set after each miss; clients: %d, goroutines: %d\n\n",
		term.Count(int(f.keys)), f.writes, len(caches), f.goroutines)

	load := startVersionLoad(ctx, caches, f)
	err = narrate(ctx, std.out, int(f.duration/time.Second), load, s, backend)
	total := load.stop()
	fmt.Fprintf(std.out, "\nTotal       %s reads, %s writes, %s errors, %s stale reads\n",
		term.Count(total.reads), term.Count(total.writes), term.Count(total.errors), term.Count(total.stale))
	if status := backend.Status(); f.failover {
		fmt.Fprintf(std.out, "Failovers   %d warm, %d cold\n", status.WarmFailovers, status.ColdFailovers)
		fmt.Fprintln(std.out, "            Until a replica has taken over, reads miss, and writes wait or fail. A warm failover then keeps the keys.")
	}
	if total.firstError != nil {
		fmt.Fprintf(std.out, "First error %v\n", total.firstError)
	}
	if err == nil && total.stale > 0 {
		err = errors.New("some reads were stale")
	}
	return err
}

// narrate prints a row a second. It kills the victim after a third of the time,
// and restarts it after two thirds.
func narrate(ctx context.Context, w io.Writer, seconds int, load *versionLoad, s *scene, backend *redisbackend.Backend) error {
	fmt.Fprintf(w, redisDemoRow, "Second", "Reads", "Hit ratio", "Errors", "Stale", "Slowest read", "Slowest write", "Nodes")
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for second := 1; second <= seconds; second++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		printSecond(w, second, load.sinceLastCall(), backend.Status(), s.options.URL != "")
		switch second {
		case seconds / 3:
			s.victim.Kill()
			fmt.Fprintf(w, "        -- kill -9 %s\n", s.victimName)
		case 2 * seconds / 3:
			how, err := s.restart()
			if err != nil {
				return err
			}
			fmt.Fprintf(w, "        -- restart %s, %s\n", s.victimName, how)
		}
	}
	return nil
}

func printSecond(w io.Writer, second int, t callTally, status redisbackend.Status, byAddress bool) {
	var states []string
	for _, node := range status.Nodes {
		if byAddress && node.State == redisbackend.Up {
			node.Name = node.Addr
		}
		states = append(states, node.Name+" "+node.State.String())
	}
	ratio := "-"
	if t.reads > 0 {
		ratio = fmt.Sprintf("%.1f%%", 100*float64(t.hits)/float64(t.reads))
	}
	ms := func(d time.Duration) string { return fmt.Sprintf("%d ms", d.Milliseconds()) }
	fmt.Fprintf(w, redisDemoRow, second, term.Count(t.reads), ratio, term.Count(t.errors), term.Count(t.stale),
		ms(t.slowestRead), ms(t.slowestWrite), strings.Join(states, ", "))
}

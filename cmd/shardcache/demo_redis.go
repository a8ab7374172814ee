package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/internal/toolkit/term"
	"github.com/shardcache/shardcache/redisbackend"
)

const (
	redisDemoClients = 2 // independent, as two replicas of a service are
	redisDemoVictim  = 1
	redisDemoRow     = "%6v  %9s  %9s  %6s  %5s  %12s  %13s  %s\n"
)

var redisDemoNodes = []string{"a", "b", "c"}

// runRedisDemo kills one of three servers under load, and brings it back with
// the data that it had.
func runRedisDemo(ctx context.Context, std streams, f demoFlags) error {
	servers, err := redisproc.StartFleet(len(redisDemoNodes), "save 1 1")
	if errors.Is(err, redisproc.ErrNoBinary) {
		return fmt.Errorf("%w.\nInstall Redis, or in a checkout run: export %s=$(scripts/redis-server.sh)", err, redisproc.BinaryEnv)
	} else if err != nil {
		return err
	}
	defer servers.Close()
	options := redisbackend.Options{Logger: slog.New(slog.DiscardHandler)} // the table shows the nodes' states
	var labels []string
	for i, addr := range servers.Addrs() {
		options.Nodes = append(options.Nodes, redisbackend.Node{Name: redisDemoNodes[i], URL: addr})
		labels = append(labels, redisDemoNodes[i]+"="+addr)
	}

	var backend *redisbackend.Backend
	caches := make([]versionCache, redisDemoClients)
	for i := range caches {
		if backend, err = redisbackend.New(ctx, options); err != nil {
			return err
		}
		defer backend.Close()
		caches[i], err = shardcache.New(shardcache.Options[int, uint64]{Remote: backend, Name: "demo", TTL: maxDemoDuration})
		if err != nil {
			return err
		}
	}
	fmt.Fprintf(std.out, "Servers     %s\n", strings.Join(labels, ","))
	fmt.Fprintf(std.out, "Workload    %s keys, %d%% writes, and a Set after each miss; clients: %d, goroutines: %d\n\n",
		term.Count(int(f.keys)), f.writes, len(caches), f.goroutines)

	load := startVersionLoad(ctx, caches, f)
	err = narrate(ctx, std.out, int(f.duration/time.Second), load, servers[redisDemoVictim], backend)
	total := load.stop()
	fmt.Fprintf(std.out, "\nTotal       %s reads, %s writes, %s errors, %s stale reads\n",
		term.Count(total.reads), term.Count(total.writes), term.Count(total.errors), term.Count(total.stale))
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
func narrate(ctx context.Context, w io.Writer, seconds int, load *versionLoad, victim *redisproc.Server, backend *redisbackend.Backend) error {
	fmt.Fprintf(w, redisDemoRow, "Second", "Reads", "Hit ratio", "Errors", "Stale", "Slowest read", "Slowest write", "Nodes")
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for second := 1; second <= seconds; second++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		printSecond(w, second, load.sinceLastCall(), backend.Status())
		switch name := redisDemoNodes[redisDemoVictim]; second {
		case seconds / 3:
			victim.Kill()
			fmt.Fprintf(w, "        -- kill -9 %s\n", name)
		case 2 * seconds / 3:
			rdb, err := os.ReadFile(victim.RDBPath())
			state := "with its old data"
			if errors.Is(err, fs.ErrNotExist) {
				state = "empty, as it had saved nothing yet"
			} else if err != nil {
				return err
			}
			if err := victim.RestartFrom(rdb); err != nil {
				return err
			}
			fmt.Fprintf(w, "        -- restart %s, %s\n", name, state)
		}
	}
	return nil
}

func printSecond(w io.Writer, second int, t callTally, status redisbackend.Status) {
	var states []string
	for _, node := range status.Nodes {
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

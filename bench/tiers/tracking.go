package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/shardcache/shardcache/bench/internal/mdtable"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

// Each client holds heldKeys of the server's keys: either a random few of
// trackedKeys, or the same as all the others.
const (
	trackedKeys = 100_000
	heldKeys    = 1000
)

type trackingCase struct {
	label, command string // the command turns tracking on
	keys           int
}

var trackingCases = []trackingCase{
	{"none", "PING", trackedKeys},
	{"per key, 1% hold each key", "CLIENT TRACKING ON", trackedKeys},
	{"per key, all hold every key", "CLIENT TRACKING ON", heldKeys},
	{"broadcast", "CLIENT TRACKING ON BCAST PREFIX key:", trackedKeys},
}

// compareTracking uses bare connections, so that it sees the server's cost alone.
func compareTracking(ctx context.Context, s settings) (*mdtable.Table, error) {
	table := mdtable.New(fmt.Sprintf("Tracking, %d clients", s.clients),
		"Server CPU a write", "Write, median", "Server memory", "Server CPU for health checks")
	for _, c := range trackingCases {
		server, err := redisproc.Start()
		if err != nil {
			return nil, err
		}
		row, err := c.measure(ctx, server.Addr(), s.clients)
		if err := errors.Join(err, server.Close()); err != nil {
			return nil, fmt.Errorf("%s: %w", c.label, err)
		}
		table.Add(row...)
	}
	return table, nil
}

func (c trackingCase) measure(ctx context.Context, addr string, clients int) ([]string, error) {
	writer := redis.NewClient(&redis.Options{Addr: addr})
	defer writer.Close()
	var draining sync.WaitGroup
	defer draining.Wait()
	conns := make([]net.Conn, clients)
	for i := range conns {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		if conns[i] = conn; exchange(conn, "HELLO 3\r\n"+c.command) != nil {
			return nil, errors.New("the server refuses to track")
		}
	}
	idle, err := usageOf(ctx, writer)
	if err != nil {
		return nil, err
	}
	for _, conn := range conns {
		if err := exchange(conn, c.readCommand()); err != nil {
			return nil, err
		}
		draining.Go(func() { _, _ = io.Copy(io.Discard, conn) }) // until it is closed
	}
	before, err := usageOf(ctx, writer)
	if err != nil {
		return nil, err
	}

	// Each key is written once, and so has all its readers still to tell.
	latencies := make([]time.Duration, heldKeys/2)
	for i := range latencies {
		start := time.Now()
		if err := writer.Set(ctx, "key:"+strconv.Itoa(i), "value", ttl).Err(); err != nil {
			return nil, err
		}
		latencies[i] = time.Since(start)
	}
	written, err := usageOf(ctx, writer)
	if err != nil {
		return nil, err
	}
	pings, err := pingShare(ctx, writer, conns)
	return []string{
		c.label,
		fmt.Sprintf("%.0f µs", (written.cpu-before.cpu)*1e6/float64(len(latencies))),
		millis(quantile(latencies, 0.5)),
		fmt.Sprintf("%.1f MB", max(0, before.memory-idle.memory)/1e6),
		fmt.Sprintf("%.1f%% of a core", 100*pings),
	}, err
}

// pingShare returns the part of a core that the server needs while each client
// checks its connection five times a second, as redisbackend does.
func pingShare(ctx context.Context, server *redis.Client, conns []net.Conn) (float64, error) {
	const every, times = 200 * time.Millisecond, 5
	before, err := usageOf(ctx, server)
	start := time.Now()
	for i := 0; i < times*len(conns) && err == nil; i++ {
		time.Sleep(time.Until(start.Add(every * time.Duration(i) / time.Duration(len(conns)))))
		_, err = io.WriteString(conns[i%len(conns)], "TIME\r\n")
	}
	after, lastErr := usageOf(ctx, server)
	return (after.cpu - before.cpu) / (times * every).Seconds(), errors.Join(err, lastErr)
}

func (c trackingCase) readCommand() string {
	command := []byte("MGET")
	for i := range heldKeys {
		// One key from each stretch, so that all are distinct.
		stretch := c.keys / heldKeys
		command = strconv.AppendInt(append(command, " key:"...), int64(i*stretch+rand.IntN(stretch)), 10)
	}
	return string(command)
}

// exchange sends inline commands, and skips their replies.
func exchange(conn net.Conn, commands string) error {
	if _, err := io.WriteString(conn, commands+"\r\nECHO over\r\n"); err != nil {
		return err
	}
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if line := lines.Text(); line == "over" {
			return nil
		} else if strings.HasPrefix(line, "-") {
			return errors.New(line)
		}
	}
	return io.ErrUnexpectedEOF
}

// usage is what a server has taken, in seconds and in bytes. It leaves out the
// buffers of connections, which grow and shrink by themselves.
type usage struct{ cpu, memory float64 }

func usageOf(ctx context.Context, server *redis.Client) (usage, error) {
	info := server.InfoMap(ctx)
	err := info.Err()
	field := func(section, name string) float64 {
		value, parseErr := strconv.ParseFloat(info.Item(section, name), 64)
		err = errors.Join(err, parseErr)
		return value
	}
	u := usage{
		field("CPU", "used_cpu_sys") + field("CPU", "used_cpu_user"),
		field("Memory", "used_memory") - field("Memory", "mem_clients_normal"),
	}
	return u, err
}

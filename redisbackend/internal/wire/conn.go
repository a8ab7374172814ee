package wire

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/redis/rueidis"
)

const (
	// ProbeTimeout bounds each exchange that checks a server.
	ProbeTimeout = time.Second

	minBufferSize = 16 << 10

	// minBulkLimit is the lowest proto-max-bulk-len that a server can have.
	minBulkLimit = 1 << 20
)

// A Kind is what stands at the other end of a connection. It decides which keys
// one command may name.
type Kind uint8

const (
	// Standalone is a plain server. A command may name any keys.
	Standalone Kind = iota
	// Cluster is a server of a Redis Cluster. A command may name keys of one slot,
	// and while that slot moves, one key.
	Cluster
	// Proxy is twemproxy. A command names one key: it splits an MGET, but may hang up
	// if one part fails. It sends a script to the server of its first key.
	Proxy
	// Sharded passes for Standalone, but a script may name only keys of one slot. So does
	// a sharded database of Redis Enterprise. No dialer asks for it: it is found out.
	Sharded
	// Sentinel watches servers, and has no keys.
	Sentinel
	// Any is for a Dialer that takes both Standalone and Cluster. Each Conn says which it is.
	Any
)

// A Conn is one connection to one server process. It never reconnects, so what
// it learned about the server holds for every command that it carries.
type Conn struct {
	Client rueidis.Client
	Kind   Kind
	Info   Fields         // from INFO
	Server uint64         // names the process; never zero
	Trip   time.Duration  // that of one command, for a start
	Remote netip.AddrPort // where the address led; zero for a Unix socket
	// Located is the endpoint's address, or the one that its Locator gave.
	Located string

	login, offered *Login // the one in force, and the latest that Renew has tried
	resp2          bool   // as in Endpoint
	certified      string // likewise

	socket  *meteredConn
	closing sync.Once
}

// A Capacity is what a connection has room for.
type Capacity struct {
	bufferSize int // each way
	ringScale  int // the base-2 logarithm of the number of requests in flight
}

var (
	// ControlCapacity is for probes and administration.
	ControlCapacity = Capacity{bufferSize: 1 << 10, ringScale: 2}
	// BeatCapacity is for one caller's small pipelines.
	BeatCapacity = Capacity{bufferSize: 4 << 10, ringScale: 2}
	// DedicatedCapacity is for a connection that one caller has to itself.
	DedicatedCapacity = Capacity{bufferSize: minBufferSize, ringScale: 2}
)

// DataCapacity shares out 4 MiB of buffers, since large ones save system calls
// on large values. The ring holds the widest windows of three queues; beyond that a
// queue's sender waits for room, and no caller does.
func DataCapacity(fleetSize int) Capacity {
	return Capacity{bufferSize: min(max(2<<20/fleetSize, minBufferSize), 512<<10), ringScale: 7}
}

// A meteredConn counts the bytes that show the server to be alive.
type meteredConn struct {
	net.Conn
	progress atomic.Uint64
}

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.progress.Add(uint64(n))
	return n, err
}

// Write leaves out small writes, which the system takes whether or not the server
// lives. Large ones soon block if it does not.
func (c *meteredConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if n >= minBufferSize {
		c.progress.Add(uint64(n))
	}
	return n, err
}

// WriteString lets the client send a large value without copying it through its buffer.
func (c *meteredConn) WriteString(s string) (int, error) {
	return c.Write(unsafe.Slice(unsafe.StringData(s), len(s)))
}

// Script builds an EVAL.
func (c *Conn) Script(text string, keys []string) rueidis.Completed {
	return pinIfLarge(c.Client.B().Eval().Script(text).Numkeys(int64(len(keys))).Key(keys...).Build())
}

// Command builds any command.
func (c *Conn) Command(name string, args ...string) rueidis.Completed {
	return pinIfLarge(c.Client.B().Arbitrary(name).Args(args...).Build())
}

// pinIfLarge keeps the client from recycling a command that it may still be writing. The
// client recycles at the reply, and a server refuses a word over its limit as soon as it
// has read the length.
func pinIfLarge(command rueidis.Completed) rueidis.Completed {
	for _, word := range command.Commands() {
		if len(word) > minBulkLimit {
			return command.Pin()
		}
	}
	return command
}

// CloseOnCancel is for the client's calls, which obey a context's deadline but
// not its cancellation. It returns the function that ends its watch.
func (c *Conn) CloseOnCancel(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { c.socket.Close() })
}

// Within returns a context that ends after limit at the latest, and takes the
// connection with it unless done has been called.
func (c *Conn) Within(ctx context.Context, limit time.Duration) (_ context.Context, done func()) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	stop := c.CloseOnCancel(ctx)
	return ctx, func() { stop(); cancel() }
}

// Close ends the calls under way with an error. The socket goes first, as the
// client would wait for a hung server.
func (c *Conn) Close() {
	c.closing.Do(func() {
		c.socket.Close()
		if c.Client != nil {
			c.Client.Close()
		}
	})
}

// Progress counts the bytes that have shown the server to be alive.
func (c *Conn) Progress() uint64 { return c.socket.progress.Load() }

// Reset fails the calls under way without waiting for them, and drops what the
// system has yet to deliver. Close must still follow.
func (c *Conn) Reset() {
	if tcp, ok := c.socket.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // the socket may be closed already
	}
	c.socket.Close()
}

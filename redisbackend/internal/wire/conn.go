package wire

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/rueidis"
)

const (
	// ProbeTimeout bounds each exchange that checks a server.
	ProbeTimeout = time.Second

	dialTimeout   = 3 * time.Second
	minBufferSize = 16 << 10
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

// A Dialer opens connections, and refuses servers of another Kind.
type Dialer struct {
	Kind        Kind
	TLSConfig   *tls.Config
	Credentials func(ctx context.Context, node string) (username, password string, err error)
	ClientName  string
	RESP2       bool
	// Anonymous accepts servers that hide their run_id. They all count as one process.
	Anonymous bool
}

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

// Dial connects, logs in, and asks the server who it is. Unless hear is nil, the
// server tracks the keys that the connection reads, and hear gets its notices.
func (d Dialer) Dial(ctx context.Context, e Endpoint, capacity Capacity, hear func([]rueidis.RedisMessage)) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if d.Credentials != nil {
		var err error
		if e.Username, e.Password, err = d.askCredentials(ctx, e.Name); err != nil {
			return nil, SetupError{fmt.Errorf("Options.Credentials: %w", err)}
		}
	}
	if e.Locator != nil {
		var err error
		if e.Address, err = e.Locator.Locate(ctx); err != nil {
			return nil, err
		}
	}
	socket, err := new(net.Dialer).DialContext(ctx, e.Network, e.dialed())
	if err != nil {
		return nil, err
	}
	c := &Conn{Kind: d.Kind, Located: e.Address, socket: &meteredConn{Conn: socket}}
	if tcp, ok := socket.RemoteAddr().(*net.TCPAddr); ok {
		c.Remote = netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
	}
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	err = c.greet(e, d, capacity, hear)
	if !stop() {
		err = fmt.Errorf("no answer after connecting: %w", ctx.Err())
	}
	if err != nil {
		c.Close()
		return nil, WithoutPassword(classify(err), e.Password)
	}
	if e.sharded {
		c.Kind = Sharded
	}
	return c, nil
}

// askCredentials does not wait for user code beyond the context.
func (d Dialer) askCredentials(ctx context.Context, node string) (username, password string, err error) {
	type answer struct {
		username, password string
		err                error
	}
	answered := make(chan answer, 1)
	go func() {
		var a answer
		a.username, a.password, a.err = d.Credentials(ctx, node)
		answered <- a
	}()
	select {
	case a := <-answered:
		return a.username, a.password, a.err
	case <-ctx.Done():
		return "", "", ctx.Err()
	}
}

func (c *Conn) greet(e Endpoint, d Dialer, capacity Capacity, hear func([]rueidis.RedisMessage)) error {
	var stream net.Conn = c.socket
	if e.TLS {
		config := cmp.Or(d.TLSConfig, &tls.Config{MinVersion: tls.VersionTLS12}).Clone()
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(e.Address)
		}
		stream = tls.Client(stream, config)
	}
	login := e
	if c.Kind == Proxy {
		stream, login = withoutHello(stream), Endpoint{}
	}
	var dialed atomic.Bool
	var err error
	c.Client, err = rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{e.Address},
		Username:    login.Username,
		Password:    login.Password,
		ClientName:  d.ClientName,
		SelectDB:    e.Database,
		DialCtxFn: func(context.Context, string, *net.Dialer, *tls.Config) (net.Conn, error) {
			if dialed.Swap(true) {
				return nil, ErrClosed
			}
			return stream, nil
		},
		AlwaysRESP2:           c.Kind == Proxy || d.RESP2,
		ForceSingleClient:     true,
		PipelineMultiplex:     -1,
		BlockingPipeline:      -1,
		DisableRetry:          true,
		DisableCache:          hear == nil,
		OnInvalidations:       hear,
		ClientTrackingOptions: []string{}, // nil would track only on request
		ClientSetInfo:         rueidis.DisableClientSetInfo,
		// The client's own timeouts would take a pause of this process for a
		// failure of the server.
		ConnWriteTimeout:    -1,
		ReadBufferEachConn:  capacity.bufferSize,
		WriteBufferEachConn: capacity.bufferSize,
		RingScaleEachConn:   capacity.ringScale,
		BlockingPoolSize:    1,
	})
	switch {
	case errors.Is(err, io.EOF) && c.Kind != Proxy:
		return fmt.Errorf("it hung up on HELLO, as twemproxy does, for which Options.Mode must be Proxy: %w", err)
	case err != nil:
		return err
	case c.Kind == Proxy:
		return c.greetProxy(e)
	case c.Kind == Sentinel: // whose users are often denied INFO
		return nil
	}
	info, err := c.timed("INFO")
	if err != nil {
		return err
	}
	c.Info = ParseInfo(info)
	clustered := c.Info["cluster_enabled"] == "1"
	if c.Kind == Any {
		if c.Kind = Standalone; clustered {
			c.Kind = Cluster
		}
	}
	switch {
	case c.Info["redis_mode"] == "sentinel" || c.Info["server_mode"] == "sentinel":
		return SetupError{errors.New("it is a Sentinel: give it in Options.URL, with ?master_name=NAME")}
	case clustered && c.Kind != Cluster:
		return SetupError{errors.New("it is part of a Redis Cluster; list standalone servers, or set Options.Mode to Cluster")}
	case !clustered && c.Kind == Cluster:
		return SetupError{errors.New("it is not part of a Redis Cluster, as Options.Mode says")}
	case c.Info["run_id"] == "" && !d.Anonymous:
		return SetupError{errors.New("its INFO has no run_id, without which a restart or a failover cannot be told; " +
			"Options.URL with TrustFailover does without")}
	}
	c.Server = xxhash.Sum64String(fmt.Sprint(c.Info["run_id"], "/", e.Database)) | 1
	return nil
}

// timed runs a command, and takes it for a measure of the round trip.
func (c *Conn) timed(command string) (string, error) {
	start := time.Now()
	reply, err := c.Client.Do(context.Background(), c.Command(command)).ToString()
	c.Trip = time.Since(start)
	return reply, err
}

// Script builds an EVAL.
func (c *Conn) Script(text string, keys []string) rueidis.Completed {
	return c.Client.B().Eval().Script(text).Numkeys(int64(len(keys))).Key(keys...).Build()
}

// Command builds any command.
func (c *Conn) Command(name string, args ...string) rueidis.Completed {
	return c.Client.B().Arbitrary(name).Args(args...).Build()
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

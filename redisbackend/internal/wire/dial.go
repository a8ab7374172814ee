package wire

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
)

const dialTimeout = 3 * time.Second

// errNeedsPassword stands in for Redis's own words, which are about the syntax of HELLO.
var errNeedsPassword = SetupError{errors.New("it needs a password (NOAUTH): write redis://:PASSWORD@host:port, or set Options.Credentials")}

// A Dialer opens connections, and refuses servers of another Kind.
type Dialer struct {
	Kind        Kind
	Identity    Identity
	TLSConfig   *tls.Config
	Credentials func(ctx context.Context, node string) (username, password string, err error)
	ClientName  string
	RESP2       bool

	diagnoses bool
}

// DialFirst opens a control connection to an address that has never answered. If the
// other end says nothing, further connections find out whether it is the wrong target.
func (d Dialer) DialFirst(ctx context.Context, e Endpoint) (*Conn, error) {
	d.diagnoses = true
	return d.Dial(ctx, e, ControlCapacity, nil)
}

// Dial connects, logs in, and asks the server who it is. Unless hear is nil, the
// server tracks the keys that the connection reads, and hear gets its notices.
func (d Dialer) Dial(ctx context.Context, e Endpoint, capacity Capacity, hear func([]rueidis.RedisMessage)) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	login, err := d.Login(ctx, e)
	if err != nil {
		return nil, err
	}
	if e.Locator != nil {
		if e.Address, err = e.Locator.Locate(ctx); err != nil {
			return nil, err
		}
	}
	e.RESP2 = e.RESP2 || d.RESP2 || d.Kind == Proxy
	for {
		if e.RESP2 && hear != nil {
			return nil, fmt.Errorf("it is spoken to in RESP2\n%w", rueidis.ErrNoCache)
		}
		c := &Conn{Kind: d.Kind, Located: e.Address, resp2: e.RESP2, certified: e.certified, login: login}
		err := c.connect(ctx, d, e, capacity, hear)
		switch {
		case err == nil:
			return c, nil
		case !e.RESP2 && refusesHello(err, login):
			e.RESP2 = true
		// Servers that are found by IP often share the certificate of the service's host name.
		case errors.As(err, new(x509.HostnameError)) && e.certified != e.givenHost:
			e.certified = e.givenHost
		case login.password == "" && RefusedWith(err, "NOAUTH"):
			return nil, errNeedsPassword
		default:
			return nil, WithoutPassword(err, login.password)
		}
	}
}

// refusesHello reports whether a server may do better without HELLO. The client itself
// sees to one that calls it an unknown command.
func refusesHello(err error, login *Login) bool {
	return RefusedWith(err, "NOPROTO", "unsupported") || login.password != "" && RefusedWith(err, "NOAUTH")
}

func (c *Conn) connect(ctx context.Context, d Dialer, e Endpoint, capacity Capacity, hear func([]rueidis.RedisMessage)) error {
	socket, err := new(net.Dialer).DialContext(ctx, e.Network, e.dialed())
	if err != nil {
		return err
	}
	c.socket = &meteredConn{Conn: socket}
	if tcp, ok := socket.RemoteAddr().(*net.TCPAddr); ok {
		c.Remote = netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	again := e.Beside(c)
	if d.diagnoses && e.TLS {
		// Redis takes a handshake for the start of a command, and waits for the rest.
		defer time.AfterFunc(handshakeWait, func() {
			if c.Progress() == 0 && answersPing(ctx, again) && c.Progress() == 0 {
				cancel(errNoTLS)
			}
		}).Stop()
	}
	stop := c.CloseOnCancel(ctx)
	if err = c.open(d, e, capacity, hear); err == nil {
		err = c.greet(d, e)
	}
	switch {
	case stop():
	case IsSetupError(context.Cause(ctx)):
		err = context.Cause(ctx)
	default:
		err = fmt.Errorf("no answer after connecting: %w", ctx.Err())
	}
	if err == nil {
		return nil
	}
	c.Close()
	switch {
	case !d.diagnoses || ctx.Err() != nil:
	case saidNothing(c, err):
		err = cmp.Or(diagnose(ctx, again, d.Kind), err)
	case errors.Is(err, io.EOF) && d.Kind != Proxy: // after a handshake or a login
		err = fmt.Errorf("it hung up on the greeting: %w; if it is twemproxy, %s", err, proxyAdvice)
	}
	return classify(err)
}

// open starts the client. In RESP3 that logs in as it says HELLO.
func (c *Conn) open(d Dialer, e Endpoint, capacity Capacity, hear func([]rueidis.RedisMessage)) (err error) {
	var stream net.Conn = c.socket
	if e.TLS {
		config := cmp.Or(d.TLSConfig, &tls.Config{MinVersion: tls.VersionTLS12}).Clone()
		config.ServerName = cmp.Or(config.ServerName, e.certified, e.host())
		stream = tls.Client(stream, config)
	}
	login, name := c.login, d.ClientName
	if e.RESP2 {
		stream, login, name = withoutHello(stream), new(Login), ""
	}
	var dialed atomic.Bool
	c.Client, err = rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{e.Address},
		Username:    login.username,
		Password:    login.password,
		ClientName:  name,
		DialCtxFn: func(context.Context, string, *net.Dialer, *tls.Config) (net.Conn, error) {
			if dialed.Swap(true) {
				return nil, ErrClosed
			}
			return stream, nil
		},
		AlwaysRESP2:           e.RESP2,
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
	return err
}

// saidNothing reports whether the other end hung up with no word, or with an alert of TLS.
func saidNothing(c *Conn, err error) bool {
	const alert = "unknown message type: 21"
	hungUp := errors.Is(err, io.EOF) || errors.As(err, new(*net.OpError))
	return hungUp && c.Progress() == 0 || strings.Contains(err.Error(), alert)
}

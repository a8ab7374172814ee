package wire

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"time"
)

// A server that is down behind a load balancer hangs up or stays silent too, and must not
// stop a client from starting. So a target is called wrong only once it has answered in
// another protocol. No question here carries credentials.

const (
	// handshakeWait is how long a TLS handshake goes unanswered before plain text is tried.
	handshakeWait = 200 * time.Millisecond
	diagnosisWait = 600 * time.Millisecond

	ping        = "*1\r\n$4\r\nPING\r\n"
	hello       = "*2\r\n$5\r\nHELLO\r\n$1\r\n3\r\n"
	memcacheGet = "get " + AbsentKey + "\r\n"

	proxyAdvice = "list it in Options.Nodes, with Options.Mode set to Proxy"
)

var (
	errNoTLS     = SetupError{errors.New("it does not use TLS on this port: write redis:// in place of rediss://, or give its TLS port")}
	errNeedsTLS  = SetupError{errors.New("it expects TLS: write rediss:// in place of redis://")}
	errTwemproxy = SetupError{errors.New("it hangs up on HELLO, as twemproxy does: " + proxyAdvice)}
	errMemcache  = SetupError{errors.New("it speaks the memcached protocol, as a twemproxy pool does unless it has `redis: true`")}
)

// diagnose returns why the other end has hung up on a greeting, or nil if it cannot tell.
func diagnose(ctx context.Context, e Endpoint, wanted Kind) error {
	ctx, cancel := context.WithTimeout(ctx, diagnosisWait)
	defer cancel()
	switch replies := converse(ctx, e, ping, hello); {
	case len(replies) == 0:
	case !isPong(replies[0]):
		if !e.TLS && strings.HasPrefix(replies[0], "\x15") { // an alert
			return errNeedsTLS
		}
		return nil
	case e.TLS:
		return errNoTLS
	case len(replies) == 1 && ctx.Err() == nil && wanted != Proxy && answersPing(ctx, e):
		return errTwemproxy
	default:
		return nil
	}
	if !e.TLS && answersHandshake(ctx, e) {
		return errNeedsTLS
	}
	if r := converse(ctx, e, memcacheGet); len(r) == 1 && (strings.HasPrefix(r[0], "END") || strings.HasPrefix(r[0], "SERVER_ERROR")) {
		return errMemcache
	}
	return nil
}

func isPong(reply string) bool {
	return strings.HasPrefix(reply, "+PONG") || strings.HasPrefix(reply, "-NOAUTH")
}

func answersPing(ctx context.Context, e Endpoint) bool {
	replies := converse(ctx, e, ping)
	return len(replies) == 1 && isPong(replies[0])
}

// answersHandshake reports whether the other end speaks TLS, whatever its certificate.
func answersHandshake(ctx context.Context, e Endpoint) (speaks bool) {
	withSocket(ctx, e, func(socket net.Conn) {
		metered := &meteredConn{Conn: socket}
		//nolint:gosec // nothing is sent after the handshake
		err := tls.Client(metered, &tls.Config{ServerName: e.host(), InsecureSkipVerify: true}).HandshakeContext(ctx)
		speaks = metered.progress.Load() > 0 && !errors.As(err, new(tls.RecordHeaderError))
	})
	return speaks
}

// converse sends requests in plain text, and returns the first line of each reply that comes.
func converse(ctx context.Context, e Endpoint, requests ...string) (replies []string) {
	withSocket(ctx, e, func(socket net.Conn) {
		in := bufio.NewReader(socket)
		for _, request := range requests {
			_, _ = io.WriteString(socket, request) // the read fails too
			line, _ := in.ReadSlice('\n')
			if len(line) == 0 {
				return
			}
			replies = append(replies, string(line))
		}
	})
	return replies
}

func withSocket(ctx context.Context, e Endpoint, use func(net.Conn)) {
	if socket, err := new(net.Dialer).DialContext(ctx, e.Network, e.dialed()); err == nil {
		defer socket.Close()
		defer context.AfterFunc(ctx, func() { socket.Close() })()
		use(socket)
	}
}

package wire

import (
	"net"
	"strings"
	"sync/atomic"
)

// A helloless connection answers the client's opening HELLO itself, as an old
// Redis would. The client cannot be told to leave it out, and twemproxy hangs up
// on it. All connections in RESP2 are of this kind.
type helloless struct {
	net.Conn
	greeted atomic.Bool
	answer  *strings.Reader
}

func withoutHello(c net.Conn) net.Conn {
	return &helloless{Conn: c, answer: strings.NewReader("-ERR unknown command 'HELLO'\r\n")}
}

func (c *helloless) Write(p []byte) (int, error) {
	if !c.greeted.Swap(true) {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *helloless) Read(p []byte) (int, error) {
	if c.answer.Len() > 0 {
		return c.answer.Read(p)
	}
	return c.Conn.Read(p)
}

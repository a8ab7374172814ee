package wire

import (
	"context"
	"net"
	"strings"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
)

// A helloless connection answers the client's opening HELLO itself, as an old
// Redis would. The client cannot be told to leave it out, and twemproxy hangs up
// on it.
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

// greetProxy logs in. A proxy holds no data, so its place is identity enough.
func (c *Conn) greetProxy(e Endpoint) error {
	c.Server = xxhash.Sum64String(e.Address+c.Remote.String()) | 1
	if e.Password != "" {
		login := []string{e.Username, e.Password}
		if e.Username == "" || e.Username == "default" { // twemproxy knows no users
			login = login[1:]
		}
		if err := c.Client.Do(context.Background(), c.Command("AUTH", login...)).Error(); err != nil {
			return err
		}
	}
	_, err := c.timed("PING")
	return err
}

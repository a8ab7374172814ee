package link

import (
	"context"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// renewEvery is how often the credentials are asked for. Services drop a connection
// whose token expires, and issue the next token minutes before that.
const renewEvery = 5 * time.Second

// Login returns the latest from the dialer's Credentials, or nil. Whoever keeps a
// connection of its own to the node renews that.
func (n *Node) Login() *wire.Login { return n.login.Load() }

// renewLogins keeps the links logged in with the latest credentials, until ctx ends.
// While there are none to be had, connections stay as they are.
func (n *Node) renewLogins(ctx context.Context) {
	for n.config.Dialer.Credentials != nil && runloop.Sleep(ctx, renewEvery) {
		bounded, cancel := context.WithTimeout(ctx, renewEvery)
		login, err := n.config.Dialer.Login(bounded, n.Endpoint)
		if cancel(); err != nil {
			continue
		}
		n.login.Store(login)
		for _, l := range [...]*Link{n.link.Load(), n.tracked.Load()} {
			if l != nil {
				l.Renew(login, l.Do)
			}
		}
	}
}

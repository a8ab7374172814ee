package link

import (
	"cmp"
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
	failing := false
	for n.config.Dialer.Credentials != nil && runloop.Sleep(ctx, renewEvery) {
		err := n.renewLogin(ctx)
		switch {
		case ctx.Err() != nil:
		case err != nil && !failing:
			n.config.Logger.Warn("shardcache: cannot renew the login, so connections keep their old one", "node", n.Name, "error", err.Error())
		case err == nil && failing:
			n.config.Logger.Info("shardcache: the login can be renewed again", "node", n.Name)
		}
		failing = err != nil
	}
}

func (n *Node) renewLogin(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, renewEvery)
	defer cancel()
	login, err := n.config.Dialer.Login(ctx, n.Endpoint)
	if err != nil {
		return err
	}
	n.login.Store(login)
	for _, l := range [...]*Link{n.link.Load(), n.tracked.Load()} {
		if l != nil {
			err = cmp.Or(err, l.Renew(login, l.Do))
		}
	}
	return err
}

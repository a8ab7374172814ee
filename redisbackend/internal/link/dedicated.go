package link

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// idleLife is how long a dedicated connection is kept for the next borrower. It is
// short, so that none is found to have been dropped.
const idleLife = 500 * time.Millisecond

// A Dedicated is a connection to a link's server that one caller has to itself. It
// ends with the backend.
type Dedicated struct {
	*wire.Conn
	Node *Node

	home   *idleConns
	unhook func() bool
	expiry *time.Timer
}

type idleConns struct {
	mu    sync.Mutex
	conns []*Dedicated
}

// Borrow returns a connection for Return or Discard. Its errors are [wire.Retryable].
func (l *Link) Borrow(ctx context.Context) (*Dedicated, error) {
	for d := l.idle.take(); d != nil; d = l.idle.take() {
		if !d.Outdated(l.Node.Login()) {
			return d, nil
		}
		d.Discard()
	}
	c, err := l.config.Dialer.Dial(ctx, l.Node.Beside(l.Conn), wire.DedicatedCapacity, nil)
	if err != nil {
		return nil, l.Retryable(err)
	}
	if c.Server != l.Server {
		c.Close()
		return nil, l.Retryable(errors.New("it has restarted"))
	}
	return &Dedicated{Conn: c, Node: l.Node, home: &l.idle, unhook: context.AfterFunc(l.config.Loop.Context(), c.Close)}, nil
}

func (p *idleConns) take() *Dedicated {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.conns) > 0 {
		d := p.conns[len(p.conns)-1]
		if p.conns = p.conns[:len(p.conns)-1]; d.expiry.Stop() {
			return d
		}
	}
	return nil
}

// Return keeps a connection that is as good as new for the next borrower.
func (d *Dedicated) Return() {
	p := d.home
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = append(p.conns, d)
	d.expiry = time.AfterFunc(idleLife, func() {
		p.mu.Lock()
		p.conns = slices.DeleteFunc(p.conns, func(other *Dedicated) bool { return other == d })
		p.mu.Unlock()
		d.Discard()
	})
}

// Discard closes the connection.
func (d *Dedicated) Discard() {
	d.unhook()
	d.Close()
}

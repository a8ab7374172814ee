package wire

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/rueidis"
)

// A Login is a user's name and password, as of some time. It is immutable.
type Login struct {
	username, password string
	askedAt            time.Time
}

// Login returns the endpoint's own, or asks the dialer's Credentials. It does not wait
// for those beyond the context.
func (d Dialer) Login(ctx context.Context, e Endpoint) (*Login, error) {
	login := &Login{e.Username, e.Password, time.Now()}
	if d.Credentials == nil {
		return login, nil
	}
	answered := make(chan error, 1)
	go func() {
		var err error
		login.username, login.password, err = d.Credentials(ctx, e.Name)
		answered <- err
	}()
	var err error
	select {
	case err = <-answered:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return nil, SetupError{fmt.Errorf("Options.Credentials: %w", err)}
	}
	return login, nil
}

func (c *Conn) auth(l *Login) rueidis.Completed {
	if l.username == "" || l.username == "default" && c.Kind == Proxy { // twemproxy knows no users
		return c.Command("AUTH", l.password)
	}
	return c.Command("AUTH", l.username, l.password)
}

// Outdated reports whether latest, which may be nil, should replace the connection's login.
func (c *Conn) Outdated(latest *Login) bool {
	return latest != nil && latest != c.offered && latest.askedAt.After(c.login.askedAt) &&
		(latest.username != c.login.username || latest.password != c.login.password)
}

// Renew logs in again through send, if the connection is outdated. A server that rejects
// the new login keeps the old, so the connection goes on until a later one is offered.
// Only one goroutine may renew a connection.
func (c *Conn) Renew(latest *Login, send func(...rueidis.Completed) []rueidis.RedisResult) (rejection error) {
	if !c.Outdated(latest) {
		return nil
	}
	c.offered = latest
	if err := send(c.auth(latest))[0].Error(); err == nil {
		c.login = latest
	} else if IsRefusal(err) {
		return WithoutPassword(err, latest.password)
	}
	return nil
}

// Sender returns a send for Renew that gives the server [ProbeTimeout].
func (c *Conn) Sender(ctx context.Context) func(...rueidis.Completed) []rueidis.RedisResult {
	return func(commands ...rueidis.Completed) []rueidis.RedisResult {
		ctx, done := c.Within(ctx, ProbeTimeout)
		defer done()
		return c.Client.DoMulti(ctx, commands...)
	}
}

package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
)

// An Endpoint is a node's name and all that its URL says.
type Endpoint struct {
	Name               string
	Network, Address   string
	Database           int
	Username, Password string
	TLS                bool
	RESP2              bool // it is spoken to without HELLO
	// Locator, unless it is nil, knows where the server is. Address is then only its name.
	Locator Locator

	// Resolved, unless it is zero, is dialled in place of Address.
	Resolved netip.AddrPort
	sharded  bool // as an earlier connection has found
	// givenHost is, for a peer, the host that the user gave. Certified is that too, if the
	// peer's certificate has been found to name it and not the peer.
	givenHost, certified string
}

func (e Endpoint) host() string {
	host, _, _ := net.SplitHostPort(e.Address)
	return host
}

func (e Endpoint) dialed() string {
	if e.Resolved.IsValid() {
		return e.Resolved.String()
	}
	return e.Address
}

// Beside returns e for a further connection to the place that c has reached. A host
// name may lead to another at each lookup.
func (e Endpoint) Beside(c *Conn) Endpoint {
	e.Address, e.Locator = c.Located, nil
	e.Resolved, e.sharded = c.Remote, c.Kind == Sharded
	e.RESP2, e.certified = c.resp2, c.certified
	return e
}

// A Locator finds a server that moves.
type Locator interface {
	// Start begins to follow the server, until stop is called or the loop stops.
	Start(loop *runloop.Loop) (stop func())
	// Locate asks afresh for the server's address.
	Locate(ctx context.Context) (address string, err error)
	// Left reports, with no I/O, whether the server is known to have left an address.
	Left(address string) bool
}

// Wrap adds the node's name to an error, and its address if that differs.
func (e Endpoint) Wrap(err error) error {
	if e.Name == e.String() {
		return fmt.Errorf("node %q: %w", e.Name, err)
	}
	return fmt.Errorf("node %q (%s): %w", e.Name, e, err)
}

// PeerAddress completes an address that the server at e gave. No host means its own.
func (e Endpoint) PeerAddress(host, port string) string {
	return net.JoinHostPort(cmp.Or(strings.ToLower(host), e.host()), port)
}

// Peer returns another server of e's cluster, which takes the same login.
func (e Endpoint) Peer(address string) Endpoint {
	e.Name, e.Address, e.givenHost = address, address, cmp.Or(e.givenHost, e.host())
	return e
}

// String leaves out the credentials.
func (e Endpoint) String() string {
	if e.Database == 0 {
		return e.Address
	}
	return e.Address + "/" + strconv.Itoa(e.Database)
}

// Parse reads a server's URL. The name defaults to the address. Errors never quote
// from the URL: in a malformed one, any part may be a piece of the password.
func (d Dialer) Parse(name, rawURL string) (Endpoint, error) {
	text := strings.TrimSpace(rawURL)
	if text == "" {
		return Endpoint{}, errors.New("it is empty")
	}
	if text[0] == '"' || text[0] == '\'' { // as some readers of .env files leave it
		return Endpoint{}, errors.New("it starts with a quote: leave the quotes out")
	}
	schemeless := !strings.Contains(text, "://") && !strings.HasPrefix(strings.ToLower(text), "unix:/")
	if schemeless {
		text = "redis://" + text
	}
	u, err := url.Parse(text)
	// A scheme that lacks its colon or a slash would pass for a host, and the rest for a database.
	if err != nil || u.Opaque != "" || strings.Contains(text, "#") || schemeless && strings.Trim(u.Path, "/0123456789") != "" {
		return Endpoint{}, errors.New("it is malformed: want host:port or redis://user:password@host:port/db, " +
			"with a numeric port and with special characters in the password percent-encoded")
	}
	e := Endpoint{Password: u.User.Username()} // a lone word is the password, as for redis-cli
	if password, given := u.User.Password(); given {
		e.Username, e.Password = u.User.Username(), password
	}
	if u.User != nil && d.Credentials != nil {
		return Endpoint{}, errors.New("it holds credentials, and Options.Credentials is set too")
	}

	var database string
	switch u.Scheme {
	case "redis", "valkey", "rediss", "valkeys":
		e.TLS = u.Scheme == "rediss" || u.Scheme == "valkeys" || schemeless && d.TLSConfig != nil
		e.Network, database = "tcp", strings.Trim(u.Path, "/")
		if e.Address, err = hostPort(u); err != nil {
			return Endpoint{}, err
		}
	case "unix":
		if u.Host != "" || u.Path == "" {
			return Endpoint{}, errors.New("a socket's path must be absolute, as in unix:///run/redis.sock")
		}
		e.Network, e.Address = "unix", u.Path
	default:
		return Endpoint{}, errors.New("its scheme is none of redis, rediss, valkey, valkeys and unix")
	}
	if e.Database, err = databaseOf(database, u.RawQuery); err != nil {
		return Endpoint{}, err
	}
	e.Name = cmp.Or(name, e.String())
	return e, nil
}

func hostPort(u *url.URL) (string, error) {
	host, port := strings.ToLower(u.Hostname()), cmp.Or(u.Port(), "6379")
	if host == "" {
		return "", errors.New("it has no host")
	}
	if strings.ContainsAny(host, ",;") || strings.Contains(host, ":") && !strings.HasPrefix(u.Host, "[") {
		return "", errors.New("its host is malformed: give one address for each node, and an IPv6 address in brackets")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return "", errors.New("its port is not between 1 and 65535")
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}

func databaseOf(path, rawQuery string) (int, error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil || len(query) > 1 || len(query) == 1 && len(query["db"]) != 1 {
		return 0, errors.New(`the only parameter that it may have is "db", beside the tuning parameters of other clients; for TLS settings use Options.TLSConfig`)
	}
	if path != "" && query.Has("db") {
		return 0, errors.New("it gives the database twice")
	}
	number, err := strconv.ParseUint(cmp.Or(path, query.Get("db"), "0"), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("its database is not a number from 0 to %d", 1<<31-1)
	}
	return int(number), nil
}

// Package redisurl reads the URL of a Redis service, as users of go-redis, rueidis and
// redis-cli write it.
package redisurl

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// maxAddresses is far more than the seeds or Sentinels that anyone lists.
const maxAddresses = 1024

// A Service is all that a URL says.
type Service struct {
	// Dialer is the one given to Parse, with what the URL adds.
	Dialer wire.Dialer
	// Servers is one endpoint, or the seeds of a Cluster. With Sentinels it is the
	// primary, which has the master's name for an address.
	Servers   []wire.Endpoint
	Sentinels []wire.Endpoint
}

// honoured lists the parameters that have a meaning here.
var honoured = []string{
	"db", "addr", "master_name", "master_set", "username", "password", "sentinel_username", "sentinel_password",
	"skip_verify", "client_name", "protocol",
}

// tuning lists those that set up the pools, retries, timeouts and replica reads of other
// clients. The backend needs none of them.
var tuning = strings.Fields(`
	auth_empty_password sentinel_auth_empty_password client_cache conn_max_idle_time conn_max_lifetime
	conn_max_lifetime_jitter conn_max_lifetime_reap_interval context_timeout_enabled dial_timeout dialer_retries
	disable_identity disableIdentity failing_timeout_seconds identity_suffix identitySuffix idle_check_frequency
	idle_timeout max_active_conns max_concurrent_dials max_conn_age max_idle_conns max_redirects max_retries
	max_retry_backoff min_idle_conns min_retry_backoff pipeline_min_idle_conns pipeline_pool_size
	pipeline_read_buffer_size pipeline_write_buffer_size pool_fifo pool_size pool_timeout read_only read_timeout
	replica_only route_by_latency route_by_latency_tolerance route_randomly tls_verify_node_host unstable_resp3
	use_disconnected_replicas write_timeout`)

// Parse reads a URL. Its errors quote no value, as any may be a piece of a password.
func Parse(rawURL string, dialer wire.Dialer) (Service, error) {
	base, rawQuery, _ := strings.Cut(strings.TrimSpace(rawURL), "?")
	first, err := parseBase(base, dialer.TLSConfig)
	if err != nil {
		return Service{}, err
	}
	query, err := parseQuery(rawQuery)
	if err != nil {
		return Service{}, err
	}
	if query.Has("db") { // which wins over the path, in both libraries
		number, err := strconv.ParseUint(query.Get("db"), 10, 31)
		if err != nil {
			return Service{}, errors.New("its db is not a number of a database")
		}
		first.Database = int(number)
	}
	s := Service{Dialer: dialer}
	if err := s.readConnection(first, query); err != nil {
		return Service{}, err
	}
	if err := s.readAddresses(first, query); err != nil {
		return Service{}, err
	}
	if e := s.Servers[0]; dialer.Credentials != nil && e.Username+e.Password != "" {
		return Service{}, errors.New("it holds credentials, and Options.Credentials is set too")
	}
	return s, nil
}

func parseBase(base string, config *tls.Config) (wire.Endpoint, error) {
	u, err := url.Parse(base)
	if err == nil && u.Scheme != "unix" && u.Hostname() == "" && strings.Contains(base, "://") && !strings.Contains(u.Path, "@") {
		u.Host = "localhost" + u.Host
		base = u.String()
	}
	return wire.Dialer{TLSConfig: config}.Parse("", base)
}

func parseQuery(raw string) (url.Values, error) {
	query, err := url.ParseQuery(raw)
	if err != nil || strings.Contains(raw, "#") {
		return nil, errors.New("its parameters are malformed: percent-encode special characters, also in the password")
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch {
		case slices.Contains(tuning, name):
		case !slices.Contains(honoured, name):
			// A stray ? or & in a password makes a name of what follows it.
			if query.Get(name) == "" || strings.Contains(raw, "@") || strings.Contains(raw, "password=") || len(name) > 40 {
				name = ""
			} else {
				name = " " + strconv.Quote(name)
			}
			return nil, fmt.Errorf("it has an unknown parameter%s; it may have %s, and the tuning parameters of go-redis and rueidis",
				name, strings.Join(honoured, ", "))
		case len(query[name]) > 1 && name != "addr":
			return nil, fmt.Errorf("it gives %s twice", name)
		}
	}
	return query, nil
}

func (s *Service) readConnection(first wire.Endpoint, query url.Values) error {
	d := &s.Dialer
	if d.TLSConfig != nil && !first.TLS {
		return errors.New("Options.TLSConfig is set, but it does not use TLS: write rediss:// in place of redis://")
	}
	if query.Has("skip_verify") {
		skip, err := strconv.ParseBool(cmp.Or(query.Get("skip_verify"), "true"))
		switch {
		case err != nil:
			return errors.New("its skip_verify is neither true nor false")
		case skip && first.TLS:
			d.TLSConfig = cmp.Or(d.TLSConfig, &tls.Config{MinVersion: tls.VersionTLS12}).Clone()
			d.TLSConfig.InsecureSkipVerify = true
		case skip:
			return errors.New("it has skip_verify, but does not use TLS: write rediss:// in place of redis://")
		}
	}
	if protocol := query.Get("protocol"); protocol != "" && protocol != "2" && protocol != "3" {
		return errors.New("its protocol is neither 2 nor 3")
	}
	d.RESP2, d.ClientName = query.Get("protocol") == "2", query.Get("client_name")
	if strings.ContainsFunc(d.ClientName, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return errors.New("its client_name has a space or a special character, which Redis refuses")
	}
	return nil
}

func (s *Service) readAddresses(first wire.Endpoint, query url.Values) error {
	if len(query["addr"]) >= maxAddresses {
		return fmt.Errorf("it has more than %d addresses", maxAddresses)
	}
	listed := []wire.Endpoint{first.Peer(first.Address)}
	for i, addr := range query["addr"] {
		if port, hostless := strings.CutPrefix(addr, ":"); hostless {
			addr = first.PeerAddress("", port)
		}
		e, err := wire.Dialer{}.Parse("", addr)
		if err != nil || strings.ContainsAny(addr, "/@?") || first.Network != "tcp" {
			return fmt.Errorf("its addr %d is not a host:port", i+1)
		}
		if e = first.Peer(e.Address); !slices.Contains(listed, e) {
			listed = append(listed, e)
		}
	}

	// The login before the host is the Sentinels' for go-redis, and the servers' for rueidis.
	servers, sentinels := login{first.Username, first.Password}, login{}
	if query.Has("master_name") {
		servers, sentinels = sentinels, servers
	}
	servers, sentinels = servers.or(query, ""), sentinels.or(query, "sentinel_")
	switch master := query.Get("master_name") + query.Get("master_set"); {
	case query.Has("master_name") && query.Has("master_set"):
		return errors.New("it has both master_name and master_set")
	case strings.Contains(master, "="): // the name is quoted in errors, and the rest may be a password
		return errors.New("its master's name holds a =: put & between parameters")
	case master != "":
		primary := first.Peer(master)
		primary.Network = "tcp"
		s.Servers, s.Sentinels = servers.at([]wire.Endpoint{primary}), sentinels.at(listed)
		for i := range s.Sentinels {
			s.Sentinels[i].Database = 0
		}
	case query.Has("master_name") || query.Has("master_set") || sentinels != login{}:
		return errors.New("it is for Sentinels, but names no master: add master_name=NAME")
	default:
		s.Servers = servers.at(listed)
	}
	return nil
}

type login struct{ username, password string }

// or lets the parameters with a prefix replace the login.
func (l login) or(query url.Values, prefix string) login {
	return login{cmp.Or(query.Get(prefix+"username"), l.username), cmp.Or(query.Get(prefix+"password"), l.password)}
}

func (l login) at(endpoints []wire.Endpoint) []wire.Endpoint {
	for i := range endpoints {
		endpoints[i].Username, endpoints[i].Password = l.username, l.password
	}
	return endpoints
}

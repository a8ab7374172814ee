package redisurl

import (
	"cmp"
	"errors"
	"net/url"
	"strings"

	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// ParseNode reads the URL of one node in a list: a server, or a primary and its Sentinels.
// The name defaults to the server's address, or the master's name.
func ParseNode(name, rawURL string, dialer wire.Dialer) (server wire.Endpoint, sentinels []wire.Endpoint, err error) {
	base, rawQuery, _ := strings.Cut(strings.TrimSpace(rawURL), "?")
	query, err := url.ParseQuery(rawQuery)
	switch protocol := query.Get("protocol"); {
	case err != nil || rawQuery == "" || strings.Contains(rawQuery, "#"):
		server, err = dialer.Parse(name, rawURL)
		return server, nil, err
	case query.Has("skip_verify") || query.Has("client_name"):
		return server, nil, errors.New("skip_verify and client_name are only for Options.URL; for TLS settings use Options.TLSConfig")
	case query.Has("master_name") || query.Has("master_set"):
		s, err := Parse(rawURL, dialer)
		if err != nil {
			return server, nil, err
		}
		server, sentinels = s.Servers[0], s.Sentinels
		server.Name, server.RESP2 = cmp.Or(name, server.String()), s.Dialer.RESP2
		return server, sentinels, nil
	default:
		if protocol == "2" || protocol == "3" {
			query.Del("protocol")
		}
		for _, ignored := range tuning {
			query.Del(ignored)
		}
		server, err = dialer.Parse(name, base+"?"+query.Encode())
		server.RESP2 = protocol == "2"
		return server, nil, err
	}
}

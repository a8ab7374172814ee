package redisproc

import (
	"context"
	"crypto/tls"
	"net"

	"github.com/redis/rueidis"
)

// DoAs runs one command on a connection of its own; an empty user is the default
// one. The reply is nil, a string, an int64, or a []any of those.
func (s *Server) DoAs(ctx context.Context, user, password string, command ...string) (any, error) {
	client, err := rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{s.Socket()},
		DialCtxFn: func(ctx context.Context, path string, dialer *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", path)
		},
		Username:          user,
		Password:          password,
		ForceSingleClient: true,
		AlwaysRESP2:       true,
		DisableCache:      true,
		DisableRetry:      true,
	})
	if client != nil {
		defer client.Close()
	}
	if err != nil {
		return nil, err
	}
	reply, err := client.Do(ctx, client.B().Arbitrary(command...).Build()).ToAny()
	if rueidis.IsRedisNil(err) {
		return nil, nil
	}
	return reply, err
}

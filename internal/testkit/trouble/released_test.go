package trouble

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/redistest/relay"
	"github.com/shardcache/shardcache/internal/testkit/released"
)

// A releasedClient fills no key, as its loader is in another process.
type releasedClient struct{ *released.Client }

func (c releasedClient) GetOrLoad(_ context.Context, key string, load func() string) (value string, err error) {
	if value, err = c.Get(key); err == nil && value == "" {
		value = load()
	}
	return value, err
}

func (c releasedClient) Set(_ context.Context, key, value string) error {
	return c.Client.Set(key, value)
}

// awaitSharing waits until each client has hit a value that the next one wrote.
// It shows that the clients use the cache, since those that always miss are never stale.
// A share of hits would depend on the machine: a slow released client ejects sound nodes.
func (s *stage) awaitSharing(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
	defer cancel()
	for i, reader := range s.clients {
		writer, key := s.clients[(i+1)%len(s.clients)], rand.Text()
		for {
			err := writer.Set(ctx, key, "written")
			value, readErr := reader.GetOrLoad(ctx, key, func() string { return "loaded" })
			if value == "written" {
				break
			}
			if !sleep(ctx, 100*ms) {
				return fmt.Errorf("client %d never hit another's value: %w", i, errors.Join(ctx.Err(), err, readErr))
			}
		}
	}
	return nil
}

func TestReleasedClientsShareAFleet(t *testing.T) {
	redistest.Require(t)
	t.Parallel()
	program := released.Build(t)
	// Of four clients, the first two are of the release.
	for name, cause := range map[string]func(context.Context, *stage) error{
		"nothing fails": func(context.Context, *stage) error { return nil },
		"links of either kind are held": func(ctx context.Context, s *stage) error {
			hold(ctx, s.links[0][:1], 2*time.Second)
			hold(ctx, s.links[2][1:2], 3*time.Second)
			hold(ctx, s.links[3], time.Second)
			return nil
		},
		"nodes die in turn, and return": func(ctx context.Context, s *stage) error {
			for node := range 2 {
				s.kill(node)
				sleep(ctx, 2*time.Second)
			}
			return errors.Join(s.revive(0), s.revive(1))
		},
		"a node hangs": func(_ context.Context, s *stage) error { return pause(s.Servers[1:2], 3500*ms) },
		"a node refuses the new clients": func(ctx context.Context, s *stage) error {
			links := []*relay.Relay{s.links[2][0], s.links[3][0]}
			each(links, (*relay.Relay).Refuse)
			sleep(ctx, 3*time.Second)
			return errors.Join(links[0].Listen(), links[1].Listen())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			setup, connected := smallSetup(t, 3), 0
			setup.Keys, setup.During = 30, 6*time.Second
			setup.Subject.Connect = func(ctx context.Context, addrs []string) (Client, error) {
				if connected++; connected <= 2 {
					c, err := program.Start(ctx, "trouble", addrs)
					return releasedClient{c}, err
				}
				return Remap.Connect(ctx, addrs)
			}
			o, err := Play(t.Context(), setup, Scenario{name, 2, func(ctx context.Context, s *stage) error {
				return errors.Join(cause(ctx, s), s.awaitSharing(ctx))
			}})
			require.NoError(t, err)
			t.Logf("released: %+v, new: %+v", o.Sick, o.Healthy)
			assert.Zero(t, o.Sick.Stale+o.Healthy.Stale)
		})
	}
}

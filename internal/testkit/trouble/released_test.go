package trouble

import (
	"context"
	"errors"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/redistest/relay"
)

// firstRelease is the commit whose clients must be able to share a fleet with these.
const firstRelease = "cabd756"

// buildRelease returns the path of testdata/released, built against the first release.
func buildRelease(t *testing.T) string {
	dir := t.TempDir()
	archive := filepath.Join(dir, "source.tar")
	if out, err := exec.CommandContext(t.Context(), "git", "-C", "../../..", "archive", "-o", archive, firstRelease).CombinedOutput(); err != nil {
		t.Skipf("the source of commit %s is not in this checkout's history: %v: %s", firstRelease, err, out)
	}
	require.NoError(t, os.CopyFS(filepath.Join(dir, "released"), os.DirFS("testdata/released")))
	for _, words := range [][]string{{"tar", "-xf", archive}, {"go", "build", "-o", "client", "./released"}} {
		command := exec.CommandContext(t.Context(), words[0], words[1:]...)
		command.Dir, command.Env = dir, append(os.Environ(), "GOWORK=off")
		out, err := command.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	return filepath.Join(dir, "client")
}

// A releasedClient fills no key, as its loader is in another process.
type releasedClient struct {
	calls   *rpc.Client
	process *exec.Cmd
}

func startReleased(ctx context.Context, program string, addrs []string) (Client, error) {
	process := exec.CommandContext(ctx, program, addrs...)
	process.Stderr = os.Stderr
	in, inErr := process.StdinPipe()
	out, outErr := process.StdoutPipe()
	if err := errors.Join(inErr, outErr, process.Start()); err != nil {
		return nil, err
	}
	c := releasedClient{rpc.NewClient(struct {
		io.Reader
		io.WriteCloser
	}{out, in}), process}
	return c, c.calls.Call("Cache.Get", "is it ready", new(string))
}

func (c releasedClient) GetOrLoad(_ context.Context, key string, load func() string) (value string, err error) {
	if err = c.calls.Call("Cache.Get", key, &value); err == nil && value == "" {
		value = load()
	}
	return value, err
}

func (c releasedClient) Set(_ context.Context, key, value string) error {
	return c.calls.Call("Cache.Set", [2]string{key, value}, new(bool))
}

func (c releasedClient) Close() error { return errors.Join(c.calls.Close(), c.process.Wait()) }

func TestReleasedClientsShareAFleet(t *testing.T) {
	redistest.Require(t)
	t.Parallel()
	program := buildRelease(t)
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
					return startReleased(ctx, program, addrs)
				}
				return Remap.Connect(ctx, addrs)
			}
			o, err := Play(t.Context(), setup, Scenario{name, 2, cause})
			require.NoError(t, err)
			t.Logf("released: %+v, new: %+v", o.Sick, o.Healthy)
			assert.Zero(t, o.Sick.Stale+o.Healthy.Stale)
			assert.Greater(t, min(o.Sick.HitShare(), o.Healthy.HitShare()), 0.25, "clients that always miss prove nothing")
		})
	}
}

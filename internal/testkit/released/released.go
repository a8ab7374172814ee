// Package released runs clients of the first release, which must be able to share
// a fleet with those of this source.
package released

import (
	"context"
	_ "embed"
	"errors"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const commit = "cabd756"

//go:embed testdata/client/main.go
var clientSource []byte

// A Program is the path of a client that was built from the release.
type Program string

// Build takes the release from the history of this checkout, or skips the test.
func Build(t *testing.T) Program {
	dir := t.TempDir()
	archive := filepath.Join(dir, "source.tar")
	root, err := exec.CommandContext(t.Context(), "git", "rev-parse", "--show-toplevel").Output()
	if err == nil {
		err = exec.CommandContext(t.Context(), "git", "-C", strings.TrimSpace(string(root)), "archive", "-o", archive, commit).Run()
	}
	if err != nil {
		t.Skipf("the source of commit %s is not in this checkout's history: %v", commit, err)
	}
	require.NoError(t, os.Mkdir(filepath.Join(dir, "client"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "client", "main.go"), clientSource, 0o600))
	for _, words := range [][]string{{"tar", "-xf", archive}, {"go", "build", "-trimpath", "-o", "program", "./client"}} {
		command := exec.CommandContext(t.Context(), words[0], words[1:]...)
		command.Dir, command.Env = dir, append(os.Environ(), "GOWORK=off")
		out, err := command.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	return Program(filepath.Join(dir, "program"))
}

// A Client is a process with a cache of strings, in Remap mode.
type Client struct {
	calls   *rpc.Client
	process *exec.Cmd
}

// Start opens the cache with a name, on nodes that are called 0, 1, 2 and so on.
func (p Program) Start(ctx context.Context, name string, addrs []string) (*Client, error) {
	process := exec.CommandContext(ctx, string(p), append([]string{name}, addrs...)...)
	process.Stderr = os.Stderr
	in, inErr := process.StdinPipe()
	out, outErr := process.StdoutPipe()
	if err := errors.Join(inErr, outErr, process.Start()); err != nil {
		return nil, err
	}
	c := &Client{rpc.NewClient(struct {
		io.Reader
		io.WriteCloser
	}{out, in}), process}
	_, err := c.Get("is it ready")
	return c, err
}

// Get returns "" for a miss.
func (c *Client) Get(key string) (value string, err error) {
	err = c.calls.Call("Cache.Get", key, &value)
	return value, err
}

// GetOrLoad has a loader that returns loaded.
func (c *Client) GetOrLoad(key, loaded string) (value string, err error) {
	err = c.calls.Call("Cache.GetOrLoad", [2]string{key, loaded}, &value)
	return value, err
}

// Set stores a value for an hour.
func (c *Client) Set(key, value string) error {
	return c.calls.Call("Cache.Set", [2]string{key, value}, new(bool))
}

// Delete removes a key.
func (c *Client) Delete(key string) error { return c.calls.Call("Cache.Delete", key, new(bool)) }

// Close ends the process.
func (c *Client) Close() error { return errors.Join(c.calls.Close(), c.process.Wait()) }

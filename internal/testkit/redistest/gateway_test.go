package redistest_test

import (
	"net"
	"testing"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/redistest/gateway"
	"github.com/shardcache/shardcache/internal/testkit/redistest/hosts"
)

// session returns a function that runs commands on one connection, and gives the reply or the error as text.
func session(t *testing.T, addr string) func(command ...string) string {
	t.Helper()
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}, ForceSingleClient: true, PipelineMultiplex: -1})
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return func(command ...string) string {
		reply, err := client.Do(t.Context(), client.B().Arbitrary(command...).Build()).ToString()
		if err != nil {
			return err.Error()
		}
		return reply
	}
}

func startNamed(t *testing.T, names ...string) (addrs []string) {
	t.Helper()
	for _, name := range names {
		server := redistest.Start(t)
		server.Do("SET", "name", name)
		addrs = append(addrs, server.Addr())
	}
	return addrs
}

func TestGatewayAppliesItsRules(t *testing.T) {
	t.Parallel()
	do := session(t, redistest.StartGateway(t, startNamed(t, "a")[0],
		gateway.Deny("NOPERM no", "client kill"), gateway.Unknown("`", "DEL"), gateway.HideInfo("run_id"), gateway.ScriptsInOneSlot(),
		func(c *gateway.Call) {
			if c.Is("GET alias") {
				c.Words[1] = "name"
			}
		}).Addr())
	assert.Equal(t, "NOPERM no", do("CLIENT", "KILL", "ID", "1"))
	assert.Contains(t, do("DEL", "name"), "unknown command `DEL`, with args beginning with: `name`")
	assert.Equal(t, "a", do("GET", "alias"))
	assert.Contains(t, do("INFO"), "redis_version:")
	assert.NotContains(t, do("INFO"), "run_id")
	assert.Equal(t, "ran", do("EVAL", "return 'ran'", "2", "{x}1", "{x}2"))
	assert.Contains(t, do("EVAL", "return 'ran'", "2", "1", "2"), "CROSSSLOT")
}

func TestGatewayMovesOnlyNewConnections(t *testing.T) {
	t.Parallel()
	addrs := startNamed(t, "a", "b")
	g := redistest.StartGateway(t, addrs[0])
	old := session(t, g.Addr())
	g.MoveTo(addrs[1], addrs[0])
	for _, want := range []string{"b", "a", "b"} {
		assert.Equal(t, want, session(t, g.Addr())("GET", "name"))
		assert.Equal(t, "a", old("GET", "name"))
	}
}

func TestHostNamesMove(t *testing.T) {
	t.Parallel()
	ips, port := redistest.OnOnePort(t, startNamed(t, "a", "b")...)
	host := hosts.New(ips[0])
	name := func() string { return session(t, net.JoinHostPort(host.Name, port))("GET", "name") }
	assert.Equal(t, "a", name())
	host.MoveTo(ips[1])
	assert.Equal(t, "b", name())
	host.Rotate(ips...)
	assert.NotEqual(t, name(), name())
	host.MoveTo()
	_, err := net.LookupHost(host.Name)
	assert.ErrorContains(t, err, "no such host")
}

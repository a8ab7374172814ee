package redisbackend_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/strategies"
)

// aclRule is the one in docs/operations.md.
const aclRule = "~sc1:* +info +select +time +eval +evalsha +get +getrange +persist +mget +pttl +pexpireat +set +del +scan"

func at(urls ...string) redisbackend.Options {
	var o redisbackend.Options
	for _, url := range urls {
		o.Nodes = append(o.Nodes, redisbackend.Node{URL: url})
	}
	return o
}

func deadAddr(t *testing.T) string {
	t.Helper()
	addr, err := redisproc.FreeAddr()
	require.NoError(t, err)
	return addr
}

func TestEveryKindOfAddressWorks(t *testing.T) {
	t.Parallel()
	plain := redistest.Start(t, "user app on >p@ss/word "+aclRule)
	secure := redistest.StartTLS(t, "tls-auth-clients yes")
	o := at(
		" "+plain.Addr()+"\r\n",
		"REDIS://app:p%40ss%2Fword@"+plain.Addr()+"/1",
		"unix://"+plain.Socket()+"?db=2",
	)
	secureOptions := at(secure.TLSAddr, "rediss://"+secure.TLSAddr+"/1")
	secureOptions.TLSConfig = secure.ClientConfig
	for _, o := range []redisbackend.Options{o, secureOptions} {
		c := connect(t, o)
		c.awaitCalm()
		c.fill(someKeys(50), "v")
		c.awaitAll(someKeys(50), "v")
		require.NoError(t, c.Clear(t.Context()))
		require.Zero(t, c.count(someKeys(50), "v"))
	}
	assert.Regexp(t, `(?s)db0:.*db1:.*db2:`, plain.Do("INFO", "keyspace"))
	assert.Empty(t, plain.Do("ACL", "LOG"), "the documented rule allows all that is sent")
}

func TestCredentialsRotate(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user app on >first "+aclRule)
	var password atomic.Value
	password.Store("first")
	o := at(server.Addr())
	o.Credentials = func(_ context.Context, node string) (string, string, error) {
		assert.Equal(t, server.Addr(), node)
		return "app", password.Load().(string), nil
	}
	c := connect(t, o)
	c.set("k", "v")

	server.Do("ACL", "SETUSER", "app", "resetpass", ">second")
	server.Do("CLIENT", "KILL", "USER", "app")
	eventually(t, "the old password fails", func() bool { return c.Status().Nodes[0].Err != nil })
	password.Store("second")
	c.awaitAll([]string{"k"}, "v")
}

func TestNewNamesWhatIsWrongWithAServer(t *testing.T) {
	t.Parallel()
	const secret = "hunter2-hunter2"
	config := []string{"user app on >" + secret + " " + aclRule, "user keyless on >" + secret + " ~other:* +@all"}
	denied := strings.Fields("info time eval evalsha get getrange persist mget pttl pexpireat set del scan")
	for _, command := range denied {
		config = append(config, "user no-"+command+" on >"+secret+" ~* +@all -"+command)
	}
	server, locked := redistest.Start(t, config...), redistest.Start(t, "requirepass "+secret)
	quoting := redistest.Start(t, `rename-command AUTH ""`, `rename-command HELLO ""`)
	secure := redistest.StartTLS(t)
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	as := func(user string) redisbackend.Options {
		return at(server.URL(), "redis://"+user+":"+secret+"@"+server.Addr()+"/1")
	}
	distrustful := at("rediss://" + secure.TLSAddr)
	distrustful.TLSConfig = &tls.Config{RootCAs: x509.NewCertPool()} // the system's roots are slow to load
	failing := at(server.URL())
	failing.Credentials = func(context.Context, string) (string, string, error) { return "", "", errors.New("no token") }

	type failure struct {
		options redisbackend.Options
		want    string
	}
	failures := []failure{
		{as("nobody"), "WRONGPASS"},
		{as("keyless"), "on the keys sc1:*"},
		{at(locked.Addr()), `node "` + locked.Addr() + `": it needs a password`},
		{at("redis://:" + secret + "@" + quoting.Addr()), "rejected the login"},
		{at(server.URL() + "/99"), "DB index"},
		{distrustful, "certificate"},
		{at(web.Listener.Addr().String()), "does not speak the Redis protocol"},
		{failing, "no token"},
	}
	for _, command := range denied {
		failures = append(failures, failure{as("no-" + command), "grant +info"})
	}
	for i, f := range failures {
		backend, err := redisbackend.New(t.Context(), f.options)
		if !assert.ErrorContains(t, err, f.want, "case %d", i) && err == nil {
			require.NoError(t, backend.Close())
			continue
		}
		assert.NotContains(t, err.Error(), secret)
	}
	assert.Equal(t, int64(0), server.Do("DBSIZE"), "a client that fails to start leaves no trace")
}

func TestNewNamesWhatIsWrongWithTheOptions(t *testing.T) {
	t.Parallel()
	addr := deadAddr(t)
	with := func(change func(*redisbackend.Options)) redisbackend.Options {
		o := at("redis://" + addr)
		change(&o)
		return o
	}
	for _, tc := range []struct {
		options redisbackend.Options
		want    string
	}{
		{at(), "Options.Nodes"},
		{at(addr, " "), "node 2 of 2: it is empty"},
		{at(addr, "redis://"+addr+"/0"), "duplicate"},
		{at("http://" + addr), "scheme"},
		{at("redis://:secret@"), "no host"},
		{at("redis://:secret@127.0.0.1:70000"), "port"},
		{at("redis://app:secret/x@" + addr), "malformed"},
		{at("redis://app:1#secret@" + addr), "malformed"},
		{at("redis://:secret%zz@" + addr), "malformed"},
		{at(addr + "," + addr), "malformed"},
		{at("redis://" + addr + "/secret"), "database"},
		{at("redis://" + addr + "/1?db=2"), "twice"},
		{at("redis://" + addr + "?password=secret"), "only parameter"},
		{at("unix://relative.sock"), "absolute"},
		{with(func(o *redisbackend.Options) { o.Nodes[0].Weight = -1 }), "weight"},
		{with(func(o *redisbackend.Options) { o.Mode = 9 }), "Options.Mode"},
		{with(func(o *redisbackend.Options) { o.Quorum = 9 }), "Options.Quorum"},
		{with(func(o *redisbackend.Options) { o.Fleet = strings.Repeat("x", 2000) }), "Options.Fleet"},
		{with(func(o *redisbackend.Options) { o.TLSConfig = new(tls.Config) }), "rediss://"},
		{with(func(o *redisbackend.Options) { o.Strategy = firstNode{} }), "Options.StrategyID"},
		{with(func(o *redisbackend.Options) { o.Strategy, o.StrategyID = strategies.Jump(), "x" }), "Options.StrategyID"},
		{with(func(o *redisbackend.Options) {
			o.Nodes[0].URL = "redis://:secret@" + addr
			o.Credentials = func(context.Context, string) (string, string, error) { return "", "", nil }
		}), "Options.Credentials"},
	} {
		_, err := redisbackend.New(t.Context(), tc.options)
		require.ErrorContains(t, err, tc.want)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestNodesThatAreDownDoNotStopNew(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 4)
	f.servers[2].Kill()
	require.NoError(t, f.servers[3].Pause())
	c := f.connect(redisbackend.Options{})
	c.fill(someKeys(50), "v")
	c.awaitAll(someKeys(50), "v")
	assert.Equal(t, redisbackend.Down, c.state(2))
	assert.ErrorContains(t, c.Status().Nodes[2].Err, "refused")

	require.NoError(t, f.servers[2].Restart())
	require.NoError(t, f.servers[3].Resume())
	c.awaitCalm()
}

func TestWithEveryNodeDownCallsEndAtOnce(t *testing.T) {
	t.Parallel()
	c := connect(t, at(deadAddr(t), deadAddr(t)))
	assert.True(t, c.Status().Fenced)
	var waits []time.Duration
	for _, key := range someKeys(100) {
		start := time.Now()
		assert.Empty(t, c.get(key))
		err := c.Set(t.Context(), key, nil, time.Hour)
		require.ErrorIs(t, err, redisbackend.ErrUnavailable)
		require.ErrorContains(t, err, "refused")
		waits = append(waits, time.Since(start))
	}
	require.ErrorIs(t, c.Clear(t.Context()), redisbackend.ErrUnavailable)
	slices.Sort(waits)
	assert.Less(t, waits[len(waits)/2], 40*time.Millisecond, "the calls wait for a tick of the watchdog")
}

func TestNewObeysItsContext(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	require.NoError(t, server.Pause())
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := redisbackend.New(ctx, at(server.Addr()))
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestSetNodesRefusesABadListAndKeepsTheOld(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 2)
	c := f.connect(redisbackend.Options{Nodes: f.nodes(0)})
	c.set("k", "v")
	wrongPassword := f.nodes()
	wrongPassword[1].URL = "redis://app:wrong@" + f.servers[1].Addr()
	require.ErrorContains(t, c.SetNodes(t.Context(), wrongPassword), "WRONGPASS")
	require.ErrorContains(t, c.SetNodes(t.Context(), f.nodes(1)), "shares no node")
	require.ErrorContains(t, c.SetNodes(t.Context(), nil), "0 nodes")
	assert.Len(t, c.Status().Nodes, 1)
	c.awaitAll([]string{"k"}, "v")

	require.NoError(t, c.Close())
	require.ErrorIs(t, c.SetNodes(t.Context(), f.nodes()), store.ErrClosed)
}

func TestOpenNamesWhatACacheLacks(t *testing.T) {
	t.Parallel()
	c := connect(t, at(deadAddr(t)))
	_, err := c.Open(store.Spec{Expires: true})
	require.ErrorContains(t, err, "Options.Name")
	_, err = c.Open(store.Spec{Name: "users"})
	require.ErrorContains(t, err, "Options.TTL")
}

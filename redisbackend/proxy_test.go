package redisbackend_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/strategies"
)

func through(urls ...string) redisbackend.Options {
	options := redisbackend.Options{Mode: redisbackend.Proxy}
	for _, url := range urls {
		options.Nodes = append(options.Nodes, redisbackend.Node{URL: url})
	}
	return options
}

func TestProxyAndFixedShareKeys(t *testing.T) {
	t.Parallel()
	f, keys := startFleet(t, 3), someKeys(500)
	for i := range 100 {
		keys = append(keys, "{"+strconv.Itoa(i%20)+"}"+strconv.Itoa(i))
	}
	for i, pool := range []struct {
		config   []string
		strategy strategies.Strategy
	}{
		{nil, strategies.TwemproxyKetama(strategies.FNV1a64)},
		{[]string{"hash: md5", `hash_tag: "{}"`}, strategies.WithTags(strategies.TwemproxyKetama(strategies.MD5), strategies.RedisTags())},
		{[]string{"hash: murmur", "distribution: modula"}, strategies.TwemproxyModula(strategies.Murmur)},
	} {
		proxied := connect(t, through(redistest.StartProxy(t, f.servers, pool.config...).Addr()))
		direct := f.connect(redisbackend.Options{Mode: redisbackend.Fixed, Strategy: pool.strategy, NodesVersion: uint(i)})
		proxied.fill(keys, "proxied "+strconv.Itoa(i))
		assert.Equal(t, len(keys), direct.count(keys, "proxied "+strconv.Itoa(i)), pool.config)
		direct.fill(keys, "direct "+strconv.Itoa(i))
		assert.Equal(t, len(keys), proxied.count(keys, "direct "+strconv.Itoa(i)), pool.config)
	}
}

func TestProxiesStandInForEachOther(t *testing.T) {
	t.Parallel()
	const login = "redis_auth: secret"
	servers, keys := redistest.StartMany(t, 2, "requirepass secret"), someKeys(50)
	first, second := redistest.StartProxy(t, servers, login), redistest.StartProxy(t, servers, login)
	c := connect(t, through("redis://:secret@"+first.Addr(), "redis://:secret@"+second.Addr()))
	c.fill(keys, "before")
	require.NoError(t, first.Close())
	assert.Equal(t, len(keys), c.count(keys, "before"))
	c.fill(keys, "after")
	require.NoError(t, c.SetNodes(t.Context(), through("redis://:secret@"+redistest.StartProxy(t, servers, login).Addr()).Nodes))
	assert.Equal(t, len(keys), c.count(keys, "after"))

	for _, url := range []string{"redis://:wrong@" + second.Addr(), second.Addr()} {
		_, err := redisbackend.New(t.Context(), through(url))
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "wrong")
	}
	_, err := redisbackend.New(t.Context(), redisbackend.Options{Mode: redisbackend.Fixed, Nodes: through(second.Addr()).Nodes})
	assert.ErrorContains(t, err, "Options.Mode set to Proxy")
}

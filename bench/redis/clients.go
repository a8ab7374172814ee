package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

const ttl = time.Hour

var (
	peerClients    = []string{"shardcache", "ring", "rueidis"}
	modeClients    = []string{"shardcache", "fixed", "cluster", "proxy"}
	clusterClients = []string{"cluster", "go-redis-cluster", "rueidis-cluster"}
	urlClients     = []string{"url", "url-trust", "go-redis", "rueidis-single"}

	// topologyOf lists all clients, and modeOf those that are a Cache over a list of nodes.
	topologyOf = map[string]topology{
		"shardcache": standalone, "fixed": standalone, "ring": standalone, "rueidis": standalone, "proxy": proxied,
		"cluster": clustered, "go-redis-cluster": clustered, "rueidis-cluster": clustered,
		"url": replicated, "url-trust": replicated, "go-redis": replicated, "rueidis-single": replicated,
	}
	modeOf = map[string]redisbackend.Mode{
		"shardcache": redisbackend.Remap, "fixed": redisbackend.Fixed, "cluster": redisbackend.Cluster, "proxy": redisbackend.Proxy,
	}
)

func isCache(client string) bool {
	_, ok := modeOf[client]
	return ok || strings.HasPrefix(client, "url")
}

// A client has the calls of a Cache. The peers get the same codec, and return
// the same types, so that only the way to the servers differs.
type client[V any] interface {
	Get(ctx context.Context, key string) (V, bool, error)
	Set(ctx context.Context, key string, value V) error
	GetMany(ctx context.Context, keys []string) (map[string]V, error)
	SetMany(ctx context.Context, entries map[string]V) error
	Close() error
}

func dial[V any](ctx context.Context, name string, addrs []string) (client[V], error) {
	codec, err := store.DefaultCodec[V]()
	switch {
	case err != nil:
		return nil, err
	case name == "ring":
		return dialRing(addrs, peerCodec[V]{codec}), nil
	case name == "go-redis":
		return ringClient[V]{peerCodec[V]{codec}, redis.NewClient(&redis.Options{Addr: addrs[0]})}, nil
	case name == "rueidis" || name == "rueidis-single":
		return dialRueidis(addrs, peerCodec[V]{codec})
	case name == "go-redis-cluster":
		return ringClient[V]{peerCodec[V]{codec}, redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})}, nil
	case name == "rueidis-cluster":
		return dialRueidisCluster(addrs, peerCodec[V]{codec})
	case topologyOf[name] == replicated:
		return dialURL[V](ctx, addrs[0], name == "url-trust")
	}
	return dialShardcache[V](ctx, modeOf[name], addrs)
}

type shardcacheClient[V any] struct {
	*shardcache.Cache[string, V]
	backend *redisbackend.Backend
}

func dialShardcache[V any](ctx context.Context, mode redisbackend.Mode, addrs []string) (c shardcacheClient[V], _ error) {
	var nodes []redisbackend.Node
	for i, addr := range addrs {
		nodes = append(nodes, redisbackend.Node{Name: strconv.Itoa(i), URL: addr})
	}
	return open[V](ctx, redisbackend.Options{Nodes: nodes, Mode: mode})
}

// dialURL waits until writes wait for the replica, or they would be timed without it.
func dialURL[V any](ctx context.Context, addr string, trust bool) (client[V], error) {
	c, err := open[V](ctx, redisbackend.Options{URL: addr, TrustFailover: trust})
	for start := time.Now(); err == nil && !trust && !c.backend.Status().Nodes[0].Service.Warm; time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			err = errors.Join(errors.New("the replica never caught up"), c.Close())
		}
	}
	return c, err
}

func open[V any](ctx context.Context, options redisbackend.Options) (c shardcacheClient[V], _ error) {
	backend, err := redisbackend.New(ctx, options)
	if err != nil {
		return c, err
	}
	cache, err := shardcache.New(shardcache.Options[string, V]{Remote: backend, Name: "bench", TTL: ttl})
	if err != nil {
		return c, errors.Join(err, backend.Close())
	}
	return shardcacheClient[V]{cache, backend}, nil
}

func (c shardcacheClient[V]) Close() error { return errors.Join(c.Cache.Close(), c.backend.Close()) }

// peerCodec spares the peers every copy that their users could avoid.
type peerCodec[V any] struct{ codec store.Codec[V] }

func (p peerCodec[V]) encode(value V) (string, error) {
	if text, isString := any(value).(string); isString {
		return text, nil
	}
	data, err := p.codec.Append(make([]byte, 0, 256), value)
	return unsafe.String(unsafe.SliceData(data), len(data)), err
}

// decode relies on the default codec never changing its input.
func (p peerCodec[V]) decode(text string) (V, error) {
	return p.codec.Decode(unsafe.Slice(unsafe.StringData(text), len(text)))
}

// decodeReply takes the result of a GET, in which any error, a miss too, ends the run.
func (p peerCodec[V]) decodeReply(text string, err error) (value V, found bool, _ error) {
	if err == nil {
		value, err = p.decode(text)
	}
	return value, err == nil, err
}

type ringClient[V any] struct {
	peerCodec[V]
	ring redis.UniversalClient // or a client of a cluster or of one server
}

func dialRing[V any](addrs []string, codec peerCodec[V]) client[V] {
	shards := map[string]string{}
	for i, addr := range addrs {
		shards[strconv.Itoa(i)] = addr
	}
	return ringClient[V]{codec, redis.NewRing(&redis.RingOptions{Addrs: shards})}
}

func (c ringClient[V]) Get(ctx context.Context, key string) (V, bool, error) {
	return c.decodeReply(c.ring.Get(ctx, key).Result())
}

func (c ringClient[V]) Set(ctx context.Context, key string, value V) error {
	text, err := c.encode(value)
	if err != nil {
		return err
	}
	return c.ring.Set(ctx, key, text, ttl).Err()
}

// GetMany uses a pipeline, since Ring sends an MGET to its first key's node only.
func (c ringClient[V]) GetMany(ctx context.Context, keys []string) (map[string]V, error) {
	pipe, replies := c.ring.Pipeline(), make([]*redis.StringCmd, len(keys))
	for i, key := range keys {
		replies[i] = pipe.Get(ctx, key)
	}
	_, err := pipe.Exec(ctx)
	values := make(map[string]V, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		values[keys[i]], err = c.decode(replies[i].Val())
	}
	return values, err
}

func (c ringClient[V]) SetMany(ctx context.Context, entries map[string]V) error {
	pipe := c.ring.Pipeline()
	for key, value := range entries {
		text, err := c.encode(value)
		if err != nil {
			return err
		}
		pipe.Set(ctx, key, text, ttl)
	}
	_, err := pipe.Exec(ctx)
	return err
}

func (c ringClient[V]) Close() error { return c.ring.Close() }

// rueidisClient shards by the cheapest rule there is, and has no failover.
type rueidisClient[V any] struct {
	peerCodec[V]
	nodes []rueidis.Client
}

func dialRueidis[V any](addrs []string, codec peerCodec[V]) (client[V], error) {
	c := rueidisClient[V]{peerCodec: codec}
	for _, addr := range addrs {
		node, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}, DisableCache: true, PipelineMultiplex: -1})
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
		c.nodes = append(c.nodes, node)
	}
	return c, nil
}

func (c rueidisClient[V]) owner(key string) int {
	return int(xxhash.Sum64String(key) % uint64(len(c.nodes)))
}

func (c rueidisClient[V]) Get(ctx context.Context, key string) (V, bool, error) {
	node := c.nodes[c.owner(key)]
	return c.decodeReply(node.Do(ctx, node.B().Get().Key(key).Build()).ToString())
}

func (c rueidisClient[V]) setCommand(key string, value V) (owner int, _ rueidis.Completed, _ error) {
	text, err := c.encode(value)
	owner = c.owner(key)
	return owner, c.nodes[owner].B().Set().Key(key).Value(text).Ex(ttl).Build(), err
}

func (c rueidisClient[V]) Set(ctx context.Context, key string, value V) error {
	owner, command, err := c.setCommand(key, value)
	if err != nil {
		return err
	}
	return c.nodes[owner].Do(ctx, command).Error()
}

// GetMany sends one MGET to each node, all at once.
func (c rueidisClient[V]) GetMany(ctx context.Context, keys []string) (map[string]V, error) {
	owned, replies := make([][]string, len(c.nodes)), make([][]rueidis.RedisMessage, len(c.nodes))
	for _, key := range keys {
		owner := c.owner(key)
		owned[owner] = append(owned[owner], key)
	}
	err := onEachNode(owned, func(i int, keys []string) (err error) {
		replies[i], err = c.nodes[i].Do(ctx, c.nodes[i].B().Mget().Key(keys...).Build()).ToArray()
		return err
	})
	values := make(map[string]V, len(keys))
	for i := range replies {
		for j := 0; j < len(replies[i]) && err == nil; j++ {
			values[owned[i][j]], _, err = c.decodeReply(replies[i][j].ToString())
		}
	}
	return values, err
}

func (c rueidisClient[V]) SetMany(ctx context.Context, entries map[string]V) error {
	commands := make([][]rueidis.Completed, len(c.nodes))
	for key, value := range entries {
		owner, command, err := c.setCommand(key, value)
		if err != nil {
			return err
		}
		commands[owner] = append(commands[owner], command)
	}
	return onEachNode(commands, func(i int, commands []rueidis.Completed) error {
		for _, reply := range c.nodes[i].DoMulti(ctx, commands...) {
			if err := reply.Error(); err != nil {
				return err
			}
		}
		return nil
	})
}

// onEachNode sends the parts that are not empty in parallel.
func onEachNode[T any](parts [][]T, send func(node int, part []T) error) error {
	errs := make([]error, len(parts))
	var sent sync.WaitGroup
	for i, part := range parts {
		if len(part) > 0 {
			sent.Go(func() { errs[i] = send(i, part) })
		}
	}
	sent.Wait()
	return errors.Join(errs...)
}

func (c rueidisClient[V]) Close() error {
	for _, node := range c.nodes {
		node.Close()
	}
	return nil
}

// rueidisCluster has one client, with its defaults, for all the nodes.
type rueidisCluster[V any] struct{ rueidisClient[V] }

func dialRueidisCluster[V any](addrs []string, codec peerCodec[V]) (client[V], error) {
	cluster, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: slices.Clone(addrs), DisableCache: true})
	if err != nil {
		return nil, err
	}
	return rueidisCluster[V]{rueidisClient[V]{codec, []rueidis.Client{cluster}}}, nil
}

func (c rueidisCluster[V]) GetMany(ctx context.Context, keys []string) (map[string]V, error) {
	replies, err := rueidis.MGet(c.nodes[0], ctx, keys)
	values := make(map[string]V, len(keys))
	for key, reply := range replies {
		if err == nil {
			values[key], _, err = c.decodeReply(reply.ToString())
		}
	}
	return values, err
}

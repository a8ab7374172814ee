package redisbackend_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
)

func clusterID(server *redistest.Server) string { return server.Do("CLUSTER", "MYID").(string) }

func seededBy(server *redistest.Server) redisbackend.Options {
	return redisbackend.Options{Mode: redisbackend.Cluster, Nodes: []redisbackend.Node{{URL: server.Addr()}}}
}

// moveSlot moves a slot as redis-cli does, and calls midway when half its keys have gone.
func moveSlot(slot string, from, to *redistest.Server, midway func()) {
	to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", clusterID(from))
	from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", clusterID(to))
	host, port, _ := strings.Cut(to.Addr(), ":")
	migrate := func(count int64) {
		command := []string{"MIGRATE", host, port, "", "0", "10000", "KEYS"}
		for _, key := range from.Do("CLUSTER", "GETKEYSINSLOT", slot, strconv.FormatInt(count, 10)).([]any) {
			command = append(command, key.(string))
		}
		from.Do(command...)
	}
	migrate(from.Do("CLUSTER", "COUNTKEYSINSLOT", slot).(int64) / 2)
	midway()
	migrate(1000)
	for _, server := range []*redistest.Server{to, from} {
		server.Do("CLUSTER", "SETSLOT", slot, "NODE", clusterID(to))
	}
}

func TestClusterReshardsUnderLoad(t *testing.T) {
	t.Parallel()
	// The third server starts with no slot, so clients learn of it by ASK.
	f := &fleet{t, redistest.StartCluster(t, 3, 2, "user app on >pw ~sc1:* ~test:* ~churn:* "+
		redisbackend.RequiredCommands+" "+redisbackend.TrackingCommands+" "+redisbackend.ClusterCommands)}
	const tags, keysPerTag = 3, 4
	var keys []string
	for i := range tags * keysPerTag {
		keys = append(keys, "{"+strconv.Itoa(i%tags)+"}"+strconv.Itoa(i))
	}
	confined := redisbackend.Options{Mode: redisbackend.Cluster, Nodes: []redisbackend.Node{{URL: "redis://app:pw@" + f.servers[1].Addr()}}}
	ctx, c, other := t.Context(), connect(t, confined), connect(t, confined)
	tiered := cacheOn(t, other, shardcache.Options[string, string]{Name: "test", MaxEntries: 100})
	wantTiered := func(key, want string) {
		eventually(t, "the tier has "+want, func() bool {
			value, _, err := tiered.Get(ctx, key)
			require.NoError(t, err)
			return value == want
		})
	}
	load := startChurn(t, keys, c, other)
	load.advance(t, 4*tags*keysPerTag)
	for _, key := range keys[:tags] {
		c.set(key, "before")
		wantTiered(key, "before")
		slot := strconv.FormatInt(f.servers[0].Do("CLUSTER", "KEYSLOT", key).(int64), 10)
		moveSlot(slot, f.holder("test:"+key), f.servers[2], func() {
			load.advance(t, 2*tags*keysPerTag)
			for _, k := range []string{key, key + "new"} {
				for _, value := range []string{"midway", "later"} {
					c.set(k, value)
					wantTiered(k, value)
				}
			}
			loaded, err := tiered.GetOrLoad(ctx, key+"absent", func(context.Context, string) (string, error) { return "loaded", nil })
			require.NoError(t, err)
			assert.Equal(t, "loaded", loaded)
			if key == keys[0] {
				short, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
				defer cancel()
				assert.Error(t, c.Clear(short), "a scan could miss a key on the move")
			}
		})
		c.set(key, "after")
		wantTiered(key, "after")
	}
	load.advance(t, 2*tags*keysPerTag)
	load.stop()
	assert.Len(t, f.servers[2].Do("KEYS", "churn:*"), len(keys))
	eventually(t, "the client knows the new primary", func() bool { return len(c.Status().Nodes) == 3 })
	require.NoError(t, c.Clear(ctx))
	assert.Zero(t, c.count(keys, "after"))
	assert.ErrorContains(t, c.SetNodes(ctx, f.nodes()), "its own list")
}

func TestClusterServesAgainAfterAFailover(t *testing.T) {
	t.Parallel()
	servers := redistest.StartCluster(t, 4, 3, promptSync, "cluster-node-timeout 1500", "cluster-replica-validity-factor 0")
	seed, successor := servers[0], servers[3]
	successor.Do("CLUSTER", "REPLICATE", clusterID(seed))
	c, keys := connect(t, seededBy(seed)), someKeys(60)
	c.fill(keys, "before")
	eventually(t, "the replica has caught up, and is known", func() bool {
		return successor.Do("DBSIZE") == seed.Do("DBSIZE") &&
			strings.Contains(servers[1].Do("CLUSTER", "NODES").(string), "slave") &&
			strings.Contains(servers[2].Do("CLUSTER", "NODES").(string), "slave")
	})
	reports, err := redisbackend.Inspect(t.Context(), seededBy(servers[1]))
	require.NoError(t, err)
	shares := 0.0
	for _, r := range reports {
		assert.Equal(t, []any{redisbackend.Up, r.Addr == successor.Addr()}, []any{r.State, r.Replica}, r.Addr)
		shares += r.Share
	}
	assert.InDelta(t, 1, shares, 1e-9)

	assert.Equal(t, len(keys), connect(t, seededBy(successor)).count(keys, "before"), "a replica is seed enough")

	seed.Kill()
	assert.ErrorContains(t, c.GetMany(t.Context(), keys, make([][]byte, len(keys))), seed.Addr())
	eventually(t, "reads succeed", func() bool { return c.GetMany(t.Context(), keys, make([][]byte, len(keys))) == nil })
	assert.Equal(t, len(keys), c.count(keys, "before"))
	c.fill(keys, "after")
	assert.Equal(t, len(keys), c.count(keys, "after"))

	_, err = redisbackend.New(t.Context(), redisbackend.Options{Nodes: seededBy(successor).Nodes})
	assert.ErrorContains(t, err, "set Options.Mode to Cluster")
	lonely := connect(t, seededBy(seed))
	_, _, err = lonely.Get(t.Context(), "k")
	assert.ErrorContains(t, err, seed.Addr())
}

func TestClusterLeavesAPrimaryThatIsCutOffFromTheOthers(t *testing.T) {
	t.Parallel()
	if redistest.AtLeast(t, 7, 2) {
		t.Skip("CLUSTER FORGET spreads to the other servers, so it cannot cut one off")
	}
	servers := redistest.StartCluster(t, 4, 3, promptSync)
	former, successor := servers[0], servers[3]
	successor.Do("CLUSTER", "REPLICATE", clusterID(former))
	c, keys := connect(t, seededBy(former)), someKeys(60)
	c.fill(keys, "v")
	eventually(t, "the replica has caught up", func() bool { return successor.Do("DBSIZE") == former.Do("DBSIZE") })

	// It still answers clients, but finds the cluster down, and hears nothing of its successor.
	for _, other := range servers[2:] {
		former.Do("CLUSTER", "FORGET", clusterID(other))
	}
	successor.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	readAll := func() error { return c.GetMany(t.Context(), keys, make([][]byte, len(keys))) }
	usesFormer := func() bool {
		return slices.ContainsFunc(c.Status().Nodes, func(n redisbackend.NodeStatus) bool { return n.Addr == former.Addr() })
	}
	eventually(t, "reads go to the successor", func() bool { return readAll() == nil && !usesFormer() })

	// By now the others agree, so nothing but its own word could bring it back.
	for _, other := range servers[1:] {
		eventually(t, "the takeover is known", func() bool {
			return other.Do("CLUSTER", "SLOTS").([]any)[0].([]any)[2].([]any)[2] == clusterID(successor)
		})
	}
	eventually(t, "it is not in use", func() bool { return !usesFormer() })
	asked := calls(former, "cluster slots")
	eventually(t, "it has told its slots again", func() bool { return calls(former, "cluster slots") > asked })
	assert.Never(t, usesFormer, 300*time.Millisecond, 5*time.Millisecond)
	assert.Equal(t, len(keys), c.count(keys, "v"))
}

package service_test

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/starvation"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// A move is one slot on its way, in the steps that redis-cli takes.
type move struct {
	slot     string
	from, to *redistest.Server
}

func idOf(s *redistest.Server) string { return fmt.Sprint(s.Do("CLUSTER", "MYID")) }

func beginMove(slot int, from, to *redistest.Server) move {
	m := move{strconv.Itoa(slot), from, to}
	to.Do("CLUSTER", "SETSLOT", m.slot, "IMPORTING", idOf(from))
	from.Do("CLUSTER", "SETSLOT", m.slot, "MIGRATING", idOf(to))
	return m
}

func (m move) carryKeys() {
	host, port, _ := net.SplitHostPort(m.to.Addr())
	for _, key := range m.from.Do("CLUSTER", "GETKEYSINSLOT", m.slot, "1000").([]any) {
		m.from.Do("MIGRATE", host, port, key.(string), "0", "10000", "REPLACE")
	}
}

func (m move) finish() {
	m.carryKeys()
	m.to.Do("CLUSTER", "SETSLOT", m.slot, "NODE", idOf(m.to))
	m.from.Do("CLUSTER", "SETSLOT", m.slot, "NODE", idOf(m.to))
}

func TestAPrimaryThatNeverHearsOfItsSuccessorIsNotRead(t *testing.T) {
	t.Parallel()
	s := redistest.StartService(t, redistest.Cluster)
	l := startLoad(t, s, redisbackend.Options{})
	l.awaitWarm()
	s.Primary.Do("CLUSTER", "FORGET", idOf(s.Replica))
	s.Replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	time.Sleep(8 * time.Second) // each client believes now one primary, now the other
	l.check()
}

func TestOnlyASlotThatMovesGoesCold(t *testing.T) {
	t.Parallel()
	s := redistest.StartService(t, redistest.Cluster)
	c, other := connectTo(t, s.URL()), connectTo(t, s.URL())
	own, elsewhere := someKeys(s, "key", 100)
	moving, staying := own[:1], slices.Concat(own[1:], elsewhere)
	c.fill(slices.Concat(own, elsewhere), 1)

	m := beginMove(slotOf(moving[0]), s.Primary, s.Others[0])
	m.carryKeys()
	c.fill(moving, 2) // it must not fail, however long the slot takes
	assert.Zero(t, other.count(moving, 1))
	m.finish()
	eventually(t, "the slot is cached again", func() bool { c.fill(moving, 3); return other.count(moving, 3) == 1 })
	other.awaitAll(staying, 1)
}

func TestAShardStaysWarmWhenTheSlotOfItsRecordMoves(t *testing.T) {
	t.Parallel()
	s := redistest.StartService(t, redistest.Cluster)
	c := connectTo(t, s.URL())
	own, elsewhere := someKeys(s, "key", 100)
	keys := slices.Concat(own, elsewhere)
	c.fill(keys, 1)

	// These are the first slots of the stored order, and their tags.
	const homeOfPrimary, homeOfNext = 1934, 8191
	assert.Equal(t, []any{recordKey + "{13443}"}, s.Primary.Do("KEYS", recordKey+"*"))
	assert.EqualValues(t, homeOfPrimary, s.Primary.Do("CLUSTER", "KEYSLOT", "13443"))
	beginMove(homeOfPrimary, s.Primary, s.Others[1]).finish()
	beginMove(homeOfNext, s.Others[0], s.Primary).finish()
	for _, server := range s.Servers() {
		if server != s.Replica {
			eventually(t, "each record lists its server's slots", func() bool {
				return slices.ContainsFunc(server.Do("KEYS", recordKey+"*").([]any), func(key any) bool {
					return listsSlotsOf(server, fmt.Sprint(server.Do("GET", key.(string))))
				})
			})
		}
	}
	c.awaitAll(keys, 1)
	connectTo(t, s.URL()).awaitAll(keys, 1)
}

// listsSlotsOf reports whether a record is a server's own, from after the moves above.
func listsSlotsOf(server *redistest.Server, record string) bool {
	replID := wire.ParseInfo(fmt.Sprint(server.Do("INFO", "replication")))["master_replid"]
	return strings.Contains(record, replID) && regexp.MustCompile(`8191-8191|1934-1934|8192-`).MatchString(record)
}

func TestAFailoverInTheMiddleOfAMoveBringsNoValueBack(t *testing.T) {
	t.Parallel()
	s := redistest.StartService(t, redistest.Cluster)
	c, timed := connectTo(t, s.URL()), starvation.Watch(t)
	own, _ := someKeys(s, "key", 50)
	moving := own[:1]
	c.awaitWarm()
	c.fill(own, 1)

	m := beginMove(slotOf(moving[0]), s.Primary, s.Others[0])
	m.carryKeys()
	c.persist(func(ctx context.Context) error { return c.Delete(ctx, moving[0]) })
	s.Crash()
	key := "sc1:default:test:" + moving[0]
	require.NotEmpty(t, m.to.Do("KEYS", key), "the importing server has the deleted value")
	beginMove(slotOf(moving[0]), s.Primary, m.to).finish()

	beside := []string{"{" + key + "}"}
	eventually(t, "the slot is cached again", func() bool { c.fill(beside, 2); return c.count(beside, 2) == 1 })
	assert.Zero(t, c.count(moving, 1))
	c.awaitFailovers(1) // that slot is on another shard, so it may be cached before
	c.requireWarm(timed)
	c.awaitAll(own[1:], 1)
}

func TestAReshardUnderLoadCoolsOnlyTheSlotsThatMove(t *testing.T) {
	t.Parallel()
	s := redistest.StartService(t, redistest.Cluster)
	l := startLoad(t, s, redisbackend.Options{})
	l.awaitWarm()
	const moved = 40
	for i := range moved {
		beginMove(slotOf(l.busy[0])/moved*moved+i, s.Primary, s.Others[0]).finish()
	}
	l.awaitHits()
	l.check()
	l.clients[1].awaitAll(slices.DeleteFunc(l.idle, func(key string) bool { return slotOf(key)/moved == slotOf(l.busy[0])/moved }), 1)
}

func TestUpdatesReachEveryShard(t *testing.T) {
	t.Parallel()
	c := connectTo(t, redistest.StartCluster(t, 3, 3)[0].URL())
	keys, _ := someKeys(&redistest.Service{}, "key", 20)
	for _, key := range keys {
		c.persist(func(ctx context.Context) error {
			return c.Update(ctx, []string{key}, func(tx *shardcache.Tx[string, int64]) error { tx.Set(key, 1); return nil })
		})
	}
	c.awaitAll(keys, 1)
}

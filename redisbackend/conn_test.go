package redisbackend_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/strategies"
)

func TestCountGatheredOverSixPartitionsEqualsTheSequentialOne(t *testing.T) {
	t.Parallel()
	const documents = 500
	ctx, f := t.Context(), startFleet(t, 3)
	strategy := strategies.Presharded(strategies.PreshardedOptions{Partitions: 6})
	placement, err := strategies.New(strategy, []strategies.Node{{Name: "a"}, {Name: "b"}, {Name: "c"}})
	require.NoError(t, err)
	c := f.connect(redisbackend.Options{Mode: redisbackend.Fixed, Strategy: strategy})
	cache := openCounters(t, c)
	index := func(partition int) string { return "index{" + strconv.Itoa(partition) + "}" }
	for _, name := range someKeys(documents) {
		key, err := placement.TagKey(name)
		require.NoError(t, err)
		require.NoError(t, cache.Set(ctx, key, 1))
		set := index(placement.Locate(key).Partition)
		require.NoError(t, c.WithNode(ctx, []string{set, c.KeyName("n", key)}, func(conn *redisbackend.Conn) error {
			_, err := conn.Do(ctx, "SADD", set, key)
			return err
		}))
	}

	sequential := 0
	require.NoError(t, cache.Range(ctx, func(string, int) bool { sequential++; return true }))
	gathered, err := shardcache.Gather(ctx, cache, 3, countEntries, plus)
	require.NoError(t, err)
	var indexed, partitions atomic.Int64
	require.NoError(t, c.EachPartition(ctx, 6, func(partition int, conn *redisbackend.Conn) error {
		n, err := conn.Do(ctx, "SCARD", index(partition))
		if assert.NoError(t, err) && assert.NotZero(t, n) {
			indexed.Add(n.(int64))
			partitions.Add(1)
		}
		return nil
	}))
	assert.Equal(t, []int{documents, documents, documents, 6}, []int{sequential, gathered, int(indexed.Load()), int(partitions.Load())})
}

func TestLentConnectionsLeaveNoTrace(t *testing.T) {
	t.Parallel()
	ctx, f := t.Context(), startFleet(t, 1)
	c := f.connect(redisbackend.Options{Mode: redisbackend.Fixed})
	do := func(ctx context.Context, command string, args ...string) (reply any, err error) {
		err = c.WithNode(ctx, []string{"k"}, func(conn *redisbackend.Conn) error {
			reply, err = conn.Do(ctx, command, args...)
			return err
		})
		return reply, err
	}
	c.set("k", "v")
	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	_, err := do(brief, "BLPOP", "k", "0")
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	_, err = do(ctx, "subscribe", "k")
	assert.ErrorContains(t, err, "cannot send")
	for _, words := range [][]string{{"multi"}, {"SELECT", "1"}, {"GET", "absent"}} {
		_, err := do(ctx, words[0], words[1:]...)
		require.NoError(t, err)
		reply, err := do(ctx, "GET", "test:k")
		require.NoError(t, err)
		assert.Equal(t, "v", reply, "after %v", words)
	}
	assert.ErrorContains(t, c.EachPartition(ctx, 1, nil), "Presharded")
	assert.ErrorContains(t, c.EachNode(ctx, 0, nil), "1 or more")

	assert.Error(t, c.WithNode(ctx, []string{"k"}, func(conn *redisbackend.Conn) error {
		assert.NoError(t, c.Close())
		_, err := conn.Do(ctx, "BLPOP", "k", "0")
		return err
	}), "Close ends a lent connection")
}

func TestLentConnectionSendsNothingAfterItsContextHasEnded(t *testing.T) {
	t.Parallel()
	c := startFleet(t, 1).connect(redisbackend.Options{Mode: redisbackend.Fixed})
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, c.WithNode(t.Context(), []string{"k"}, func(conn *redisbackend.Conn) error {
		_, err := conn.Do(ended, "SET", "k", "v")
		assert.ErrorIs(t, err, context.Canceled)
		value, err := conn.Do(t.Context(), "GET", "k")
		assert.Nil(t, value)
		return err
	}))
}

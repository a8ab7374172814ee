package redisbackend_test

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

type (
	counters  = shardcache.Cache[string, int]
	counterTx = shardcache.Tx[string, int]
)

func openCounters(t *testing.T, c *client) *counters {
	return cacheOn(t, c, shardcache.Options[string, int]{Name: "n", TTL: time.Hour, MaxEntries: 100})
}

func add(tx *counterTx, key string, delta int) {
	n, _ := tx.Get(key)
	tx.Set(key, n+delta)
}

func increment(ctx context.Context, c *counters, keys ...string) error {
	return c.Update(ctx, keys, func(tx *counterTx) error {
		for _, key := range keys {
			add(tx, key, 1)
		}
		return nil
	})
}

func valueOf(t *testing.T, c *counters, key string) (n int) {
	t.Helper()
	require.NoError(t, c.Update(t.Context(), []string{key}, func(tx *counterTx) error {
		n, _ = tx.Get(key)
		return nil
	}))
	return n
}

func countEntries(_ context.Context, _ string, entries iter.Seq2[string, int]) (n int, _ error) {
	for range entries {
		n++
	}
	return n, nil
}

func plus(a, b int) int { return a + b }

// tellerEnv holds the tellerOptions of a child process.
const tellerEnv = "SHARDCACHE_TEST_TELLER"

type tellerOptions struct {
	Mode  redisbackend.Mode
	Nodes []redisbackend.Node
}

const tellers, tellerGoroutines, transfersEach, accounts = 3, 4, 40, 5

func account(i int) string { return "{bank}" + strconv.Itoa(i%accounts) }

// TestTeller is the body of the child processes of transfersKeepTheirSum.
func TestTeller(t *testing.T) {
	var options tellerOptions
	if json.Unmarshal([]byte(os.Getenv(tellerEnv)), &options) != nil {
		t.Skip("this runs only in a child process")
	}
	c := openCounters(t, connect(t, redisbackend.Options{Mode: options.Mode, Nodes: options.Nodes}))
	require.NoError(t, increment(t.Context(), c, "{bank}ready"))
	eventually(t, "all tellers are ready", func() bool { return valueOf(t, c, "{bank}ready") == tellers })
	var running sync.WaitGroup
	for g := range tellerGoroutines {
		running.Go(func() {
			random := rand.New(rand.NewPCG(uint64(g), 0))
			for range transfersEach {
				from, amount := random.IntN(accounts), random.IntN(100)
				to := from + 1 + random.IntN(accounts-1)
				assert.NoError(t, c.Update(t.Context(), []string{account(from), account(to), "{bank}transfers"}, func(tx *counterTx) error {
					add(tx, account(from), -amount)
					add(tx, account(to), amount)
					add(tx, "{bank}transfers", 1)
					return nil
				}))
			}
		})
	}
	running.Wait()
}

// Starting a topology takes a while, so each makes all these checks.
func TestMultiKeyWork(t *testing.T) {
	t.Parallel()
	for _, mode := range append([]redisbackend.Mode{redisbackend.Remap}, bareModes...) {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			f, options := startTopology(t, mode)
			if mode == redisbackend.Proxy {
				blind := openCounters(t, connect(t, through(redistest.StartProxy(t, f.servers, "hash: md5").Addr())))
				var failures []error
				for i := range 20 {
					failures = append(failures, increment(t.Context(), blind, "{t}"+strconv.Itoa(i*i*i), strconv.Itoa(i)+"{t}"))
				}
				assert.ErrorContains(t, errors.Join(failures...), "hash_tag", "this pool ignores tags")
			}
			c := connect(t, options)
			cache := openCounters(t, c)
			transfersKeepTheirSum(t, cache, options)
			slowUpdatesGetThrough(t, c, cache)
			keysApartAreRefused(t, c, cache)
			nodesAreLent(t, c, cache)
			if mode == redisbackend.Proxy {
				assert.ErrorIs(t, cache.Range(t.Context(), nil), errors.ErrUnsupported)
				assert.ErrorIs(t, c.EachNode(t.Context(), 1, nil), errors.ErrUnsupported)
				return
			}
			if mode == redisbackend.Cluster {
				updatesFollowASlot(t, f, cache)
			}
			aLostNodeIsNamed(t, f, c, cache)
		})
	}
}

func transfersKeepTheirSum(t *testing.T, c *counters, options redisbackend.Options) {
	encoded, err := json.Marshal(tellerOptions{options.Mode, options.Nodes})
	require.NoError(t, err)
	var children sync.WaitGroup
	for range tellers {
		children.Go(func() {
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestTeller$", "-test.timeout=1m")
			child.Env = append(os.Environ(), tellerEnv+"="+string(encoded), "GORACE=atexit_sleep_ms=0")
			output, err := child.CombinedOutput()
			assert.NoError(t, err, "%s", output)
		})
	}
	children.Wait()
	sum, moved := 0, false
	for i := range accounts {
		balance := valueOf(t, c, account(i))
		sum, moved = sum+balance, moved || balance != 0
	}
	assert.True(t, moved)
	assert.Zero(t, sum)
	assert.Equal(t, tellers*tellerGoroutines*transfersEach, valueOf(t, c, "{bank}transfers"))
}

// Two caches take no turns with each other, just as two processes do not.
func slowUpdatesGetThrough(t *testing.T, c *client, slow *counters) {
	busy, stop := context.WithCancel(t.Context())
	var rivals sync.WaitGroup
	for range 2 {
		quick := openCounters(t, c)
		rivals.Go(func() {
			for busy.Err() == nil {
				assert.NoError(t, increment(t.Context(), quick, "hot"))
			}
		})
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience/3)
	defer cancel()
	for range 3 {
		assert.NoError(t, slow.Update(ctx, []string{"hot"}, func(tx *counterTx) error {
			time.Sleep(20 * time.Millisecond)
			add(tx, "hot", 1)
			return nil
		}))
	}
	stop()
	rivals.Wait()
}

func keysApartAreRefused(t *testing.T, c *client, cache *counters) {
	keys := someKeys(50)
	err := cache.Update(t.Context(), keys, func(*counterTx) error { return errors.New("it was called") })
	assert.ErrorIs(t, err, shardcache.ErrKeysApart)
	assert.ErrorContains(t, err, "hash tag")
	assert.ErrorIs(t, c.WithNode(t.Context(), keys, nil), shardcache.ErrKeysApart)
}

func nodesAreLent(t *testing.T, c *client, cache *counters) {
	ctx, sets := t.Context(), []string{"{ann}follows", "{ann}followers"}
	var kept *redisbackend.Conn
	require.NoError(t, c.WithNode(ctx, sets, func(conn *redisbackend.Conn) error {
		_, first := conn.Do(ctx, "SADD", sets[0], "bob", "eve")
		_, second := conn.Do(ctx, "SADD", sets[1], "eve", "joe")
		both, err := conn.Do(ctx, "SINTER", sets...)
		assert.Equal(t, []any{"eve"}, both)
		kept = conn
		return errors.Join(first, second, err)
	}))
	_, err := kept.Do(ctx, "PING")
	assert.ErrorContains(t, err, "after its function")

	for _, key := range someKeys(10) {
		require.NoError(t, cache.Set(ctx, key, 1))
		stored := c.KeyName("n", key)
		require.NoError(t, c.WithNode(ctx, []string{stored}, func(conn *redisbackend.Conn) error {
			exists, err := conn.Do(ctx, "EXISTS", stored)
			assert.EqualValues(t, 1, exists, stored)
			return err
		}))
	}
}

func updatesFollowASlot(t *testing.T, f *fleet, c *counters) {
	keys := []string{"{move}a", "{move}b"}
	require.NoError(t, increment(t.Context(), c, keys...))
	from, to := f.holder("n:"+keys[0]), f.servers[0]
	if to == from {
		to = f.servers[1]
	}
	both := make(chan error)
	moveSlot(strconv.FormatInt(from.Do("CLUSTER", "KEYSLOT", keys[0]).(int64), 10), from, to, func() {
		for _, key := range keys {
			assert.NoError(t, increment(t.Context(), c, key), "one key is on each side")
		}
		assert.ErrorContains(t, c.Range(t.Context(), func(string, int) bool { return true }), "on the move")
		go func() { both <- increment(t.Context(), c, keys...) }()
	})
	assert.NoError(t, <-both)
	assert.Equal(t, [2]int{3, 3}, [2]int{valueOf(t, c, keys[0]), valueOf(t, c, keys[1])})
}

func aLostNodeIsNamed(t *testing.T, f *fleet, c *client, cache *counters) {
	ctx, entries := t.Context(), map[string]int{}
	for _, key := range someKeys(300) {
		entries[key] = 1
	}
	require.NoError(t, cache.SetMany(ctx, entries))
	var all int
	eventually(t, "the slots are at rest", func() bool {
		var err error
		all, err = shardcache.Gather(ctx, cache, 3, countEntries, plus)
		return err == nil
	})
	lost := f.servers[2]
	lost.Kill()
	eventually(t, "the loss is noticed", func() bool {
		for _, node := range c.Status().Nodes {
			if node.Addr == lost.Addr() && node.State == redisbackend.Down {
				return true
			}
		}
		return false
	})
	some, err := shardcache.Gather(ctx, cache, 3, countEntries, plus)
	assert.ErrorContains(t, err, lost.Addr())
	assert.True(t, 0 < some && some < all, "%d of %d", some, all)
	assert.ErrorContains(t, cache.Range(ctx, func(string, int) bool { return true }), lost.Addr())

	visited := 0
	err = c.EachNode(ctx, 1, func(*redisbackend.Conn) error { visited++; return nil })
	assert.ErrorIs(t, err, redisbackend.ErrUnavailable)
	assert.ErrorContains(t, err, lost.Addr())
	assert.Equal(t, 2, visited)
}

func TestUnansweredUpdateIsNeverAppliedTwice(t *testing.T) {
	t.Parallel()
	for _, mode := range []redisbackend.Mode{redisbackend.Remap, redisbackend.Fixed} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, 1)
			c := f.connectRelayed(redisbackend.Options{Mode: mode})
			cache, calls := openCounters(t, c), 0
			require.NoError(t, cache.Set(t.Context(), "k", 1))
			before := f.servers[0].Do("GET", c.KeyName("n", "k"))
			done := make(chan error)
			go func() {
				done <- cache.Update(t.Context(), []string{"k"}, func(tx *counterTx) error {
					calls++
					c.links[0].StallReplies()
					add(tx, "k", 1)
					return nil
				})
			}()
			eventually(t, "the commit lands", func() bool { return f.servers[0].Do("GET", c.KeyName("n", "k")) != before })
			c.links[0].Cut()
			c.links[0].Heal()
			assert.ErrorContains(t, <-done, "may or may not")
			assert.Equal(t, 1, calls)
			eventually(t, "the node is back", func() bool {
				return cache.Update(t.Context(), []string{"k"}, func(*counterTx) error { return nil }) == nil
			})
			if got := valueOf(t, cache, "k"); mode == redisbackend.Fixed || got != 0 { // a cache may have lost it
				assert.Equal(t, 2, got)
			}
		})
	}
}

// The test plays the network: it takes the commit that the server saw, and
// delivers it again after a Delete.
func TestLateCommitDoesNotUndoADelete(t *testing.T) {
	t.Parallel()
	f := &fleet{t, redistest.StartMany(t, 1, "slowlog-log-slower-than 0")}
	c := f.connect(redisbackend.Options{})
	require.NoError(t, c.Update(t.Context(), []string{"k"}, func(cells []store.Cell) error {
		cells[0] = store.Cell{Value: []byte("created"), Write: true, TTL: time.Hour}
		return nil
	}))
	var commit []string
	for _, entry := range f.servers[0].Do("SLOWLOG", "GET", "128").([]any) {
		var words []string
		for _, word := range entry.([]any)[3].([]any) {
			words = append(words, word.(string))
		}
		if len(words) == 8 && words[0] == "EVAL" && strings.HasSuffix(words[6], "created") {
			commit, words[1] = words, redisbackend.CommitScript // which the log cuts short
		}
	}
	require.NotNil(t, commit)
	require.NoError(t, c.Delete(t.Context(), "k"))
	assert.EqualValues(t, 0, f.servers[0].Do(commit...))
	assert.Nil(t, f.servers[0].Do("GET", c.KeyName("test", "k")))
}

func TestUpdateStartsFromAMissAfterItsNodeIsLost(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	c := f.connect(redisbackend.Options{})
	cache := openCounters(t, c)
	its, _ := f.keysOn(0)
	require.NoError(t, cache.Set(t.Context(), its[0], 5))
	var seen []int
	require.NoError(t, cache.Update(t.Context(), its[:1], func(tx *counterTx) error {
		n, _ := tx.Get(its[0])
		if seen = append(seen, n); len(seen) == 1 {
			f.servers[0].Kill()
			c.awaitState(0, redisbackend.Down)
		}
		tx.Set(its[0], n+1)
		return nil
	}))
	assert.Equal(t, []int{5, 0}, seen, "what was read from the lost node must not reach its successor")
	assert.Equal(t, 1, valueOf(t, cache, its[0]))
}

func TestUpdateLeavesAloneWhatItCannotReadOrWrite(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	cache, server := openCounters(t, f.connect(redisbackend.Options{Mode: redisbackend.Fixed})), f.servers[0]
	server.Do("RPUSH", "n:list", "x")
	server.Do("SET", "n:garbage", "\xff\xff")
	assert.ErrorContains(t, increment(t.Context(), cache, "k", "list"), "WRONGTYPE")
	assert.ErrorContains(t, increment(t.Context(), cache, "k", "garbage"), "does not decode")
	assert.ErrorContains(t, cache.Range(t.Context(), func(string, int) bool { return true }), "does not decode")

	require.NoError(t, increment(t.Context(), cache, "k"))
	server.Do("CONFIG", "SET", "maxmemory", "1")
	assert.ErrorContains(t, cache.Update(t.Context(), []string{"k", "new"}, func(tx *counterTx) error {
		tx.Delete("k")
		tx.Set("new", 1)
		return nil
	}), "OOM")
	assert.Equal(t, 1, valueOf(t, cache, "k"))
}

package service_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/redistest/gateway"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

const recordKey = "sc1:default:failover"

func refusal(t *testing.T, options redisbackend.Options) error {
	t.Helper()
	options.Logger = slog.New(slog.DiscardHandler)
	backend, err := redisbackend.New(t.Context(), options)
	if err == nil {
		backend.Close()
	}
	return err
}

// The suite expects claims to last through its checks, so it runs apart from the other tests.
func TestConformance(t *testing.T) {
	onEachKindAlone(t, func(t *testing.T, s *redistest.Service) {
		c := connectTo(t, s.URL())
		c.awaitWarm()
		storetest.Run(t, func(*testing.T) store.Store { return redistest.Steady(c.backend) })
	})
}

func TestLocalCopiesEndWithTheirPrimaryAndAreKeptAgainUnderTheNext(t *testing.T) {
	onEachKind(t, func(t *testing.T, s *redistest.Service) {
		writer, reader := connectTo(t, s.URL()), connect(t, redisbackend.Options{URL: s.URL()}, 100)
		keys, _ := someKeys(s, "key", 10)
		awaitLocalHits := func(value int64) {
			eventually(t, "reads are local", func() bool {
				before := reader.Stats().RemoteHits
				return reader.count(keys, value) == len(keys) && reader.Stats().RemoteHits == before
			})
		}
		writer.fill(keys, 1)
		awaitLocalHits(1)
		writer.awaitWarm()
		s.FailOver(false)
		writer.fill(keys, 2)
		for acknowledged := time.Now(); ; time.Sleep(20 * time.Millisecond) {
			late := time.Since(acknowledged) > store.MaxLag
			if reader.count(keys, 1) == 0 {
				break
			}
			require.False(t, late, "an old copy has outlived its lag")
		}
		awaitLocalHits(2)
		time.Sleep(store.MaxLag)
		awaitLocalHits(2)
	})
}

func TestAClearIsNotUndoneByAFailover(t *testing.T) {
	t.Parallel()
	s := redistest.StartService(t, redistest.Endpoint)
	c := connectTo(t, s.URL())
	keys, _ := someKeys(s, "key", 50)
	c.awaitWarm()
	c.fill(keys, 1)
	s.HoldReplication()
	c.persist(c.Clear)
	s.Crash()
	c.fill([]string{"proof"}, 1)
	assert.Zero(t, c.count(keys, 1))
}

func TestAnUpdateThatNoReplicaConfirmedIsNotRepeatedAndSaysSo(t *testing.T) {
	t.Parallel()
	s := redistest.StartService(t, redistest.Endpoint)
	c, keys := connectTo(t, s.URL()), []string{"counter"}
	c.awaitWarm()
	c.fill(keys, 1)
	s.HoldReplication()
	var edits atomic.Int32
	failed := make(chan error, 1)
	go func() {
		failed <- c.Update(t.Context(), keys, func(tx *shardcache.Tx[string, int64]) error {
			edits.Add(1)
			tx.Set(keys[0], 2)
			return nil
		})
	}()
	eventually(t, "the update is applied", func() bool { return c.count(keys, 2) == 1 })
	s.Crash()
	err := <-failed
	require.ErrorIs(t, err, redisbackend.ErrUnavailable)
	assert.ErrorContains(t, err, "may or may not")
	assert.Equal(t, int32(1), edits.Load())
}

func TestAServerThatIsDownAtTheStartIsAMissUntilItAnswers(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]*redistest.Server{"plain": redistest.Start(t), "cluster": redistest.StartCluster(t, 1, 1)[0]} {
		t.Run(name, func(t *testing.T) {
			server.Kill()
			c, keys := connectTo(t, server.URL()), []string{"a", "b", "c"}
			loaded, err := c.GetOrLoad(t.Context(), "a", func(context.Context, string) (int64, error) { return 7, nil })
			require.NoError(t, err)
			assert.Equal(t, int64(7), loaded)
			require.ErrorContains(t, c.Set(t.Context(), "a", 1), "refused")
			require.NoError(t, server.Restart())
			c.fill(keys, 1)
			c.awaitAll(keys, 1)
		})
	}
}

func TestTheRecordIsPinnedAndItsLossCostsNoKey(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	c, keys := connectTo(t, server.URL()), []string{"a"}
	c.fill(keys, 1)
	assert.ElementsMatch(t, []any{recordKey, "sc1:default:test:a"}, server.Do("KEYS", "*"))
	assert.Regexp(t, `^v1 written=\d{16} server=\w+ replid=\w{40} born=\d{16} phase=new since=\d{16} strikes=0 barred=0 roster= slots=0-16383:\w+$`,
		server.Do("GET", recordKey))

	// Only a client that has just read the record may restore it, so a busy machine can take another try.
	eventually(t, "a lost record is restored", func() bool {
		c.fill(keys, 1)
		server.Do("DEL", recordKey)
		require.NoError(t, server.Await("EXISTS "+recordKey, ":1"))
		return connectTo(t, server.URL()).count(keys, 1) == 1
	})
}

func TestARecordOfALaterReleaseIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Do("SET", recordKey, "v2 other")
	require.ErrorContains(t, refusal(t, redisbackend.Options{URL: server.URL()}), "later release")
	assert.Equal(t, "v2 other", server.Do("GET", recordKey))
}

func TestWithoutWaitEveryFailoverIsColdAndNeverStale(t *testing.T) {
	t.Parallel()
	s := redistest.StartService(t, redistest.Endpoint, "user app on >pw ~sc1:* -@all "+wire.RequiredCommands)
	c := connectTo(t, strings.Replace(s.URL(), "//", "//app:pw@", 1))
	keys, _ := someKeys(s, "key", 20)
	c.fill(keys, 1)
	time.Sleep(1500 * time.Millisecond)
	assert.Equal(t, redisbackend.ServiceStatus{Replicas: 1}, c.backend.Status().Nodes[0].Service)
	eventually(t, "it keeps others from making a roster", func() bool { return !strings.Contains(s.Primary.Do("GET", recordKey).(string), "barred=0") })
	s.FailOver(false)
	connectTo(t, s.URL()).fill(keys[:1], 2)
	assert.Zero(t, c.count(keys[:1], 1), "it reads on from the old primary")
	eventually(t, "it has moved", func() bool { return c.backend.Status().ColdFailovers == 1 })
	assert.Zero(t, c.count(keys, 1))
}

func TestReadsGoOnWhileAPrimaryHasTooFewReplicasToWrite(t *testing.T) {
	onEachKind(t, func(t *testing.T, s *redistest.Service) {
		c := connectTo(t, s.URL())
		keys, _ := someKeys(s, "key", 20)
		c.awaitWarm()
		c.fill(keys, 1)
		s.Primary.Do("CONFIG", "SET", "min-replicas-to-write", "1")
		s.Replica.Kill()
		eventually(t, "the primary has noticed", func() bool {
			return strings.Contains(s.Primary.Do("INFO", "replication").(string), "min_slaves_good_slaves:0")
		})
		eventually(t, "a write names the refusal", func() bool {
			err := c.Set(t.Context(), keys[0], 2) // which outlasts any lease
			require.Error(t, err)
			return strings.Contains(err.Error(), "NOREPLICAS")
		})
		c.awaitAll(keys[1:], 1)
		connectTo(t, s.URL()).awaitAll(keys[1:], 1)

		s.Primary.Do("CONFIG", "SET", "min-replicas-to-write", "0")
		c.fill(keys[:1], 1)
		c.awaitAll(keys, 1)
	})
}

func TestAServerThatHidesItsIdentityNeedsTrustFailover(t *testing.T) {
	t.Parallel()
	url := redistest.StartGateway(t, redistest.Start(t).Addr(), gateway.HideInfo("run_id", "master_replid", "master_replid2")).Addr()
	require.ErrorContains(t, refusal(t, redisbackend.Options{URL: url}), "TrustFailover")
	c, keys := connect(t, redisbackend.Options{URL: url, TrustFailover: true}, 0), []string{"a"}
	c.fill(keys, 1)
	c.awaitAll(keys, 1)
}

func TestClientsThatTrustAndThatDoNotShareTheCache(t *testing.T) {
	t.Parallel()
	url, keys := redistest.Start(t).URL(), []string{"a"}
	trusting, checking := connect(t, redisbackend.Options{URL: url, TrustFailover: true}, 0), connectTo(t, url)
	trusting.fill(keys, 1)
	checking.awaitAll(keys, 1)
}

func TestOptionsThatAURLWouldIgnoreAreErrors(t *testing.T) {
	t.Parallel()
	nodes := []redisbackend.Node{{URL: "127.0.0.1:1"}}
	for want, options := range map[string]redisbackend.Options{
		"URL is empty":      {},
		"have no use":       {URL: nodes[0].URL, Nodes: nodes},
		"Mode":              {URL: nodes[0].URL, Mode: redisbackend.Cluster},
		"only for":          {Nodes: nodes, TrustFailover: true},
		"unknown parameter": {URL: nodes[0].URL + "?colour=red"},
	} {
		assert.ErrorContains(t, refusal(t, options), want)
	}
}

func TestTheURLSetsTheDatabaseTheNameAndTheProtocol(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass secret")
	c := connectTo(t, "redis://secret@"+server.Addr()+"/3?client_name=shop&protocol=2&pool_size=50")
	c.fill([]string{"a"}, 1)
	assert.Contains(t, server.Do("INFO", "keyspace"), "db3:keys=2")
	assert.Regexp(t, `name=shop .* db=3 `, server.Do("CLIENT", "LIST"))
	assert.False(t, c.backend.Status().Nodes[0].Service.Tracking)
	assert.Error(t, c.backend.SetNodes(t.Context(), []redisbackend.Node{{URL: server.URL()}}))
}

func TestSentinels(t *testing.T) {
	t.Parallel()
	s := redistest.StartService(t, redistest.Sentinel, "user app on >pw ~* +@all")
	first, keys := s.Sentinels[0], []string{"a"}

	t.Run("TellWhatIsWrongWithTheURL", func(t *testing.T) {
		for url, want := range map[string]string{
			first.URL():                                            "master_name",
			first.URL() + "?master_name=other":                     `no master named "other"`,
			s.Primary.URL() + "?master_name=main":                  "no Sentinel",
			"redis://app:pw@" + first.Addr() + "?master_name=main": "the Sentinel " + first.Addr(),
			s.Primary.URL() + "?addr=" + s.Replica.Addr():          "not part of a Redis Cluster",
		} {
			assert.ErrorContains(t, refusal(t, redisbackend.Options{URL: url}), want)
		}
	})
	t.Run("HaveALoginOfTheirOwn", func(t *testing.T) {
		first.Do("ACL", "SETUSER", "watch", "on", ">spw", "+sentinel|get-master-addr-by-name")
		for _, url := range []string{
			"redis://watch:spw@" + first.Addr() + "?master_name=main&username=app&password=pw",
			"redis://app:pw@" + first.Addr() + "?master_set=main&sentinel_username=watch&sentinel_password=spw",
		} {
			c := connectTo(t, url)
			c.fill(keys, 1)
			assert.Equal(t, s.Primary.Addr(), c.backend.Status().Nodes[0].Addr)
			assert.Contains(t, s.Primary.Do("CLIENT", "LIST"), "user=app")
			assert.Contains(t, first.Do("CLIENT", "LIST"), "user=watch")
		}
	})
	t.Run("AreInspected", func(t *testing.T) {
		reports, err := redisbackend.Inspect(t.Context(), redisbackend.Options{URL: s.URL()})
		require.NoError(t, errors.Join(err, reports[0].Err))
		assert.Equal(t, redisbackend.Up, reports[0].State)
	})
	t.Run("AreEachTried", func(t *testing.T) {
		first.Kill()
		require.NoError(t, s.Sentinels[1].Pause())
		c := connectTo(t, s.URL())
		c.fill(keys, 2)
		c.awaitWarm()

		s.Sentinels[1].Kill()
		s.Sentinels[2].Kill()
		time.Sleep(1500 * time.Millisecond)
		c.fill(keys, 3) // as its replica shows that the primary has not been replaced
		c.awaitAll(keys, 3)
		assert.ErrorContains(t, connectTo(t, s.URL()).Set(t.Context(), "a", 4), "no Sentinel can be reached")
	})
}

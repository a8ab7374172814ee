package trouble

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/starvation"
	"github.com/shardcache/shardcache/redisbackend"
)

// releasedACL is the least that the first release asked for. It has no CLIENT KILL.
const releasedACL = "user default on nopass ~sc1:* +info +select +time +eval +evalsha +get +getrange +persist +mget +pttl +pexpireat +set +del +scan"

func TestMain(m *testing.M) {
	Main(Remap)
	// These tests mostly wait, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(m.Run())
}

func smallSetup(t *testing.T, nodes int, config ...string) Setup {
	setup := Setup{Subject: Remap, Clients: 4, Rate: 50, Keys: 1000, Before: 200 * ms, During: 3 * time.Second, After: time.Second}
	for _, server := range redistest.StartMany(t, nodes, append(config, ServerConfig)...) {
		setup.Servers = append(setup.Servers, server.Server)
	}
	return setup
}

func play(t *testing.T, setup Setup, scenario Scenario) Outcome {
	t.Helper()
	o, err := Play(t.Context(), setup, scenario)
	require.NoError(t, err)
	t.Logf("healthy: %+v, sick: %+v", o.Healthy, o.Sick)
	assert.Zero(t, o.Healthy.Stale+o.Sick.Stale, "stale reads")
	return o
}

// kill ends a server. Its relays would accept connections, so they refuse for it.
func (s *stage) kill(node int) {
	s.Servers[node].Kill()
	for _, links := range s.links {
		links[node].Refuse()
	}
}

func (s *stage) revive(node int) error {
	err := s.Servers[node].Restart()
	for _, links := range s.links {
		err = errors.Join(err, links[node].Listen())
	}
	return err
}

// assertUnharmed checks that a scenario costs the healthy clients no key, no call and few hits.
func assertUnharmed(t *testing.T, setup Setup, scenario Scenario) {
	t.Helper()
	timed := starvation.Watch(t)
	o := play(t, setup, scenario)
	assert.Equal(t, 1.0, o.Kept)
	assert.Zero(timed, o.Healthy.Errors)
	// The benchmark holds the hits to 99%. Here a busy machine may cost some.
	assert.Greater(timed, o.Healthy.HitShare(), 0.9)
}

func TestSickClientsCostTheOthersNothing(t *testing.T) {
	t.Parallel()
	for _, scenario := range SickClients {
		t.Run(scenario.Name, func(t *testing.T) {
			t.Parallel()
			assertUnharmed(t, smallSetup(t, 3, releasedACL), scenario)
		})
	}
}

func TestAStallCostsNoKey(t *testing.T) {
	t.Parallel()
	for _, scenario := range Stalls {
		t.Run(scenario.Name, func(t *testing.T) {
			t.Parallel()
			timed := starvation.Watch(t) // a pause of the machine makes the stall longer
			assert.Equal(timed, 1.0, play(t, smallSetup(t, 3, releasedACL), scenario).Kept)
		})
	}
	t.Run("the only node hangs", func(t *testing.T) {
		t.Parallel()
		hang := Scenario{cause: func(_ context.Context, s *stage) error { return pause(s.Servers, 5*time.Second) }}
		assert.Equal(t, 1.0, play(t, smallSetup(t, 1, releasedACL), hang).Kept)
	})
}

func TestDistantServersServe(t *testing.T) {
	t.Parallel()
	assertUnharmed(t, smallSetup(t, 3), Distant)
}

func TestRefusalsGiveNoStaleRead(t *testing.T) {
	t.Parallel()
	// A pattern has a word for each client: the nodes that refuse it, one after another.
	for _, pattern := range []string{"0 1", "01 2", "01 12", "01 21", "012 3", "10 23 01"} {
		t.Run(pattern, func(t *testing.T) {
			t.Parallel()
			words := strings.Fields(pattern)
			nodes := 1
			for strings.Contains(pattern, strconv.Itoa(nodes)) {
				nodes++
			}
			setup := smallSetup(t, nodes)
			setup.Clients, setup.Keys, setup.Rate, setup.During = len(words), 10, 100, 4*time.Second
			play(t, setup, Scenario{cause: func(ctx context.Context, s *stage) (err error) {
				for turn := range 3 {
					for client, word := range words {
						if turn < len(word) {
							s.links[client][word[turn]-'0'].Refuse()
						}
					}
					sleep(ctx, 1200*ms)
				}
				<-ctx.Done()
				for _, links := range s.links {
					for _, link := range links {
						err = errors.Join(err, link.Listen())
					}
				}
				return err
			}})
		})
	}
}

func TestNodesCanDieOneAfterAnother(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		nodes   int
		victims []int
	}{
		"the first of two": {2, []int{0}}, "the second of two": {2, []int{1}}, "all but one of four": {4, []int{0, 3, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			timed := starvation.Watch(t)
			o := play(t, smallSetup(t, tc.nodes), Scenario{cause: func(ctx context.Context, s *stage) error {
				for _, node := range tc.victims {
					s.kill(node)
					// These writes wait until the node's keys have moved.
					if err := newTraffic("after", 50).warm(context.WithoutCancel(ctx), s.clients[0]); err != nil {
						return err
					}
					time.Sleep(500 * ms)
				}
				return nil
			}})
			assert.Zero(timed, o.Healthy.Errors)
			assert.InDelta(timed, 1/float64(tc.nodes), o.Kept, 0.15, "the survivor's keys")
		})
	}
}

func TestAnotherSpellingOfAHostIsRefusedWhileOthersRun(t *testing.T) {
	t.Parallel()
	addrs := smallSetup(t, 3).Servers.Addrs()
	spelled := func(host string) Subject {
		return Backend(host, func(addrs []string) (o redisbackend.Options) {
			for _, addr := range addrs {
				o.Nodes = append(o.Nodes, redisbackend.Node{URL: strings.Replace(addr, "127.0.0.1", host, 1)})
			}
			return o
		})
	}
	first, err := spelled("127.0.0.1").Connect(t.Context(), addrs)
	require.NoError(t, err)
	keys := newTraffic("key", 100)
	require.NoError(t, keys.warm(t.Context(), first))

	_, err = spelled("localhost").Connect(t.Context(), addrs)
	require.Error(t, err)
	assert.Regexp(t, `"localhost:\d+".*"127.0.0.1:\d+".*Node.Name`, err.Error())
	assert.Equal(t, 1.0, keys.kept(t.Context(), first))

	require.NoError(t, first.Close())
	require.Eventually(t, func() bool {
		second, err := spelled("localhost").Connect(t.Context(), addrs)
		return err == nil && assert.NoError(t, second.Close())
	}, 30*time.Second, 100*ms)
}

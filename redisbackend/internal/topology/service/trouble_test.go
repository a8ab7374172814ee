package service_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/starvation"
	"github.com/shardcache/shardcache/internal/testkit/trouble"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/redisbackend"
)

var oneURL = trouble.Backend("url", func(addrs []string) redisbackend.Options { return redisbackend.Options{URL: addrs[0]} })

func TestSickClientsAndStallsCostTheOthersNoKeyAndNoCall(t *testing.T) {
	t.Parallel()
	for _, scenario := range slices.Concat(trouble.SickClients, trouble.Stalls[:1], []trouble.Scenario{trouble.Distant}) {
		if strings.HasPrefix(scenario.Name, "one link") || strings.HasPrefix(scenario.Name, "starts,") {
			continue // with one server these repeat others
		}
		t.Run(scenario.Name, func(t *testing.T) {
			t.Parallel()
			s := redistest.StartService(t, redistest.Endpoint, trouble.ServerConfig)
			timed := starvation.Watch(t)
			o, err := trouble.Play(t.Context(), trouble.Setup{
				Subject: oneURL, Servers: redisproc.Fleet{s.Primary.Server}, Clients: 5, Rate: 20, Keys: 500,
				Before: time.Second, During: 3 * time.Second, After: time.Second / 2,
			}, scenario)
			require.NoError(t, err)
			t.Logf("healthy: %.1f%% hits, slowest write %v; sick: %.1f%% hits", 100*o.Healthy.HitShare(), o.Healthy.SlowestWrite, 100*o.Sick.HitShare())
			assert.Zero(t, o.Healthy.Stale+o.Sick.Stale)
			assert.Equal(t, 1.0, o.Kept)
			assert.Zero(timed, o.Healthy.Errors, o.Healthy.FirstError)
			if scenario.Name != trouble.Stalls[0].Name {
				assert.Greater(timed, o.Healthy.HitShare(), 0.9) // a busy machine may cost some
			}
		})
	}
}

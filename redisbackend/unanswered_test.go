package redisbackend_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend"
)

func TestAnUnansweredSetCostsAtMostItsOwnKey(t *testing.T) {
	for name, mayKill := range map[string]bool{"with CLIENT KILL": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rule := "user default on nopass " + aclRule
			if mayKill {
				rule += " +client|kill"
			}
			f := startFleet(t, 1, rule)
			c, other := f.connectRelayed(redisbackend.Options{}), f.connect(redisbackend.Options{})
			c.fill(append(someKeys(50), "k"), "old")

			c.links[0].StallReplies()
			outcome := make(chan error, 1)
			go func() { outcome <- c.Set(t.Context(), "k", []byte("new"), time.Hour) }()
			other.awaitAll([]string{"k"}, "new")
			c.links[0].Cut()
			c.links[0].Heal()

			if err := <-outcome; mayKill {
				require.NoError(t, err)
				other.awaitAll([]string{"k"}, "new")
			} else {
				require.ErrorIs(t, err, redisbackend.ErrUnavailable)
				assert.ErrorContains(t, err, "+client|kill")
				eventually(t, "its key is deleted", func() bool { return f.servers[0].Do("EXISTS", storedPrefix+"k") == int64(0) })
			}
			c.awaitAll(someKeys(50), "old")
		})
	}
}

func TestAValueOverTheServersLimitCostsOnlyItsOwnKey(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1, "proto-max-bulk-len 1mb")
	c := f.connect(redisbackend.Options{})
	for _, size := range []int{1<<20 + 1, 32 << 20} {
		c.fill(append(someKeys(50), "k"), "old")
		err := c.Set(t.Context(), "k", []byte(strings.Repeat("v", size)), time.Hour)
		require.Error(t, err)
		assert.Regexp(t, "invalid bulk length|over the server's limit", err.Error())
		eventually(t, "its key is deleted", func() bool { return f.servers[0].Do("EXISTS", storedPrefix+"k") == int64(0) })
		c.awaitAll(someKeys(50), "old")
	}
}

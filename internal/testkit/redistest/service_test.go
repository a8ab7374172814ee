package redistest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
)

// The failover tests would pass for no reason if a held replica got the writes after all.
func TestAServiceWithHeldReplicationLosesWritesInACrash(t *testing.T) {
	t.Parallel()
	for _, kind := range redistest.ServiceKinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			const key = "b" // in the first third of the slots
			s := redistest.StartService(t, kind)
			s.Primary.Do("SET", key, "old")
			require.NoError(t, s.Replica.Await("INFO keyspace", "keys=1"))
			s.HoldReplication()
			s.Primary.Do("SET", key, "new")
			s.Crash()
			assert.Equal(t, "old", s.Primary.Do("GET", key))
		})
	}
}

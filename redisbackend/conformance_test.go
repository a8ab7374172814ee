package redisbackend_test

import (
	"testing"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

// The suite expects claims to last through its checks, so it runs apart from the
// tests that keep the process busy.
func TestConformance(t *testing.T) {
	for _, mode := range append([]redisbackend.Mode{redisbackend.Remap}, bareModes...) {
		t.Run(mode.String(), func(t *testing.T) {
			_, options := startTopology(t, mode)
			backend := redistest.Steady(connect(t, options).Backend)
			storetest.Run(t, func(*testing.T) store.Store { return backend })
		})
	}
}

package snapshot_test

import (
	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
)

type (
	intOptions = shardcache.Options[int, int]
	database   = cachetest.Database
)

var (
	fill      = cachetest.Fill
	elapse    = cachetest.Elapse
	newCache  = cachetest.NewCache
	getOrLoad = cachetest.GetOrLoad
	cached    = cachetest.Cached
	answer    = cachetest.Answered
)

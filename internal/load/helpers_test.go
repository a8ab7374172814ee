package load_test

import (
	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
)

type (
	intOptions = shardcache.Options[int, int]
	intCache   = shardcache.Cache[int, int]
	database   = cachetest.Database
	removalLog = cachetest.RemovalLog
)

var (
	elapse       = cachetest.Elapse
	newCache     = cachetest.NewCache
	inEveryPlace = cachetest.InEveryPlace
	getOrLoad    = cachetest.GetOrLoad
	begin        = cachetest.Begin
	cached       = cachetest.Cached
	writes       = cachetest.Writes
	errDatabase  = cachetest.ErrDatabase
	discardLog   = cachetest.DiscardLog
	answer       = cachetest.Answered
)

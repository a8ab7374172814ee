package engine_test

import (
	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
)

type (
	intOptions = shardcache.Options[int, int]
	intLocal   = shardcache.Local[int, int]
	intCache   = shardcache.Cache[int, int]
	removalLog = cachetest.RemovalLog
	user       = cachetest.User
	userTx     = shardcache.Tx[string, user]
)

var (
	fill                 = cachetest.Fill
	weighByValue         = cachetest.WeighByValue
	elapse               = cachetest.Elapse
	parseStrategy        = cachetest.ParseStrategy
	inEveryPlace         = cachetest.InEveryPlace
	begin                = cachetest.Begin
	cached               = cachetest.Cached
	newRealTimeCache     = cachetest.NewRealTimeCache
	forEachConfiguration = cachetest.ForEachConfiguration
	assertHit            = cachetest.AssertHit
	assertMiss           = cachetest.AssertMiss
)

package remote_test

import (
	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
)

type (
	intOptions  = shardcache.Options[int, int]
	intCache    = shardcache.Cache[int, int]
	database    = cachetest.Database
	user        = cachetest.User
	userOptions = shardcache.Options[string, user]
)

var (
	elapse               = cachetest.Elapse
	newCache             = cachetest.NewCache
	inEveryPlace         = cachetest.InEveryPlace
	getOrLoad            = cachetest.GetOrLoad
	begin                = cachetest.Begin
	cached               = cachetest.Cached
	writes               = cachetest.Writes
	newRealTimeCache     = cachetest.NewRealTimeCache
	startBackend         = cachetest.StartBackend
	forEachConfiguration = cachetest.ForEachConfiguration
	assertHit            = cachetest.AssertHit
	assertMiss           = cachetest.AssertMiss
	everyCall            = cachetest.EveryCall
	discardLog           = cachetest.DiscardLog
	answer               = cachetest.Answered
)

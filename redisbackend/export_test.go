package redisbackend

import (
	_ "embed"

	"github.com/shardcache/shardcache/redisbackend/internal/ops"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

const (
	MaxStuckBytes    = ops.MaxStuckBytes
	RequiredCommands = wire.RequiredCommands
	TrackingCommands = wire.TrackingCommands
	ClusterCommands  = wire.ClusterCommands
)

//go:embed internal/ops/update.lua
var CommitScript string

func (b *Backend) BacklogBytes() int64 { return b.client.BacklogBytes() }

func (b *Backend) HoldInBacklog(prefix, key string) (release func()) {
	return b.client.HoldInBacklog(wire.Key{Prefix: prefix, Text: key})
}

func (b *Backend) FillBacklog() (empty func()) { return b.client.FillBacklog() }

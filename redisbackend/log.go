package redisbackend

import (
	"context"
	"log/slog"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
)

// fullLogGap spaces the warnings about a full node.
const fullLogGap = time.Minute

// logChanges runs on a goroutine of its own, so a slow logger holds up no call
// and no probe.
func (b *Backend) logChanges() {
	type seen struct {
		state    State
		refused  uint64
		warnedAt time.Time
	}
	logger := b.options.Logger.With("fleet", b.options.Fleet)
	var last Status
	nodes := map[string]seen{}
	for {
		changed, status := b.loop.Changes(), b.Status()
		if b.loop.Closed() {
			return
		}
		if status.Fenced && !last.Fenced {
			logger.Error("shardcache: too few nodes answer, so reads miss and writes fail")
		} else if last.Fenced && !status.Fenced {
			logger.Info("shardcache: enough nodes answer again")
		}
		if status.Rollout != last.Rollout {
			logger.Info("shardcache: rollout of another node list or strategy", "ongoing", status.Rollout)
		}
		if status.WarmFailovers > last.WarmFailovers {
			logger.Info("shardcache: a new primary has taken over, and the cache is warm")
		}
		if status.ColdFailovers > last.ColdFailovers {
			logger.Warn("shardcache: a new primary may lack acknowledged writes, so its keys start cold")
		}
		for _, n := range status.Nodes {
			was, known := nodes[n.Name]
			if !known {
				was.state = Up
			}
			if n.State != was.state {
				logNode(logger, n)
			}
			if n.RefusedWrites > was.refused && time.Since(was.warnedAt) > fullLogGap {
				logger.Warn("shardcache: node is out of memory and caches nothing new; give it an eviction policy",
					"node", n.Name, "addr", n.Addr)
				was.warnedAt = time.Now()
			}
			nodes[n.Name] = seen{n.State, n.RefusedWrites, was.warnedAt}
		}
		last = status
		runloop.Await(b.loop.Context(), changed)
	}
}

func logNode(logger *slog.Logger, n NodeStatus) {
	level, attrs := slog.LevelInfo, []slog.Attr{slog.String("node", n.Name), slog.String("addr", n.Addr)}
	if n.State == Down || n.State == Suspect {
		level = slog.LevelWarn
	}
	if n.Err != nil {
		attrs = append(attrs, slog.String("error", n.Err.Error()))
	}
	logger.LogAttrs(context.Background(), level, "shardcache: node is "+n.State.String(), attrs...)
}

package load

import (
	"context"
	"time"

	"github.com/shardcache/shardcache/internal/engine"
)

const (
	// maxRefreshes bounds a cache's background loads. A hit beyond it starts none,
	// and leaves that to a later one.
	maxRefreshes = 32
	// RefreshRetry is the least time between two hits that start to refresh one entry.
	RefreshRetry = time.Second
)

// TakeRefresh reports whether a hit on an entry that is due should refresh it. Of many
// hits at once it picks one, and the rest write nothing.
func (g *Group[K, V]) TakeRefresh(key K) bool {
	return g.refreshing.Load() < maxRefreshes && !g.limiter.full() && g.entries.Postpone(key, min(g.config.RefreshAfter, RefreshRetry))
}

// Refresh reloads, in the background, those keys that are neither being loaded nor
// resting after a failure.
func (g *Group[K, V]) Refresh(ctx context.Context, keys []K, loader Loader[K, V]) {
	if len(keys) == 0 || g.limiter.full() {
		return
	}
	if g.refreshing.Add(1) > maxRefreshes {
		g.refreshing.Add(-1)
		return
	}
	var l *Load[K, V]
	for _, key := range keys {
		if g.backoff.resting(g.entries.Hash(key)) {
			continue
		}
		g.entries.Reserve(key, false, func(held engine.Reservation) (engine.Reservation, bool) {
			if other, _ := held.Owner.(*Load[K, V]); other != nil && !other.Ended() {
				return held, false
			}
			if l == nil {
				l = g.newLoad(ctx, loader, true) // its end frees the place
			}
			return l.add(key, true).reservation(0), true
		})
	}
	if l == nil {
		g.refreshing.Add(-1)
		return
	}
	l.launch()
}

package shardcache

import "time"

// Stats is what a cache has done since it was made, and what it holds. Its
// fields are read one after another, so under load they need not add up exactly.
type Stats struct {
	// Hits and Misses count the keys that reads asked for, apart from those that
	// could not be read. A remembered ErrNotFound is a hit.
	Hits, Misses uint64
	// RemoteHits is the part of Hits that came from the remote store.
	RemoteHits uint64
	// Unreachable counts the times that a loader or the local tier needed the
	// remote store for a key, and had to do without.
	Unreachable uint64
	// Undecodable counts the remote values that the codec could not decode.
	Undecodable uint64
	// Unstorable counts the loaded values that could not be encoded for the remote
	// store, or were too large for it, or whose tags were over the limits.
	Unstorable uint64

	// Loads counts the calls of loaders that have returned, and Refreshes those of
	// them that were in the background.
	Loads, Refreshes uint64
	// LoadTime is the time that those calls took together.
	LoadTime time.Duration
	// LoadFailures counts the loads that panicked, timed out, or gave an error other than ErrNotFound.
	LoadFailures uint64
	// LoadsRunning is the number of calls of loaders that are under way, and LoadsWaiting
	// the number of loads that MaxLoads holds back.
	LoadsRunning, LoadsWaiting int
	// LoadsCancelled counts the loads that were cancelled because all their callers had left.
	LoadsCancelled uint64
	// StaleAnswers counts the values that were served under StaleIfError or StaleIfOffline.
	StaleAnswers uint64

	// Evictions counts entries removed to keep within the bound.
	Evictions uint64
	// Expirations counts entries that were reclaimed or written over after their TTL.
	Expirations uint64
	// Entries is the number of entries in this process.
	Entries int
	// Weight is their total weight: bytes under MaxBytes, and Entries under MaxEntries.
	Weight int64
	// Shards is the load of each local shard.
	Shards []ShardStats
}

// ShardStats is what one local shard holds.
type ShardStats struct {
	Entries int
	Weight  int64
}

// HitRatio returns the share of reads that hit, or zero if there were none.
func (s Stats) HitRatio() float64 {
	if s.Hits == 0 {
		return 0
	}
	return float64(s.Hits) / float64(s.Hits+s.Misses)
}

// Stats returns the cache's statistics. It locks each shard briefly.
func (l *Local[K, V]) Stats() Stats {
	local := l.entries.Stats()
	stats := Stats{
		Hits: local.Hits, Misses: local.Misses,
		Evictions: local.Evictions, Expirations: local.Expirations,
		Entries: local.Entries, Weight: local.Weight,
		Shards: make([]ShardStats, len(local.Shards)),
	}
	for i, shard := range local.Shards {
		stats.Shards[i] = ShardStats(shard)
	}
	return stats
}

// Stats returns the cache's statistics.
func (c *Cache[K, V]) Stats() Stats {
	var stats Stats
	if c.bounded {
		stats = c.local.Stats()
	}
	loads := c.loads.Stats()
	stats.Loads, stats.Refreshes, stats.LoadTime, stats.LoadFailures = loads.Loads, loads.Refreshes, loads.Time, loads.Failures
	stats.LoadsRunning, stats.LoadsWaiting, stats.LoadsCancelled = loads.Running, loads.Waiting, loads.Cancelled
	stats.StaleAnswers = loads.StaleAnswers
	if c.remote != nil {
		// A key that the process lacks is a miss only if the store lacks it too.
		remote := c.remote.Stats()
		stats.Hits, stats.RemoteHits, stats.Misses = stats.Hits+remote.Hits+remote.OfflineAnswers, remote.Hits, remote.Misses
		stats.Unreachable, stats.Undecodable, stats.Unstorable = remote.Unreachable, remote.Undecodable, remote.Unstorable
		stats.StaleAnswers += remote.OfflineAnswers
	}
	if c.local.tagger != nil {
		stats.Unstorable += c.local.tagger.Refused.Load()
	}
	return stats
}

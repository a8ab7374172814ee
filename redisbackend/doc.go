// Package redisbackend keeps caches in Redis or Valkey. Give a [Backend] to any
// number of caches as shardcache.Options.Remote.
//
// [Options.URL] names one endpoint, a Cluster or Sentinels. The cache stays warm when
// that service fails over. With [Options.Nodes], in the default mode [Remap], the
// backend spreads keys over plain servers, and a lost node's keys move to the survivors.
//
// These are the cache modes. No client reads a value that another has replaced or
// deleted; docs/guarantees.md gives the conditions. A read that cannot be served is a
// miss. A write waits for failover, for up to 3.4 seconds, and then fails with
// [ErrUnavailable].
//
// [Fixed], [Cluster] and [Proxy] are the store modes. Keys stay with their servers, and are
// stored raw so that other clients can share them. A read that a node cannot serve
// fails as a write does. A write is sent as it was asked or not at all, and a
// Delete is sent even if its caller has left.
//
// Concurrent calls to a node are merged into one request. Each node takes two
// connections: one for data, and one for health checks. A URL adds one that waits for
// the replicas, and a local tier one for client tracking.
package redisbackend

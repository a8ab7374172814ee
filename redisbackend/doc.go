// Package redisbackend spreads caches over Redis or Valkey servers. Give a
// [Backend] to any number of caches as shardcache.Options.Remote.
//
// In the default mode, [Remap], a lost node's keys move to the survivors, and they
// move back when it returns. No client reads a value that another has replaced or
// deleted, through failures, restarts, partitions and changes of the node list;
// docs/failover.md gives the conditions. The clients agree among themselves through
// one small key on each server, with no coordinator, and flush nothing. A read that
// a node cannot serve is a miss. A write waits for failover, for up to two seconds,
// and then fails with [ErrUnavailable].
//
// In the modes [Fixed], [Cluster] and [Proxy], keys stay with their servers, and are
// stored raw so that other clients can share them. A read that a node cannot serve
// then fails as a write does. A write is sent as it was asked or not at all, and a
// Delete is sent even if its caller has left.
//
// Concurrent calls to a node are merged into one request. Each node takes two
// connections: one for data, and one for the heartbeat. While a cache has a local
// tier, a third brings the notices of client tracking.
package redisbackend

package ops

import "github.com/shardcache/shardcache/redisbackend/internal/wire"

// The tests of redisbackend reach the backlog through these, as real faults would
// take too long to bring it into such states.

// BacklogBytes returns the size of the backlog.
func (c *Client) BacklogBytes() int64 { return c.backlog.size.Load() }

// HoldInBacklog treats a key as if a write to it had failed, until release is called.
func (c *Client) HoldInBacklog(k wire.Key) (release func()) {
	c.backlog.hold(k, false)
	return func() { c.backlog.release(k, false) }
}

// FillBacklog makes the backlog count as full, until empty is called.
func (c *Client) FillBacklog() (empty func()) {
	c.backlog.size.Add(maxBacklogBytes)
	return func() { c.backlog.size.Add(-maxBacklogBytes) }
}

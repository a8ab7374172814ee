package redisbackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/internal/fanout"
	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/strategies"
)

// A Conn is a connection to one node, lent to one function for as long as that
// runs. Nothing else uses it meanwhile, so it can block or run a transaction. It is
// for one goroutine.
type Conn struct {
	conn *link.Dedicated // nil once it has been given back
	node string
	// spent is set if the next borrower might not find the connection as new.
	spent bool
}

// Node returns the name of the node.
func (c *Conn) Node() string { return c.node }

// stateful are the commands that change their connection.
var stateful = []string{"ASKING", "AUTH", "CLIENT", "HELLO", "MONITOR", "MULTI", "QUIT", "READONLY", "RESET", "SCRIPT", "SELECT", "WATCH"}

// Do sends a command once, as in Do(ctx, "SINTER", a, b). The reply is nil, a
// string, int64, float64 or bool, or a []any or map[string]any of replies. If ctx
// ends first, the connection is closed.
func (c *Conn) Do(ctx context.Context, command string, args ...string) (any, error) {
	switch upper := strings.ToUpper(command); {
	case c.conn == nil:
		return nil, errors.New("redisbackend: the Conn was used after its function had returned")
	case command == "" || strings.HasSuffix(upper, "SUBSCRIBE"):
		return nil, fmt.Errorf("redisbackend: a Conn cannot send the command %q", command)
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%s: %w", command, ctx.Err())
	default:
		c.spent = c.spent || slices.Contains(stateful, upper)
	}
	stop := c.conn.CloseOnCancel(ctx)
	reply := c.conn.Client.Do(context.Background(), c.conn.Command(command, args...))
	if !stop() || reply.NonRedisError() != nil {
		c.spent = true
	}
	value, err := reply.ToAny()
	switch {
	case err == nil || rueidis.IsRedisNil(err):
		return value, nil
	case reply.NonRedisError() != nil:
		err = cmp.Or(ctx.Err(), err)
	}
	return nil, fmt.Errorf("%s: %w", command, err)
}

// KeyName returns the name in Redis of a key of the cache with the given
// Options.Name. A string or an integer key is its own text; for others, pass what
// the cache's key codec makes of them. In the cache modes the value has a header.
func (b *Backend) KeyName(cache, key string) string { return b.client.Format.Prefix(cache) + key }

// WithNode lends fn a connection to the node that owns keys, which are names in
// Redis. Unless they have one node, the error wraps [store.ErrKeysApart]. What fn
// stores has none of a cache's guarantees in a failover.
func (b *Backend) WithNode(ctx context.Context, keys []string, fn func(*Conn) error) error {
	if len(keys) == 0 {
		return errors.New("redisbackend: WithNode needs a key")
	}
	conn, err := b.client.BorrowFor(ctx, keys)
	if err != nil {
		return err
	}
	return lend(conn, fn)
}

// EachNode lends fn a connection to every node, up to parallel at once. A node that
// cannot be reached, or for which fn fails, is named in the error, and does not stop
// the others. Under Cluster the nodes are the primaries. A proxy hides its nodes,
// so there the error wraps [errors.ErrUnsupported].
func (b *Backend) EachNode(ctx context.Context, parallel int, fn func(*Conn) error) error {
	t, err := b.client.WholeTable(ctx)
	if err != nil {
		return err
	}
	return each(ctx, len(t.Owners), parallel,
		func(i int) string { return "node " + strconv.Quote(t.Owners[i].Node.Name) },
		func(i int) error {
			conn, err := b.client.BorrowAt(ctx, t.Owners[i].Node.Name)
			if err != nil {
				return err
			}
			return lend(conn, fn)
		})
}

// EachPartition is EachNode for the partitions of a [strategies.Presharded]
// placement. Partition 5 holds the keys that end in "{5}", such as "index{5}".
func (b *Backend) EachPartition(ctx context.Context, parallel int, fn func(partition int, c *Conn) error) error {
	t, err := b.client.WholeTable(ctx)
	if err != nil {
		return err
	}
	nodes := make([]strategies.Node, len(t.Owners))
	for i, o := range t.Owners {
		nodes[i].Name = o.Node.Name
	}
	tag, count := func(i int) string { return "{" + strconv.Itoa(i) + "}" }, 0
	placement, err := strategies.New(b.options.Strategy, nodes)
	if err == nil {
		_, err = placement.TagKey("")
	}
	for err == nil && placement.Locate(tag(count)).Partition == count {
		count++
	}
	if err != nil || placement.Locate(tag(count)).Partition < 0 {
		return errors.New("redisbackend: EachPartition needs Options.Strategy to be Presharded")
	}
	return each(ctx, count, parallel,
		func(i int) string { return "partition " + strconv.Itoa(i) },
		func(i int) error { return b.WithNode(ctx, []string{tag(i)}, func(c *Conn) error { return fn(i, c) }) })
}

func each(ctx context.Context, n, parallel int, label func(i int) string, job func(i int) error) error {
	if parallel < 1 {
		return fmt.Errorf("redisbackend: cannot run %d functions at once; want 1 or more", parallel)
	}
	failures := fanout.Each(ctx, n, parallel, job)
	for i, err := range failures {
		if err != nil {
			failures[i] = fmt.Errorf("%s: %w", label(i), err)
		}
	}
	return errors.Join(failures...)
}

// lend runs fn on a connection, and then gives that back.
func lend(conn *link.Dedicated, fn func(*Conn) error) error {
	c := &Conn{conn: conn, node: conn.Node.Name}
	defer func() {
		if c.conn = nil; c.spent {
			conn.Discard()
		} else {
			conn.Return()
		}
	}()
	return fn(c)
}

package wire

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"fmt"

	"github.com/redis/rueidis"
)

// The commands that the backend needs, in the form of ACL rules. Only local tiers
// need TrackingCommands.
const (
	RequiredCommands = "+info +select +time +eval +evalsha +get +getrange +persist +mget +pttl +pexpireat +set +del +scan"
	TrackingCommands = "+client|tracking"
	// FenceCommands let a cache repeat a Set whose connection has broken.
	FenceCommands   = "+client|kill"
	ClusterCommands = "+asking +cluster|slots +cluster|nodes"
)

// CheckCommands tries the commands that every cache needs on a key that never
// exists, and then more. It returns the first error that is not tolerated. It also
// finds out if the server is [Sharded].
func (c *Conn) CheckCommands(ctx context.Context, absent string, tolerated func(error) bool, more ...rueidis.Completed) error {
	if c.Kind == Proxy {
		return nil // its errors are those of one of its servers
	}
	return c.Checked(c.Client.DoMulti(ctx, c.Checks(absent, more...)...), tolerated)
}

// Checks and Checked are the halves of CheckCommands, for a caller that has other
// commands to send in the same round trip.
func (c *Conn) Checks(absent string, more ...rueidis.Completed) []rueidis.Completed {
	commands := append([]rueidis.Completed{
		c.Command("GET", absent),
		c.Command("MGET", absent),
		c.Command("PTTL", absent),
		c.Command("PERSIST", absent),
		c.Command("SET", absent, "", "XX"),
		c.Command("DEL", absent),
		c.Command("EVAL", "return 0", "1", absent),
	}, more...)
	if c.Kind == Cluster {
		commands = append(commands, c.Command("CLUSTER", "SLOTS"))
	} else {
		commands = append(commands, c.Command("EVAL", "return 0", "2", absent+"1", absent+"2"))
	}
	return commands
}

// Checked judges the replies to Checks.
func (c *Conn) Checked(replies []rueidis.RedisResult, tolerated func(error) bool) error {
	for _, reply := range replies {
		if err := reply.Error(); RefusedWith(err, "CROSSSLOT") {
			c.Kind = Sharded
		} else if err != nil && !rueidis.IsRedisNil(err) && !tolerated(err) {
			return c.explain(err)
		}
	}
	return nil
}

// CheckAsking is for a client that follows redirects. A service that has no ASKING gives
// none that need it.
func (c *Conn) CheckAsking(ctx context.Context) error {
	err := c.Client.Do(ctx, c.Command("ASKING")).Error()
	if err == nil || IsRefusal(err) && !RefusedWith(err, "NOPERM") {
		return nil
	}
	return c.explain(err)
}

// explain adds to an error what the user must be granted.
func (c *Conn) explain(err error) error {
	if err = classify(err); IsSetupError(err) && c.Kind == Cluster {
		return fmt.Errorf("%w, and for a Cluster %s", err, ClusterCommands)
	}
	return err
}

// Allows finds out whether the server takes WAIT, and would tell of changes.
func (c *Conn) Allows(ctx context.Context) (wait, tracking bool, err error) {
	replies := c.Sender(ctx)(c.Command("WAIT", "0", "1"), c.Command("CLIENT", "TRACKING", "OFF"))
	return !IsFinal(replies[0].Error()), replies[1].Error() == nil && !c.resp2, replies[1].NonRedisError()
}

// CheckRole returns nil if the server is a primary or a proxy, and [ErrReplica]
// if it answers as neither.
func (c *Conn) CheckRole(ctx context.Context) error {
	ctx, done := c.Within(ctx, ProbeTimeout)
	defer done()
	switch {
	case c.Kind == Proxy:
		return c.Client.Do(ctx, c.Command("PING")).Error()
	case c.Info["role"] == "": // a service that hides its replicas
		return c.Client.Do(ctx, c.Command("TIME")).Error()
	}
	info, err := c.Client.Do(ctx, c.Command("INFO", "replication")).ToString()
	if err == nil && !ParseInfo(info).Primary() {
		return ErrReplica
	}
	return err
}

// ScriptName returns the name by which EVALSHA knows a script.
func ScriptName(script string) string {
	sum := sha1.Sum([]byte(script))
	return hex.EncodeToString(sum[:])
}

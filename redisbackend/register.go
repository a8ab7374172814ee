package redisbackend

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
)

// A node holds its record of the view in one string: a random revision, the
// time of writing in decimal microseconds on the node's clock, and the record.
const (
	revisionSize = 16
	timeSize     = 20
)

// storeScript writes ARGV[3], the time and ARGV[4], if the revision is ARGV[1]
// and the time is before ARGV[2]. The DEL is for a full server, which lets a
// script finish once it has written.
const storeScript = `
local now = redis.call('TIME')
if redis.call('GETRANGE', KEYS[1], 0, 15) == ARGV[1] and now[1] * 1e6 + now[2] < tonumber(ARGV[2]) then
	redis.call('DEL', KEYS[1])
	redis.call('SET', KEYS[1], ARGV[3] .. string.format('%014d%06d', now[1], now[2]) .. ARGV[4])
end
return 0`

// requiredCommands is all that the backend cannot do without, in the form of an
// ACL rule. Local tiers also need trackingCommands.
const (
	requiredCommands = "+info +select +time +eval +evalsha +get +getrange +persist +mget +pttl +pexpireat +set +del +scan"
	trackingCommands = "+client|tracking"
	clusterCommands  = "+asking +cluster|slots +cluster|nodes"
)

// A register is a node's record, and the connection that is kept for it.
type register struct {
	*conn
	key string
}

func viewKey(fleet string) string { return fleetPrefix(fleet) + "view" }

// absentSuffix turns the view's key into one that never exists.
const absentSuffix = "-check"

// check tries every command that the backend needs, to no effect.
func (r register) check(ctx context.Context) error {
	if !r.info.primary() {
		return errReplica
	}
	absent := r.key + absentSuffix
	for _, reply := range r.client.DoMulti(ctx,
		r.command("TIME"),
		r.command("GET", absent),
		r.command("GETRANGE", absent, "0", "0"),
		r.command("PERSIST", absent),
		r.command("MGET", absent),
		r.command("SET", absent, "", "XX"),
		r.command("DEL", absent),
		r.command("SCAN", "0", "COUNT", "1"),
		r.command("PTTL", absent),
		r.command("PEXPIREAT", absent, "1"),
		r.command("EVAL", "return 0", "1", absent),
		r.command("EVALSHA", scriptName("return 0"), "1", absent),
	) {
		if err := reply.Error(); err != nil && !rueidis.IsRedisNil(err) && !isFull(err) {
			return classify(err)
		}
	}
	return nil
}

// checkBare is check for the bare modes. A server looks at permissions before it
// refuses a command as a replica, or redirects it.
func (c *conn) checkBare(ctx context.Context) error {
	if c.mode == Proxy {
		return nil // its errors are those of one of its servers
	}
	commands := []rueidis.Completed{
		c.command("GET", absentMarker),
		c.command("MGET", absentMarker),
		c.command("PTTL", absentMarker),
		c.command("PERSIST", absentMarker),
		c.command("SET", absentMarker, "", "XX"),
		c.command("DEL", absentMarker),
		c.command("EVAL", "return 0", "1", absentMarker),
	}
	if c.mode == Cluster {
		commands = append(commands, c.command("ASKING"), c.command("CLUSTER", "SLOTS"))
	}
	for _, reply := range c.client.DoMulti(ctx, commands...) {
		if err := reply.Error(); err != nil && !rueidis.IsRedisNil(err) && !isPassing(err) {
			if err = classify(err); isSetupError(err) && c.mode == Cluster {
				return fmt.Errorf("%w, and for a Cluster %s", err, clusterCommands)
			}
			return err
		}
	}
	return nil
}

// checkWritable sends a write that changes nothing, which a server refuses once
// it has become a replica or cannot save.
func (r register) checkWritable(ctx context.Context) error {
	return r.client.Do(ctx, r.command("PERSIST", r.key)).Error()
}

// exchange carries out a request.
func (r register) exchange(ctx context.Context, request membership.Request) (membership.Answer, error) {
	if request.Known != "" {
		revision, err := r.client.Do(ctx, r.command("GETRANGE", r.key, "0", strconv.Itoa(revisionSize-1))).ToString()
		if err != nil || revision == request.Known {
			return membership.Answer{Server: r.server, Unchanged: true}, err
		}
	}
	var commands []rueidis.Completed
	if request.Write != nil {
		commands = append(commands, r.command("EVAL", storeScript, "1", r.key,
			request.Replaces, strconv.FormatInt(request.Deadline.Microseconds(), 10),
			rand.Text()[:revisionSize], string(request.Write.Encode())))
	}
	replies := r.client.DoMulti(ctx, append(commands, r.command("TIME"), r.command("GET", r.key))...)
	for _, reply := range replies {
		if err := reply.Error(); err != nil && !rueidis.IsRedisNil(err) {
			return membership.Answer{}, err
		}
	}
	clock, err := replies[len(replies)-2].AsIntSlice()
	if err != nil || len(clock) != 2 {
		return membership.Answer{}, errors.New("its answer to TIME is malformed")
	}
	stored, _ := replies[len(replies)-1].AsBytes() // none if the node is blank
	answer := membership.Answer{
		Server: r.server,
		Clock:  time.Duration(clock[0])*time.Second + time.Duration(clock[1])*time.Microsecond,
	}
	answer.Revision, answer.Record = parseRegister(stored)
	return answer, nil
}

// parseRegister gives a nil record for damaged bytes, which then get replaced.
func parseRegister(stored []byte) (revision string, record *membership.Record) {
	revision = string(stored[:min(len(stored), revisionSize)])
	if len(stored) < revisionSize+timeSize {
		return revision, nil
	}
	micros, err := strconv.ParseUint(string(stored[revisionSize:revisionSize+timeSize]), 10, 52)
	if err != nil {
		return revision, nil
	}
	if record, err = membership.DecodeRecord(stored[revisionSize+timeSize:]); err != nil {
		return revision, nil
	}
	return revision, record.Stored(time.Duration(micros) * time.Microsecond)
}

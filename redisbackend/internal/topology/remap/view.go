package remap

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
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

// A viewStore is a node's record of the view, and the connection that leads to it.
type viewStore struct {
	*wire.Conn
	prefix, key string // the fleet's, and the view's
}

func newViewStore(c *wire.Conn, fleetPrefix string) viewStore {
	return viewStore{c, fleetPrefix, fleetPrefix + "view"}
}

// check tries every command that the backend needs, to no effect.
func (v viewStore) check(ctx context.Context) error {
	if !v.Info.Primary() {
		return wire.ErrReplica
	}
	return v.Checked(v.Client.DoMulti(ctx, v.checks()...), wire.IsFull)
}

func (v viewStore) checks() []rueidis.Completed {
	absent := v.key + "-check"
	return append(v.Checks(absent,
		v.Command("TIME"),
		v.Command("GETRANGE", absent, "0", "0"),
		v.Command("SCAN", "0", "COUNT", "1"),
		v.Command("PEXPIREAT", absent, "1"),
		v.Command("EVALSHA", wire.ScriptName("return 0"), "1", absent)),
		v.fullRoleCheck())
}

// roleScript makes a write that changes nothing, which a server refuses once it has
// become a replica or cannot save. That also keeps the history from being evicted as
// unused. It returns the replication ID, which is an eighth of what INFO would send.
const roleScript = `
redis.call('PERSIST', KEYS[1])
local info = redis.pcall('INFO', 'replication')
return type(info) == 'string' and info:match('master_replid:(%x+)') or ''`

var roleScriptName = wire.ScriptName(roleScript)

// roleCheck runs roleScript, which the server has if it has had fullRoleCheck.
func (v viewStore) roleCheck() []rueidis.Completed {
	return []rueidis.Completed{v.Command("EVALSHA", roleScriptName, "1", historyKey(v.prefix))}
}

func (v viewStore) fullRoleCheck() rueidis.Completed {
	return v.Command("EVAL", roleScript, "1", historyKey(v.prefix))
}

// ask sends checks and commands in one round trip, as a lease has time for few. It
// returns the replies to the commands, unless any fails. Checks end in one of the role,
// by which it keeps the connection's Info on replication up to date.
func (v viewStore) ask(ctx context.Context, checks []rueidis.Completed, commands ...rueidis.Completed) ([]rueidis.RedisResult, error) {
	replies := v.Client.DoMulti(ctx, append(checks, commands...)...)
	if err := v.Checked(replies[:len(checks)], func(err error) bool { return wire.IsFull(err) || wire.RefusedWith(err, "NOSCRIPT") }); err != nil {
		return nil, err
	}
	for _, reply := range replies[len(checks):] {
		if err := reply.Error(); err != nil && !rueidis.IsRedisNil(err) {
			return nil, err
		}
	}
	if len(checks) == 0 {
		return replies, nil
	}
	if id, err := replies[len(checks)-1].ToString(); err != nil || id != v.Info["master_replid"] && v.Info["master_replid"] != "" {
		return replies[len(checks):], v.readReplication(ctx)
	}
	return replies[len(checks):], nil
}

// readReplication is for a server that has another replication ID, or has lost its scripts.
func (v viewStore) readReplication(ctx context.Context) error {
	replies := v.Client.DoMulti(ctx, v.fullRoleCheck(), v.Command("INFO", "replication"))
	info, _ := replies[1].ToString() // the check reports a failure
	maps.Copy(v.Info, wire.ParseInfo(info))
	return v.Checked(replies, wire.IsFull)
}

// exchange carries out a request, if the server passes the checks.
func (v viewStore) exchange(ctx context.Context, request membership.Request, checks []rueidis.Completed) (membership.Answer, error) {
	if request.Known != "" {
		replies, err := v.ask(ctx, checks, v.Command("GETRANGE", v.key, "0", strconv.Itoa(revisionSize-1)))
		if err != nil {
			return membership.Answer{}, err
		}
		if revision, _ := replies[0].ToString(); revision == request.Known {
			return membership.Answer{Server: v.Server, Unchanged: true}, nil
		}
		checks = nil
	}
	var commands []rueidis.Completed
	if request.Write != nil {
		commands = append(commands, v.Command("EVAL", storeScript, "1", v.key,
			request.Replaces, strconv.FormatInt(request.Deadline.Microseconds(), 10),
			rand.Text()[:revisionSize], string(request.Write.Encode())))
	}
	replies, err := v.ask(ctx, checks, append(commands, v.Command("TIME"), v.Command("GET", v.key))...)
	if err != nil {
		return membership.Answer{}, err
	}
	clock, err := replies[len(replies)-2].AsIntSlice()
	if err != nil || len(clock) != 2 {
		return membership.Answer{}, errors.New("its answer to TIME is malformed")
	}
	stored, _ := replies[len(replies)-1].AsBytes() // none if the node is blank
	answer := membership.Answer{
		Server: v.Server,
		Clock:  time.Duration(clock[0])*time.Second + time.Duration(clock[1])*time.Microsecond,
	}
	answer.Revision, answer.Record = parseView(stored)
	return answer, nil
}

// parseView gives a nil record for damaged bytes, which then get replaced.
func parseView(stored []byte) (revision string, record *membership.Record) {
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

package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/failover"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// storeScript carries out a [failover.Write]: the head, the deadline, the text, and what
// stands for the time in that. The DEL is for a full server, which lets a script finish
// once it has written.
const storeScript = `
local time = redis.call('TIME')
local now = string.format('%d%06d', time[1], time[2])
if redis.call('GETRANGE', KEYS[1], 0, ARGV[5]) == ARGV[1] and tonumber(now) < tonumber(ARGV[2]) then
	redis.call('DEL', KEYS[1])
	redis.call('SET', KEYS[1], (ARGV[3]:gsub(ARGV[4], now)))
end
return 0`

// farFuture is the year 2200 in milliseconds. WAIT speaks only of a connection's own
// writes. Setting the record's expiry is one that changes nothing, and needs no memory.
const farFuture = "7258118400000"

var (
	headEnd    = strconv.Itoa(failover.HeadSize - 1)
	waitMillis = strconv.FormatInt(failover.ReplicaWait.Milliseconds(), 10)

	errNoPrimary = errors.New("it has no primary")
)

// A beatConn is a shard's own connection, as WAIT holds up all that follows it.
type beatConn struct {
	*wire.Conn
	startedBy         time.Duration
	mayWait, mayTrack bool
	writeRefused      bool   // in the latest beat
	record            string // as it was last read
}

func (c *beatConn) close() {
	if c.Conn != nil {
		c.Close()
	}
	*c = beatConn{}
}

func (s *shard) connect(ctx context.Context, c *beatConn, to *target) (err error) {
	if c.Conn != nil && c.Server == to.server {
		_ = c.Renew(to.node.Login(), c.Sender(ctx)) // the link's rejection is logged
		return nil
	}
	if c.close(); to.server == 0 {
		return errNoPrimary
	}
	l := to.node.LinkTo(to.server)
	if l == nil {
		return wire.ErrClosed
	}
	if c.Conn, err = s.service.Dialer.Dial(ctx, to.node.Beside(l.Conn), wire.BeatCapacity, nil); err != nil {
		return err
	}
	if c.Server != to.server {
		to.node.Redial()
		return errors.New("its address leads to another server now")
	}
	// The uptime is the difference of two times in whole seconds.
	uptime := time.Duration(c.Info.Number("uptime_in_seconds")-1)*time.Second +
		time.Duration(c.Info.Number("server_time_usec"))*time.Microsecond%time.Second
	c.startedBy = s.loop.Now() - max(uptime, 0)

	c.mayWait, c.mayTrack, err = c.Allows(ctx)
	return err
}

// beat makes a write, unless that is nil, and then takes a reading.
func (s *shard) beat(ctx context.Context, c *beatConn, write *failover.Write) (r *failover.Reading, err error) {
	to := s.target.Load()
	if c.Conn == nil || c.Server != to.server {
		write = nil // it was judged by what another connection found
	}
	if err = s.connect(ctx, c, to); err == nil {
		ctx, done := c.Within(ctx, wire.ProbeTimeout+failover.ReplicaWait)
		r, err = s.takeReading(ctx, c, write)
		done()
	}
	switch {
	case err == nil:
		return r, nil
	case wire.RefusedWith(err, "MOVED", "ASK"):
		s.askForClaims(s.loop.Now())
	case wire.IsFinal(err):
		err = wire.SetupError{Err: fmt.Errorf("%w; grant %s on the keys %s*", err, wire.RequiredCommands, wire.Keyspace)}
	case !wire.IsRefusal(err) && !errors.Is(err, errNoHome):
		c.close()
	}
	return nil, err
}

func (s *shard) takeReading(ctx context.Context, c *beatConn, write *failover.Write) (*failover.Reading, error) {
	r := &failover.Reading{Server: c.Server, StartedBy: c.startedBy}
	key, err := s.locateRecord(ctx, c, r)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	replicas := s.machine.Replicas()
	s.mu.Unlock()

	commands := make([]rueidis.Completed, 0, 6)
	if write != nil {
		commands = append(commands, c.Command("EVAL", storeScript, "1", key,
			write.Replaces, strconv.FormatInt(write.Deadline.Microseconds(), 10), write.Record, failover.Now, headEnd))
	}
	clockAt, waits := len(commands), replicas > 0 && c.mayWait
	if commands = append(commands, c.Command("TIME")); waits {
		commands = append(commands, c.Command("PEXPIREAT", key, farFuture), c.Command("WAIT", strconv.Itoa(replicas), waitMillis))
	}
	commands = append(commands, c.Command("INFO", "replication"), c.Command("GETRANGE", key, "0", headEnd))

	r.Began = s.loop.Now()
	replies := c.Client.DoMulti(ctx, commands...)
	c.writeRefused = false
	for i := range replies {
		switch err := replies[i].Error(); {
		case err == nil:
		case waits && i == clockAt+2 && wire.IsFinal(err):
			c.mayWait = false
		case wire.TakesNoWrites(err) && i < len(replies)-2: // no replica has the beat's write, but reads may go on
			c.writeRefused = true
		case i != len(replies)-2 || len(c.Info) > 0: // some services have no INFO
			return nil, err
		}
	}
	if r.CannotWait = !c.mayWait; waits {
		touched, _ := replies[clockAt+1].AsInt64()
		acked, _ := replies[clockAt+2].AsInt64()
		r.Acked = int(touched * acked)
	}
	clock, err := replies[clockAt].AsIntSlice()
	if err != nil || len(clock) != 2 {
		return nil, errors.New("its answer to TIME is malformed")
	}
	r.Clock = time.Duration(clock[0])*time.Second + time.Duration(clock[1])*time.Microsecond
	if info, _ := replies[len(replies)-2].ToString(); !readReplication(info, r) {
		return nil, wire.ErrReplica
	}
	// A Cluster's record can be long, and seldom changes.
	if head, _ := replies[len(replies)-1].ToString(); head != failover.Head(c.record) {
		if c.record, err = c.Client.Do(ctx, c.Command("GET", key)).ToString(); err != nil && !rueidis.IsRedisNil(err) {
			return nil, err
		}
	}
	r.Record, r.NamedAt, r.Ended = c.record, s.namedAt(c), s.loop.Now()
	return r, nil
}

// readReplication fills in what INFO says, and reports whether the server is a primary.
// It is on the path of every write, so it builds no map.
func readReplication(info string, r *failover.Reading) (primary bool) {
	number := func(text string) int64 { n, _ := strconv.ParseInt(text, 10, 64); return n }
	primary = true
	for line := range strings.Lines(info) {
		switch name, value, _ := strings.Cut(strings.TrimSpace(line), ":"); name {
		case "role":
			primary = value == "master"
		case "master_replid":
			r.ReplID = replID(value)
		case "master_replid2":
			r.PreviousID = replID(value)
		case "master_repl_offset":
			r.Offset = number(value)
		case "second_repl_offset":
			r.PreviousEnd = number(value)
		default:
			// A replica is listed as "slave0:ip=...,port=...,state=online,offset=...,lag=...".
			if address, rest, online := strings.Cut(value, ",state=online,offset="); online {
				offset, _, _ := strings.Cut(rest, ",")
				r.Replicas = append(r.Replicas, failover.Replica{ID: xxhash.Sum64String(address), Offset: number(offset)})
			}
		}
	}
	slices.SortFunc(r.Replicas, func(a, b failover.Replica) int { return cmp.Compare(a.ID, b.ID) })
	return primary
}

// replID returns nothing for the zeros that stand for none, and for what no record can hold.
func replID(text string) string {
	if strings.Trim(text, "0") == "" || strings.ContainsAny(text, " "+failover.Now) {
		return ""
	}
	return text
}

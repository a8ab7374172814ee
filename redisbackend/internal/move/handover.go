package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// FAILOVER pauses writes at the source, and then has two phases. It waits until
// the target has acknowledged everything, or gives up after its TIMEOUT. Then the
// source becomes a replica and asks the target to take over; for that phase Redis
// has no timeout. The two limits together stay well under a call's 1.9 s.
const (
	syncTimeout     = 600 * time.Millisecond
	takeoverTimeout = 600 * time.Millisecond
	failoverPoll    = 2 * time.Millisecond

	handoverAttempts = 4
	// handoverGap lets clients catch up. With syncTimeout it makes a second and a
	// half, so one of two attempts meets the acknowledgement that a replica sends
	// every second.
	handoverGap = 900 * time.Millisecond
)

// handOver returns nil once the target is the primary.
func (m *move) handOver(ctx context.Context) error {
	if err := m.source.learnLogin(ctx, &m.target); err != nil {
		return err
	}
	for attempt := 1; ; attempt++ {
		replica, err := m.identify(ctx, m.source.replicasOn(m.target.announcedPort()))
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
		err = m.source.run(context.WithoutCancel(ctx), "FAILOVER", "TO", replica["ip"], replica["port"], "TIMEOUT", strconv.FormatInt(syncTimeout.Milliseconds(), 10))
		if err == nil {
			err = m.awaitFailover(ctx)
		}
		switch {
		case err != nil:
			return err
		case m.target.primary() && !m.source.primary():
			return nil
		case m.target.primary():
			return errors.New("the handover broke off and left two primaries, which clients refuse: " +
				"the target has taken over, so stop the source or make it a replica of the target")
		case attempt == handoverAttempts:
			return fmt.Errorf("in %d attempts the target did not catch up within %v; the source is still the primary", attempt, syncTimeout)
		case !runloop.Sleep(ctx, handoverGap):
			return ctx.Err()
		}
		if err := m.awaitCopy(ctx); err != nil {
			return err
		}
	}
}

// identify picks the target from the source's replicas on its port. FAILOVER
// wants the address as the source sees it.
func (m *move) identify(ctx context.Context, listed []wire.Fields) (wire.Fields, error) {
	if len(listed) > 1 {
		host := m.target.settings["replica-announce-ip"]
		if host == "" {
			link, err := m.target.text(ctx, "CLIENT", "LIST", "TYPE", "master")
			if err != nil {
				return nil, err
			}
			host, _, _ = net.SplitHostPort(wire.ParseFields(link, " ", "=")["laddr"])
		}
		listed = slices.DeleteFunc(listed, func(replica wire.Fields) bool { return !strings.EqualFold(replica["ip"], host) })
	}
	if len(listed) != 1 {
		return nil, errors.New("cannot tell which of the source's replicas is the target: set replica-announce-ip there")
	}
	return listed[0], nil
}

// awaitFailover returns once the source is in no FAILOVER, however that ended,
// with both servers refreshed since. The end of caller stops only the wait for
// somebody else's FAILOVER, which may have no TIMEOUT.
func (m *move) awaitFailover(caller context.Context) error {
	ctx, start := context.WithoutCancel(caller), time.Now()
	var takeoverAt time.Time
	for hurried := false; ; time.Sleep(failoverPoll) {
		if err := m.source.refresh(ctx); err != nil {
			return err
		}
		switch {
		case !m.source.failingOver():
			return m.target.refresh(ctx)
		case m.source.primary() && caller.Err() != nil && time.Since(start) > 2*syncTimeout:
			return fmt.Errorf("writes stay paused at the source, whose FAILOVER waits for a replica; FAILOVER ABORT ends that: %w", caller.Err())
		case m.source.primary():
			// A target that has failed is left to the TIMEOUT.
			if !hurried && m.target.refresh(ctx) == nil && m.target.number("slave_repl_offset") >= m.source.number("master_repl_offset") {
				hurried = true
				m.target.askForAck(ctx)
			}
		case takeoverAt.IsZero():
			takeoverAt = time.Now()
		case time.Since(takeoverAt) > takeoverTimeout:
			return m.breakOff(ctx)
		}
	}
}

// askForAck spares the paused writers up to a second's wait for the replica's next
// acknowledgement. The command has no reply, so it gets a connection to use up.
// If it fails, the handover only takes longer.
func (in *instance) askForAck(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	c, err := in.dialer.Dial(ctx, in.Endpoint, wire.ControlCapacity, nil)
	if err != nil {
		return
	}
	defer c.Close()
	ctx, cancel = context.WithTimeout(ctx, 10*failoverPoll)
	defer cancel()
	c.Client.Do(ctx, c.Command("REPLCONF", "GETACK", "*"))
}

// breakOff ends a FAILOVER whose takeover hangs. FAILOVER ABORT alone could leave
// two primaries, as the request to take over may have arrived or be on its way.
func (m *move) breakOff(ctx context.Context) error {
	host, port := m.source.Info["master_host"], m.source.Info["master_port"]
	m.target.disconnect()
	err := m.target.connect(ctx)
	if err == nil && !m.target.succeeds(&m.source) && !m.target.follows(m.sourceHost, m.sourcePort) {
		// To go on would have one of the two replace its data with the other's.
		return fmt.Errorf("writes stay paused at the source, which is handing over to %s. The target has no part in that, or has restarted: "+
			"unless a server there has taken over, send FAILOVER ABORT to the source", net.JoinHostPort(host, port))
	}
	if err == nil {
		err = m.target.whilePaused(ctx, func() error {
			if m.target.primary() {
				return nil
			}
			// This changes its replication ID, so that it rejects a late request.
			return m.target.atomically(ctx, []string{"REPLICAOF", "NO", "ONE"}, []string{"REPLICAOF", m.sourceHost, m.sourcePort})
		})
	}
	switch {
	case err == nil && m.target.primary():
		return m.concede(ctx, host, port)
	case err != nil && !wire.NothingListens(err):
		return fmt.Errorf("writes stay paused at the source, since the target may have taken over; run the move again, "+
			"or stop the target and send FAILOVER ABORT to the source: %w", err)
	}
	if err := m.source.run(ctx, "FAILOVER", "ABORT"); err != nil {
		return err
	}
	return fmt.Errorf("the source does not get through to the target at %s, and is still the primary: its log says why; "+
		"check replica-announce-ip, the credentials and tls-replication", net.JoinHostPort(host, port))
}

// concede makes the source a plain replica of a target that has taken over. Left
// to itself it could ask again, be turned down, and go back to being a primary.
func (m *move) concede(ctx context.Context, host, port string) error {
	// The ABORT fails if the FAILOVER has just ended, so only the outcome counts.
	err := m.source.atomically(ctx, []string{"FAILOVER", "ABORT"}, []string{"REPLICAOF", host, port})
	if failure := m.source.refresh(ctx); failure != nil || m.source.failingOver() {
		return cmp.Or(failure, err)
	}
	return nil
}

// Package move moves a whole Redis instance to another server, by replication and
// FAILOVER. Its types mirror those of redisbackend.Move, which documents them.
package move

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

const (
	movePoll = 20 * time.Millisecond
	// attachTimeout is how long a target may go without a connection to its source.
	// A replica tries once a second.
	attachTimeout = 5 * time.Second
	// maxFullSyncs ends a copy that starts over and over.
	maxFullSyncs = 3
)

// Options says what Run moves.
type Options struct {
	Source, Target, SourceAddr  string
	TLSConfig                   *tls.Config
	DryRun, CopyOnly, NoPersist bool
	Progress                    func(Status)
}

// A Stage is how far a move has come.
type Stage uint8

// The stages, in order.
const (
	Checked Stage = iota + 1
	Copying
	Copied
	HandedOver
	Done
)

// A Status describes a move.
type Status struct {
	Stage          Stage
	Source, Target string
	Keys, Bytes    int64
	Copied         float64
	OtherReplicas  int
}

// Run goes on with a move from wherever the servers are.
func Run(ctx context.Context, options Options) (Status, error) {
	m := &move{Options: options}
	defer m.source.disconnect()
	defer m.target.disconnect()
	err := m.run(ctx)
	return m.status, err
}

// A move is one call of Run.
type move struct {
	Options
	source, target         instance
	sourceHost, sourcePort string // as the target dials them
	status                 Status
}

func (m *move) run(ctx context.Context) error {
	if err := m.connect(ctx); err != nil {
		return err
	}
	if m.source.failingOver() {
		if m.DryRun {
			return errors.New("the source is in the middle of a FAILOVER; run the move to see that through")
		}
		if err := m.awaitFailover(ctx); err != nil {
			return err
		}
	}
	stage, err := m.check(ctx)
	if err != nil {
		return err
	}
	if m.report(stage); m.DryRun {
		return nil
	}
	if stage < HandedOver {
		if err := m.attach(ctx, stage); err != nil {
			return err
		}
		if err := m.awaitCopy(ctx); err != nil || m.CopyOnly {
			return err
		}
		if err := m.handOver(ctx); err != nil {
			return err
		}
	}
	// The source goes first: restarted in its old role, it would be a second primary.
	m.status.Stage = HandedOver
	if err := m.persist(context.WithoutCancel(ctx), &m.source, &m.target); err != nil {
		return err
	}
	m.report(Done)
	return nil
}

func (m *move) connect(ctx context.Context) error {
	dialer := wire.Dialer{TLSConfig: m.TLSConfig}
	if err := errors.Join(m.source.parse("source", m.Source, dialer), m.target.parse("target", m.Target, dialer)); err != nil {
		return err
	}
	m.status.Source, m.status.Target = m.source.Address, m.target.Address
	var err error
	if m.sourceHost, m.sourcePort, err = net.SplitHostPort(cmp.Or(m.SourceAddr, m.source.Address)); err != nil {
		return errors.New("the target needs a host:port at which to reach the source: set SourceAddr to one")
	}
	if m.SourceAddr == "" && m.source.onLoopback() && m.target.Network == "tcp" && !m.target.onLoopback() {
		return fmt.Errorf("to the target, %s is its own host: give the source's address on the network, or set SourceAddr", m.sourceHost)
	}
	return errors.Join(m.source.connect(ctx), m.target.connect(ctx))
}

func (m *move) refresh(ctx context.Context) error {
	if err := m.source.refresh(ctx); err != nil {
		return err
	}
	return m.target.refresh(ctx)
}

func (m *move) report(stage Stage) {
	s := &m.status
	s.Stage, s.Keys, s.Bytes = stage, m.source.keys(), m.source.dataSize()
	others := len(m.source.replicas())
	switch stage {
	case Copying: // a replica may have two connections until it has the data
		others -= len(m.source.replicasOn(m.target.announcedPort()))
	case Copied:
		others--
	}
	s.OtherReplicas = max(s.OtherReplicas, others) // a handover drops their connections for a moment
	switch stage {
	case Checked:
	case Copying:
		// An RDB stream has no stated length, and is seldom larger than the data in memory.
		size := cmp.Or(max(m.target.number("master_sync_total_bytes"), 0), s.Bytes, 1)
		s.Copied = max(s.Copied, min(float64(m.target.number("master_sync_read_bytes"))/float64(size), 0.99))
	default:
		s.Copied = 1
	}
	if m.Progress != nil {
		m.Progress(*s)
	}
}

// attach makes the target a replica of the source, in a way that outlasts a restart.
func (m *move) attach(ctx context.Context, stage Stage) error {
	// A file that cannot be written is better found now than after the handover.
	if err := m.persist(ctx, &m.source); err != nil {
		return err
	}
	if err := m.target.learnLogin(ctx, &m.source); err != nil {
		return err
	}
	if stage == Checked {
		err := m.target.whilePaused(ctx, func() error {
			if err := m.checkEmpty(); err != nil {
				return err
			}
			return m.target.run(ctx, "REPLICAOF", m.sourceHost, m.sourcePort)
		})
		if err != nil {
			return err
		}
		m.status.Stage = Copying
	}
	return m.persist(ctx, &m.target)
}

func (m *move) persist(ctx context.Context, instances ...*instance) error {
	if m.NoPersist {
		return nil
	}
	var failures []error
	for _, in := range instances {
		failures = append(failures, in.run(ctx, "CONFIG", "REWRITE"))
	}
	return errors.Join(failures...)
}

// awaitCopy returns once the target is less than one poll behind, and has the data
// on disk if it keeps an append-only file.
func (m *move) awaitCopy(ctx context.Context) error {
	firstSync, attachedAt := m.source.number("sync_full"), time.Now()
	for {
		goal := m.source.number("master_repl_offset")
		if err := m.refresh(ctx); err != nil {
			return err
		}
		if !m.source.primary() || !m.target.follows(m.sourceHost, m.sourcePort) {
			return errors.New("something else has changed the servers' roles during the copy")
		}
		listed := m.source.replicasOn(m.target.announcedPort())
		if m.target.inStepWith(&m.source) && !m.target.rewritingAOF() && m.target.number("slave_repl_offset") >= goal {
			if replica, err := m.identify(ctx, listed); err != nil {
				return err
			} else if replica["state"] == "online" {
				m.report(Copied)
				return m.checkRoom()
			}
		}
		switch {
		case m.source.number("sync_full")-firstSync > maxFullSyncs:
			return errors.New("the copy keeps starting over: the target's log says why; " +
				"look for an older version there, or too low a client-output-buffer-limit at the source")
		case m.target.rewritingAOF() && m.target.Info["aof_last_bgrewrite_status"] == "err":
			return errors.New("the target cannot write its append-only file: its log says why")
		case len(listed) > 0 || m.target.Info["master_sync_in_progress"] == "1":
			attachedAt = time.Now()
		case time.Since(attachedAt) > attachTimeout:
			return fmt.Errorf("the target does not get through to the source at %s: its log says why; "+
				"check the address, the credentials and tls-replication", net.JoinHostPort(m.sourceHost, m.sourcePort))
		}
		if m.report(Copying); !runloop.Sleep(ctx, movePoll) {
			return ctx.Err()
		}
	}
}

package redisbackend

import (
	"context"
	"crypto/tls"
	"fmt"

	"github.com/shardcache/shardcache/redisbackend/internal/move"
)

// MoveOptions says what [Move] moves. Source and Target are required.
type MoveOptions struct {
	// Source and Target are URLs, as in [Node]. Each server is given the other's
	// credentials, as its masteruser and masterauth.
	Source, Target string

	// SourceAddr is the host:port at which the target reaches the source. The
	// default is the one in Source.
	SourceAddr string

	// TLSConfig is as in [Options]. The servers need tls-replication as well.
	TLSConfig *tls.Config

	// DryRun makes the checks, and changes nothing.
	DryRun bool

	// CopyOnly stops once the target is a replica that has caught up, which is
	// the time to give clients its address.
	CopyOnly bool

	// NoPersist leaves out CONFIG REWRITE, for servers whose configuration is
	// kept elsewhere. A server that restarts then takes its old role again.
	NoPersist bool

	// Progress, if not nil, is called on Move's goroutine at each stage, and many
	// times a second during the copy. It is never called while writes are paused.
	Progress func(MoveStatus)
}

// A MoveStage is how far a move has come.
type MoveStage uint8

// The stages, in order.
const (
	// MoveChecked: the checks have passed, and the target is not yet a replica.
	MoveChecked MoveStage = iota + 1
	// MoveCopying: the target is a replica, and has not caught up.
	MoveCopying
	// MoveCopied: the target is a replica that keeps up.
	MoveCopied
	// MoveHandedOver: the target is the primary, and the source its replica.
	MoveHandedOver
	// MoveDone: the roles will outlast a restart, unless NoPersist is set. The
	// source can be stopped.
	MoveDone
)

// A MoveStatus describes a move.
type MoveStatus struct {
	Stage          MoveStage
	Source, Target string // addresses, without credentials
	// Keys and Bytes are the size of the source's data, in all its databases.
	Keys, Bytes int64
	// Copied estimates the part of the data that the target has, from 0 to 1.
	Copied float64
	// OtherReplicas counts the source's replicas besides the target. They go on
	// following the source, so point them at the target before it stops.
	OtherReplicas int
}

// Move moves a whole Redis instance to another server while clients use it. It
// makes the empty target a replica, waits until that has caught up, swaps the
// roles with FAILOVER, and writes them to both configuration files. No
// acknowledged write is lost. Clients in Fixed mode whose [Node] lists both
// addresses follow by themselves.
//
// Move keeps no state of its own: after an error or an interruption, the same
// call goes on from where the servers are. A handover that has begun is seen
// through even if ctx ends. The status tells the stage that was reached.
func Move(ctx context.Context, options MoveOptions) (MoveStatus, error) {
	var progress func(move.Status)
	if options.Progress != nil {
		progress = func(s move.Status) { options.Progress(moveStatusOf(s)) }
	}
	status, err := move.Run(ctx, move.Options{
		Source: options.Source, Target: options.Target, SourceAddr: options.SourceAddr, TLSConfig: options.TLSConfig,
		DryRun: options.DryRun, CopyOnly: options.CopyOnly, NoPersist: options.NoPersist, Progress: progress,
	})
	if err != nil {
		err = fmt.Errorf("redisbackend: %w", err)
	}
	return moveStatusOf(status), err
}

var moveStages = [...]MoveStage{
	move.Checked: MoveChecked, move.Copying: MoveCopying, move.Copied: MoveCopied, move.HandedOver: MoveHandedOver, move.Done: MoveDone,
}

func moveStatusOf(s move.Status) MoveStatus {
	return MoveStatus{
		Stage: moveStages[s.Stage], Source: s.Source, Target: s.Target,
		Keys: s.Keys, Bytes: s.Bytes, Copied: s.Copied, OtherReplicas: s.OtherReplicas,
	}
}

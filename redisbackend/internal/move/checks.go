package move

import (
	"context"
	"errors"
	"fmt"
	"net"
)

// check works out the stage from the servers' roles, and refuses what would lose data.
func (m *move) check(ctx context.Context) (Stage, error) {
	source, target := &m.source, &m.target
	if source.Info["run_id"] == target.Info["run_id"] {
		return 0, errors.New("the source and the target are the same server")
	}
	for _, in := range []*instance{source, target} {
		switch {
		case in.Info["master_failover_state"] == "":
			return 0, in.wrap(errors.New("it has no FAILOVER command, which came with Redis 6.2"))
		case in.Info["config_file"] == "" && !m.NoPersist:
			return 0, in.wrap(errors.New("it was started without a configuration file, so a restart would undo its new role; " +
				"give it one, or set NoPersist and keep the roles yourself"))
		}
		if err := in.readSettings(ctx); err != nil {
			return 0, err
		}
		if in.settings["replica-read-only"] == "no" {
			return 0, in.wrap(errors.New("it has replica-read-only no, so as a replica it would take writes and lose them"))
		}
	}
	switch {
	case target.primary() && (source.inStepWith(target) || source.aboutToFollow(target)):
		return HandedOver, nil
	case !source.primary():
		return 0, fmt.Errorf("the source is a replica of %s, and no primary. If it and the target follow each other, "+
			"a restart has undone half a handover: send REPLICAOF NO ONE to the one with the higher slave_repl_offset, and run the move again",
			source.leader())
	case target.follows(m.sourceHost, m.sourcePort):
		return Copying, m.checkFit()
	case !target.primary() && (target.keys() > 0 || target.Info["master_link_status"] == "up"):
		return 0, fmt.Errorf("the target is a replica of %s, not of the source at %s",
			target.leader(), net.JoinHostPort(m.sourceHost, m.sourcePort))
	}
	return Checked, errors.Join(m.checkEmpty(), m.checkFit())
}

func (m *move) checkEmpty() error {
	switch keys := m.target.keys(); {
	case m.target.Info["loading"] == "1":
		return errors.New("the target is loading data of its own")
	case keys > 0:
		return fmt.Errorf("the target holds data, which a move would destroy (keys: %d). If the source has been moved there "+
			"and has restarted as a primary, stop it", keys)
	}
	return nil
}

// checkFit refuses a target that would keep less than the source does.
func (m *move) checkFit() error {
	source, target := m.source.settings, m.target.settings
	switch limit, size := m.target.number("maxmemory"), m.source.dataSize(); {
	case limit > 0 && limit < size:
		return fmt.Errorf("the source has %d bytes of data, and the target's maxmemory is %d", size, limit)
	case source["appendonly"] == "yes" && target["appendonly"] != "yes":
		return errors.New("the source keeps an append-only file and the target does not: set appendonly alike on both")
	case source["save"] != "" && target["save"] == "" && target["appendonly"] != "yes":
		return errors.New("the source saves its data to disk and the target does not: set save alike on both")
	}
	return nil
}

// checkRoom is for a target that has the copy. A replica ignores its maxmemory,
// which also counts the tables that checkFit cannot foresee.
func (m *move) checkRoom() error {
	limit, former := m.target.number("maxmemory"), m.source.number("maxmemory")
	used := m.target.number("used_memory") - m.target.number("mem_not_counted_for_evict")
	if limit == 0 || used <= limit || former > 0 && former <= limit {
		return nil
	}
	return fmt.Errorf("the copy takes %d bytes at the target, whose maxmemory is %d, so as the primary it would evict keys "+
		"or refuse writes: raise that, and run the move again", used, limit)
}

package remap

import (
	"context"
	"strings"

	"github.com/redis/rueidis"
)

// A server keeps its run_id when it becomes a replica, copies older data, and is
// promoted again. Only its replication ID shows that. So a node holds, beside the view,
// the ID under which its values are known to be current:
//
//	sc1:FLEET:history   "1", a space, and a master_replid
//
// A copy brings the key along, so a client that starts later can tell too. The ID also
// changes when a first replica attaches, and when the backlog is freed. Neither touches
// the data, and neither leaves a master_replid2 as a promotion does.
const historyVersion = "1 "

// vouchScript deletes first, for a full server.
const vouchScript = `redis.call('DEL', KEYS[1]) return redis.call('SET', KEYS[1], ARGV[1])`

func historyKey(fleetPrefix string) string { return fleetPrefix + "history" }

// A history is what one client knows of a node's replication IDs.
type history struct {
	vouched  string // the latest under which the values were current
	stored   bool   // the key has held that since the node was last blank
	reported string // the latest that it has taken for a promotion
}

// check reports, once, that the server's data may have gone back. The key keeps that for
// other clients until the node is serving, and thus has a new term. Blank says that the
// node has no view: it has lost its keys, or the fleet has yet to leave a trace there.
func (h *history) check(ctx context.Context, v viewStore, serving, blank bool) (rewound bool, err error) {
	id := v.Info["master_replid"]
	h.stored = h.stored && !blank
	if id == "" || id == h.vouched && (h.stored || blank) || id == h.reported && !serving {
		return false, nil
	}
	key := historyKey(v.prefix)
	stored, err := v.Client.Do(ctx, v.Command("GET", key)).ToString()
	if err != nil && !rueidis.IsRedisNil(err) {
		return false, err
	}
	current, promoted := stored == historyVersion+id, strings.Trim(v.Info["master_replid2"], "0") != ""
	// With no earlier ID, as in a fleet of an older release, the promotion may be long past.
	if !current && promoted && id != h.vouched && id != h.reported && (stored != "" || h.vouched != "") {
		h.reported = id
		return true, nil
	}
	if !current && !blank {
		if err := v.Client.Do(ctx, v.Command("EVAL", vouchScript, "1", key, historyVersion+id)).Error(); err != nil {
			return false, err
		}
	}
	h.vouched, h.stored = id, !blank
	return false, nil
}

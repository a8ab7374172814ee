package ops

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/format"
	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// An Update reads its keys with one script, and writes them with another that
// first compares what they hold. It rests on no lock (see priority.go).
// A commit is sent again only if a server has refused it.

const (
	// snapshotScript is a timed read, but fails for a key of another type.
	snapshotScript = `
local entries = {}
for i, key in ipairs(KEYS) do
	local stored = redis.call('GET', key)
	entries[i] = stored and {stored, redis.call('PTTL', key)}
end
return entries`

	// placeholderMillis need only outlast one commit.
	placeholderMillis = "5000"
)

//go:embed update.lua
var commitSource string

var commitScript = format.Compact(commitSource)

// errConflict ends an attempt that has written nothing.
var errConflict = errors.New("a key has changed")

// An update is one call of Update.
type update struct {
	*namespace
	keys     []wire.Key
	priority priority

	// The latest attempt.
	site            // as of the read
	stored [][]byte // what the keys hold; nil if they do not exist
	cells  []store.Cell
	// tails are the milliseconds by which the keys outlive their values.
	tails []int64
}

// An order is what update.lua is to do with a key.
type order struct{ value, life string }

var keep, remove = order{life: "keep"}, order{life: "delete"}

// Update implements [store.Namespace].
func (ns *namespace) Update(ctx context.Context, keys []string, edit func([]store.Cell) error) error {
	u := &update{namespace: ns, keys: make([]wire.Key, len(keys))}
	for i, key := range keys {
		u.keys[i] = ns.key(key)
	}
	u.priority = priority{key: ns.client.Format.PriorityKey(u.keys[0]), life: minPriority}
	defer u.priority.release()
	for {
		start := time.Now()
		switch err := u.attempt(ctx, edit); {
		case errors.Is(err, errConflict):
			u.priority.lost(time.Since(start))
		case errors.Is(err, errOutranked):
			u.priority.wait(ctx)
		default:
			return err
		}
	}
}

func (u *update) attempt(ctx context.Context, edit func([]store.Cell) error) error {
	ns := u.namespace
	if err := ns.client.retry(ctx, u.read); err != nil {
		return err
	}
	if err := edit(u.cells); err != nil || !slices.ContainsFunc(u.cells, func(c store.Cell) bool { return c.Write }) {
		return err
	}
	defer func() {
		for i, c := range u.cells {
			if c.Write {
				ns.client.Tracker.Changed(u.keys[i])
			}
		}
	}()
	orders := u.orders()
	if ns.cache.Raw { // it has no stamp to keep, and no bytes that read as a miss
		return u.commit(ctx, orders)
	}
	if err := u.holdPlaces(ctx, orders); err != nil {
		return err
	}
	if err := u.commit(ctx, orders); err != nil {
		return err
	}
	switch o := &u.table.Owners[u.routes[0].Owner]; {
	case o.Barrier == nil && u.confirm(ctx) != nil:
		return ns.client.retry(ctx, u.confirm)
	case !ns.client.replicate(ctx, o):
		return cmp.Or(ns.client.loop.Err(ctx), inDoubt(o.Node.Wrap(errUnreplicated)))
	}
	return nil
}

// eval returns the words that run a script on the keys, and on more after them.
func (u *update) eval(script string, more ...string) []string {
	words := append(make([]string, 0, 3+5*len(u.keys)+len(more)), "EVAL", script, strconv.Itoa(len(u.keys)+len(more)))
	for _, k := range u.keys {
		words = append(words, k.String())
	}
	return append(words, more...)
}

func (u *update) read(ctx context.Context) (err error) {
	if u.site, err = u.client.siteOf(u.keys); err != nil {
		return err
	}
	commands := link.Call{u.eval(snapshotScript)}
	if err := u.link.CheckTogether(ctx, commands[0][3:]); err != nil {
		return err
	}
	if u.link.Node.ProveRole.Load() {
		commands = append(commands, link.ProofOfRole)
	}
	replies, err := u.link.Call(ctx, append(commands, u.priority.question(u.link)))
	if err == nil {
		err = u.link.FirstFailure(replies[:len(commands)])
	}
	if err != nil {
		return err
	}
	if u.priority.outranked(&replies[len(commands)]) {
		return errOutranked
	}
	entries, _ := replies[0].ToArray()
	if len(entries) != len(u.keys) {
		return fmt.Errorf("redisbackend: %w", u.link.Node.Wrap(errors.New("its answer is malformed")))
	}
	u.stored, u.cells = make([][]byte, len(entries)), make([]store.Cell, len(entries))
	u.tails = make([]int64, len(entries))
	guesses, hidden := u.table.Guesses(), false
	for i := range entries {
		var left int64
		if u.stored[i], left, _ = format.Stored(&entries[i]); u.stored[i] == nil && !entries[i].IsNil() {
			u.stored[i] = []byte{}
		}
		// What does not decode is a miss, as for Get.
		var result format.Result
		_ = u.cache.Decode(&entries[i], &format.Query{Key: u.keys[i].Text, Stamp: u.routes[i].Stamp, Floors: u.table, Timed: true}, &result)
		if result.State == store.Present {
			u.cells[i].Value, u.cells[i].TTL = bytes.Clone(result.Value), result.TTL
			u.tails[i] = max(left-result.TTL.Milliseconds(), 0)
		}
		hidden = hidden || u.stored[i] != nil && u.cells[i].Value == nil
	}
	if hidden {
		return checkGuesses(u.table, guesses)
	}
	return nil
}

func (u *update) orders() []order {
	var room link.Arena
	defer room.Release()
	orders := make([]order, len(u.cells))
	for i, c := range u.cells {
		switch millis := u.client.Format.Life(c.TTL); {
		case !c.Write:
			orders[i] = keep
		case millis == 0 && !c.KeepTTL:
			orders[i] = remove
		default:
			encoded, keyMillis := u.cache.Encode(&room, &format.Entry{Value: c.Value, Millis: millis, Stamp: u.routes[i].Stamp, Epoch: u.table.Epoch})
			orders[i] = order{string(encoded), strconv.FormatInt(keyMillis, 10)}
			if c.KeepTTL {
				// A life worked out here would move the expiry a little with every update.
				orders[i].life = "~" + strconv.FormatInt(keyMillis-millis-u.tails[i], 10)
			}
		}
	}
	return orders
}

// holdPlaces puts random bytes, which readers take for a miss, under the keys that
// the update creates. A commit may land long after its caller has given up. If it
// asked only that a key be absent, it could then undo a later Delete; no entry,
// on the other hand, ever comes back.
func (u *update) holdPlaces(ctx context.Context, orders []order) error {
	placeholder := u.client.Format.Placeholder()
	holds, held := make([]order, len(orders)), slices.Clone(u.stored)
	needed := false
	for i, o := range orders {
		if holds[i] = keep; u.stored[i] == nil && o != keep && o != remove {
			holds[i], held[i], needed = order{string(placeholder), placeholderMillis}, placeholder, true
		}
	}
	if !needed {
		return nil
	}
	err := u.commit(ctx, holds)
	u.stored = held
	return err
}

func (u *update) commit(ctx context.Context, orders []order) error {
	var commands link.Call
	var markers []string
	for i, o := range orders {
		if o == keep {
			continue
		}
		switch marker := u.client.Format.Marker(u.link.Kind, u.keys[i]); {
		case marker == "":
		case u.client.Kind == wire.Cluster: // which refuses a script that names an absent key while its slot moves
			commands = append(commands, []string{"DEL", marker})
		default:
			markers = append(markers, marker)
		}
	}
	words := u.eval(commitScript, markers...)
	for i, o := range orders {
		words = append(words, strconv.FormatBool(u.stored[i] != nil), rueidis.BinaryString(u.stored[i]), o.value, o.life)
	}
	commands = append(commands, words)
	return u.client.retry(ctx, func(ctx context.Context) error { return u.send(ctx, commands) })
}

func (u *update) send(ctx context.Context, commands link.Call) error {
	at, err := u.client.siteOf(u.keys)
	if err != nil {
		return err
	}
	if !u.cache.Raw && !u.stands(at) {
		return errConflict
	}
	l := at.link
	replies, err := l.Call(ctx, commands)
	if err != nil {
		return err
	}
	last := &replies[len(replies)-1]
	switch err := l.Failure(last); {
	// A proxy that has lost its server says so in the words of any system error.
	case last.NonRedisError() != nil, l.Kind == wire.Proxy && wire.IsFinal(err) && !wire.RefusedWith(err, "OOM", "WRONGTYPE"):
		return cmp.Or(u.client.loop.Err(ctx), inDoubt(l.Node.Wrap(err)))
	case wire.IsFinal(err):
		return fmt.Errorf("redisbackend: %w", l.Node.Wrap(err))
	case err != nil:
		return l.Retryable(err)
	}
	if done, _ := last.AsBool(); !done {
		return errConflict
	}
	for i := range replies {
		if err := l.Failure(&replies[i]); err != nil {
			return wire.Unavailable("the update was made, but a load may yet overwrite it: " + l.Node.Wrap(err).Error())
		}
	}
	return nil
}

func inDoubt(cause error) error {
	return wire.Unavailable("the update may or may not have been made: " + cause.Error())
}

// stands reports whether the stamped entries that were read would be read the same way at.
func (u *update) stands(at site) bool {
	for i, k := range u.keys {
		if stamp := u.routes[i].Stamp; at.routes[i].Stamp != stamp || at.routes[i].Term != u.routes[i].Term ||
			at.table.Floor(k.Text, stamp) != u.table.Floor(k.Text, stamp) {
			return false
		}
	}
	return true
}

// confirm returns nil if a commit of stamped entries that was applied may be acknowledged.
// Unlike a Set it cannot be repeated at a new owner, since others may have seen it.
func (u *update) confirm(context.Context) error {
	t, now := u.client.Fleet.Snapshot()
	for i, k := range u.keys {
		if t.Route(now, k).Stamp != u.routes[i].Stamp {
			return wire.Unavailable("the keys' node failed or returned during the update, and their values are lost")
		}
		if !t.Confirms(now, k, u.routes[i]) {
			return outOfReach(t, now, k)
		}
	}
	return nil
}

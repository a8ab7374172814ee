package redisbackend

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/store"
)

// An Update reads its keys with one script, and writes them with another that
// first compares what they hold. It rests on no lock (see precedence.go).
// A commit is sent again only if a server has refused it.

const (
	// snapshotScript is timedReadScript, but fails for a key of another type.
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
var commitScript string

// errConflict ends an attempt that has written nothing.
var errConflict = errors.New("a key has changed")

// An update is one call of Update.
type update struct {
	*namespace
	names      []name
	precedence precedence

	// The latest attempt.
	site            // as of the read
	stored [][]byte // what the keys hold; nil if they do not exist
	cells  []store.Cell
}

// An order is what update.lua is to do with a key.
type order struct{ value, life string }

var keep, remove = order{life: "keep"}, order{life: "delete"}

// Update implements [store.Namespace].
func (ns *namespace) Update(ctx context.Context, keys []string, edit func([]store.Cell) error) error {
	u := &update{namespace: ns, names: make([]name, len(keys))}
	for i, key := range keys {
		u.names[i] = name{ns.prefix, key}
	}
	u.precedence = newPrecedence(&ns.backend.options, u.names[0])
	defer u.precedence.release()
	for {
		start := time.Now()
		switch err := u.attempt(ctx, edit); {
		case errors.Is(err, errConflict):
			u.precedence.lost(time.Since(start))
		case errors.Is(err, errOutranked):
			u.precedence.wait(ctx)
		default:
			return err
		}
	}
}

func (u *update) attempt(ctx context.Context, edit func([]store.Cell) error) error {
	ns := u.namespace
	if err := ns.backend.persevere(ctx, u.read); err != nil {
		return err
	}
	if err := edit(u.cells); err != nil || !slices.ContainsFunc(u.cells, func(c store.Cell) bool { return c.Write }) {
		return err
	}
	defer func() {
		for i, c := range u.cells {
			if c.Write {
				ns.backend.watchers.changed(u.names[i])
			}
		}
	}()
	orders := u.orders()
	if ns.terms.Bare {
		return u.commit(ctx, orders)
	}
	if err := u.holdPlaces(ctx, orders); err != nil {
		return err
	}
	if err := u.commit(ctx, orders); err != nil || u.confirm(ctx) == nil {
		return err
	}
	return ns.backend.persevere(ctx, u.confirm)
}

// eval returns the words that run a script on the keys, and on more after them.
func (u *update) eval(script string, more ...string) []string {
	words := append(make([]string, 0, 3+5*len(u.names)+len(more)), "EVAL", script, strconv.Itoa(len(u.names)+len(more)))
	for _, n := range u.names {
		words = append(words, n.prefix+n.key)
	}
	return append(words, more...)
}

func (u *update) read(ctx context.Context) (err error) {
	if u.site, err = u.backend.siteOf(u.names); err != nil {
		return err
	}
	commands := call{u.eval(snapshotScript)}
	if err := u.link.checkTogether(ctx, commands[0][3:]); err != nil {
		return err
	}
	if u.link.node.rivalled.Load() {
		commands = append(commands, proofOfRole)
	}
	replies, err := u.link.call(ctx, append(commands, u.precedence.question(u.link)))
	if err == nil {
		err = u.link.firstFailure(replies[:len(commands)])
	}
	if err != nil {
		return err
	}
	if u.precedence.outranked(&replies[len(commands)]) {
		return errOutranked
	}
	entries, _ := replies[0].ToArray()
	if len(entries) != len(u.names) {
		return fmt.Errorf("redisbackend: %w", u.link.node.wrap(errors.New("its answer is malformed")))
	}
	u.stored, u.cells = make([][]byte, len(entries)), make([]store.Cell, len(entries))
	guesses, hidden := u.backend.builder.guesses.Load(), false
	for i := range entries {
		stored, left, _ := parseFetched(&entries[i])
		if stored == nil && !entries[i].IsNil() {
			stored = []byte{}
		}
		u.stored[i], u.cells[i].Value = stored, bytes.Clone(u.valueIn(i, stored, left))
		hidden = hidden || stored != nil && u.cells[i].Value == nil
	}
	if hidden {
		return u.backend.builder.setbackSince(guesses)
	}
	return nil
}

// valueIn returns the value that Get would find in what a key holds, or nil.
func (u *update) valueIn(i int, stored []byte, left int64) []byte {
	if u.terms.Bare {
		return stored
	}
	var h header
	var found store.Found
	if value, ok := h.parse(stored); ok && h.stamp == u.routes[i].Stamp+u.shape {
		u.describe(&h, value, u.state.Floor(u.names[i].key, u.routes[i].Stamp), left, &found)
	}
	if found.State != store.Present {
		return nil
	}
	return found.Value
}

func (u *update) orders() []order {
	orders := make([]order, len(u.cells))
	for i, c := range u.cells {
		switch millis := u.lifeMillis(c.TTL); {
		case !c.Write:
			orders[i] = keep
		case millis == 0:
			orders[i] = remove
		default:
			sealed, millis := u.seal(c.Value, false, millis, u.routes[i].Stamp, u.state.Epoch)
			orders[i] = order{string(sealed.bytes), strconv.FormatInt(millis, 10)}
			sealed.release()
		}
	}
	return orders
}

// holdPlaces puts random bytes, which readers take for a miss, under the keys that
// the update creates. A commit may land long after its caller has given up. If it
// asked only that a key be absent, it could then undo a later Delete; no entry,
// on the other hand, ever comes back.
func (u *update) holdPlaces(ctx context.Context, orders []order) error {
	placeholder := binary.LittleEndian.AppendUint64([]byte{0}, rand.Uint64())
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
	var commands call
	var markers []string
	for i, o := range orders {
		if mode := u.link.mode; mode.bare() && o != keep {
			// While a slot moves, a Cluster refuses a script that names an absent key.
			if marker := mode.marker(u.prefix + u.names[i].key); mode == Cluster {
				commands = append(commands, []string{"DEL", marker})
			} else {
				markers = append(markers, marker)
			}
		}
	}
	words := u.eval(commitScript, markers...)
	for i, o := range orders {
		words = append(words, strconv.FormatBool(u.stored[i] != nil), rueidis.BinaryString(u.stored[i]), o.value, o.life)
	}
	commands = append(commands, words)
	return u.backend.persevere(ctx, func(ctx context.Context) error { return u.send(ctx, commands) })
}

func (u *update) send(ctx context.Context, commands call) error {
	at, err := u.backend.siteOf(u.names)
	if err != nil {
		return err
	}
	if !u.terms.Bare && !u.stands(at) {
		return errConflict
	}
	l := at.link
	replies, err := l.call(ctx, commands)
	if err != nil {
		return err
	}
	last := &replies[len(replies)-1]
	switch err := l.failure(last); {
	// A proxy that has lost its server says so in the words of any system error.
	case last.NonRedisError() != nil, l.mode == Proxy && isFinal(err) && !refusedWith(err, "OOM", "WRONGTYPE"):
		return cmp.Or(u.backend.interruption(ctx), unavailable("the update may or may not have been made: "+l.node.wrap(err).Error()))
	case isFinal(err):
		return fmt.Errorf("redisbackend: %w", l.node.wrap(err))
	case err != nil:
		return l.setback(err)
	}
	if done, _ := last.AsBool(); !done {
		return errConflict
	}
	for i := range replies {
		if err := l.failure(&replies[i]); err != nil {
			return unavailable("the update was made, but a load may yet overwrite it: " + l.node.wrap(err).Error())
		}
	}
	return nil
}

// stands reports whether, under Remap, what was read would be read the same way at.
func (u *update) stands(at site) bool {
	for i, n := range u.names {
		if stamp := u.routes[i].Stamp; at.routes[i].Stamp != stamp || at.state.Floor(n.key, stamp) != u.state.Floor(n.key, stamp) {
			return false
		}
	}
	return true
}

// confirm returns nil if a commit that was applied under Remap may be acknowledged.
// Unlike a Set it cannot be repeated at a new owner, since others may have seen it.
func (u *update) confirm(context.Context) error {
	s, now := u.backend.state.Load(), u.backend.clock.now()
	for i, n := range u.names {
		if s.route(now, n).Stamp != u.routes[i].Stamp {
			return unavailable("the keys' node failed or returned during the update, and their values are lost")
		}
		if !s.confirms(now, n.key, u.routes[i]) {
			return s.setback(now, n)
		}
	}
	return nil
}

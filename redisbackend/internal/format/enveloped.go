package format

import (
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// Enveloped is the format with a header, version 1:
//
//	sc1:FLEET:NAME:KEY      an entry (header.go), or one for each of two shapes (shapes.go)
//	sc1:FLEET::{TAG}HASH    the token of the Update that has priority
//	sc1:FLEET:view          the fleet's view, which package remap keeps
//
// FLEET and NAME are escaped, so they hold no colon, no brace and nothing that
// a pattern would match. KEY is as it came.
//
// A claim lives inside its key's entry, under the entry's stamp. So the plain SET
// or DEL of any write destroys it, and so does whatever voids a value. All that
// follows a claim is conditional on it, and may thus land late or not at all.
type Enveloped struct {
	fleetPrefix string
	kind        wire.Kind
}

// NewEnveloped returns the format for a fleet of servers of one kind.
func NewEnveloped(fleet string, kind wire.Kind) *Enveloped {
	return &Enveloped{FleetPrefix(fleet), kind}
}

// FleetPrefix returns what all the keys of a fleet start with.
func FleetPrefix(fleet string) string { return wire.Keyspace + escape(fleet) + ":" }

func escape(name string) string {
	var escaped strings.Builder
	for _, c := range []byte(name) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '.' {
			escaped.WriteByte(c)
		} else {
			fmt.Fprintf(&escaped, "%%%02X", c)
		}
	}
	return escaped.String()
}

// Open implements [Format].
func (f *Enveloped) Open(spec store.Spec) (*Cache, error) {
	switch {
	case spec.Name == "":
		return nil, errors.New("redisbackend: the cache needs an Options.Name, which keeps its keys apart from others")
	case !spec.Expires:
		return nil, errors.New("redisbackend: the cache needs an Options.TTL, as failover leaves entries behind that only expiry removes")
	}
	return &Cache{
		Prefix: f.Prefix(spec.Name), MaxKeySize: store.MaxKeySize,
		Shape: spec.Shape, GraceMillis: max(0, spec.Grace.Milliseconds()), Ages: spec.Ages,
	}, nil
}

// Prefix implements [Format].
func (f *Enveloped) Prefix(name string) string { return f.fleetPrefix + escape(name) + ":" }

// Split implements [Format].
func (*Enveloped) Split(stored string) wire.Key {
	text, ok := strings.CutPrefix(stored, wire.Keyspace)
	for i := 0; ok && i < 2; i++ {
		_, text, ok = strings.Cut(text, ":")
	}
	if !ok {
		return wire.Key{Text: stored}
	}
	return wire.Key{Prefix: stored[:len(stored)-len(text)], Text: text}
}

// MaxHiddenPrefix implements [Format].
func (*Enveloped) MaxHiddenPrefix() int { return 0 }

// noExpiryLife is the life of an entry that asks for no expiry. Failover leaves
// entries behind where no write will ever reach them.
const noExpiryLife = 30 * 24 * time.Hour

// Life implements [Format].
func (*Enveloped) Life(ttl time.Duration) int64 {
	if ttl == store.NoExpiry {
		ttl = noExpiryLife
	}
	return lifeMillis(ttl)
}

func (c *Cache) encodeEnveloped(room *link.Arena, e *Entry) (stored []byte, millis int64) {
	h, value := header{kind: plainValue, stamp: e.Stamp + c.Shape, epoch: storedEpoch(e.Epoch), serial: newSerial(e.Stamp)}, e.Value
	switch {
	case e.NotFound:
		h.kind, value = absence, nil
	case c.Ages || c.GraceMillis > 0:
		h.kind, h.life, h.tail = timedValue, e.Millis, c.GraceMillis
	}
	stored = append(h.appendTo(room.Room(fullHeaderSize+len(value))), value...)
	c.ValueSize.note(len(stored))
	return stored, e.Millis + h.tail
}

func (c *Cache) decodeEnveloped(reply *rueidis.RedisMessage, q *Query, r *Result) {
	stored, left, answered := Stored(reply)
	if !answered {
		return
	}
	if stored != nil {
		c.ValueSize.note(len(stored))
	}
	var h header
	value, ok := h.parse(stored)
	if ok && h.kind == onlyClaim {
		value = h.choose(value, q.Stamp+c.Shape)
	}
	ours := ok && h.stamp == q.Stamp+c.Shape
	if !q.Timed && (ours && h.tail > 0 || q.Claims && h.tokenTail > 0) {
		r.Again = true
		return
	}
	if !ours && h.token != 0 && left >= h.tokenTail {
		r.Loading = disguise(h.token)
	}
	if r.State = store.Missing; ours {
		var floor uint64
		if h.token != 0 || !q.Floors.Accepts(q.Key, q.Stamp, uint64(h.epoch)) {
			floor = q.Floors.Floor(q.Key, q.Stamp)
		}
		h.describe(c, value, floor, left, &r.Found)
	}
}

// disguise makes a claim of another shape or an old stamp one that callers wait for,
// as a key has only one, but cannot join.
func disguise(token store.Token) store.Token {
	if token == 0 {
		return 0
	}
	return ^token
}

// describe says what an entry amounts to, with left milliseconds before its key
// expires. Redis keeps a key through the whole of its last millisecond.
func (h *header) describe(c *Cache, value []byte, floor uint64, left int64, found *store.Found) {
	if uint64(h.tokenEpoch) >= floor && left >= h.tokenTail {
		found.Loading = h.token
	}
	if h.kind == onlyClaim || uint64(h.epoch) < floor || h.early > 0 && left < h.early {
		return
	}
	found.Seen = uint64(h.serial) + 1
	switch left -= h.tail; {
	case left >= 0 && h.kind == absence:
		found.State, found.TTL = store.NotFound, duration(left)
	case left >= 0:
		found.State, found.TTL, found.Value = store.Present, duration(left), value
		if c.Ages {
			found.Age = duration(h.life - left)
		}
	case h.kind != absence && -left <= c.GraceMillis:
		found.State, found.Value = store.Stale, value
	}
}

// Marker implements [Format].
func (*Enveloped) Marker(wire.Kind, wire.Key) string { return "" }

// PriorityKey implements [Format].
func (f *Enveloped) PriorityKey(k wire.Key) string { return priorityKey(f.kind, f.fleetPrefix, k) }

// Placeholder implements [Format].
func (*Enveloped) Placeholder() []byte {
	return binary.LittleEndian.AppendUint64([]byte{0}, rand.Uint64())
}

// ClearFilters implements [Format].
func (*Enveloped) ClearFilters(prefix string) [][]string {
	return [][]string{{"MATCH", wire.PatternFor(prefix)}}
}

// IsEntry implements [Format].
func (*Enveloped) IsEntry(string) bool { return true }

// TimedRead implements [link.Encoder].
func (*Enveloped) TimedRead(b *link.Batch, keys []wire.Key, _ bool) rueidis.Completed {
	return timedRead(b, keys, false)
}

// Write implements [link.Encoder].
func (*Enveloped) Write(b *link.Batch, changes []link.Change) []error {
	return write(b, changes, false)
}

//go:embed enveloped_claim.lua
var envelopedClaimText string

var envelopedClaim = newScript(envelopedClaimText)

// Step implements [link.Encoder].
func (*Enveloped) Step(b *link.Batch, s *link.Step, cached bool) rueidis.Completed {
	var first, second string
	switch {
	case s.Verb == link.Claim:
		first, second = b.Decimal(uint64(storedEpoch(s.Epoch))), b.Decimal(s.Seen)
	case s.Value != nil:
		first, second = rueidis.BinaryString(s.Value), b.Decimal(uint64(s.Millis))
	}
	command, text := envelopedClaim.call(cached)
	return b.Command(command, text, "1", b.Key(s.Key),
		string(s.Verb), b.Binary(s.Stamp+s.Shape), b.Decimal(s.Floor), b.Binary(uint64(s.Token)), tokenMillis, first, second,
		b.Decimal(uint64(markOf(s.Stamp))))
}

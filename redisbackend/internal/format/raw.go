package format

import (
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// Raw is the format that other clients can share:
//
//	NAME:KEY              the value, as the codec made it; KEY alone without a name
//	sc1::{TAG}NAME:KEY    the marker: a claim's token, or nothing for a not-found record
//	sc1::turn:{TAG}HASH   the token of the Update that has priority
//
// A marker lies on its key's server, and counts only while the key is absent. Every
// write deletes it. TAG is as [wire.Kind.AppendTag] makes it.
type Raw struct {
	kind  wire.Kind
	label string
	names nameTree
}

const (
	markerPrefix = wire.Keyspace + ":"
	tokenSize    = 8

	// maxProxyKeySize bounds a stored key, and leaves room for a marker's prefix.
	// twemproxy hangs up on a key that does not fit one of its buffers, which hold
	// just under 16 KiB by default, and would so fail the calls of others.
	maxProxyKeySize = 16_000
)

// NewRaw returns the format for servers of one kind. Errors name the mode by label.
func NewRaw(kind wire.Kind, label string) *Raw { return &Raw{kind: kind, label: label} }

// Open implements [Format].
func (f *Raw) Open(spec store.Spec) (*Cache, error) {
	const noRoom = "redisbackend: Options.%s is not for %v mode, where a value is stored raw, with no room for %s"
	switch {
	case spec.Grace > 0:
		return nil, fmt.Errorf(noRoom, "StaleIfError", f.label, "a second expiry")
	case spec.Ages:
		return nil, fmt.Errorf(noRoom, "RefreshAfter", f.label, "its age")
	case strings.HasPrefix(spec.Name+":", wire.Keyspace):
		return nil, fmt.Errorf("redisbackend: Options.Name %q is reserved", spec.Name)
	}
	if err := f.names.add(spec.Name); err != nil {
		return nil, err
	}
	c := &Cache{Prefix: f.Prefix(spec.Name), Raw: true, MaxKeySize: store.MaxKeySize}
	if f.kind == wire.Proxy {
		c.MaxKeySize = maxProxyKeySize - len(c.Prefix)
	}
	return c, nil
}

// Prefix implements [Format].
func (*Raw) Prefix(name string) string {
	if name == "" {
		return ""
	}
	return name + ":"
}

// Split implements [Format]. Any colon may end a name, so it leaves the key whole.
func (*Raw) Split(stored string) wire.Key { return wire.Key{Text: stored} }

// MaxHiddenPrefix implements [Format].
func (*Raw) MaxHiddenPrefix() int { return MaxNameSize + len(":") }

// Subject returns the key that a marker is about, and any other key as it is.
func Subject(stored string) string {
	if strings.HasPrefix(stored, markerPrefix+"{") {
		_, stored, _ = strings.Cut(stored, "}")
	}
	return stored
}

// Life implements [Format].
func (*Raw) Life(ttl time.Duration) int64 {
	if ttl == store.NoExpiry {
		return link.Forever
	}
	return lifeMillis(ttl)
}

// encodeRaw returns no bytes for an absence.
func (c *Cache) encodeRaw(room *link.Arena, e *Entry) []byte {
	if e.NotFound {
		return nil
	}
	c.ValueSize.note(len(e.Value))
	return append(room.Room(len(e.Value)), e.Value...)
}

var errWrongType = errors.New("the key holds another type than a string")

func (c *Cache) decodeRaw(reply *rueidis.RedisMessage, q *Query, r *Result) error {
	whole, err := describeRaw(c, reply, &r.Found)
	r.Again, r.Untracked = r.State == store.Missing && q.Claims && !q.Timed, !whole
	return err
}

// describeRaw also reports whether the server has read both the key and its marker.
func describeRaw(c *Cache, reply *rueidis.RedisMessage, found *store.Found) (whole bool, err error) {
	var marker []rueidis.RedisMessage
	left := int64(0)
	if reply.IsArray() {
		parts, _ := reply.ToArray() // an array has no error
		if len(parts) < 2 || !parts[1].IsInt64() {
			return false, wire.ErrSilent
		}
		left, _ = parts[1].ToInt64()
		if reply, marker = &parts[0], parts[2:]; reply.IsNil() && left != -2 {
			return false, errWrongType
		}
	}
	switch {
	case reply.IsString():
		found.State = store.Present
		found.Value, _ = reply.AsBytes()
		if found.Value == nil {
			found.Value = []byte{}
		}
		c.ValueSize.note(len(found.Value))
	case !reply.IsNil():
		if err = reply.Error(); err == nil {
			err = wire.ErrSilent
		}
		return false, err
	case len(marker) == 2 && marker[0].IsString():
		if token, _ := marker[0].AsBytes(); len(token) == tokenSize {
			found.State, found.Loading = store.Missing, store.Token(binary.LittleEndian.Uint64(token))
			return true, nil
		}
		found.State = store.NotFound
		left, _ = marker[1].ToInt64()
	default:
		found.State = store.Missing
		return len(marker) == 2, nil
	}
	if found.TTL = duration(left); left == link.Forever {
		found.TTL = store.NoExpiry
	}
	return len(marker) == 2, nil
}

// Marker implements [Format].
func (*Raw) Marker(kind wire.Kind, k wire.Key) string {
	return string(k.AppendTo(kind.AppendTag(append(make([]byte, 0, 64), markerPrefix...), k)))
}

// PriorityKey implements [Format].
func (f *Raw) PriorityKey(k wire.Key) string { return priorityKey(f.kind, markerPrefix+"turn", k) }

// Placeholder implements [Format].
func (*Raw) Placeholder() []byte { return nil }

// ClearFilters implements [Format]. What the backend keeps beside the keys goes first, or
// a load could fill a key that the scan has passed. A list or a set is no entry, but
// somebody else's.
func (*Raw) ClearFilters(prefix string) [][]string {
	keys := wire.PatternFor(prefix)
	return [][]string{{"MATCH", markerPrefix + "*" + keys, "TYPE", "string"}, {"MATCH", keys, "TYPE", "string"}}
}

// IsEntry implements [Format].
func (*Raw) IsEntry(stored string) bool { return !strings.HasPrefix(stored, wire.Keyspace) }

// TimedRead implements [link.Encoder]. A key that is read alone goes without its
// marker, which may be on another server while a slot moves.
func (*Raw) TimedRead(b *link.Batch, keys []wire.Key, alone bool) rueidis.Completed {
	return timedRead(b, keys, !alone)
}

// Write implements [link.Encoder].
func (*Raw) Write(b *link.Batch, changes []link.Change) []error { return write(b, changes, true) }

//go:embed raw_claim.lua
var rawClaimText string

var rawClaim = newScript(rawClaimText)

// Step implements [link.Encoder].
func (*Raw) Step(b *link.Batch, s *link.Step, cached bool) rueidis.Completed {
	verb, millis := string(s.Verb), tokenMillis
	if s.Millis != 0 {
		if millis = strconv.FormatInt(s.Millis, 10); s.Value == nil {
			verb = "absence"
		}
	}
	command, text := rawClaim.call(cached)
	var words [8]string
	args := append(words[:0], text, "2", b.Key(s.Key), b.Beside(markerPrefix, s.Key), verb, b.Binary(uint64(s.Token)), millis)
	if s.Value != nil {
		args = append(args, rueidis.BinaryString(s.Value))
	}
	return b.Command(command, args...)
}

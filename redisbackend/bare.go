package redisbackend

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/store"
)

// The bare format:
//
//	NAME:KEY             the value, as the codec made it; KEY alone without a name
//	sc1::{TAG}NAME:KEY   the marker: a claim's token, or nothing for a not-found record
//
// A marker lies on its key's server, and counts only while the key is absent. Every
// write deletes it. TAG is empty, except that under Cluster it is a number that
// leads to the key's slot.
const (
	markerPrefix = keyspace + ":{"
	tokenSize    = 8

	// forever is the life, in milliseconds, of a bare key with no expiry.
	forever = -1
)

func (m Mode) appendMarker(dst []byte, n name) []byte {
	dst = append(dst, markerPrefix...)
	if m == Cluster {
		dst = strconv.AppendUint(dst, uint64(slotTags()[slotOf(n)]), 10)
	}
	return n.appendTo(append(dst, '}'))
}

// marker returns the key that holds the claim on a stored key.
func (m Mode) marker(stored string) string { return string(m.appendMarker(nil, name{key: stored})) }

func isMarker(stored string) bool { return strings.HasPrefix(stored, markerPrefix) }

// subjectOf returns the key that a marker is about, and any other key as it is.
func subjectOf(stored string) string {
	if isMarker(stored) {
		_, stored, _ = strings.Cut(stored, "}")
	}
	return stored
}

var patternEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// patternFor returns the pattern that matches the keys with a prefix.
func patternFor(prefix string) string { return patternEscaper.Replace(prefix) + "*" }

func (m Mode) markerPattern(prefix string) string {
	if m == Cluster {
		return markerPrefix + "*}" + patternFor(prefix)
	}
	return markerPrefix + "}" + patternFor(prefix)
}

// openBare is Open in the bare modes.
func (b *Backend) openBare(spec store.Spec) (store.Namespace, error) {
	mode := b.options.Mode
	const noRoom = "redisbackend: Options.%s is not for %v mode, where a value is stored bare, with no room for %s"
	switch {
	case spec.Grace > 0:
		return nil, fmt.Errorf(noRoom, "StaleIfError", mode, "a second expiry")
	case spec.Ages:
		return nil, fmt.Errorf(noRoom, "RefreshAfter", mode, "its age")
	case strings.HasPrefix(spec.Name+":", keyspace):
		return nil, fmt.Errorf("redisbackend: Options.Name %q is reserved", spec.Name)
	}
	ns := &namespace{backend: b, prefix: b.prefixOf(spec.Name), terms: store.Terms{
		Bare: true, Durable: true, Blind: mode == Proxy, MaxKeySize: store.MaxKeySize,
	}}
	if mode == Proxy {
		ns.terms.MaxKeySize = maxProxyKeySize - len(ns.prefix)
	}
	if err := b.names.add(spec.Name); err != nil {
		return nil, err
	}
	return ns, nil
}

// A nameTree holds the bare names that a backend has opened. The keys of "a:b"
// are also keys of "a", so such names must not be used together.
type nameTree struct {
	mu sync.Mutex
	// taken maps each name, and each start of one that ends before a colon, to the name.
	taken map[string]string
}

func (t *nameTree) add(name string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var starts []string
	for i := range len(name) + 1 {
		if i > 0 && (i == len(name) || name[i] == ':') {
			starts = append(starts, name[:i])
		}
	}
	for _, start := range starts {
		if other, ok := t.taken[start]; ok && other != name && (other == start || start == name) {
			return fmt.Errorf("redisbackend: Options.Name %q would share keys with the cache %q", name, other)
		}
	}
	if t.taken == nil {
		t.taken = map[string]string{}
	}
	for _, start := range starts {
		t.taken[start] = name
	}
	return nil
}

// sealBare is seal with no header. An absence has no value.
func (ns *namespace) sealBare(value []byte, notFound bool) *buffer {
	if notFound {
		return nil
	}
	b := borrowBuffer()
	b.bytes = append(b.bytes, value...)
	ns.valueSize.note(len(value))
	return b
}

var errWrongType = errors.New("the key holds another type than a string")

// describeBare says what the reply for a bare key amounts to, and whether the
// server has read, and so tracks, both the key and its marker.
func (ns *namespace) describeBare(reply *rueidis.RedisMessage, found *store.Found) (whole bool, err error) {
	var marker []rueidis.RedisMessage
	left := int64(0)
	if reply.IsArray() {
		parts, _ := reply.ToArray() // an array has no error
		if len(parts) < 2 || !parts[1].IsInt64() {
			return false, errSilent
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
		ns.valueSize.note(len(found.Value))
	case !reply.IsNil():
		if err = reply.Error(); err == nil {
			err = errSilent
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
	if found.TTL = duration(left); left == forever {
		found.TTL = store.NoExpiry
	}
	return len(marker) == 2, nil
}

// insistFor keeps a read under two seconds, with a look and a first attempt before it.
const insistFor = 1400 * time.Millisecond

// insist reads again the keys with the given indexes, which a first attempt did
// not reach. It is for the bare modes, where a miss must mean that there is no value.
func (ns *namespace) insist(ctx context.Context, keys []string, open []int, values [][]byte) (failed []store.Failure, err error) {
	b := ns.backend
	bounded, cancel := context.WithTimeout(ctx, insistFor)
	defer cancel()
	for {
		changed, asked := b.changes(), make([]string, len(open))
		for i, at := range open {
			asked[i] = keys[at]
		}
		answered, causes := make([]bool, len(open)), make([]error, len(open))
		_ = ns.readMany(ctx, query{patience: bounded}, asked, func(i int, found store.Found, cause error) {
			answered[i], causes[i], values[open[i]] = found.State != store.Unreachable, cause, found.Value
		})
		if err := b.interruption(ctx); err != nil {
			return nil, err
		}
		s, now := b.snapshot()
		late, left := bounded.Err() != nil, open[:0]
		for i, at := range open {
			if answered[i] {
				continue
			}
			n := name{ns.prefix, keys[at]}
			route := s.route(now, n)
			if !late && route.Verdict != membership.Unreachable && !isFinal(causes[i]) {
				left = append(left, at)
				continue
			}
			var tried *node
			if route.Node >= 0 && !errors.Is(causes[i], context.DeadlineExceeded) {
				tried = s.nodes[route.Node]
			}
			failed = append(failed, store.Failure{Index: at, Err: s.explain(now, n, tried, causes[i])})
		}
		if open = left; len(open) == 0 {
			return failed, nil
		}
		select {
		case <-changed:
		case <-bounded.Done():
		}
	}
}

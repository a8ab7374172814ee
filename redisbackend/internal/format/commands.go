package format

import (
	"errors"
	"regexp"
	"strconv"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// timedReadScript gives nothing for an absent key, and else its entry and its
// PTTL. MULTI would do as well, but a full server refuses it.
const timedReadScript = `
local entries = redis.call('MGET', unpack(KEYS))
for i, key in ipairs(KEYS) do
	if entries[i] then entries[i] = {entries[i], redis.call('PTTL', key)} end
end
return entries`

const (
	// markedReadScript takes keys and then their markers. For each key it gives the value,
	// its PTTL, the marker and its PTTL.
	markedReadScript = `
local stored, n, found = redis.call('MGET', unpack(KEYS)), #KEYS / 2, {}
for i = 1, n do
	local marker = stored[n + i]
	found[i] = {stored[i], redis.call('PTTL', KEYS[i]), marker, marker and redis.call('PTTL', KEYS[n + i])}
end
return found`

	// The SET comes first, as a full server lets a script that has written write on.
	proxySetScript = `redis.call('SET', KEYS[1], unpack(ARGV)) return redis.call('DEL', KEYS[2])`
	proxyDelScript = `return redis.call('DEL', KEYS[1], KEYS[2])`
)

var tokenMillis = strconv.FormatInt(store.TokenLife.Milliseconds(), 10)

type script struct{ text, name string }

var layout = regexp.MustCompile(`(?m)^\s+| *--.*`)

// Compact drops what only a script's readers need. A server hashes the text each time it is sent.
func Compact(source string) string { return layout.ReplaceAllString(source, "") }

func newScript(source string) script {
	text := Compact(source)
	return script{text, wire.ScriptName(text)}
}

// call returns the first two words of the command that runs the script.
func (s script) call(cached bool) (command, text string) {
	if cached {
		return "EVALSHA", s.name
	}
	return "EVAL", s.text
}

func timedRead(b *link.Batch, keys []wire.Key, markers bool) rueidis.Completed {
	for _, k := range keys {
		b.Words = append(b.Words, b.Key(k))
	}
	if !markers {
		return b.Script(timedReadScript, b.Words)
	}
	for _, k := range keys {
		b.Words = append(b.Words, b.Beside(markerPrefix, k))
	}
	return b.Script(markedReadScript, b.Words)
}

// Stored returns what one key holds, if anything, and from a timed read the
// milliseconds that the key has left.
func Stored(reply *rueidis.RedisMessage) (stored []byte, left int64, answered bool) {
	if reply.IsArray() {
		pair, _ := reply.ToArray() // an array has no error
		if len(pair) != 2 || !pair[1].IsInt64() {
			return nil, 0, false
		}
		left, _ = pair[1].ToInt64()
		reply = &pair[0]
	}
	if !reply.IsString() {
		return nil, 0, reply.IsNil()
	}
	stored, _ = reply.AsBytes()
	return stored, left, true
}

// A writer makes the commands of one batch of changes.
type writer struct {
	*link.Batch
	changes []link.Change
	markers bool // each write deletes its key's marker first

	millis     int64 // the latest life, which most changes share
	millisText string
	failures   []error // nil while there are none
}

func write(b *link.Batch, changes []link.Change, markers bool) []error {
	w := writer{Batch: b, changes: changes, markers: markers}
	switch {
	case b.Kind == wire.Standalone || b.Kind == wire.Sharded:
		w.sendTogether()
	case b.Kind == wire.Cluster && markers:
		replies := b.Exchange(2*len(changes), func(i int) rueidis.Completed {
			if i%2 == 0 {
				return b.Command("DEL", b.Beside(markerPrefix, changes[i/2].Key))
			}
			return w.command(i / 2)
		})
		for i := range changes {
			w.record(i, &replies[2*i+1], &replies[2*i])
		}
	default:
		replies := b.Exchange(len(changes), w.command)
		for i := range changes {
			w.record(i, &replies[i], nil)
		}
	}
	return w.failures
}

// sendTogether sends one DEL for all markers and all deletes, and then the SETs.
func (w *writer) sendTogether() {
	b := w.Batch
	for _, c := range w.changes {
		if w.markers {
			b.Words = append(b.Words, b.Beside(markerPrefix, c.Key))
		}
		if c.Value == nil {
			b.Words = append(b.Words, b.Key(c.Key))
		}
	}
	next := 0 // the next SET among the commands
	if len(b.Words) > 0 {
		b.Add(b.Command("DEL", b.Words...))
		next++
	}
	for i, c := range w.changes {
		if c.Value != nil {
			b.Add(w.command(i))
		}
	}
	replies := b.Send()
	var marker *rueidis.RedisResult
	if w.markers {
		marker = &replies[0]
	}
	for i, c := range w.changes {
		if c.Value == nil {
			w.record(i, &replies[0], nil)
		} else {
			w.record(i, &replies[next], marker)
			next++
		}
	}
}

// command sets or deletes one key. Through a proxy it deletes the marker too, since
// only a script reaches that on the key's server.
func (w *writer) command(i int) rueidis.Completed {
	c := &w.changes[i]
	var words [8]string
	args := append(words[:0], "SET", w.Key(c.Key))
	switch scripted := w.markers && w.Kind == wire.Proxy; {
	case scripted && c.Value == nil:
		return w.Command("EVAL", proxyDelScript, "2", args[1], w.Beside(markerPrefix, c.Key))
	case scripted:
		args = append(words[:0], "EVAL", proxySetScript, "2", args[1], w.Beside(markerPrefix, c.Key))
	case c.Value == nil:
		return w.Command("DEL", args[1])
	}
	if args = append(args, rueidis.BinaryString(c.Value)); c.Millis != link.Forever {
		if c.Millis != w.millis {
			w.millis, w.millisText = c.Millis, w.Decimal(uint64(c.Millis))
		}
		args = append(args, "PX", w.millisText)
	}
	return w.Command(args[0], args[1:]...)
}

// record notes the outcome of the ith change, from the reply for its key and, if
// there is one, that for its marker.
func (w *writer) record(i int, key, marker *rueidis.RedisResult) {
	err := w.Failure(key)
	if err == nil && marker != nil {
		if err = w.Failure(marker); wire.IsPassing(err) {
			err = errors.New(err.Error()) // no refusal, as the key itself was written
		}
	}
	if err != nil {
		if w.failures == nil {
			w.failures = make([]error, len(w.changes))
		}
		w.failures[i] = err
	}
}

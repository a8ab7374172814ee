package registry

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"
)

// The stored format, version 1:
//
//	sc1::cache:NAME   a record, in JSON
const (
	keyPrefix = "sc1::cache:"
	format    = 1

	// maxStrategyText cuts short the text of a strategy that holds a table.
	maxStrategyText = 200

	// life is how long the record of a cache with a TTL outlasts its last client. That
	// of any other cache stays, as its keys do.
	life = 30 * 24 * time.Hour
	// renewBelow spares the servers all renewals but one a day.
	renewBelow = life - 24*time.Hour
)

// Key returns the key of a cache's record.
func Key(name string) string { return keyPrefix + name }

// NameOf returns the cache whose record a key holds, if it holds one.
func NameOf(key string) (name string, ok bool) { return strings.CutPrefix(key, keyPrefix) }

// A record says that a cache exists. Only clients that place keys fill in more than Format.
type record struct {
	Format  int    `json:"format"`
	Version uint   `json:"version,omitempty"`
	Digest  string `json:"digest,omitempty"` // of the shares that the samples fall into
	Share   int    `json:"share,omitempty"`  // the one that this server has

	// These serve only to explain a conflict.
	Node     string `json:"node,omitempty"`
	Strategy string `json:"strategy,omitempty"`
	Nodes    []node `json:"nodes,omitempty"`
}

type node struct {
	Name   string `json:"name"`
	Weight int    `json:"weight"`
}

func (r record) encode() string {
	text, _ := json.Marshal(r) // it holds only strings and integers
	return string(text)
}

// decode gives a zero Format for text that is no record, which then gets replaced.
func decode(text string) (r record) {
	_ = json.Unmarshal([]byte(text), &r) // a later format may have other types, and still fills in Format
	return r
}

// swapScript replaces ARGV[1] by ARGV[2], with a life of ARGV[3] ms unless that is 0.
// The empty string stands for no record. It returns the record and its PTTL.
const swapScript = `
local held = redis.call('GET', KEYS[1]) or ''
if held == ARGV[1] then
	held = ARGV[2]
	if held == '' then redis.call('DEL', KEYS[1])
	elseif ARGV[3] == '0' then redis.call('SET', KEYS[1], held)
	else redis.call('SET', KEYS[1], held, 'PX', ARGV[3]) end
end
return {held, redis.call('PTTL', KEYS[1])}`

const readScript = `return {redis.call('GET', KEYS[1]) or '', redis.call('PTTL', KEYS[1])}`

// A stored is what a server holds for a cache.
type stored struct {
	text string
	life time.Duration // zero if it does not expire
}

func (s Server) read(ctx context.Context, name string) (stored, error) {
	return s.run(ctx, readScript, name)
}

// swap returns what the server holds afterwards.
func (s Server) swap(ctx context.Context, name, old string, next stored) (stored, error) {
	return s.run(ctx, swapScript, name, old, next.text, strconv.FormatInt(next.life.Milliseconds(), 10))
}

func (s Server) run(ctx context.Context, script, name string, args ...string) (stored, error) {
	reply, err := s.Eval(ctx, script, Key(name), args...)
	if err != nil {
		return stored{}, err
	}
	if pair, _ := reply.([]any); len(pair) == 2 {
		text, _ := pair[0].(string)
		millis, _ := pair[1].(int64)
		return stored{text, time.Duration(max(0, millis)) * time.Millisecond}, nil
	}
	return stored{}, errors.New("its answer is malformed")
}

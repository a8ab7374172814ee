package link

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// A Call is commands, each as its words, that go out together and in order.
type Call [][]string

// Call sends commands once, but for a Cluster's redirects. An error means that ctx
// has ended, or else that they were not sent.
func (l *Link) Call(ctx context.Context, commands Call) ([]rueidis.RedisResult, error) {
	size := 0
	for _, words := range commands {
		for _, word := range words {
			size += len(word)
		}
	}
	var replies []rueidis.RedisResult
	ticket, err := l.calls.Add(ctx, commands, size)
	if err == nil {
		if replies, err = ticket.Wait(ctx); err != nil {
			l.calls.Amend(ticket, func(c *Call) { *c = nil })
		}
	}
	if errors.Is(err, wire.ErrClosed) {
		err = l.Retryable(err)
	}
	return replies, err
}

func (l *Link) sendCalls(calls []Call) [][]rueidis.RedisResult {
	var all Call
	for _, c := range calls {
		all = append(all, c...)
	}
	if len(all) == 0 {
		return nil
	}
	replies := l.Exchange(len(all), func(i int) rueidis.Completed { return l.Command(all[i][0], all[i][1:]...) })
	results := make([][]rueidis.RedisResult, len(calls))
	for i, c := range calls {
		results[i], replies = replies[:len(c)], replies[len(c):]
	}
	return results
}

// Ask is Call for commands that are safe to repeat. It fails if one of them does.
func (l *Link) Ask(ctx context.Context, commands Call) ([]rueidis.RedisResult, error) {
	replies, err := l.Call(ctx, commands)
	if err == nil {
		err = l.FirstFailure(replies)
	}
	if err != nil {
		return nil, err
	}
	return replies, nil
}

// FirstFailure returns the first error among replies, as a [wire.Retryable] if it may pass.
func (l *Link) FirstFailure(replies []rueidis.RedisResult) error {
	for i := range replies {
		// A proxy reports a server that it cannot reach as it would any other error.
		if err := l.Failure(&replies[i]); wire.IsFinal(err) && (l.Kind != wire.Proxy || wire.RefusedWith(err, "WRONGTYPE")) {
			return fmt.Errorf("redisbackend: %w", l.Node.Wrap(err))
		} else if err != nil {
			return l.Retryable(err)
		}
	}
	return nil
}

// Post sends commands whose answer nobody needs, unless the queue is full.
func (l *Link) Post(commands Call) { _, _ = l.calls.Add(runloop.NoWait, commands, 0) }

// Retryable returns the error for a step that cause has kept from having any effect.
func (l *Link) Retryable(cause error) error {
	return wire.Retryable{Err: wire.Unavailable(l.Node.Wrap(cause).Error())}
}

// serverScript names the server that it runs on.
const serverScript = `return redis.call('INFO', 'server'):match('run_id:(%x+)')`

// CheckTogether asks a proxy whether it honours the keys' hash tag. It sends a
// command to the server of the first key, whatever the others are.
func (l *Link) CheckTogether(ctx context.Context, keys []string) error {
	if l.Kind != wire.Proxy || len(keys) == 1 {
		return nil
	}
	var commands Call
	for _, key := range keys {
		commands = append(commands, []string{"EVAL", serverScript, "1", key})
	}
	servers, err := l.Ask(ctx, commands)
	for i := range servers {
		first, _ := servers[0].ToString()
		if server, _ := servers[i].ToString(); server != first {
			return fmt.Errorf(`%w: the proxy puts keys 1 and %d on different servers; give its pool hash_tag: "{}"`, store.ErrKeysApart, i+1)
		}
	}
	return err
}

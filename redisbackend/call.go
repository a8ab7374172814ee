package redisbackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/store"
)

// This file is what Updates, scans and lent connections have in common: finding
// the one server for some keys, and sending it commands that are not merged.

// A call is commands, each as its words, that go out together and in order.
type call [][]string

// call sends commands once, but for a Cluster's redirects. An error means that ctx
// has ended, or else that they were not sent.
func (l *link) call(ctx context.Context, commands call) ([]rueidis.RedisResult, error) {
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
			l.calls.Amend(ticket, func(c *call) { *c = nil })
		}
	}
	if errors.Is(err, errConnClosed) {
		err = l.setback(err)
	}
	return replies, err
}

func (l *link) sendCalls(calls []call) [][]rueidis.RedisResult {
	var all call
	for _, c := range calls {
		all = append(all, c...)
	}
	if len(all) == 0 {
		return nil
	}
	replies := l.exchange(len(all), func(i int) rueidis.Completed { return l.command(all[i][0], all[i][1:]...) })
	results := make([][]rueidis.RedisResult, len(calls))
	for i, c := range calls {
		results[i], replies = replies[:len(c)], replies[len(c):]
	}
	return results
}

// ask is call for commands that are safe to repeat. It fails if one of them does.
func (l *link) ask(ctx context.Context, commands call) ([]rueidis.RedisResult, error) {
	replies, err := l.call(ctx, commands)
	if err == nil {
		err = l.firstFailure(replies)
	}
	if err != nil {
		return nil, err
	}
	return replies, nil
}

func (l *link) firstFailure(replies []rueidis.RedisResult) error {
	for i := range replies {
		// A proxy reports a server that it cannot reach as it would any other error.
		if err := l.failure(&replies[i]); isFinal(err) && (l.mode != Proxy || refusedWith(err, "WRONGTYPE")) {
			return fmt.Errorf("redisbackend: %w", l.node.wrap(err))
		} else if err != nil {
			return l.setback(err)
		}
	}
	return nil
}

// A setback is the error of a step that had no effect, and may do better later.
type setback struct{ error }

func (s setback) Unwrap() error { return s.error }

func (l *link) setback(cause error) error { return setback{unavailable(l.node.wrap(cause).Error())} }

// persevere repeats a step that has setbacks for as long as a write would wait.
func (b *Backend) persevere(ctx context.Context, step func(context.Context) error) error {
	for start := b.ticks.Load(); ; {
		changed := b.changes()
		if err := b.interruption(ctx); err != nil {
			return err
		}
		err := step(ctx)
		cause, again := errors.AsType[setback](err)
		if !again {
			return err
		}
		if b.ticksSince(start) >= writeTicks-1 {
			return cmp.Or(b.interruption(ctx), cause.error)
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// A site is the server that some keys can be read from, and the way to each.
type site struct {
	state  *state
	link   *link
	routes []membership.Route
}

// siteOf does no I/O. It takes at least one name.
func (b *Backend) siteOf(names []name) (site, error) {
	s, now := b.state.Load(), b.clock.now()
	at := site{state: s, routes: make([]membership.Route, len(names))}
	for i, n := range names {
		if at.routes[i] = s.route(now, n); b.options.Mode == Proxy {
			at.routes[i] = at.routes[0] // any proxy will do
		}
		if how := b.options.Mode.apart(s, names[0], n, at.routes[0].Node, at.routes[i].Node); how != "" {
			return at, fmt.Errorf("%w: keys 1 and %d %s; give them one hash tag, as in {user:7}:cart", store.ErrKeysApart, i+1, how)
		}
	}
	for i, n := range names {
		switch verdict := at.routes[i].Verdict; {
		case verdict == membership.Unreachable:
			return at, s.explain(now, n, nil, nil)
		case verdict == membership.Contested:
			return at, setback{unavailable("clients with different node lists disagree on the key's node")}
		case verdict != membership.Serve || b.backlog.hides(n):
			return at, s.setback(now, n)
		}
	}
	if at.link = s.linkTo(at.routes[0].Node); at.link == nil {
		return at, s.setback(now, names[0])
	}
	return at, nil
}

func (s *state) setback(now time.Duration, n name) error {
	return setback{s.explain(now, n, nil, nil)}
}

// apart says why one command cannot name two keys with the given owners, if it cannot.
func (m Mode) apart(s *state, a, b name, ownerOfA, ownerOfB int) string {
	switch {
	case a == b:
	case m == Cluster && slotOf(a) != slotOf(b):
		return fmt.Sprintf("are in the slots %d and %d", slotOf(a), slotOf(b))
	case m == Proxy && hashTag(a) != hashTag(b):
		return "may be on different servers behind the proxy"
	case ownerOfA != ownerOfB && min(ownerOfA, ownerOfB) >= 0:
		return fmt.Sprintf("are on the nodes %q and %q", s.nodes[ownerOfA].name, s.nodes[ownerOfB].name)
	}
	return ""
}

// hashTag returns what is between a key's first braces, or else the whole key.
func hashTag(n name) string { return slotter().Locate(n.prefix + n.key).Hashed }

// serverScript names the server that it runs on.
const serverScript = `return redis.call('INFO', 'server'):match('run_id:(%x+)')`

// checkTogether asks a proxy whether it honours the keys' hash tag. It sends a
// command to the server of the first key, whatever the others are.
func (l *link) checkTogether(ctx context.Context, keys []string) error {
	if l.mode != Proxy || len(keys) == 1 {
		return nil
	}
	var commands call
	for _, key := range keys {
		commands = append(commands, []string{"EVAL", serverScript, "1", key})
	}
	servers, err := l.ask(ctx, commands)
	for i := range servers {
		first, _ := servers[0].ToString()
		if server, _ := servers[i].ToString(); server != first {
			return fmt.Errorf(`%w: the proxy puts keys 1 and %d on different servers; give its pool hash_tag: "{}"`, store.ErrKeysApart, i+1)
		}
	}
	return err
}

// linkOf returns the link to the primary of the node with this name.
func (b *Backend) linkOf(node string) (*link, error) {
	s := b.state.Load()
	for i, n := range s.nodes {
		if n.name != node {
			continue
		}
		if l := s.linkTo(i); l != nil && s.Nodes[i].Up && !s.Nodes[i].Suspect {
			return l, nil
		}
		err := unavailable(n.wrap(cmp.Or(s.fault(i), errSilent)).Error())
		if s.pins != nil && s.pins.lost[i] || s.pins == nil && !s.Nodes[i].Up && s.fault(i) != nil {
			return nil, err
		}
		return nil, setback{err}
	}
	return nil, unavailable(fmt.Sprintf("node %q no longer owns keys", node))
}

// owners returns the state whose nodes hold all keys between them.
func (b *Backend) owners(ctx context.Context) (s *state, err error) {
	if b.options.Mode == Proxy {
		return nil, fmt.Errorf("redisbackend: a proxy hides its servers, so visiting them is an %w; "+
			"use a backend in Fixed mode with the proxy's strategy", errors.ErrUnsupported)
	}
	err = b.persevere(ctx, func(context.Context) error {
		if s = b.state.Load(); b.options.Mode == Cluster && slices.Contains(s.pins.slots.owners[:], -1) {
			return setback{s.blame("some slots of the cluster have no server")}
		}
		return nil
	})
	return s, err
}
